//! Resources that are made untagged, among others' that look just the same.

use capstan_simulators::calls::{Fault, Refusal, When};

use super::*;

const UNTAGGED: [&str; 3] = ["Net", "InternetService", "PublicIp"];

fn make_lookalike(cloud: &mut Cloud, kind: &str) -> Result<Value> {
    cloud.make(kind, if kind == "Net" { json!({"IpRange": "10.0.0.0/16"}) } else { json!({}) })
}

async fn interrupt(cloud: &Cloud, kind: &str, fault: Fault) -> Result<()> {
    cloud.account.calls().inject(When::Named(format!("Create{kind}")), fault);
    assert!(cloud.cluster(json!({})).await.is_err(), "{kind}");
    cloud.account.calls().clear();
    Ok(())
}

fn tagged(cloud: &Cloud, kind: &str) -> Vec<bool> {
    cloud.all(&format!("{kind}s")).iter().map(|resource| resource["Tags"] != json!([])).collect()
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_lost_resource_is_told_from_older_lookalikes() -> Result<()> {
    let mut cloud = Cloud::new()?;
    for kind in UNTAGGED {
        make_lookalike(&mut cloud, kind)?;
        interrupt(&cloud, kind, Fault::LoseReply).await?;
    }
    let cluster = cloud.cluster(json!({})).await?;
    assert_eq!(UNTAGGED.map(|kind| tagged(&cloud, kind)), [[false, true]; 3]);
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_call_that_made_nothing_takes_no_newer_lookalike() -> Result<()> {
    let mut cloud = Cloud::new()?;
    for kind in UNTAGGED {
        interrupt(&cloud, kind, Fault::Refuse(Refusal::Internal)).await?;
        make_lookalike(&mut cloud, kind)?;
    }
    let cluster = cloud.cluster(json!({})).await?;
    assert_eq!(UNTAGGED.map(|kind| tagged(&cloud, kind)), [[false, true]; 3]);
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn of_two_candidates_neither_is_taken() -> Result<()> {
    let mut cloud = Cloud::new()?;
    interrupt(&cloud, "Net", Fault::LoseReply).await?;
    // This is the leak that the docs admit.
    cloud.before = cloud.account.inventory()?;
    make_lookalike(&mut cloud, "Net")?;
    let cluster = cloud.cluster(json!({})).await?;
    assert_eq!(tagged(&cloud, "Net"), [false, false, true]);
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_lookalike_that_has_replaced_ours_is_not_taken() -> Result<()> {
    let mut cloud = Cloud::new()?;
    interrupt(&cloud, "Net", Fault::LoseReply).await?;
    cloud.console().call("DeleteNet", json!({"NetId": cloud.newest("Nets")["NetId"]}))?;
    make_lookalike(&mut cloud, "Net")?;
    let cluster = cloud.cluster(json!({})).await?;
    assert_eq!(tagged(&cloud, "Net"), [false, true]);
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_log_that_lags_is_waited_for() -> Result<()> {
    let cloud = Cloud::new()?;
    cloud.console().hold_log(true);
    interrupt(&cloud, "PublicIp", Fault::LoseReply).await?;
    let mut cluster = cloud.open(json!({}), Reach::Cluster)?;
    assert_refused(cluster.ensure().await, ErrorKind::Pending, "API log");
    assert_refused(cluster.backend.delete_cluster().await, ErrorKind::Pending, "API log");
    cloud.console().hold_log(false);
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn keys_that_may_not_read_the_log_still_make_a_cluster() -> Result<()> {
    let mut cloud = Cloud::new()?;
    make_lookalike(&mut cloud, "PublicIp")?;
    cloud.account.calls().inject(When::Named("ReadApiLogs".into()), Fault::Refuse(Refusal::Denied));
    let cluster = cloud.cluster(json!({})).await?;
    assert_eq!(tagged(&cloud, "PublicIp"), [false, true]);
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_vm_whose_reply_was_lost_is_found_tagged_or_deleted() -> Result<()> {
    let cloud = Cloud::new()?;
    let cluster = cloud.cluster(json!({})).await?;
    cloud.account.calls().inject(When::Named("CreateTags".into()), Fault::Refuse(Refusal::Quota));
    for name in ["control", "abandoned", "stray"] {
        assert!(cluster.machine(name, json!({"tags": {"Cost Centre": "7"}})).await.is_err());
    }
    cloud.account.calls().clear();
    cluster.backend.delete_instance("abandoned").await?;
    assert_eq!(cluster.machine("control", json!({"tags": {"Cost Centre": "8"}})).await?.machine, "control");
    let vms = cloud.all("Vms");
    assert_eq!(vms.len(), 2);
    assert_eq!(["Cost Centre", "OscK8sRole/controlplane"].map(|key| tag(&vms[0], key)), [Some("8"), Some("")]);
    cloud.finish(&[&cluster]).await
}
