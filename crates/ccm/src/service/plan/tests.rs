use serde_json::{Value, from_value, json};

use super::*;
use crate::matching::pair;
use crate::testing::{instances, node, parse};

fn service(metadata: Value, spec: Value) -> Service {
    let mut service =
        json!({"metadata": metadata, "spec": {"type": "LoadBalancer", "ports": [{"port": 80, "nodePort": 30080}]}});
    service["metadata"]["name"] = json!("web");
    spec.as_object().unwrap().iter().for_each(|(key, value)| service["spec"][key] = value.clone());
    from_value(service).unwrap()
}

fn ensured(step: ServiceStep) -> (Settings, Vec<String>) {
    let ServiceStep::Ensure(settings, targets) = step else { panic!("{step:?}") };
    (*settings, targets.instances.into_iter().map(|instance| instance.machine).chain(targets.missing).collect())
}

#[test]
fn a_service_is_served_until_it_is_deleted_or_changes_type() {
    let held = || json!({"finalizers": [FINALIZER]});
    let deleted = |finalizer| json!({"finalizers": [finalizer], "deletionTimestamp": "1970-01-01T00:00:00Z"});
    for (metadata, spec, expected) in [
        (json!({}), json!({}), "ensure"),
        (json!({}), json!({"type": "NodePort"}), "ignore"),
        (held(), json!({"loadBalancerClass": "example.com/other"}), "ignore"),
        (held(), json!({"type": "NodePort"}), "delete"),
        (deleted(FINALIZER), json!({}), "delete"),
        (deleted("example.com/other"), json!({}), "ignore"),
    ] {
        let service = service(metadata, spec);
        let step = match plan(&service, &[], None, None) {
            _ if !is_ours(&service) => "ignore",
            ServiceStep::Delete => "delete",
            _ => "ensure",
        };
        assert_eq!(step, expected, "{service:?}");
    }
}

#[test]
fn source_ranges_come_from_the_spec_or_else_the_annotation_and_are_never_dropped() {
    for (field, annotation, expected) in [
        (json!([" 192.0.2.7/24 "]), "10.0.0.0/8", Ok("[192.0.2.0/24]")),
        (json!([]), "10.0.0.0/8, 192.0.2.0/24", Ok("[10.0.0.0/8, 192.0.2.0/24]")),
        (json!([]), " ", Ok("[]")),
        (json!(["0.0.0.0/0", "10.0.0.0/8"]), "", Ok("[]")),
        (json!(["0.0.0.0/0", "::/0"]), "", Ok("[]")),
        (json!(["0.0.0.0/0", "fd00::/8"]), "", Ok("[0.0.0.0/0, fd00::/8]")),
        (json!(["::/0"]), "", Ok("[::/0]")),
        (json!([]), "10.0.0.1", Err("the source range \"10.0.0.1\" is malformed")),
    ] {
        let service =
            service(json!({"annotations": {SOURCE_RANGES: annotation}}), json!({"loadBalancerSourceRanges": field}));
        match expected {
            Ok(ranges) => assert_eq!(format!("{:?}", ensured(plan(&service, &[], None, None)).0.source_ranges), ranges),
            Err(problem) => assert_eq!(plan(&service, &[], None, None), ServiceStep::Refuse(problem.into())),
        }
    }
}

#[test]
fn a_port_that_no_cloud_can_serve_gives_a_warning() {
    let ports =
        json!([{"port": 53, "protocol": "UDP", "nodePort": 30053}, {"port": 1, "protocol": "SCTP"}, {"port": 2}]);
    let (settings, _) = ensured(plan(&service(json!({}), json!({"ports": ports})), &[], None, None));
    assert_eq!(settings.ports, [ServicePort { protocol: Protocol::Udp, port: 53, node_port: 30053 }]);
    let expected = ["port 1 is not served, since it is SCTP", "port 2 is not served, since it has no node port"];
    assert_eq!(settings.warnings, expected);

    let mut portless = service(json!({}), json!({"ports": [{"port": 2}]}));
    assert_eq!(plan(&portless, &[], None, None), ServiceStep::Refuse(expected[1].into()));
    set_ingress(&mut portless, &[Ingress::Hostname("web.example".into())]);
    assert_eq!(ensured(plan(&portless, &[], None, None)).0.ports, []);
}

#[test]
fn a_host_name_that_is_an_address_is_published_as_one() {
    let mut web = service(json!({}), json!({}));
    set_ingress(&mut web, &["web.example", "192.0.2.1"].map(|name| Ingress::Hostname(name.into())));
    assert_eq!(json!(ingress(&web)), json!([{"hostname": "web.example"}, {"ip": "192.0.2.1", "ipMode": "Proxy"}]));
}

#[test]
fn every_node_is_a_target_unless_it_is_excluded_or_leaving() {
    for (fields, is_target) in [
        (json!({"spec": {"unschedulable": true}}), true),
        (json!({"metadata": {"labels": {EXCLUDED: "false"}}}), true),
        (json!({"metadata": {"labels": {EXCLUDED: ""}}}), false),
        (json!({"metadata": {"deletionTimestamp": "1970-01-01T00:00:00Z"}}), false),
        (json!({"spec": {"taints": [{"key": SCALED_DOWN, "effect": "NoSchedule"}]}}), false),
    ] {
        let (nodes, instances) = ([node("a", fields), node("b", json!({})), node("c", json!({}))], instances());
        let (_, targets) = ensured(plan(&service(json!({}), json!({})), &pair(&nodes, &instances, &parse), None, None));
        let missing = "Node c is not a target: none of the cluster's instances has its provider ID, name or address";
        assert_eq!(targets, ["a", "b", missing][usize::from(!is_target)..]);
    }
}

#[test]
fn local_traffic_is_found_by_a_health_check_or_else_by_the_endpoints() {
    let slice = |service: &str, node: &str, ready: bool| {
        let endpoint = json!({"addresses": [], "nodeName": node, "conditions": {"ready": ready}});
        let metadata = json!({"labels": {SERVICE_NAME: service}});
        Arc::new(from_value(json!({"metadata": metadata, "addressType": "IPv4", "endpoints": [endpoint]})).unwrap())
    };
    let slices = [slice("web", "a", false), slice("other", "a", true), slice("web", "b", true)];
    let (nodes, instances) = ([node("a", json!({})), node("b", json!({}))], instances());
    let check = |spec, endpoints| {
        let (settings, targets) =
            ensured(plan(&service(json!({}), spec), &pair(&nodes, &instances, &parse), endpoints, None));
        (settings.health_check_port, targets.join(" "))
    };
    assert_eq!(check(json!({"healthCheckNodePort": 31000}), None), (Some(31000), "a b".into()));
    assert_eq!(check(json!({"healthCheckNodePort": 31000}), Some(&slices)), (None, "b".into()));
    assert_eq!(check(json!({}), Some(&slices)), (None, "a b".into()));
}
