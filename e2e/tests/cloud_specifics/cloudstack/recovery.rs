//! Knowing an untagged address again, without taking somebody else's.

use anyhow::Result;
use capstan_cloud::Reach;
use capstan_simulators::calls::{Fault, Refusal, When};
use capstan_simulators::cloudstack::ISOLATED_OFFERING;
use serde_json::{Value, json};

use super::{Cloud, Cluster};

/// A cluster on a brought network whose request for an address has met `fault`. Also gives that network.
fn interrupted(cloud: &Cloud, fault: Fault) -> Result<(Cluster<'_>, Value)> {
    cloud.simulator().bring_network("ours", ISOLATED_OFFERING, json!({}))?;
    let mut cluster = cloud.open("a", json!({"cloudstack": {"network": {"name": "ours"}}}), Reach::Cluster)?;
    cloud.account.calls().inject(When::Named("associateIpAddress".into()), fault);
    assert!(cluster.ensure().is_err());
    cloud.account.calls().clear();
    Ok((cluster, cloud.list("listNetworks").remove(0)))
}

#[test]
#[ignore = "needs the lab"]
fn a_lost_address_is_told_from_one_that_the_user_acquired_meanwhile() -> Result<()> {
    let cloud = Cloud::new()?;
    let (mut cluster, network) = interrupted(&cloud, Fault::LoseReply)?;
    cloud.call("associateIpAddress", json!({"networkid": network["id"]}))?;
    capstan_lab::wait::until("the address", 60, || cluster.ensure())?;
    assert_eq!((json!(cluster.address()), cloud.count("public-ip")), (network["tags"][0]["value"].clone(), 3));
    cluster.delete()?;
    cloud.require_only(&["network", "public-ip", "public-ip"])
}

#[test]
#[ignore = "needs the lab"]
fn an_address_that_we_meant_to_take_stays_with_whoever_uses_it() -> Result<()> {
    let cloud = Cloud::new()?;
    let (mut cluster, network) = interrupted(&cloud, Fault::Refuse(Refusal::Internal))?;
    let noted = &network["tags"][0]["value"];
    let theirs = cloud.call("associateIpAddress", json!({"networkid": network["id"], "ipaddress": noted}))?;
    cloud.call("createFirewallRule", json!({"ipaddressid": theirs["id"], "protocol": "tcp", "startport": 22}))?;
    cluster.ensure()?;
    assert_ne!(&json!(cluster.address()), noted);
    cluster.delete()?;
    cloud.require_only(&["network", "public-ip", "public-ip", "firewall-rule"])
}

#[test]
#[ignore = "needs the lab"]
fn where_free_addresses_are_hidden_a_lost_one_is_left_alone() -> Result<()> {
    let cloud = Cloud::new()?;
    cloud.simulator().configure(|settings| settings.shows_free_addresses = false);
    let (mut cluster, _) = interrupted(&cloud, Fault::LoseReply)?;
    cluster.ensure()?;
    cluster.delete()?;
    cloud.require_only(&["network", "public-ip", "public-ip"])
}

#[test]
#[ignore = "needs the lab"]
fn a_cluster_survives_the_loss_of_its_tags() -> Result<()> {
    let cloud = Cloud::new()?;
    let mut cluster = cloud.cluster("a", json!({}))?;
    let instance = cluster.machine("control", json!({}))?;
    cluster.sync_endpoint(&[])?;
    let (before, endpoint) = (cloud.account.inventory()?, cluster.endpoint.clone());
    for (kind, command) in
        [("Network", "listNetworks"), ("PublicIpAddress", "listPublicIpAddresses"), ("UserVm", "listVirtualMachines")]
    {
        cloud.call("deleteTags", json!({"resourcetype": kind, "resourceids": cloud.list(command)[0]["id"]}))?;
    }
    cluster.change("a", json!({}))?;
    cluster.sync_endpoint(&[])?;
    assert_eq!((cloud.account.inventory()?, &cluster.endpoint), (before, &endpoint));
    assert_eq!(cluster.run(async |backend| backend.instance("control").await)?, Some(instance));
    cluster.delete()?;
    cloud.require_only(&[])
}
