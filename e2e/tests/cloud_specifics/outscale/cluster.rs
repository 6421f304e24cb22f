use std::collections::BTreeSet;

use capstan_simulators::ClusterSample;
use capstan_simulators::calls::{Fault, Refusal, When};
use capstan_simulators::outscale::{Ipsec, KEYPAIR_NAME, VENDOR_IMAGE};
use capstan_simulators::world::{Internet, STRANGER};

use super::*;

const OFFICE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 7);

fn domains(letters: &str) -> Value {
    letters.chars().map(|letter| json!({"name": format!("eu-west-2{letter}")})).collect()
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_default_firewall_admits_what_a_cluster_needs_and_only_the_api_to_the_world() -> Result<()> {
    let cloud = Cloud::new()?;
    let mut cluster = cloud.cluster(json!({})).await?;
    let [control, peer, worker] = [
        cluster.machine("control-a", json!({})).await?,
        cluster.machine("control-b", json!({})).await?,
        cluster.machine("worker", json!({})).await?,
    ]
    .map(|instance| private(&instance));
    cluster.machine("control-public", json!({"publicIPv4": true})).await?;
    cluster.backend.sync_endpoint(API_PORT, &BTreeSet::new()).await?;
    cloud.settle().await?;

    let (world, exposed) = (cloud.account.world()?, address(&cloud.newest("Vms")["PublicIp"])?);
    let balancer = &world.load_balancers[0];
    assert_eq!(balancer.listeners[0].targets.iter().map(|target| target.port).collect::<Vec<_>>(), [API_PORT; 3]);
    assert_eq!(balancer.listeners[0].health_check.as_ref().unwrap().path.as_deref(), Some("/readyz"));
    for (from, to, port) in [
        (STRANGER, cluster.address(), 6443),
        (worker, cluster.address(), 6443),
        (balancer.source, control, API_PORT),
        (worker, control, API_PORT),
        (peer, control, 2379),
        (peer, control, 2380),
        (control, worker, 10_250),
        (worker, control, 179),
        (worker, STRANGER, 443),
    ] {
        assert!(cloud.admits(from, to, port), "{from} to {to}:{port}");
    }
    for (protocol, port) in [(Protocol::Udp, 8472), (Protocol::Udp, 4789), (Protocol::Other(4), 0), (Protocol::Icmp, 0)]
    {
        assert!(world.admits(worker, control, protocol, port), "{protocol:?} {port}");
    }
    assert!(!cloud.admits(worker, control, 2379));
    assert_eq!((1..=u16::MAX).find(|port| world.admits(STRANGER, exposed, Protocol::Tcp, *port)), None);

    let writes = cloud.writes();
    cluster.ensure().await?;
    cluster.backend.sync_endpoint(API_PORT, &BTreeSet::new()).await?;
    assert_eq!(cloud.writes(), writes);
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn each_subregion_gets_its_subnets_and_its_own_way_out() -> Result<()> {
    let mut cloud = Cloud::new()?;
    let ips = [(); 3].map(|()| cloud.make("PublicIp", json!({})).unwrap()["PublicIp"].take());
    let settings =
        json!({"network": {"cidr": "172.16.0.0/20", "natPublicIPs": ips[..2]}, "loadBalancer": {"publicIP": ips[2]}});
    cloud.cluster(json!({"failureDomains": domains("b"), "outscale": settings})).await?;
    // A failure domain that is added in front moves nothing.
    let cluster = cloud.cluster(json!({"failureDomains": domains("ab"), "outscale": settings})).await?;
    assert_eq!(cluster.address(), address(&ips[2])?);
    assert_eq!(each(&cloud.all("Subnets"), "/IpRange"), json!([0, 1, 2, 3, 4, 5].map(|n| format!("172.16.{n}.0/24"))));

    let spec = machine_spec(json!({}));
    for (name, domain, subnet, ip) in [("control", Some("eu-west-2b"), 1, &ips[0]), ("worker", None, 5, &ips[1])] {
        let instance = cluster.launch(InstanceRequest { failure_domain: domain, ..request(name, &spec) }).await?;
        assert_eq!(private(&instance).octets()[2], subnet);
        assert_eq!(instance.failure_domain.as_deref(), domain.or(Some("eu-west-2a")));
        assert_eq!(cloud.account.world()?.vm(&instance.provider_id).unwrap().internet, Internet::Nat(address(ip)?));
    }
    let mut larger = cloud.open(json!({"failureDomains": domains("abc"), "outscale": settings}), Reach::Cluster)?;
    assert_refused(larger.ensure().await, ErrorKind::InvalidSpec, "natPublicIPs needs 3");
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_layout_with_no_public_subnet_has_no_way_in_or_out() -> Result<()> {
    let cloud = Cloud::new()?;
    let subnets = json!([{"cidr": "10.0.9.0/24", "subregion": "eu-west-2c", "roles": ["ControlPlane", "Worker"]}]);
    let cluster = cloud
        .cluster(json!({"outscale": {"network": {"subnets": subnets}, "loadBalancer": {"internal": true}}}))
        .await?;
    let worker = cluster.machine("worker", json!({})).await?;
    cloud.settle().await?;
    assert_eq!((cluster.address().octets()[2], worker.failure_domain.as_deref()), (9, Some("eu-west-2c")));
    assert!(cloud.admits(private(&worker), cluster.address(), 6443));
    assert!(!cloud.admits(STRANGER, cluster.address(), 6443) && !cloud.admits(private(&worker), STRANGER, 443));
    assert_eq!([cloud.all("InternetServices"), cloud.all("PublicIps")].concat(), [Value::Null; 0]);
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn allowed_ranges_and_extra_rules_follow_the_spec() -> Result<()> {
    let mut cloud = Cloud::new()?;
    let mut settings = cloud.as_user(|cloud| cloud.account.cluster_spec(ClusterSample::BroughtNetwork))?;
    let open = settings.clone();
    settings["allowedAPIRanges"] = json!(["192.0.2.0/24"]);
    settings["firewallRules"] = json!([{"port": 9100, "endPort": 9101, "sourceRanges": ["192.0.2.0/24"]}]);
    let cluster = cloud.cluster(json!({"outscale": settings})).await?;
    let hidden = private(&cluster.machine("hidden", json!({})).await?);
    let exposed = private(&cluster.machine("exposed", json!({"publicIPv4": true})).await?);
    cloud.settle().await?;
    let (api, public) = (cluster.address(), address(&cloud.newest("Vms")["PublicIp"])?);
    assert_eq!(
        [OFFICE, hidden, exposed, STRANGER].map(|from| cloud.admits(from, api, 6443)),
        [true, true, true, false]
    );
    assert_eq!([9100, 9101, 9102].map(|port| cloud.admits(OFFICE, public, port)), [true, true, false]);
    assert!(!cloud.admits(STRANGER, public, 9100));

    cloud.cluster(json!({"outscale": open})).await?;
    assert!(cloud.admits(STRANGER, api, 6443) && !cloud.admits(OFFICE, public, 9100));
    cloud.cluster(json!({"outscale": settings})).await?;
    assert!(!cloud.admits(STRANGER, api, 6443) && cloud.admits(exposed, api, 6443));
    cluster.backend.delete_instance("exposed").await?;
    assert!(!cloud.admits(public, api, 6443), "a released address is still let in");
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_bastion_comes_changes_and_goes() -> Result<()> {
    let cloud = Cloud::new()?;
    let with_type = |vm_type: &str| {
        let bastion = json!({
            "type": vm_type, "image": {"id": VENDOR_IMAGE}, "sshKeys": [KEYPAIR_NAME],
            "sourceRanges": ["192.0.2.0/24"],
        });
        json!({"outscale": {"bastion": bastion}})
    };
    let cluster = cloud.cluster(with_type("t2.small")).await?;
    let first = cloud.newest("Vms");
    assert_eq!((&first["ImageId"], &first["KeypairName"]), (&json!(VENDOR_IMAGE), &json!(KEYPAIR_NAME)));
    cloud.cluster(with_type("m4.large")).await?;
    let worker = private(&cluster.machine("worker", json!({})).await?);
    cloud.settle().await?;
    let bastion = cloud.all("Vms").remove(0);
    assert_eq!(
        (bastion["VmType"].as_str(), bastion["PublicIp"].as_str()),
        (Some("m4.large"), tag(&first, "osc.fcu.eip.auto-attach"))
    );
    assert_eq!(
        [OFFICE, STRANGER].map(|from| cloud.admits(from, address(&bastion["PublicIp"]).unwrap(), 22)),
        [true, false]
    );
    assert!(cloud.admits(address(&bastion["PrivateIp"])?, worker, 22));
    assert_eq!(cluster.backend.instances().await?.len(), 1);

    cloud.cluster(json!({})).await?;
    assert_eq!(cloud.account.inventory()?.iter().find(|item| item.name.contains("bastion")), None);
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn without_a_load_balancer_the_api_port_opens_on_the_control_plane() -> Result<()> {
    let cloud = Cloud::new()?;
    let cluster = cloud
        .cluster(json!({"outscale": {"loadBalancer": {"enabled": false}, "allowedAPIRanges": ["192.0.2.0/24"]}}))
        .await?;
    cluster.machine("control", json!({"publicIPv4": true})).await?;
    let public = address(&cloud.newest("PublicIps")["PublicIp"])?;
    let worker = private(&cluster.machine("worker", json!({})).await?);
    cloud.settle().await?;
    assert!(cluster.endpoint.is_none() && cloud.all("LoadBalancers").is_empty());
    assert_eq!([OFFICE, worker, STRANGER].map(|from| cloud.admits(from, public, API_PORT)), [true, true, false]);
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_leaving_member_stays_until_another_is_healthy() -> Result<()> {
    let cloud = Cloud::new()?;
    let cluster = cloud.cluster(json!({})).await?;
    let (leaving, members) =
        (BTreeSet::from(["control-old".to_owned()]), || cloud.newest("LoadBalancers")["BackendVmIds"].take());
    let old = cluster.machine("control-old", json!({})).await?;
    cluster.backend.sync_endpoint(API_PORT, &BTreeSet::new()).await?;
    cloud.settle().await?;
    cloud.account.calls().hold_starts();
    let new = cluster.machine("control-new", json!({})).await?;
    assert_eq!(cluster.backend.sync_endpoint(API_PORT, &leaving).await?, leaving);
    assert_eq!(members(), json!([vm_id(&old), vm_id(&new)]));
    cloud.account.calls().clear();
    cloud.settle().await?;
    assert_eq!(cluster.backend.sync_endpoint(API_PORT, &leaving).await?, BTreeSet::new());
    assert_eq!(members(), json!([vm_id(&new)]));
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn what_the_account_lacks_is_named_before_anything_is_made() -> Result<()> {
    let cloud = Cloud::new()?;
    let brought = json!({"id": "vpc-1", "subnets": [{"id": "subnet-1", "roles": ["Public"]}]});
    let bastion = json!({"image": {"id": VENDOR_IMAGE}, "sshKeys": ["lost"], "sourceRanges": ["192.0.2.0/24"]});
    for (spec, words) in [
        (json!({"failureDomains": domains("az")}), "no subregion eu-west-2z"),
        (json!({"outscale": {"network": brought}}), "no subnet subnet-1"),
        (json!({"outscale": {"loadBalancer": {"publicIP": "192.0.2.1"}}}), "no public IP 192.0.2.1"),
        (json!({"outscale": {"bastion": bastion}}), "no keypair \"lost\""),
        (json!({"cloudControllers": {"route": true}, "outscale": {"network": {"cidr": "10.244.0.0/20"}}}), "overlaps"),
    ] {
        assert_refused(cloud.open(spec, Reach::Cluster)?.ensure().await, ErrorKind::InvalidSpec, words);
    }
    assert_eq!(cloud.writes(), 0);
    cloud.finish(&[]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_teardown_waits_for_what_the_cloud_has_not_let_go_of() -> Result<()> {
    let cloud = Cloud::new()?;
    let cluster = cloud.cluster(json!({})).await?;
    for code in [9085, 1005, 9095] {
        cloud.console().linger(Some(code));
        let error = cluster.backend.delete_cluster().await.unwrap_err();
        assert_eq!((error.kind, error.code), (ErrorKind::Pending, Some(code.to_string())), "{}", error.message);
        assert!(error.message.contains("still in use"), "{}", error.message);
    }
    cloud.console().linger(None);
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_endpoint_is_published_only_once_it_serves() -> Result<()> {
    let cloud = Cloud::new()?;
    let cluster = cloud.cluster(json!({})).await?;
    assert_eq!(cloud.newest("LoadBalancers")["State"], "active");
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_nat_service_waits_for_its_subnets_new_route() -> Result<()> {
    let cloud = Cloud::new()?;
    let mut cluster = cloud.open(json!({}), Reach::Cluster)?;
    cloud.console().linger(Some(9045));
    assert_refused(cluster.ensure().await, ErrorKind::Pending, "route");
    cloud.console().linger(None);
    cluster.ensure().await?;
    cloud.finish(&[&cluster]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_denied_action_is_named_and_leaves_the_others_working() -> Result<()> {
    let cloud = Cloud::new()?;
    let mut cluster = cloud.open(json!({}), Reach::Cluster)?;
    cloud.account.calls().inject(When::Named("ReadSubregions".into()), Fault::Refuse(Refusal::Denied));
    let error = cluster.ensure().await.unwrap_err();
    assert!(error.kind.reason() == "PermissionDenied" && error.message.contains("ReadSubregions"), "{error:?}");
    assert_eq!(cluster.backend.instances().await?, []);
    cloud.finish(&[]).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_wrong_secret_is_tried_once_however_many_calls_wait() -> Result<()> {
    let cloud = Cloud::new()?;
    let mut credentials = cloud.account.credentials();
    credentials.insert("secret-key".into(), "wrong".into());
    let credentials = credentials.into_iter().map(|(key, value)| (key, value.into())).collect();
    let spec = from_value(json!({"identityRef": {"name": "unused"}, "clusterID": "one", "outscale": {}}))?;
    let backend = capstan_cloud::open(&spec, &credentials, &Policy::default())?;
    for outcome in futures::future::join_all((0..8).map(|_| backend.instances())).await {
        assert_refused(outcome, ErrorKind::InvalidCredentials, "401");
    }
    // Four would have locked the key.
    assert_eq!(cloud.account.calls().log().len(), 1);
    Ok(())
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_cluster_settles_whatever_becomes_of_the_rule_for_ipsec() -> Result<()> {
    for treatment in [Ipsec::ByName, Ipsec::Refused] {
        let cloud = Cloud::new()?;
        cloud.console().set_ipsec(treatment);
        let mut cluster = cloud.cluster(json!({})).await?;
        let writes = cloud.writes();
        cluster.ensure().await?;
        assert_eq!(cloud.writes(), writes);
        let control = private(&cluster.machine("control", json!({})).await?);
        let worker = private(&cluster.machine("worker", json!({})).await?);
        assert!(cloud.admits(control, worker, 10_250));
        assert_eq!(cloud.account.world()?.admits(control, worker, Protocol::Other(50), 0), treatment == Ipsec::ByName);
        cloud.finish(&[&cluster]).await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_worker_in_the_control_planes_subnet_cannot_reach_etcd() -> Result<()> {
    let cloud = Cloud::new()?;
    let subnets = json!([{"cidr": "10.0.9.0/24", "subregion": "eu-west-2a", "roles": ["ControlPlane", "Worker"]}]);
    let settings = json!({"network": {"subnets": subnets}, "loadBalancer": {"internal": true}});
    let cluster = cloud.cluster(json!({"outscale": settings})).await?;
    let control = private(&cluster.machine("control", json!({})).await?);
    let worker = private(&cluster.machine("worker", json!({})).await?);
    assert_eq!([2379, API_PORT].map(|port| cloud.admits(worker, control, port)), [false, true]);
    cloud.finish(&[&cluster]).await
}
