use serde_json::{Value, json};

use super::*;
use crate::admission::{Findings, Path};
use crate::infrastructure::settings::{ClusterSettings, MachineSettings};

const UUID: &str = "0b1f6a52-7c0e-4a39-9d5e-3f2a1c4b5d6e";

fn refused(validate: impl FnOnce(&Path, &mut Findings)) -> String {
    let mut findings = Findings::default();
    validate(&Path::new("x"), &mut findings);
    findings.errors.iter().map(|error| error.path.trim_start_matches("x.")).collect::<Vec<_>>().join(" ")
}

fn cluster(spec: Value) -> CloudStackCluster {
    serde_json::from_value(spec).unwrap()
}

fn machine(more: Value) -> CloudStackMachine {
    let mut spec = json!({"offering": {"name": "Large"}, "image": {"id": UUID}});
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    serde_json::from_value(spec).unwrap()
}

#[test]
fn a_clusters_faults_are_named_by_field() {
    let ssh = json!([{"port": 22, "sourceRanges": ["192.0.2.0/24"]}]);
    let cases = [
        (json!({}), ""),
        (json!({"vpc": {"cidr": "10.0.0.0/16"}, "network": {"cidr": "10.0.4.0/22"}, "firewallRules": ssh}), ""),
        (json!({"network": {"name": "shared"}, "loadBalancer": {"enabled": false}}), ""),
        (json!({"egressRules": [{}, {"protocol": "ICMP"}, {"port": 443, "destinationRanges": ["10.0.0.0/8"]}]}), ""),
        (json!({"project": {}, "zone": ""}), "project zone"),
        (json!({"project": {"id": "-1"}}), "project.id"),
        (json!({"network": {"id": UUID, "name": "a"}}), "network"),
        (json!({"network": {"name": "a", "cidr": "10.0.0.0/24"}}), "network"),
        (json!({"network": {"cidr": "10.0.0.1/24"}}), "network.cidr"),
        (json!({"network": {"name": "a"}, "vpc": {}}), "vpc"),
        (json!({"network": {"cidr": "10.1.0.0/24"}, "vpc": {"cidr": "10.0.0.0/16"}}), "network.cidr"),
        (json!({"loadBalancer": {"publicIP": "::1", "port": 0}}), "loadBalancer.publicIP loadBalancer.port"),
        (json!({"loadBalancer": {"enabled": false}, "allowedAPIRanges": ["10.0.0.0/8"]}), "allowedAPIRanges"),
        (json!({"loadBalancer": {"enabled": false}, "firewallRules": ssh}), "firewallRules"),
        (json!({"allowedAPIRanges": ["::/0"]}), "allowedAPIRanges[0]"),
        (json!({"allowedAPIRanges": []}), "allowedAPIRanges"),
        (
            json!({"egressRules": [{"endPort": 5}, {"port": 9, "endPort": 5}]}),
            "egressRules[0].port egressRules[1].endPort",
        ),
    ];
    for (spec, expected) in cases {
        assert_eq!(refused(|path, findings| cluster(spec.clone()).validate(path, findings)), expected, "{spec}");
    }
}

#[test]
fn only_rules_and_limits_may_change() {
    let change = |spec| refused(|path, findings| cluster(spec).validate_change(&cluster(json!({})), path, findings));
    assert_eq!(change(json!({"allowedAPIRanges": ["10.0.0.0/8"], "egressRules": [{}], "userDataLimit": 65536})), "");
    assert_eq!(change(json!({"zone": "b", "vpc": {}, "project": {"name": "p"}})), "project zone vpc");
}

#[test]
fn a_machines_faults_are_named_by_field() {
    let cases = [
        (json!({}), ""),
        (json!({"details": {"cpuNumber": "4", "nested.virtualization": "a b&c"}, "affinity": "Apart"}), ""),
        (json!({"offering": {}, "image": {"id": "ubuntu"}}), "offering image.id"),
        (json!({"volumes": [{"offering": {"name": "Custom"}, "sizeGiB": 0}]}), "volumes[0].sizeGiB"),
        (json!({"sshKeys": ["a", "b"]}), "sshKeys"),
        (json!({"privateIP": "10.0.0.0/8"}), "privateIP"),
        (
            json!({"additionalNetworks": [{"name": "a"}, {"privateIP": "b"}]}),
            "additionalNetworks[1] additionalNetworks[1].privateIP",
        ),
        (json!({"details": {"a&b": "c", "d": ""}}), "details[a&b] details[d]"),
        (
            json!({"portForwarding": [{"port": 22, "publicPort": 9, "publicEndPort": 8}]}),
            "portForwarding[0].publicEndPort",
        ),
    ];
    for (more, expected) in cases {
        assert_eq!(refused(|path, findings| machine(more.clone()).validate(path, findings)), expected, "{more}");
    }
}

#[test]
fn a_template_holds_nothing_that_two_machines_would_both_need() {
    let forward = |last: u16| json!({"portForwarding": [{"port": 22, "publicPort": 2200, "publicEndPort": last}]});
    assert!(machine(forward(2299)).unique_fields().is_empty());
    assert_eq!(machine(forward(2200)).unique_fields().len(), 1);
    assert_eq!(machine(json!({"privateIP": "10.1.1.5"})).unique_fields(), ["privateIP"]);
    let second = json!({"additionalNetworks": [{"name": "a", "privateIP": "10.2.1.5"}]});
    assert_eq!(machine(second).unique_fields(), ["privateIP"]);
}

#[test]
fn load_balancers_go_where_the_control_plane_does() {
    let domains: Vec<FailureDomain> =
        serde_json::from_value(json!([{"name": "a", "controlPlane": false}, {"name": "b"}])).unwrap();
    assert_eq!(cluster(json!({})).home_zone(&domains), Some("b"));
    assert_eq!(cluster(json!({"zone": "c"})).home_zone(&domains), Some("c"));
    assert_eq!(cluster(json!({})).home_zone(&[]), None);
}
