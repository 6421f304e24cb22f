use serde_json::{Value, json};

use super::*;
use crate::admission::{Findings, Path};
use crate::infrastructure::settings::{ClusterSettings, MachineSettings};

fn paths(findings: Findings) -> Vec<String> {
    findings.errors.into_iter().map(|finding| finding.path.trim_start_matches("x.").to_owned()).collect()
}

fn cluster(spec: &Value, domains: &[&str]) -> Vec<String> {
    let (spec, mut findings) = (serde_json::from_value::<OutscaleCluster>(spec.clone()).unwrap(), Findings::default());
    spec.validate(&Path::new("x"), &mut findings);
    spec.validate_domains(domains, &Path::new("x.domains"), &mut findings);
    paths(findings)
}

fn machine(fields: &Value) -> OutscaleMachine {
    let mut spec = json!({"image": {"name": "node"}});
    spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    serde_json::from_value(spec).unwrap()
}

/// A good layout of two subnets, and one more.
fn layout(extra: Value) -> Value {
    json!({"network": {"subnets": [
        {"cidr": "10.0.0.0/24", "subregion": "eu-west-2a", "roles": ["Public"]},
        {"cidr": "10.0.1.0/24", "subregion": "eu-west-2a", "roles": ["ControlPlane", "Worker"]},
        extra,
    ]}})
}

#[test]
fn good_clusters_are_accepted() {
    let private = json!([{"id": "subnet-1", "roles": ["ControlPlane", "Worker"]}]);
    for spec in [
        json!({}),
        json!({"network": {"cidr": "172.16.0.0/24", "natPublicIPs": ["203.0.113.1"]}}),
        json!({"network": {"id": "vpc-1", "subnets": private}, "loadBalancer": {"internal": true}}),
        json!({"bastion": {"image": {"id": "ami-1"}, "sshKeys": ["ops"], "sourceRanges": ["203.0.113.0/24"]}}),
        layout(json!({"cidr": "10.0.2.0/29", "subregion": "eu-west-2b", "roles": ["Worker"]})),
    ] {
        assert_eq!(cluster(&spec, &["eu-west-2a"]), [""; 0], "{spec}");
    }
}

#[test]
fn a_bad_cluster_is_refused_with_the_fields_path() {
    let private = json!([{"id": "subnet-1", "roles": ["ControlPlane", "Worker"]}]);
    let subnet = |cidr, roles| layout(json!({"cidr": cidr, "subregion": "eu-west-2a", "roles": roles}));
    let ipv6_rule = json!({"protocol": "TCP", "port": 22, "sourceRanges": ["::/0"]});
    for (spec, path) in [
        (json!({"network": {"cidr": "10.0.0.0/8"}}), "network.cidr"),
        (json!({"network": {"cidr": "10.0.0.1/16"}}), "network.cidr"),
        (json!({"network": {"natPublicIPs": ["203.0.113.1", "203.0.113.1"]}}), "network.natPublicIPs[1]"),
        (json!({"network": {"id": "vpc-1"}, "loadBalancer": {"enabled": false}}), "network.subnets"),
        (json!({"network": {"id": "vpc-1", "subnets": private}}), "network.subnets"),
        (json!({"network": {"id": "net", "subnets": private}, "loadBalancer": {"internal": true}}), "network.id"),
        (subnet("10.0.1.128/25", json!(["Worker"])), "network.subnets[2].cidr"),
        (subnet("10.1.0.0/24", json!(["Worker"])), "network.subnets[2].cidr"),
        (subnet("10.0.2.0/24", json!(["Public", "Worker"])), "network.subnets[2].roles"),
        (layout(json!({"cidr": "10.0.2.0/24", "roles": ["Worker"]})), "network.subnets[2].subregion"),
        (json!({"loadBalancer": {"internal": true, "publicIP": "203.0.113.1"}}), "loadBalancer.publicIP"),
        (json!({"loadBalancer": {"internal": true, "enabled": false}}), "loadBalancer.internal"),
        (json!({"allowedAPIRanges": []}), "allowedAPIRanges"),
        (json!({"allowedAPIRanges": ["203.0.113.1/24"]}), "allowedAPIRanges[0]"),
        (json!({"firewallRules": [ipv6_rule]}), "firewallRules[0].sourceRanges"),
        (
            json!({"bastion": {"image": {"id": "ami-1"}, "sshKeys": ["ops"], "sourceRanges": []}}),
            "bastion.sourceRanges",
        ),
    ] {
        assert_eq!(cluster(&spec, &[]), [path], "{spec}");
    }
}

#[test]
fn each_failure_domain_is_a_subregion_with_a_subnet() {
    assert_eq!(cluster(&json!({}), &["eu-west-2"]), ["domains[0].name"]);
    let spec = layout(json!({"cidr": "10.0.2.0/24", "subregion": "eu-west-2b", "roles": ["Worker"]}));
    assert_eq!(cluster(&spec, &["eu-west-2b", "eu-west-2c"]), ["domains[1].name"]);
}

#[test]
fn a_bad_machine_is_refused_with_the_fields_path() {
    for (fields, expected) in [
        (json!({}), None),
        (json!({"volumes": [{"sizeGiB": 10, "type": "io1", "iops": 3000}], "tags": {"a b": "c=d"}}), None),
        (json!({"type": "big"}), Some("type")),
        (json!({"image": {}}), Some("image")),
        (json!({"image": {"id": "ami-1", "owner": "Outscale"}}), Some("image")),
        (json!({"image": {"outscaleOpenSource": true}}), None),
        (json!({"image": {"outscaleOpenSource": false}}), Some("image")),
        (json!({"image": {"id": "ami-1", "outscaleOpenSource": true}}), Some("image.outscaleOpenSource")),
        (json!({"image": {"id": "node"}}), Some("image.id")),
        (json!({"rootVolume": {"sizeGiB": 0}}), Some("rootVolume.sizeGiB")),
        (json!({"rootVolume": {"sizeGiB": 10, "iops": 100}}), Some("rootVolume.iops")),
        (json!({"volumes": [{"sizeGiB": 10, "type": "io1", "iops": 3001}]}), Some("volumes[0].iops")),
        (json!({"volumes": [{"sizeGiB": 10, "type": "io1"}]}), Some("volumes[0].iops")),
        (json!({"privateIP": "10.0.0"}), Some("privateIP")),
        (json!({"tags": {"a": "b\ntags.c=d"}}), Some("tags[a]")),
        (json!({"tags": {"OscK8sClusterID/other": "owned"}}), Some("tags[OscK8sClusterID/other]")),
    ] {
        let mut findings = Findings::default();
        machine(&fields).validate(&Path::new("x"), &mut findings);
        assert_eq!(paths(findings), Vec::from_iter(expected), "{fields}");
    }
}

#[test]
fn a_template_cannot_fix_an_address() {
    assert_eq!(machine(&json!({"privateIP": "10.0.16.9"})).unique_fields(), ["privateIP"]);
}

#[test]
fn the_rules_may_change_and_the_network_may_not() {
    let new = json!({"network": {"cidr": "10.1.0.0/16"}, "allowedAPIRanges": ["203.0.113.0/24"]});
    let (new, mut findings) = (serde_json::from_value::<OutscaleCluster>(new).unwrap(), Findings::default());
    new.validate_change(&OutscaleCluster::default(), &Path::new("x"), &mut findings);
    assert_eq!(paths(findings), ["network"]);
}
