use serde_json::{Value, from_value, json};

use super::*;
use crate::admission::{Findings, Path};
use crate::infrastructure::settings::{ClusterSettings, MachineSettings};

/// The fields at fault.
fn faults(validate: impl FnOnce(&Path, &mut Findings)) -> String {
    let mut findings = Findings::default();
    validate(&Path::new(""), &mut findings);
    findings.errors.iter().map(|error| error.path.trim_start_matches('.')).collect::<Vec<_>>().join(" ")
}

fn cluster(spec: Value) -> HetznerCluster {
    from_value(spec).unwrap()
}

#[test]
fn a_clusters_faults_are_named() {
    let wide = json!({"port": 22, "sourceRanges": vec!["192.0.2.0/24"; 100]});
    for (spec, expected) in [
        (json!({}), ""),
        (json!({"network": {"id": 7, "subnet": "172.16.1.0/24"}, "location": "hel1"}), ""),
        (json!({"loadBalancer": {"enabled": false}, "allowedAPIRanges": ["2001:db8::/32"]}), ""),
        (json!({"location": "Falkenstein"}), "location"),
        (json!({"serviceDefaults": {"disable-public-network": "true", "health-check-interval": "5s"}}), ""),
        (
            json!({"serviceDefaults": {"name": "a", "use-private-ip": "yes"}}),
            "serviceDefaults[name] serviceDefaults[use-private-ip]",
        ),
        (json!({"serviceDefaults": {"location": "hel1", "network-zone": "eu-central"}}), "serviceDefaults"),
        (json!({"network": {"id": 0}}), "network.id"),
        (json!({"network": {"id": 7, "cidr": "10.0.0.0/8"}}), "network.cidr"),
        (json!({"network": {"cidr": "11.0.0.0/8"}}), "network.cidr"),
        (json!({"network": {"cidr": "10.0.0.0/7"}}), "network.cidr"),
        (json!({"network": {"cidr": "10.0.0.0/25"}}), "network.cidr"),
        (json!({"network": {"subnet": "10.0.0.1/24"}}), "network.subnet"),
        (json!({"network": {"subnet": "192.168.0.0/24"}}), "network.subnet"),
        (json!({"loadBalancer": {"port": 0, "type": ""}}), "loadBalancer.port loadBalancer.type"),
        (json!({"loadBalancer": {"enabled": false, "internal": true}}), "loadBalancer.internal"),
        (json!({"allowedAPIRanges": ["192.0.2.0/24"]}), "allowedAPIRanges"),
        (json!({"firewallRules": [{"sourceRanges": ["0.0.0.0/0"]}]}), "firewallRules[0].port"),
        (json!({"firewallRules": vec![wide; 5]}), "firewallRules"),
    ] {
        assert_eq!(faults(|path, findings| cluster(spec.clone()).validate(path, findings)), expected, "{spec}");
    }
    let domains = ["fsn1", "Rack_1"];
    assert_eq!(faults(|path, findings| cluster(json!({})).validate_domains(&domains, path, findings)), "[1].name");
}

#[test]
fn only_what_can_be_changed_in_the_cloud_may_change() {
    for (spec, expected) in [
        (json!({"network": {"cidr": "10.0.0.0/8", "subnet": "10.0.0.0/24"}, "loadBalancer": {"port": 6443}}), ""),
        (json!({"loadBalancer": {"type": "lb21", "algorithm": "LeastConnections"}, "firewallRules": []}), ""),
        (json!({"network": {"id": 7}}), "network"),
        (json!({"loadBalancer": {"internal": true, "port": 443}}), "loadBalancer.internal loadBalancer.port"),
    ] {
        let (old, new) = (HetznerCluster::default(), cluster(spec.clone()));
        assert_eq!(faults(|path, findings| new.validate_change(&old, path, findings)), expected, "{spec}");
    }
}

#[test]
fn a_machines_faults_are_named() {
    for (spec, expected) in [
        (json!({}), ""),
        (json!({"image": {"name": "ubuntu-24.04"}, "volumes": [{"sizeGiB": 10}], "privateIP": "10.0.0.9"}), ""),
        (json!({"image": {"labels": {"example.com/role": "node"}}, "placementGroup": "etcd"}), ""),
        (json!({"type": "CX 23"}), "type"),
        (json!({"image": {}}), "image"),
        (json!({"image": {"labels": {}}}), "image"),
        (json!({"image": {"id": 1, "name": "debian-13"}}), "image"),
        (json!({"image": {"name": "a,b"}}), "image.name"),
        (json!({"image": {"labels": {"role": "a,!b"}}}), "image.labels[role]"),
        (json!({"sshKeys": [" "], "volumes": [{"sizeGiB": 9}]}), "sshKeys[0] volumes[0].sizeGiB"),
        (json!({"privateIP": "192.0.2.1", "placementGroup": ""}), "privateIP placementGroup"),
    ] {
        let machine: HetznerMachine = from_value(spec.clone()).unwrap();
        assert_eq!(faults(|path, findings| machine.validate(path, findings)), expected, "{spec}");
    }
}

#[test]
fn a_fixed_address_is_not_for_templates() {
    assert!(HetznerMachine::default().unique_fields().is_empty());
    let machine = HetznerMachine { private_ip: Some("10.0.0.9".into()), ..HetznerMachine::default() };
    assert_eq!(machine.unique_fields(), ["privateIP"]);
}
