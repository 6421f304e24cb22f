//! Services' load balancers, with the vendor's annotations.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::Result;
use capstan_api::infrastructure::Protocol;
use capstan_cloud::ErrorKind::{InvalidSpec, NotAllowed, Unsupported};
use capstan_cloud::{Balancer, BalancerRequest, Ingress, Instance, Reach, ServicePort, ServiceRef};
use capstan_simulators::calls::{Fault, When};
use capstan_simulators::world::Protocol::{Tcp, Udp};
use capstan_simulators::world::{Listener, STRANGER};
use serde_json::json;

use super::{Cloud, Cluster, refused};

const FRIEND: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 9);

#[derive(Clone, Default)]
struct Service {
    reference: ServiceRef,
    ports: Vec<ServicePort>,
    ranges: Vec<&'static str>,
    address: Option<Ipv4Addr>,
    client_affinity: bool,
    targets: Vec<Instance>,
}

fn port(protocol: Protocol, port: u16) -> ServicePort {
    ServicePort { protocol, port, node_port: 30_000 + port }
}

impl Service {
    fn new(number: u8, public_port: u16, targets: &[Instance]) -> Self {
        let uid = format!("{number:08}-7c0e-4a39-9d5e-3f2a1c4b5d6e");
        let reference = ServiceRef { uid, namespace: "default".into(), name: "web".into(), ..ServiceRef::default() };
        Self { reference, ports: vec![port(Protocol::Tcp, public_port)], targets: targets.to_vec(), ..Self::default() }
    }

    fn annotate(&mut self, name: &str, value: &str) {
        self.reference
            .annotations
            .insert(format!("service.beta.kubernetes.io/cloudstack-load-balancer-{name}"), value.into());
    }

    fn ensure(&self, cluster: &Cluster<'_>) -> Result<Balancer> {
        let it = self.clone();
        cluster.run(async move |backend| {
            let request = BalancerRequest {
                service: &it.reference,
                ports: &it.ports,
                source_ranges: &it.ranges.iter().map(|range| range.parse().unwrap()).collect::<Vec<_>>(),
                health_check_port: None,
                address: it.address.map(IpAddr::V4),
                client_affinity: it.client_affinity,
                targets: &it.targets,
            };
            backend.ensure_service(&request).await
        })
    }

    fn expose(&self, cluster: &Cluster<'_>) -> Result<Ipv4Addr> {
        match self.ensure(cluster)?.ingress[..] {
            [Ingress::Address(IpAddr::V4(address))] => Ok(address),
            ref other => panic!("{other:?}"),
        }
    }

    /// With only its UID, as when the Service has gone.
    fn delete(&self, cluster: &Cluster<'_>) -> Result<()> {
        let gone = ServiceRef { uid: self.reference.uid.clone(), ..ServiceRef::default() };
        cluster.run(async move |backend| backend.delete_service(&gone).await)
    }
}

fn listeners(cloud: &Cloud, address: Ipv4Addr) -> Vec<Listener> {
    let balancers = cloud.account.world().unwrap().load_balancers;
    balancers.into_iter().filter(|it| it.address == address).flat_map(|it| it.listeners).collect()
}

fn uids(cluster: &Cluster<'_>) -> Result<Vec<String>> {
    Ok(cluster.run(async |backend| backend.service_uids().await)?.into_iter().collect())
}

#[test]
#[ignore = "needs the lab"]
fn ports_targets_and_ranges_follow_the_service() -> Result<()> {
    for settings in [json!({}), json!({"vpc": {}})] {
        let cloud = Cloud::new()?;
        let mut cluster = cloud.cluster("a", settings)?;
        let nodes = [cluster.machine("a", json!({}))?, cluster.machine("b", json!({}))?];
        let before = cloud.account.inventory()?;
        let mut service = Service::new(1, 80, &nodes);
        service.ports.push(port(Protocol::Tcp, 53));
        let address = service.expose(&cluster)?;
        let shape = || {
            listeners(&cloud, address)
                .iter()
                .map(|it| (it.port, it.targets.len(), it.targets[0].port))
                .collect::<Vec<_>>()
        };
        assert_eq!(shape(), [(53, 2, 30_053), (80, 2, 30_080)]);
        assert!(cloud.admits(STRANGER, address, Tcp, 80) && cloud.admits(STRANGER, address, Tcp, 53));
        let writes = cloud.writes();
        cluster.ensure()?;
        service.ensure(&cluster)?;
        assert_eq!((cloud.writes(), uids(&cluster)?), (writes, vec![service.reference.uid.clone()]));

        (service.ports, service.ranges) =
            (vec![ServicePort { node_port: 31_000, ..service.ports[0] }], vec!["192.0.2.0/24", "fd00::/8"]);
        service.targets.pop();
        assert_eq!((service.expose(&cluster)?, shape()), (address, vec![(80, 1, 31_000)]));
        assert_eq!([FRIEND, STRANGER].map(|from| cloud.admits(from, address, Tcp, 80)), [true, false]);
        service.ranges = vec!["fd00::/8"];
        refused(service.ensure(&cluster), Unsupported, "no IPv4 client");
        assert_eq!(shape(), []);

        service.delete(&cluster)?;
        assert_eq!((cloud.account.inventory()?, uids(&cluster)?), (before, vec![]));
        Service::new(2, 80, &nodes).ensure(&cluster)?;
        cluster.delete()?;
        cloud.require_only(&[])?;
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn annotations_take_effect_or_give_a_warning() -> Result<()> {
    let cloud = Cloud::new()?;
    let cluster = cloud.cluster("a", json!({}))?;
    let mut service = Service::new(1, 53, &[cluster.machine("a", json!({}))?]);
    let address = service.expose(&cluster)?;
    service.annotate("proxy-protocol", "true");
    service.annotate("source-cidrs", "192.0.2.0/25, 198.51.100.0/24");
    service.annotate("colour", "red");
    (service.ranges, service.client_affinity) = (vec!["192.0.2.0/24"], true);
    service.ports.push(port(Protocol::Udp, 53));
    service.targets.push(Instance { hostname: "stray".into(), ..Instance::default() });
    let balancer = service.ensure(&cluster)?;
    assert_eq!(balancer.ingress, [Ingress::ProxiedAddress(address.into())]);
    let warnings = balancer.warnings.join("; ");
    assert!(
        ["colour has no effect", "UDP port 53 is not served", "stray"].iter().all(|it| warnings.contains(it)),
        "{warnings}"
    );
    assert!(listeners(&cloud, address)[0].proxy_protocol);
    assert_eq!(cloud.list("listLoadBalancerRules")[1]["algorithm"], "source");
    let clients =
        ["192.0.2.9", "192.0.2.200", "198.51.100.9"].map(|from| cloud.admits(from.parse().unwrap(), address, Tcp, 53));
    assert_eq!(clients, [true, false, false]);

    service.annotate("hostname", "web.example.com");
    assert_eq!(service.ensure(&cluster)?.ingress, [Ingress::Hostname("web.example.com".into())]);
    service.annotate("source-cidrs", "the office");
    refused(service.ensure(&cluster), InvalidSpec, "source-cidrs");
    assert!(listeners(&cloud, address).is_empty());
    cluster.delete()?;
    cloud.require_only(&[])
}

#[test]
#[ignore = "needs the lab"]
fn a_shared_address_goes_with_its_last_service_and_a_changed_one_at_once() -> Result<()> {
    let cloud = Cloud::new()?;
    let cluster = cloud.cluster("a", json!({}))?;
    let first = Service::new(1, 80, &[]);
    let address = first.expose(&cluster)?;
    let mut second = Service::new(2, 443, &[]);
    second.ensure(&cluster)?;
    second.address = Some(address);
    assert_eq!((second.expose(&cluster)?, cloud.count("public-ip")), (address, 2));
    first.delete(&cluster)?;
    assert!(cloud.admits(STRANGER, address, Tcp, 443) && !cloud.admits(STRANGER, address, Tcp, 80));
    assert_eq!(uids(&cluster)?, [second.reference.uid.clone()]);
    second.delete(&cluster)?;
    assert_eq!(cloud.count("public-ip"), 1);
    cluster.delete()?;
    cloud.require_only(&[])
}

#[test]
#[ignore = "needs the lab"]
fn the_apis_address_must_be_allowed_and_keeps_its_listener_and_rules() -> Result<()> {
    let cloud = Cloud::new()?;
    let settings = json!({"firewallRules": [{"port": 80, "sourceRanges": ["0.0.0.0/0"]}]});
    let (mut cluster, other) = (cloud.cluster("a", settings.clone())?, cloud.cluster("b", json!({}))?);
    let (before, writes) = (cloud.account.inventory()?, cloud.writes());
    let mut service = Service { address: Some(cluster.address()), ..Service::new(1, 80, &[]) };
    refused(service.ensure(&cluster), NotAllowed, "allowedLoadBalancers");
    let allowed = json!({"allowedLoadBalancers": [cluster.address(), other.address()]});
    let allowing = cloud.open("a", json!({"cloudstack": settings, "cloudControllers": allowed}), Reach::Cluster)?;
    refused(
        Service { address: Some(other.address()), ..service.clone() }.ensure(&allowing),
        NotAllowed,
        "another cluster",
    );
    assert_eq!(cloud.writes(), writes);

    service.ports.push(port(Protocol::Tcp, 6443));
    assert_eq!(service.ensure(&allowing)?.warnings, ["port 6443 is not served: another rule on the address has it"]);
    service.delete(&allowing)?;
    assert_eq!(cloud.account.inventory()?, before);
    service.ensure(&allowing)?;
    cluster.change("a", json!({}))?;
    assert!(cloud.admits(STRANGER, cluster.address(), Tcp, 80), "the Service still needs the rule");
    cluster.delete()?;
    other.delete()?;
    cloud.require_only(&[])
}

#[test]
#[ignore = "needs the lab"]
fn inside_a_cluster_it_takes_over_what_the_vendors_controller_made() -> Result<()> {
    let cloud = Cloud::new()?;
    let maker = cloud.cluster("maker", json!({}))?;
    maker.machine("node", json!({}))?;
    let address = cloud.call("associateIpAddress", json!({"networkid": cloud.list("listNetworks")[0]["id"]}))?;
    let name = "a000000017c0e4a399d5e3f2a1c4b5d6-tcp-80";
    let rule = json!({
        "name": name, "algorithm": "roundrobin", "publicipid": address["id"], "publicport": 80,
        "privateport": 30_080,
    });
    let rule = cloud.call("createLoadBalancerRule", rule)?;

    let inside = cloud.open("kubernetes", json!({"cloudstack": {}}), Reach::Account)?;
    let service = Service::new(1, 80, &inside.run(async |backend| backend.instances().await)?);
    refused(service.ensure(&maker), NotAllowed, "allowedLoadBalancers");
    let exposed = service.expose(&inside)?;
    assert_eq!((json!(exposed), listeners(&cloud, exposed)[0].targets.len()), (address["ipaddress"].clone(), 1));
    assert_eq!(cloud.list("listLoadBalancerRules")[1]["id"], rule["id"]);
    service.delete(&inside)?;
    assert_eq!((cloud.count("public-ip"), cloud.count("load-balancer-rule")), (1, 1));
    maker.delete()?;
    cloud.require_only(&[])
}

#[test]
#[ignore = "needs the lab"]
fn a_lost_reply_to_any_write_leaves_one_of_each_and_then_nothing() -> Result<()> {
    let cloud = Cloud::new()?;
    let cluster = cloud.cluster("a", json!({}))?;
    let service = Service::new(1, 80, &[cluster.machine("a", json!({}))?]);
    let (before, earlier) = (cloud.account.inventory()?, cloud.writes());
    service.ensure(&cluster)?;
    let (whole, writes) = (cloud.account.inventory()?.len(), cloud.writes() - earlier);
    service.delete(&cluster)?;
    for (nth, resumes) in (1..=writes).flat_map(|nth| [(nth, true), (nth, false)]) {
        cloud.account.calls().inject(When::NthWrite(nth), Fault::LoseReply);
        assert!(service.ensure(&cluster).is_err());
        cloud.account.calls().clear();
        assert_eq!(uids(&cluster)?.len(), 1, "write {nth}");
        if resumes {
            capstan_lab::wait::until("the load balancer", 60, || service.ensure(&cluster))?;
            assert_eq!(cloud.account.inventory()?.len(), whole, "write {nth}");
        }
        capstan_lab::wait::until("its deletion", 60, || service.delete(&cluster))?;
        assert_eq!((cloud.account.inventory()?, uids(&cluster)?), (before.clone(), vec![]), "write {nth}");
    }
    cluster.delete()?;
    cloud.require_only(&[])
}

#[test]
#[ignore = "needs the lab"]
fn a_port_that_the_router_cannot_balance_does_not_hold_up_the_others() -> Result<()> {
    let cloud = Cloud::new()?;
    let cluster = cloud.cluster("a", json!({}))?;
    let mut service = Service::new(1, 8081, &[cluster.machine("a", json!({}))?]);
    service.ports.extend([port(Protocol::Udp, 53), port(Protocol::Tcp, 9000)]);
    let warnings = service.ensure(&cluster)?.warnings.join("; ");
    assert!(warnings.contains("UDP port 53") && warnings.contains("port 8081"), "{warnings}");
    let served = listeners(&cloud, service.expose(&cluster)?);
    assert_eq!(Vec::from_iter(served.iter().map(|it| (it.port, it.targets.len()))), [(9000, 1)]);

    let only_udp = Service { ports: vec![port(Protocol::Udp, 53)], ..Service::new(2, 80, &[]) };
    refused(only_udp.ensure(&cluster), Unsupported, "only TCP");
    assert_eq!(cloud.count("public-ip"), 2);
    cluster.delete()?;
    cloud.require_only(&[])
}

#[test]
#[ignore = "needs the lab"]
fn an_appliance_balances_udp() -> Result<()> {
    let cloud = Cloud::new()?;
    let cluster = cloud.cluster("a", json!({"network": {"offering": {"name": "Isolated with an appliance"}}}))?;
    let nodes = [cluster.machine("a", json!({}))?];
    let service = Service { ports: vec![port(Protocol::Udp, 53)], ..Service::new(1, 80, &nodes) };
    assert!(cloud.admits(STRANGER, service.expose(&cluster)?, Udp, 53));
    cluster.delete()?;
    cloud.require_only(&[])
}
