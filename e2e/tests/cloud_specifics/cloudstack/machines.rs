//! Each field of a machine's settings, and what installations differ in.

use std::collections::BTreeSet;
use std::io::Read;

use anyhow::Result;
use capstan_cloud::ErrorKind::{
    ImageUnavailable, InvalidSpec, NoFreeAddress, Pending, Refused, TypeUnavailable, UserDataTooLarge,
};
use capstan_cloud::State;
use capstan_simulators::cloudstack::{IMAGE, OFFERING};
use serde_json::{Value, json};

use super::{Cloud, machine_spec, refused, vm_id};

#[test]
#[ignore = "needs the lab"]
fn each_setting_reaches_the_vm() -> Result<()> {
    let cloud = Cloud::new()?;
    cloud.call("registerSSHKeyPair", json!({"name": "admin", "publickey": "ssh-ed25519 AAAA"}))?;
    cloud.call("createAffinityGroup", json!({"name": "rack", "type": "host affinity"}))?;
    let cluster = cloud.cluster("a", json!({"network": {"cidr": "10.5.0.0/24"}}))?;
    let details = json!({"cpuNumber": "6", "cpuSpeed": "1500", "memory": "12288", "note": "a b&c=d"});
    let settings = json!({
        "offering": {"id": cloud.simulator().id_of("listServiceOfferings", "Custom")?},
        "image": {"id": cloud.simulator().id_of("listTemplates", IMAGE)?},
        "rootVolume": {"sizeGiB": 40},
        "volumes": [{"offering": {"name": "Custom"}, "sizeGiB": 100}],
        "sshKeys": ["admin"],
        "privateIP": "10.5.0.77",
        "affinityGroups": [{"name": "rack"}],
        "details": details,
    });
    let instance = cluster.machine("7.up", settings.clone())?;
    let vm = &cloud.list("listVirtualMachines")[0];
    let seen =
        json!([vm["details"], vm["keypairs"], vm["nic"][0]["ipaddress"], vm["affinitygroup"][0]["name"], vm["name"]]);
    assert_eq!(seen, json!([details, "admin", "10.5.0.77", "rack", instance.hostname]));
    let volumes = cloud.list("listVolumes");
    assert_eq!(json!([volumes[0]["size"], volumes[1]["size"]]), json!([40_u64 << 30, 100_u64 << 30]));
    assert_eq!(
        json!(instance.resources.iter().map(|it| &it.id).collect::<Vec<_>>()),
        json!([vm["id"], volumes[1]["id"]])
    );
    assert_eq!(cluster.run(async |backend| backend.instances().await)?, [instance]);

    let spec = machine_spec(settings)?;
    let capacity = cluster.run(async move |backend| backend.capacity(&spec).await)?;
    assert_eq!((capacity.cpu_millis, capacity.memory_bytes, capacity.disk_bytes), (6000, 12 << 30, Some(40 << 30)));

    cloud.call("createVolume", json!({"name": "pvc-1", "virtualmachineid": vm["id"]}))?;
    cluster.delete_machine("7.up")?;
    assert_eq!(cloud.list("listVolumes").iter().map(|volume| volume["name"].clone()).collect::<Vec<_>>(), ["pvc-1"]);
    cluster.delete()?;
    cloud.require_only(&["affinity-group", "volume"])
}

#[test]
#[ignore = "needs the lab"]
fn what_cannot_work_is_refused_before_any_write() -> Result<()> {
    let cloud = Cloud::new()?;
    let cluster = cloud.cluster("a", json!({}))?;
    let (writes, custom) = (cloud.writes(), json!({"name": "Custom"}));
    for (settings, kind, words) in [
        (json!({"offering": {"name": "Small Instance"}}), TypeUnavailable, "gives 1 cores and 512 MB"),
        (json!({"offering": custom, "details": {"cpuNumber": "2", "memory": "2047"}}), TypeUnavailable, "2047 MB"),
        (json!({"offering": custom}), TypeUnavailable, "details.cpuNumber"),
        (json!({"offering": {"name": "Large"}}), TypeUnavailable, r#""Large" does not exist"#),
        (json!({"image": {"id": "0b1f6a52-7c0e-4a39-9d5e-3f2a1c4b5d6e"}}), ImageUnavailable, "0b1f6a52"),
        (json!({"image": {"name": "kubernetes-node-downloading"}}), ImageUnavailable, "is not ready"),
        (json!({"volumes": [{"offering": custom}]}), InvalidSpec, "sizeGiB is needed"),
        (json!({"volumes": [{"offering": {"name": "Small"}, "sizeGiB": 6}]}), InvalidSpec, "fixes the size at 5 GiB"),
        (json!({"sshKeys": ["nobody"]}), InvalidSpec, r#"the SSH key pair "nobody""#),
        (json!({"affinityGroups": [{"name": "none"}]}), InvalidSpec, r#"the affinity group "none""#),
        (json!({"privateIP": "192.168.0.9"}), InvalidSpec, "outside the network's range"),
    ] {
        refused(cluster.machine("bad", settings), kind, words);
    }
    assert_eq!(cloud.writes(), writes);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn user_data_is_gzipped_when_large_or_asked() -> Result<()> {
    let cloud = Cloud::new()?;
    let mut cluster = cloud.cluster("a", json!({}))?;
    let (small, large) = (b"#cloud-config\n".to_vec(), vec![b'#'; 30_000]);
    let is_gzipped = |cluster: &super::Cluster<'_>, name, choice: Value, data: &[u8]| {
        let instance = cluster.machine_with(name, json!({"compressUserData": choice}), None, data.to_vec())?;
        let sent = cloud.account.world()?.vm(&instance.provider_id).unwrap().user_data.clone();
        let mut unpacked = Vec::new();
        let is_gzipped = flate2::read::GzDecoder::new(&sent[..]).read_to_end(&mut unpacked).is_ok();
        assert_eq!(if is_gzipped { unpacked } else { sent }, data);
        anyhow::Ok(is_gzipped)
    };
    assert!(!is_gzipped(&cluster, "a", Value::Null, &small)?);
    assert!(is_gzipped(&cluster, "b", json!(true), &small)? && is_gzipped(&cluster, "c", Value::Null, &large)?);
    refused(
        is_gzipped(&cluster, "d", json!(false), &large),
        UserDataTooLarge,
        "40000 bytes as it is, and the limit is 32768",
    );
    cloud.simulator().configure(|settings| settings.user_data_limit = 65_536);
    cluster.change("a", json!({"userDataLimit": 65_536}))?;
    assert!(!is_gzipped(&cluster, "d", json!(false), &large)?);
    cluster.delete()?;
    cloud.require_only(&[])
}

#[test]
#[ignore = "needs the lab"]
fn a_group_shares_an_affinity_group_and_a_range_of_ports() -> Result<()> {
    let cloud = Cloud::new()?;
    let cluster = cloud.cluster("a", json!({}))?;
    let ports = json!([{"port": 22, "publicPort": 6442, "publicEndPort": 6444}]);
    let settings = json!({"affinity": "Apart", "portForwarding": ports});
    std::thread::scope(|scope| {
        let both = ["web-1", "web-2"].map(|name| {
            scope.spawn({
                let (cluster, settings) = (&cluster, settings.clone());
                move || cluster.machine(name, settings)
            })
        });
        both.into_iter().try_for_each(|machine| machine.join().unwrap().map(drop))
    })?;
    refused(cluster.machine("web-3", settings), NoFreeAddress, "no port from 6442 to 6444");
    let values = |command, field: &str| {
        cloud.list(command).iter().map(|it| it[field].as_str().unwrap().to_owned()).collect::<BTreeSet<_>>()
    };
    assert_eq!(Vec::from_iter(values("listPortForwardingRules", "publicport")), ["6442", "6444"]);
    for (name, affinity) in
        [("db-1", "Together"), ("db-2", "PreferApart"), ("db-3", "PreferTogether"), ("db-4", "Apart")]
    {
        cluster.machine(name, json!({"affinity": affinity}))?;
    }
    assert_eq!((cloud.count("affinity-group"), values("listAffinityGroups", "type").len()), (5, 4));
    cluster.delete()?;
    cloud.require_only(&[])
}

#[test]
#[ignore = "needs the lab"]
fn with_the_right_to_expunge_a_failed_deployment_says_why_and_is_cleared_away() -> Result<()> {
    let cloud = Cloud::new()?;
    cloud.simulator().configure(|settings| settings.allows_expunge = true);
    cloud.simulator().configure(|settings| settings.delays_expunge = true);
    let cluster = cloud.cluster("a", json!({}))?;
    cloud.simulator().configure(|settings| settings.has_capacity = false);
    refused(cluster.machine("worker", json!({})), Refused, "no suitable host (error 533)");
    assert_eq!(cloud.count("instance"), 0);
    cloud.simulator().configure(|settings| settings.has_capacity = true);
    assert_eq!(cluster.machine("worker", json!({}))?.instance_type, Some(OFFERING.replace(' ', "")));
    cluster.delete()?;
    cloud.require_only(&[])
}

#[test]
#[ignore = "needs the lab"]
fn without_the_right_to_expunge_the_network_waits_for_the_cloud() -> Result<()> {
    let cloud = Cloud::new()?;
    cloud.simulator().configure(|settings| settings.delays_expunge = true);
    let cluster = cloud.cluster("a", json!({}))?;
    let settings =
        json!({"volumes": [{"offering": {"name": "Small"}}], "portForwarding": [{"port": 22, "publicPort": 22}]});
    let id = cluster.machine("worker", settings)?.provider_id;
    cluster.delete_machine("worker")?;
    assert_eq!((cloud.count("volume"), cloud.count("port-forwarding-rule")), (0, 0));
    let gone = id.clone();
    assert!(cluster.run(async move |backend| backend.is_gone(&gone).await)?);
    refused(cluster.delete(), Pending, "allow.user.expunge.recover.vm");
    cloud.simulator().expunge_overdue();
    cluster.delete()?;
    cloud.require_only(&[])
}

#[test]
#[ignore = "needs the lab"]
fn a_vm_of_the_users_in_the_network_is_named_and_not_waited_for() -> Result<()> {
    let cloud = Cloud::new()?;
    let cluster = cloud.cluster("a", json!({}))?;
    cluster.machine("worker", json!({}))?;
    let ours = cloud.list("listVirtualMachines").remove(0);
    let mut theirs = json!({"name": "database", "networkids": ours["nic"][0]["networkid"]});
    for field in ["zoneid", "serviceofferingid", "templateid"] {
        theirs[field] = ours[field].clone();
    }
    cloud.call("deployVirtualMachine", theirs)?;
    refused(cluster.delete(), Refused, "database");
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_failed_vm_that_keeps_its_name_is_followed_by_another_a_few_times() -> Result<()> {
    const CAUSE: &str = "no suitable host (error 533)";
    let cloud = Cloud::new()?;
    cloud.simulator().configure(|settings| settings.delays_expunge = true);
    let mut cluster = cloud.cluster("a", json!({}))?;
    cloud.simulator().configure(|settings| settings.has_capacity = false);
    for _ in 0..2 {
        refused(cluster.machine("lucky", json!({})), Refused, CAUSE);
    }
    for _ in 0..6 {
        // The cause must outlive the operator's memory.
        cluster.change("a", json!({}))?;
        refused(cluster.machine("unlucky", json!({})), Refused, CAUSE);
    }
    assert_eq!(cloud.count("instance"), 2 + 5);

    cloud.simulator().configure(|settings| settings.has_capacity = true);
    refused(cluster.machine("unlucky", json!({})), Refused, "delete the Machine");
    let made = cluster.machine("lucky", json!({}))?;
    assert_eq!(cluster.machine("lucky", json!({}))?, made);
    assert_eq!(cluster.run(async |backend| backend.instance("lucky").await)?.as_ref(), Some(&made));
    assert_eq!(cluster.run(async |backend| backend.instances().await)?, [made]);
    cluster.delete_machine("unlucky")?;
    assert_eq!(cloud.list("listVirtualMachines").len(), 1);

    cluster.delete_machine("lucky")?;
    cloud.simulator().expunge_overdue();
    cluster.delete()?;
    cloud.require_only(&[])
}

#[test]
#[ignore = "needs the lab"]
fn small_pages_hide_nothing_and_a_stopped_vm_is_not_gone() -> Result<()> {
    let cloud = Cloud::new()?;
    cloud.simulator().configure(|settings| settings.page_cap = 2);
    let cluster = cloud.cluster("a", json!({}))?;
    let made: Vec<_> =
        ["a", "b", "c", "d"].into_iter().map(|name| cluster.machine(name, json!({}))).collect::<Result<_>>()?;
    cloud.call("stopVirtualMachine", json!({"id": vm_id(&made[3])}))?;
    let states: Vec<_> = cluster.run(async |backend| backend.instances().await)?.iter().map(|it| it.state).collect();
    assert_eq!(states, [State::Running, State::Running, State::Running, State::Stopped]);
    let is_gone = |id: String| cluster.run(async move |backend| backend.is_gone(&id).await);
    assert!(!is_gone(made[3].provider_id.clone())?);
    assert!(is_gone("cloudstack:///0b1f6a52-7c0e-4a39-9d5e-3f2a1c4b5d6e".to_owned())?);
    cluster.delete()?;
    cloud.require_only(&[])
}
