//! Offerings, roles and rights that differ from one installation to the next.

use anyhow::Result;
use capstan_cloud::Error;
use capstan_cloud::ErrorKind::{InvalidSpec, Pending, Refused, Unsupported};
use capstan_simulators::calls::{Fault, Refusal, When};
use capstan_simulators::cloudstack::{ISOLATED_OFFERING, SHARED_OFFERING};
use capstan_simulators::world::Protocol::Tcp;
use capstan_simulators::world::STRANGER;
use serde_json::{Value, json};

use super::{Cloud, private, refused};

fn offering(name: &str) -> Value {
    json!({"network": {"offering": {"name": name}}})
}

fn forbid(cloud: &Cloud, command: &str) {
    cloud.simulator().configure(|settings| assert!(settings.role.as_mut().unwrap().remove(command)));
}

#[test]
#[ignore = "needs the lab"]
fn without_conserve_mode_the_endpoint_gets_an_address_of_its_own() -> Result<()> {
    let cloud = Cloud::new()?;
    let mut settings = offering("Isolated without conserve mode");
    let cluster = cloud.cluster("a", settings.clone())?;
    cluster.machine("control", json!({}))?;
    cluster.sync_endpoint(&[])?;
    assert!(cloud.admits(STRANGER, cluster.address(), Tcp, 6443));
    assert_eq!(cloud.count("public-ip"), 2);
    cluster.delete()?;
    cloud.require_only(&[])?;

    let free = cloud.call("listPublicIpAddresses", json!({"allocatedonly": false}))?[0]["ipaddress"].take();
    settings["loadBalancer"] = json!({"publicIP": free});
    let cluster = cloud.cluster("a", settings)?;
    assert_eq!(json!(cluster.address()), free);
    cluster.delete()?;
    cloud.require_only(&[])
}

#[test]
#[ignore = "needs the lab"]
fn without_conserve_mode_what_would_share_an_address_is_refused_before_any_write() -> Result<()> {
    let cloud = Cloud::new()?;
    cloud.simulator().bring_network("ours", "Isolated without conserve mode", json!({}))?;
    let source_nat = cloud.list("listPublicIpAddresses")[0]["ipaddress"].take();
    let settings = json!({"network": {"name": "ours"}, "loadBalancer": {"publicIP": source_nat}});
    refused(cloud.cluster("a", settings), InvalidSpec, "conserve mode");
    assert_eq!(cloud.writes(), 0);

    let cluster = cloud.cluster("a", json!({"vpc": {}}))?;
    let writes = cloud.writes();
    let ssh = json!({"portForwarding": [{"port": 22, "publicPort": 22}]});
    refused(cluster.machine("control", ssh), InvalidSpec, "conserve mode");
    assert_eq!(cloud.writes(), writes);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_tier_with_a_firewall_of_its_own_is_refused_before_any_write() -> Result<()> {
    let cloud = Cloud::new()?;
    let mut settings = offering("Tier with a firewall");
    settings["vpc"] = json!({});
    refused(cloud.cluster("a", settings), Unsupported, "Firewall");
    assert_eq!(cloud.writes(), 0);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_denied_command_is_named_and_leaves_the_others_working() -> Result<()> {
    let cloud = Cloud::new()?;
    let cluster = cloud.cluster("a", json!({}))?;
    forbid(&cloud, "listDiskOfferings");
    cloud.account.calls().inject(When::Named("listSSHKeyPairs".into()), Fault::Refuse(Refusal::Denied));
    for (settings, command) in [
        (json!({"volumes": [{"offering": {"name": "Small"}}]}), "listDiskOfferings"),
        (json!({"sshKeys": ["admin"]}), "listSSHKeyPairs"),
    ] {
        let error = cluster.machine("worker", settings).unwrap_err().downcast::<Error>()?;
        assert!(error.kind.reason() == "PermissionDenied" && error.message.contains(command), "{error:?}");
    }
    cluster.machine("worker", json!({})).map(drop)
}

#[test]
#[ignore = "needs the lab"]
fn vms_are_expunged_by_a_role_that_may_not_list_capabilities() -> Result<()> {
    let cloud = Cloud::new()?;
    forbid(&cloud, "listCapabilities");
    cloud.simulator().configure(|settings| settings.allows_expunge = true);
    cloud.simulator().configure(|settings| settings.delays_expunge = true);
    let cluster = cloud.cluster("a", json!({}))?;
    cluster.machine("worker", json!({}))?;
    cluster.delete()?;
    cloud.require_only(&[])
}

#[test]
#[ignore = "needs the lab"]
fn a_right_to_expunge_that_the_owner_lacks_stops_neither_a_retry_nor_a_deletion() -> Result<()> {
    let cloud = Cloud::new()?;
    cloud.simulator().configure(|settings| settings.claims_expunge = true);
    cloud.simulator().configure(|settings| settings.delays_expunge = true);
    let cluster = cloud.cluster("a", json!({}))?;
    cloud.simulator().configure(|settings| settings.has_capacity = false);
    refused(cluster.machine("worker", json!({})), Refused, "no suitable host");
    cloud.simulator().configure(|settings| settings.has_capacity = true);
    cluster.machine("worker", json!({}))?;
    cluster.delete_machine("worker")?;
    refused(cluster.delete(), Pending, "expunge");
    cloud.simulator().expunge_overdue();
    cluster.delete()?;
    cloud.require_only(&[])
}

#[test]
#[ignore = "needs the lab"]
fn a_template_that_another_account_shares_is_found() -> Result<()> {
    let cloud = Cloud::new()?;
    let cluster = cloud.cluster("a", json!({}))?;
    cluster.machine("worker", json!({"image": {"name": "kubernetes-node-shared"}}))?;
    assert_eq!(cloud.list("listVirtualMachines")[0]["templatename"], "kubernetes-node-shared");
    cluster.delete()?;
    cloud.require_only(&[])
}

#[test]
#[ignore = "needs the lab"]
fn a_machine_joins_further_networks_and_keeps_the_clusters_as_its_own() -> Result<()> {
    let cloud = Cloud::new()?;
    let storage = cloud.simulator().bring_network("storage", SHARED_OFFERING, json!({}))?;
    let range = json!({"gateway": "10.77.0.1", "netmask": "255.255.255.0"});
    let backup = cloud.simulator().bring_network("backup", ISOLATED_OFFERING, range)?;
    let cluster = cloud.cluster("a", json!({"network": {"cidr": "10.5.0.0/24"}}))?;
    let own = cloud.list("listNetworks").pop().unwrap();
    for (networks, words) in [
        (json!([{"name": "none"}]), r#"the network "none" does not exist"#),
        (json!([{"id": own["id"]}]), "twice"),
        (json!([{"name": "backup", "privateIP": "10.78.0.9"}]), "outside the network's range"),
    ] {
        refused(cluster.machine("bad", json!({"additionalNetworks": networks})), InvalidSpec, words);
    }
    let networks = json!([{"name": "storage"}, {"id": backup["id"], "privateIP": "10.77.0.9"}]);
    let made = cluster.machine("worker", json!({"additionalNetworks": networks}))?;
    let nics = cloud.list("listVirtualMachines")[0]["nic"].take();
    assert_eq!([0, 1, 2].map(|index| &nics[index]["networkid"]), [&own["id"], &storage["id"], &backup["id"]]);
    assert_eq!(nics[2]["ipaddress"], "10.77.0.9");
    assert_eq!(private(&made).octets()[..3], [10, 5, 0]);
    cluster.delete()?;
    cloud.require_only(&["network", "network", "public-ip"])
}
