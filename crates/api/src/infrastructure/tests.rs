use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::admission::{Admit, Change, check};

fn object<K: DeserializeOwned>(spec: Value) -> K {
    serde_json::from_value(json!({"metadata": {"name": "a"}, "spec": spec})).unwrap()
}

fn cluster(fields: Value) -> CapstanCluster {
    let mut spec = json!({"identityRef": {"name": "podman"}, "podman": {}});
    spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    object(spec)
}

fn refused<K: Admit>(object: &K, change: Change<'_, K>) -> Vec<String> {
    check(object, change).errors.into_iter().map(|finding| finding.path).collect()
}

#[test]
fn a_bad_cluster_is_refused_with_the_fields_path() {
    assert_eq!(refused(&cluster(json!({})), Change::create()), [""; 0]);
    for (fields, path) in [
        (json!({"podman": null}), "spec"),
        (json!({"pods": {}}), "spec.pods"),
        (json!({"podman": null, "pods": {}, "cloudControllers": {"route": true}}), "spec.cloudControllers.route"),
        (json!({"identityRef": {"name": ""}}), "spec.identityRef.name"),
        (json!({"clusterID": "a b"}), "spec.clusterID"),
        (json!({"controlPlaneEndpoint": {"host": "10.0.0.1", "port": 6443}}), "spec.controlPlaneEndpoint"),
        (json!({"clusterID": "a", "controlPlaneEndpoint": {"port": 6443}}), "spec.controlPlaneEndpoint"),
        (json!({"failureDomains": [{"name": "a"}, {"name": "a"}]}), "spec.failureDomains[1].name"),
        (json!({"failureDomains": [{"name": "a/b"}]}), "spec.failureDomains[0].name"),
        (json!({"podman": {"network": {"cidr": "10.0.0.1/24"}}}), "spec.podman.network.cidr"),
        (json!({"podman": {"network": {"cidr": "fd00::/64"}}}), "spec.podman.network.cidr"),
        (json!({"podman": {"loadBalancer": {"image": "haproxy"}}}), "spec.podman.loadBalancer.image"),
    ] {
        assert_eq!(refused(&cluster(fields), Change::create()), [path]);
    }
}

#[test]
fn a_bad_machine_is_refused_with_the_fields_path() {
    let mount = |host, container| json!({"extraMounts": [{"hostPath": host, "containerPath": container}]});
    for (podman, path) in [
        (json!({"image": "localhost/a b"}), "image"),
        (json!({"image": "localhost/../containers"}), "image"),
        (json!({"preloadImages": ["example.com/a:1", "busybox"]}), "preloadImages[1]"),
        (json!({"preloadImages": [format!("example.com/a@sha256:{}", "0".repeat(64))]}), "preloadImages[0]"),
        (json!({"limits": {"cpu": "lots"}}), "limits.cpu"),
        (json!({"limits": {"cpu": "-1"}}), "limits.cpu"),
        (json!({"limits": {"memory": "512m"}}), "limits.memory"),
        (json!({"limits": {"memory": "NaN"}}), "limits.memory"),
        (mount("data", "/data"), "extraMounts[0].hostPath"),
        (mount("/data", "/a/../b"), "extraMounts[0].containerPath"),
        (mount("/data", "/var/lib/kubelet/"), "extraMounts[0].containerPath"),
    ] {
        let machine: CapstanMachine = object(json!({"podman": podman}));
        assert_eq!(refused(&machine, Change::create()), [format!("spec.podman.{path}")]);
    }
}

#[test]
fn limits_are_kubernetes_quantities() {
    for (cpu, memory, expected) in [
        (json!(2), json!("4Gi"), (2000, 4 << 30)),
        (json!("1500m"), json!("1.5G"), (1500, 1_500_000_000)),
        (json!("0.1"), json!(268_435_456), (100, 256 << 20)),
    ] {
        let podman: PodmanMachine = serde_json::from_value(json!({"limits": {"cpu": cpu, "memory": memory}})).unwrap();
        assert_eq!(podman.cpu_limit_millis().zip(podman.memory_limit_bytes()), Some(expected));
    }
}

#[test]
fn an_image_without_a_tag_follows_the_version() {
    let version = "v1.34.3+a".parse().unwrap();
    for (image, expected) in [
        (None, "localhost/capstan-node:v1.34.3_a"),
        (Some("example.com:5000/node"), "example.com:5000/node:v1.34.3_a"),
        (Some("example.com/node:x"), "example.com/node:x"),
    ] {
        let podman = PodmanMachine { image: image.map(String::from), ..Default::default() };
        assert_eq!(podman.image_for(Some(&version)).unwrap(), expected);
    }
    assert_eq!(PodmanMachine::default().image_for(None), None);
}

#[test]
fn a_replace_keeps_what_the_operator_wrote() {
    let old = cluster(json!({"clusterID": "a", "controlPlaneEndpoint": {"host": "10.0.0.2", "port": 6443}}));
    let mut new = cluster(json!({}));
    new.apply_defaults(Some(&old));
    assert_eq!(new, old);

    let old: CapstanMachine = object(json!({"providerID": "podman:///a", "podman": {}}));
    let mut new: CapstanMachine = object(json!({"podman": {}}));
    new.apply_defaults(Some(&old));
    assert_eq!(new, old);
}

#[test]
fn a_cluster_can_be_corrected_only_until_something_is_created() {
    let mut old = cluster(json!({"clusterID": "a"}));
    let new = cluster(json!({"clusterID": "a", "identityRef": {"name": "b"}, "podman": {"network": {}}}));
    assert_eq!(refused(&new, Change::update(&old)), [""; 0]);
    assert_eq!(refused(&cluster(json!({"clusterID": "b"})), Change::update(&old)), ["spec.clusterID"]);
    old.metadata.annotations = Some([(HAS_RESOURCES.into(), "true".into())].into());
    assert_eq!(refused(&new, Change::update(&old)), ["spec.identityRef", "spec.podman"]);
}

#[test]
fn a_template_changes_only_in_the_topology_controllers_dry_run() {
    let template = |spec| object::<CapstanMachineTemplate>(json!({"template": {"spec": spec}}));
    let (old, new) = (template(json!({"podman": {}})), template(json!({"podman": {"image": "localhost/b"}})));
    assert_eq!(refused(&new, Change::update(&old)), ["spec.template.spec"]);
    assert_eq!(refused(&new, Change { topology_dry_run: true, ..Change::update(&old) }), [""; 0]);
}

#[test]
fn a_template_cannot_hold_an_identity() {
    let machine: CapstanMachineTemplate = object(json!({"template": {"spec": {"providerID": "a", "podman": {}}}}));
    assert_eq!(refused(&machine, Change::create()), ["spec.template.spec.providerID"]);
    let spec = cluster(json!({"clusterID": "a"})).spec;
    let cluster: CapstanClusterTemplate = object(json!({"template": {"spec": spec}}));
    assert_eq!(refused(&cluster, Change::create()), ["spec.template.spec.clusterID"]);
}
