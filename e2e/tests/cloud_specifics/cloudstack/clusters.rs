//! Each kind of network, and each field of a cluster's settings.

use std::net::Ipv4Addr;

use anyhow::Result;
use capstan_cloud::ErrorKind::{InvalidSpec, Unreachable, Unsupported};
use capstan_cloud::{Policy, Reach};
use capstan_simulators::cloudstack::{CONSERVING_TIER_OFFERING, ISOLATED_OFFERING, SHARED_OFFERING, ZONE};
use capstan_simulators::world::Protocol::{Icmp, Tcp, Udp};
use capstan_simulators::world::STRANGER;
use serde_json::{Value, from_value, json};

use super::{Cloud, Cluster, USER_DATA, private, refused};

const FRIEND: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 9);

/// A tier whose endpoint can share its address with forwarded ports.
fn conserving_tier() -> Value {
    json!({"vpc": {}, "network": {"offering": {"name": CONSERVING_TIER_OFFERING}}})
}

#[test]
#[ignore = "needs the lab"]
fn by_default_only_the_api_comes_in_and_everything_goes_out() -> Result<()> {
    for settings in
        [json!({}), conserving_tier(), json!({"network": {"offering": {"name": "Isolated with open egress"}}})]
    {
        let cloud = Cloud::new()?;
        let mut cluster = cloud.cluster("a", settings)?;
        let vm = private(&cluster.machine("control", json!({"portForwarding": [{"port": 22, "publicPort": 22}]}))?);
        cluster.sync_endpoint(&[])?;
        assert!(cloud.admits(STRANGER, cluster.address(), Tcp, 6443) && cloud.admits(vm, cluster.address(), Tcp, 6443));
        assert!(!cloud.admits(STRANGER, cluster.address(), Tcp, 22));
        assert!([Tcp, Udp, Icmp].into_iter().all(|protocol| cloud.admits(vm, STRANGER, protocol, 443)));
        let writes = cloud.writes();
        cluster.ensure()?;
        cluster.sync_endpoint(&[])?;
        assert_eq!(cloud.writes(), writes);
        cluster.delete()?;
        cloud.require_only(&[])?;
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn rules_follow_the_spec_as_it_changes() -> Result<()> {
    for base in [json!({}), conserving_tier()] {
        let cloud = Cloud::new()?;
        let mut cluster = cloud.cluster("a", base.clone())?;
        let forward = json!({"portForwarding": [{"port": 22, "publicPort": 22}]});
        let (vm, api) = (private(&cluster.machine("control", forward)?), cluster.address());
        let mut strict = base.clone();
        strict["allowedAPIRanges"] = json!(["192.0.2.0/24"]);
        let rule = |first, last| {
            json!({
                "port": first, "endPort": last, "sourceRanges": ["192.0.2.0/24"], "description": "For admins",
            })
        };
        strict["firewallRules"] =
            json!([rule(20, 22), rule(21, 25), {"protocol": "ICMP", "sourceRanges": ["0.0.0.0/0"]}]);
        strict["egressRules"] = json!([{"port": 443}, {"protocol": "UDP", "destinationRanges": ["192.0.2.0/24"]}]);
        cluster.change("a", strict)?;
        let seen = || {
            let inward = [(FRIEND, 6443), (vm, 6443), (STRANGER, 6443), (FRIEND, 22), (STRANGER, 22)];
            let outward = [(STRANGER, Tcp, 443), (STRANGER, Tcp, 80), (FRIEND, Udp, 53), (STRANGER, Udp, 53)];
            (
                inward.map(|(from, port)| cloud.admits(from, api, Tcp, port)),
                outward.map(|(to, protocol, port)| cloud.admits(vm, to, protocol, port)),
            )
        };
        assert_eq!(seen(), ([true, true, false, true, false], [true, false, true, false]));
        assert!(
            json!([cloud.list("listPublicIpAddresses"), cloud.list("listNetworkACLs")])
                .to_string()
                .contains("For admins")
        );
        cluster.change("a", base)?;
        assert_eq!(seen(), ([true, true, true, false, false], [true; 4]));
        cluster.delete()?;
        cloud.require_only(&[])?;
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn somebody_elses_rule_stays_and_cannot_widen_the_allowed_ranges() -> Result<()> {
    let cloud = Cloud::new()?;
    let mut cluster = cloud.cluster("a", json!({"allowedAPIRanges": ["192.0.2.0/24"]}))?;
    let address = &cloud.list("listPublicIpAddresses")[0];
    let theirs = cloud.call("createFirewallRule", json!({"ipaddressid": address["id"], "protocol": "tcp"}))?;
    assert!(cloud.admits(STRANGER, cluster.address(), Tcp, 6443));
    cluster.ensure()?;
    assert_eq!([STRANGER, FRIEND].map(|from| cloud.admits(from, cluster.address(), Tcp, 6443)), [false, true]);
    assert!(cloud.list("listFirewallRules").iter().any(|rule| rule["id"] == theirs["id"]));
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn an_old_release_leaves_a_tiers_api_closed_rather_than_open() -> Result<()> {
    let cloud = Cloud::new()?;
    cloud.simulator().configure(|settings| settings.filters_balancer_rules = false);
    refused(cloud.cluster("a", json!({"vpc": {}, "allowedAPIRanges": ["192.0.2.0/24"]})), Unsupported, "stays closed");
    assert_eq!(cloud.count("load-balancer-rule"), 0);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn ranges_offerings_address_and_port_are_as_given() -> Result<()> {
    let cloud = Cloud::new()?;
    let free = cloud.call("listPublicIpAddresses", json!({"allocatedonly": false}))?[2]["ipaddress"].clone();
    let vpc = json!({"cidr": "172.16.0.0/20", "offering": {"name": "Redundant VPC offering"}});
    let balancer = json!({"publicIP": free, "port": 443});
    let cluster =
        cloud.cluster("a", json!({"vpc": vpc, "network": {"cidr": "172.16.4.0/22"}, "loadBalancer": balancer}))?;
    let (vpc, rule) = (&cloud.list("listVPCs")[0], &cloud.list("listLoadBalancerRules")[0]);
    assert_eq!(json!([vpc["cidr"], vpc["vpcofferingname"]]), json!(["172.16.0.0/20", "Redundant VPC offering"]));
    assert_eq!(cloud.list("listNetworks")[0]["cidr"], "172.16.4.0/22");
    assert_eq!(json!(cluster.endpoint), json!({"host": free, "port": 443}));
    assert_eq!(json!([rule["publicport"], rule["privateport"]]), json!(["443", "6443"]));
    cluster.delete()?;
    cloud.require_only(&[])
}

#[test]
#[ignore = "needs the lab"]
fn a_shared_network_needs_an_endpoint_from_the_user() -> Result<()> {
    let cloud = Cloud::new()?;
    cloud.simulator().bring_network("office", SHARED_OFFERING, json!({}))?;
    refused(
        cloud.cluster("a", json!({"network": {"name": "offi"}})),
        InvalidSpec,
        r#"the network "offi" does not exist"#,
    );
    refused(cloud.cluster("a", json!({"network": {"name": "office"}})), InvalidSpec, "has no load balancer");
    let mut settings = json!({"network": {"name": "office"}, "loadBalancer": {"enabled": false}});
    let cluster = cloud.cluster("a", settings.clone())?;
    settings["egressRules"] = json!([{}]);
    refused(cloud.cluster("a", settings), InvalidSpec, "egressRules cannot limit it");
    assert_eq!((cloud.writes(), &cluster.endpoint), (0, &None));
    cluster.machine("control", json!({}))?;
    cluster.delete()?;
    cloud.require_only(&["network"])
}

#[test]
#[ignore = "needs the lab"]
fn a_brought_network_keeps_its_address_and_a_rule_goes_with_its_last_cluster() -> Result<()> {
    let cloud = Cloud::new()?;
    let network = cloud.simulator().bring_network("ours", ISOLATED_OFFERING, json!({}))?;
    let address = cloud.call("associateIpAddress", json!({"networkid": network["id"]}))?;
    cloud.call("createEgressFirewallRule", json!({"networkid": network["id"], "protocol": "udp"}))?;
    let mut settings = json!({"network": {"id": network["id"]}, "egressRules": [{"port": 443}, {"protocol": "UDP"}]});
    let first = cloud.cluster("a", settings.clone())?;
    settings["loadBalancer"] = json!({"publicIP": first.address()});
    refused(cloud.cluster("b", settings.clone()), InvalidSpec, "belongs to another network or cluster");
    settings["loadBalancer"] = json!({"publicIP": address["ipaddress"]});
    let second = cloud.cluster("b", settings)?;
    assert_eq!((json!(second.address()), cloud.count("egress-rule")), (address["ipaddress"].clone(), 2));
    first.delete()?;
    assert_eq!(cloud.count("egress-rule"), 2);
    second.delete()?;
    cloud.require_only(&["network", "public-ip", "public-ip", "egress-rule"])
}

#[test]
#[ignore = "needs the lab"]
fn a_brought_vpc_gets_a_tier_and_a_brought_tier_gets_rules() -> Result<()> {
    let cloud = Cloud::new()?;
    let simulator = cloud.simulator();
    let (zone, offering) =
        (simulator.id_of("listZones", ZONE)?, simulator.id_of("listVPCOfferings", "Default VPC offering")?);
    let vpc = json!({
        "name": "corp", "displaytext": "corp", "cidr": "10.9.0.0/16", "zoneid": zone, "vpcofferingid": offering,
    });
    let vpc = cloud.call("createVPC", vpc)?;
    refused(
        cloud.cluster("a", json!({"vpc": {"name": "corp"}, "network": {"cidr": "10.8.0.0/24"}})),
        InvalidSpec,
        "has no room",
    );
    let cluster = cloud.cluster("a", json!({"vpc": {"name": "corp"}}))?;
    assert_eq!(cloud.list("listNetworks")[0]["cidr"], "10.9.0.0/24");
    cluster.delete()?;
    cloud.require_only(&["vpc", "public-ip"])?;

    let list = cloud.call("createNetworkACLList", json!({"name": "web", "vpcid": vpc["id"]}))?;
    let tier = json!({"vpcid": vpc["id"], "aclid": list["id"], "gateway": "10.9.5.1", "netmask": "255.255.255.0"});
    let tier = simulator.bring_network("web", "DefaultIsolatedNetworkOfferingForVpcNetworks", tier)?;
    let cluster = cloud.cluster("a", json!({"network": {"name": "web"}}))?;
    assert!(cloud.admits(STRANGER, cluster.address(), Tcp, 6443));
    cluster.delete()?;

    let fixed = simulator.id_of("listNetworkACLLists", "default_allow")?;
    cloud.call("replaceNetworkACLList", json!({"networkid": tier["id"], "aclid": fixed}))?;
    refused(
        cloud.cluster("a", json!({"network": {"name": "web"}, "egressRules": [{}]})),
        InvalidSpec,
        "no access list",
    );
    let cluster = cloud.cluster("a", json!({"network": {"name": "web"}, "allowedAPIRanges": ["192.0.2.0/24"]}))?;
    assert_eq!([STRANGER, FRIEND].map(|from| cloud.admits(from, cluster.address(), Tcp, 6443)), [false, true]);
    cluster.delete()?;
    cloud.require_only(&["vpc", "acl-list", "network", "public-ip"])
}

#[test]
#[ignore = "needs the lab"]
fn zones_are_failure_domains() -> Result<()> {
    let cloud = Cloud::new()?;
    let lone = cloud.cluster("lone", json!({"loadBalancer": {"enabled": false}}))?;
    cloud.simulator().add_zone("Zone B");
    refused(cloud.cluster("a", json!({})), InvalidSpec, "zone-a, Zone B");
    refused(cloud.cluster("a", json!({"zone": "zone-c"})), InvalidSpec, r#"the zone "zone-c" does not exist"#);
    cloud.cluster("lone", json!({"loadBalancer": {"enabled": false}}))?;
    assert_eq!(cloud.count("network"), 1, "a cluster stays where it is when the cloud grows");
    lone.delete()?;

    let open = |domains| cloud.open("a", json!({"failureDomains": domains, "cloudstack": {}}), Reach::Cluster);
    refused(open(json!([{"name": ZONE}, {"name": "ZoneB"}]))?.ensure(), InvalidSpec, "controlPlane: false");
    let mut cluster = open(json!([{"name": ZONE, "controlPlane": false}, {"name": "ZoneB"}]))?;
    cluster.ensure()?;
    let place =
        |name, zone| cluster.machine_with(name, json!({}), zone, USER_DATA.to_vec()).map(|it| it.failure_domain);
    assert_eq!(place("control", None)?.as_deref(), Some("ZoneB"));
    assert_eq!(place("worker", Some(ZONE))?.as_deref(), Some(ZONE));
    refused(place("control-2", Some(ZONE)), InvalidSpec, "cannot reach a control plane");
    assert_eq!(cloud.count("network"), 2);
    cluster.delete()?;
    cloud.require_only(&[])?;

    let zone = cloud.simulator().id_of("listZones", "Zone B")?;
    cloud.simulator().bring_network("east", SHARED_OFFERING, json!({}))?;
    let west = cloud.simulator().bring_network("west", SHARED_OFFERING, json!({"zoneid": zone}))?;
    let domains = json!([{"name": ZONE}, {"name": "ZoneB", "attributes": {"network": "west"}}]);
    let settings = json!({"network": {"name": "east"}, "loadBalancer": {"enabled": false}});
    let mut cluster = cloud.open("a", json!({"failureDomains": domains, "cloudstack": settings}), Reach::Cluster)?;
    cluster.ensure()?;
    cluster.machine_with("control", json!({}), Some("ZoneB"), USER_DATA.to_vec())?;
    assert_eq!(cloud.list("listVirtualMachines")[0]["nic"][0]["networkid"], west["id"]);
    cluster.delete()?;
    cloud.require_only(&["network", "network"])
}

#[test]
#[ignore = "needs the lab"]
fn a_project_owns_everything() -> Result<()> {
    let cloud = Cloud::new()?;
    let project = cloud.call("createProject", json!({"name": "R&D ~ é", "displaytext": "x"}))?;
    refused(
        cloud.cluster("a", json!({"project": {"name": "R&D"}})),
        InvalidSpec,
        r#"the project "R&D" does not exist"#,
    );
    for reference in [json!({"name": "R&D ~ é"}), json!({"id": project["id"]})] {
        let cluster = cloud.cluster("a", json!({"project": reference}))?;
        let id = cluster.machine("control", json!({"affinity": "Apart"}))?.provider_id;
        assert!(cloud.list("listVirtualMachines").is_empty() && cloud.list("listNetworks").is_empty());
        let outsider = cloud.open("b", json!({"cloudstack": {}}), Reach::Account)?;
        assert!(!outsider.run(async move |backend| backend.is_gone(&id).await)?);
        cluster.delete()?;
    }
    cloud.require_only(&[])
}

#[test]
#[ignore = "needs the lab"]
fn the_vendors_secret_works_and_the_private_ca_is_needed() -> Result<()> {
    let cloud = Cloud::new()?;
    let (ours, other) = (cloud.account.credentials(), Cloud::new()?.account.credentials());
    let list_trusting = |authority: &str| {
        let keys = [("api-url", &ours["url"]), ("api-key", &ours["access-key"]), ("secret-key", &ours["secret-key"])];
        let keys = keys.into_iter().map(|(key, value)| (key, value.as_str())).chain([("ca.crt", authority)]);
        let spec = from_value(json!({"identityRef": {"name": "unused"}, "clusterID": "a", "cloudstack": {}}))?;
        let backend = capstan_cloud::open(
            &spec,
            &keys.map(|(key, value)| (key.into(), value.into())).collect(),
            &Policy::default(),
        )?;
        Cluster { cloud: &cloud, backend, endpoint: None }.run(async |backend| backend.instances().await)
    };
    assert_eq!(list_trusting(&ours["ca.crt"])?, []);
    refused(list_trusting(&other["ca.crt"]), Unreachable, "certificate");
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_leaving_control_plane_machine_stays_until_another_runs() -> Result<()> {
    let cloud = Cloud::new()?;
    let cluster = cloud.cluster("a", json!({}))?;
    let targets = || {
        let targets = cloud.account.world().unwrap().load_balancers.remove(0).listeners.remove(0).targets;
        targets.into_iter().map(|target| target.provider_id).collect::<Vec<_>>()
    };
    let old = cluster.machine("control-1", json!({}))?;
    cluster.machine("worker", json!({}))?;
    assert_eq!(cluster.sync_endpoint(&["control-1"])?, ["control-1"]);
    assert_eq!(targets(), [old.provider_id]);
    let new = cluster.machine("control-2", json!({}))?;
    assert!(cluster.sync_endpoint(&["control-1"])?.is_empty());
    assert_eq!(targets(), [new.provider_id]);
    cluster.delete()?;
    cloud.require_only(&[])
}
