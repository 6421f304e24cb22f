use std::sync::Arc;

use capstan_api::meta::Meta;
use capstan_cloud::Instance;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

use crate::{Refusal, lease, node, route};

/// `a` at 10.89.0.3 and `b` at 10.89.0.4.
fn instances() -> Vec<Instance> {
    let instance = |(name, host): (&str, u8)| Instance {
        machine: name.into(),
        provider_id: format!("podman:///{name}"),
        hostname: name.into(),
        internal_ip: [10, 89, 0, host].into(),
        failure_domain: Some("east".into()),
        running: true,
        resources: Vec::new(),
    };
    [("a", 3), ("b", 4)].map(instance).into()
}

fn node(name: &str, spec: Value, address: Option<&str>) -> Arc<Node> {
    let addresses = address.map(|address| json!([{"type": "InternalIP", "address": address}]));
    let node = json!({"metadata": {"name": name}, "spec": spec, "status": {"addresses": addresses}});
    Arc::new(serde_json::from_value(node).unwrap())
}

fn tainted() -> Value {
    json!({"taints": [
        {"key": "node.cloudprovider.kubernetes.io/uninitialized", "effect": "NoSchedule"},
        {"key": "other", "effect": "NoSchedule"},
    ]})
}

fn planned(nodes: &[Arc<Node>]) -> Vec<Result<Node, Refusal>> {
    node::plan(nodes, &instances()).into_iter().map(|(_, wanted)| wanted).collect()
}

#[test]
fn a_new_node_is_initialized_once() {
    let wanted = planned(&[node("a", tainted(), None)]).remove(0).unwrap();
    assert_eq!(wanted.label("topology.kubernetes.io/zone"), Some("east"));
    let spec = json!({"providerID": "podman:///a", "taints": [{"key": "other", "effect": "NoSchedule"}]});
    assert_eq!(json!(wanted.spec), spec);
    let addresses = json!([{"type": "InternalIP", "address": "10.89.0.3"}, {"type": "Hostname", "address": "a"}]);
    assert_eq!(json!(wanted.status)["addresses"], addresses);
    assert_eq!(planned(&[Arc::new(wanted)]), []);
}

#[test]
fn an_untainted_node_is_found_by_its_address_and_keeps_it() {
    let before = node("renamed", json!({}), Some("10.89.0.4"));
    let wanted = planned(std::slice::from_ref(&before)).remove(0).unwrap();
    assert_eq!(json!(wanted.spec), json!({"providerID": "podman:///b"}));
    assert_eq!(wanted.status, before.status);
}

#[test]
fn a_node_that_is_not_what_it_claims_is_refused() {
    assert_eq!(planned(&[node("stranger", tainted(), None)]), [Err(Refusal::NoInstance)]);

    let holder = node("z", json!({"providerID": "podman:///a"}), Some("10.89.0.3"));
    assert_eq!(planned(&[node("a", tainted(), None), holder]), [Err(Refusal::InstanceTaken("z".into()))]);

    let mut elsewhere = node("a", tainted(), None);
    let annotation = ("alpha.kubernetes.io/provided-node-ip".into(), "10.89.0.9".into());
    Arc::make_mut(&mut elsewhere).metadata.annotations = Some([annotation].into());
    assert_eq!(planned(&[elsewhere]), [Err(Refusal::ForeignAddress)]);
}

#[test]
fn a_range_is_routed_only_within_the_pod_network_and_to_the_backends_address() {
    let instances = instances();
    let pod_network = ["10.0.0.0/8", "fd00::/48"].map(|range| range.parse().unwrap());
    let range = |text: &str| text.parse().unwrap();
    for (claimed, expected) in [
        ("10.244.1.0/24", Ok("10.244.1.0/24 via 10.89.0.4")),
        ("0.0.0.0/0", Err(Refusal::OutsidePodNetwork("0.0.0.0/0".into()))),
        ("10.244.0.128/25", Err(Refusal::Overlap(range("10.244.0.128/25")))),
        ("10.89.0.0/24", Err(Refusal::Overlap(range("10.89.0.0/24")))),
        ("fd00::/64", Err(Refusal::NoGateway(range("fd00::/64")))),
    ] {
        let nodes = [
            node("a", json!({"podCIDRs": ["10.244.0.0/24"]}), None),
            node("b", json!({"podCIDRs": [claimed]}), Some("10.89.0.99")),
        ];
        let plan = route::plan(&nodes, &instances, &pod_network);
        let routes: Vec<_> = plan.routes.iter().map(|to| format!("{} via {}", to.destination, to.gateway)).collect();
        assert_eq!(routes, Vec::from_iter(["10.244.0.0/24 via 10.89.0.3"].into_iter().chain(expected.clone())));
        assert_eq!(plan.nodes[1].1.clone().err(), expected.err());
    }
}

#[test]
fn the_network_condition_is_written_only_when_it_changes() {
    let mut routed = Node::default();
    route::set_condition(&mut routed, None, Timestamp::UNIX_EPOCH);
    let mut later = routed.clone();
    route::set_condition(&mut later, None, Timestamp::MAX);
    assert_eq!(later, routed);
    route::set_condition(&mut later, Some(&Refusal::NoInstance), Timestamp::UNIX_EPOCH);
    assert_eq!(json!(later.status)["conditions"][0]["reason"], "NoRouteCreated");
}

#[test]
fn a_lease_counts_only_while_held_and_unexpired() {
    let is_held = |holder, now: &str| {
        let lease =
            json!({"holderIdentity": holder, "renewTime": "2026-01-01T00:00:00.000000Z", "leaseDurationSeconds": 15});
        lease::is_held(&serde_json::from_value(lease).unwrap(), now.parse().unwrap())
    };
    assert!(is_held("vendor", "2026-01-01T00:00:14Z"));
    assert!(!is_held("vendor", "2026-01-01T00:00:15Z"));
    assert!(!is_held("", "2026-01-01T00:00:01Z"));
}
