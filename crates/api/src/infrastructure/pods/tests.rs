use serde_json::{from_value, json};

use super::*;
use crate::admission::{Findings, Path};
use crate::infrastructure::settings::{ClusterSettings, MachineSettings};

fn refused(check: impl FnOnce(&Path, &mut Findings)) -> Vec<String> {
    let mut findings = Findings::default();
    check(&Path::new("pods"), &mut findings);
    findings.errors.into_iter().map(|finding| finding.path).collect()
}

fn machine(settings: Value) -> PodsMachine {
    from_value(settings).unwrap()
}

fn with_node(mut node: Value) -> Value {
    node["name"] = json!("node");
    json!({"podTemplate": {"spec": {"containers": [node]}}})
}

fn claim(name: &str) -> Value {
    json!({"name": name, "spec": {"resources": {"requests": {"storage": "1Gi"}}}})
}

#[test]
fn minimal_and_full_specs_are_accepted() {
    assert_eq!(refused(|path, findings| PodsCluster::default().validate(path, findings)), [""; 0]);
    let mut full = with_node(json!({
        "resources": {"limits": {"cpu": 2, "memory": "4Gi"}},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }));
    full["volumeClaims"] = json!([claim("data"), claim("containerd")]);
    for settings in [json!({}), json!({"podTemplate": {"spec": {"nodeSelector": {"a": "b"}}}}), full] {
        assert_eq!(refused(|path, findings| machine(settings).validate(path, findings)), [""; 0]);
    }
}

#[test]
fn a_bad_cluster_is_refused_with_the_fields_path() {
    let ranges = |ranges| json!({"loadBalancer": {"type": "LoadBalancer"}, "allowedAPIRanges": ranges});
    for (settings, field) in [
        (json!({"namespace": "a.b"}), "namespace"),
        (json!({"loadBalancer": {"enabled": false, "type": "ClusterIP"}}), "loadBalancer"),
        (json!({"allowedAPIRanges": ["10.0.0.0/8"]}), "allowedAPIRanges"),
        (ranges(json!([])), "allowedAPIRanges"),
        (ranges(json!(["10.0.0.1/8"])), "allowedAPIRanges[0]"),
        (json!({"serviceLoadBalancers": {"annotations": {"a b": ""}}}), "serviceLoadBalancers.annotations[a b]"),
    ] {
        let cluster: PodsCluster = from_value(settings).unwrap();
        assert_eq!(refused(|path, findings| cluster.validate(path, findings)), [format!("pods.{field}")]);
    }
}

#[test]
fn a_bad_machine_is_refused_with_the_fields_path() {
    let pod = |spec| json!({"podTemplate": {"spec": spec}});
    let node = |field| format!("podTemplate.spec.containers[0].{field}");
    let label = "capstan.cluster.x-k8s.io/cluster-id";
    let mut misspelt_claim = claim("etcd");
    misspelt_claim["spec"]["storageClass"] = json!("fast");
    for (settings, field) in [
        (json!({"image": "a b"}), "image".to_owned()),
        (pod(json!({"nodeSelecter": {}})), "podTemplate.spec.nodeSelecter".into()),
        (pod(json!({"hostNetwork": true})), "podTemplate.spec.hostNetwork".into()),
        (pod(json!({"restartPolicy": "Always"})), "podTemplate.spec.restartPolicy".into()),
        (pod(json!({"containers": [{"name": "nodes"}]})), node("image")),
        (with_node(json!({"resources": {"limit": {"cpu": 1}}})), node("resources.limit")),
        (with_node(json!({"resources": {"limits": {"cpu": "lots"}}})), node("resources.limits[cpu]")),
        (with_node(json!({"tty": "yes"})), node("tty")),
        (with_node(json!({"command": ["sh"]})), node("command")),
        (
            json!({"podTemplate": {"metadata": {"labels": {label: "a"}}}}),
            format!("podTemplate.metadata.labels[{label}]"),
        ),
        (json!({"volumeClaims": [claim("unused")]}), "volumeClaims[0].name".into()),
        (json!({"volumeClaims": [claim("etcd"), claim("etcd")]}), "volumeClaims[1].name".into()),
        (json!({"volumeClaims": [misspelt_claim]}), "volumeClaims[0].spec.storageClass".into()),
        (
            json!({"volumeClaims": [{"name": "etcd", "spec": {}}]}),
            "volumeClaims[0].spec.resources.requests.storage".into(),
        ),
    ] {
        assert_eq!(refused(|path, findings| machine(settings).validate(path, findings)), [format!("pods.{field}")]);
    }
}

#[test]
fn a_template_cannot_name_one_volume_for_all_its_machines() {
    let settings = machine(json!({"volumeClaims": [{"name": "etcd", "spec": {"volumeName": "a"}}]}));
    assert_eq!(settings.unique_fields(), ["volumeClaims[*].spec.volumeName"]);
}

#[test]
fn only_what_keeps_the_endpoint_can_change() {
    let old: PodsCluster = from_value(json!({"loadBalancer": {"type": "LoadBalancer"}})).unwrap();
    let changed =
        |new| refused(|path, findings| from_value::<PodsCluster>(new).unwrap().validate_change(&old, path, findings));
    assert_eq!(changed(json!({"loadBalancer": {"type": "LoadBalancer"}, "allowedAPIRanges": ["10.0.0.0/8"]})), [""; 0]);
    assert_eq!(changed(json!({"namespace": "b"})), ["pods.namespace", "pods.loadBalancer.type"]);
}
