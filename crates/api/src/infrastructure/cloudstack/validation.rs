use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Net};

use super::{CloudStackCluster, CloudStackMachine, CloudStackNetwork, CloudStackRef};
use crate::admission::{Findings, Path};
use crate::infrastructure::Protocol;
use crate::infrastructure::settings::{ClusterSettings, MachineSettings, at_most_one, validate_ranges, validate_rules};

const NOT_AN_ADDRESS: &str = "must be an IPv4 address";
const NEEDS_BALANCER: &str = "needs the load balancer, and loadBalancer.enabled is false";

impl ClusterSettings for CloudStackCluster {
    fn validate(&self, path: &Path, findings: &mut Findings) {
        if let Some(project) = &self.project {
            project.validate(&path.field("project"), findings);
        }
        if let Some(zone) = &self.zone {
            validate_name(zone, &path.field("zone"), findings);
        }
        self.validate_networks(path, findings);
        self.validate_endpoint(path, findings);
        self.validate_firewall(path, findings);
    }

    fn validate_change(&self, old: &Self, path: &Path, findings: &mut Findings) {
        findings.immutable(path.field("project"), &old.project, &self.project);
        findings.immutable(path.field("zone"), &old.zone, &self.zone);
        findings.immutable(path.field("network"), &old.network, &self.network);
        findings.immutable(path.field("vpc"), &old.vpc, &self.vpc);
        findings.immutable(path.field("loadBalancer"), &old.load_balancer, &self.load_balancer);
    }

    fn has_load_balancer(&self) -> bool {
        self.is_balanced()
    }
}

impl CloudStackCluster {
    fn validate_networks(&self, path: &Path, findings: &mut Findings) {
        for (field, network) in [("network", &self.network), ("vpc", &self.vpc)] {
            network.iter().for_each(|network| network.validate(&path.field(field), findings));
        }
        if self.vpc.is_some() && self.brought_network().is_some() {
            findings
                .error(path.field("vpc"), "cannot be set with a network that you brought, which may be a tier itself");
        }
        let range = |network: &Option<CloudStackNetwork>| network.as_ref()?.range();
        if range(&self.vpc).zip(range(&self.network)).is_some_and(|(vpc, tier)| !vpc.contains(&tier)) {
            findings.error(path.field("network.cidr"), "must lie within vpc.cidr");
        }
    }

    fn validate_endpoint(&self, path: &Path, findings: &mut Findings) {
        let balancer = self.load_balancer.clone().unwrap_or_default();
        if balancer.public_ip.is_some() && self.public_ip().is_none() {
            findings.error(path.field("loadBalancer.publicIP"), NOT_AN_ADDRESS);
        }
        if balancer.port == Some(0) {
            findings.error(path.field("loadBalancer.port"), "must be from 1 to 65535");
        }
        let dependents = [
            ("loadBalancer.publicIP", balancer.public_ip.is_some()),
            ("loadBalancer.port", balancer.port.is_some()),
            ("allowedAPIRanges", self.allowed_api_ranges.is_some()),
        ];
        for (field, _) in dependents.into_iter().filter(|(_, is_set)| *is_set && !self.is_balanced()) {
            findings.error(path.field(field), NEEDS_BALANCER);
        }
        if let Some(ranges) = &self.allowed_api_ranges {
            validate_ranges(ranges, &path.field("allowedAPIRanges"), findings);
            refuse_ipv6(ranges, &path.field("allowedAPIRanges"), findings);
        }
    }

    fn validate_firewall(&self, path: &Path, findings: &mut Findings) {
        let rules = self.firewall_rules.as_deref().unwrap_or_default();
        validate_rules(rules, &path.field("firewallRules"), findings);
        for (index, rule) in rules.iter().enumerate() {
            refuse_ipv6(&rule.source_ranges, &path.field("firewallRules").at(index).field("sourceRanges"), findings);
        }
        if !rules.is_empty() && !self.is_balanced() && self.vpc.is_none() && self.brought_network().is_none() {
            findings.error(path.field("firewallRules"), NEEDS_BALANCER);
        }
        for (index, rule) in self.egress_rules.iter().flatten().enumerate() {
            let path = path.field("egressRules").at(index);
            match (rule.port, rule.end_port) {
                (None, None) => {}
                _ if rule.protocol == Some(Protocol::Icmp) => {
                    findings.error(path.field("port"), "cannot be set for ICMP")
                }
                (None | Some(0), _) => findings.error(path.field("port"), "must be from 1 to 65535"),
                (Some(first), Some(last)) if last < first => findings.error(path.field("endPort"), "is below port"),
                _ => {}
            }
            if let Some(ranges) = &rule.destination_ranges {
                validate_ranges(ranges, &path.field("destinationRanges"), findings);
                refuse_ipv6(ranges, &path.field("destinationRanges"), findings);
            }
        }
    }
}

impl CloudStackNetwork {
    fn validate(&self, path: &Path, findings: &mut Findings) {
        if let Some(brought) = self.brought() {
            brought.validate(path, findings);
            if self.cidr.is_some() || self.offering.is_some() {
                findings.error(path, "takes cidr and offering only when it is made, so not with id or name");
            }
        }
        let is_usable = |range: Ipv4Net| range == range.trunc() && (8..=28).contains(&range.prefix_len());
        if self.cidr.is_some() && !self.range().is_some_and(is_usable) {
            findings.error(path.field("cidr"), "must be an IPv4 range between /8 and /28, such as 10.1.0.0/22");
        }
        if let Some(offering) = &self.offering {
            offering.validate(&path.field("offering"), findings);
        }
    }
}

impl MachineSettings for CloudStackMachine {
    fn validate(&self, path: &Path, findings: &mut Findings) {
        self.offering.validate(&path.field("offering"), findings);
        self.image.validate(&path.field("image"), findings);
        if let Some(disk) = at_most_one(self.volumes.as_deref().unwrap_or_default(), &path.field("volumes"), findings) {
            disk.offering.validate(&path.field("volumes[0].offering"), findings);
        }
        let data_size = self.data_disk().and_then(|disk| disk.size_gib);
        for (field, size) in [("rootVolume.sizeGiB", self.root_gib()), ("volumes[0].sizeGiB", data_size)] {
            if size == Some(0) {
                findings.error(path.field(field), "must be at least 1");
            }
        }
        if let Some(key) = at_most_one(self.ssh_keys.as_deref().unwrap_or_default(), &path.field("sshKeys"), findings) {
            validate_name(key, &path.field("sshKeys[0]"), findings);
        }
        if self.private_ip.as_ref().is_some_and(|address| address.parse::<Ipv4Addr>().is_err()) {
            findings.error(path.field("privateIP"), NOT_AN_ADDRESS);
        }
        for (index, network) in self.additional_networks.iter().flatten().enumerate() {
            let path = path.field("additionalNetworks").at(index);
            network.reference().validate(&path, findings);
            if network.private_ip.as_ref().is_some_and(|address| address.parse::<Ipv4Addr>().is_err()) {
                findings.error(path.field("privateIP"), NOT_AN_ADDRESS);
            }
        }
        for (index, group) in self.affinity_groups.iter().flatten().enumerate() {
            group.validate(&path.field("affinityGroups").at(index), findings);
        }
        self.validate_forwarding(&path.field("portForwarding"), findings);
        // A key becomes part of a parameter's name, which is signed as it stands.
        let is_key =
            |key: &str| !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "._-:".contains(c));
        for (key, value) in self.details.iter().flatten() {
            match is_key(key) {
                true => validate_name(value, &path.field("details").at(key), findings),
                false => findings.error(path.field("details").at(key), "needs a key of letters, digits and . _ - :"),
            }
        }
    }

    fn unique_fields(&self) -> Vec<&'static str> {
        let has_fixed_port = self.port_forwarding.iter().flatten().any(|forward| forward.public_ports().len() == 1);
        let fields =
            [("privateIP", self.has_fixed_address()), ("portForwarding with no range of public ports", has_fixed_port)];
        fields.into_iter().filter_map(|(field, is_set)| is_set.then_some(field)).collect()
    }
}

impl CloudStackMachine {
    fn validate_forwarding(&self, path: &Path, findings: &mut Findings) {
        for (index, forward) in self.port_forwarding.iter().flatten().enumerate() {
            let path = path.at(index);
            if forward.protocol == Some(Protocol::Icmp) {
                findings.error(path.field("protocol"), "must be TCP or UDP");
            }
            for (field, port) in [("port", forward.port), ("publicPort", forward.public_port)] {
                if port == 0 {
                    findings.error(path.field(field), "must be from 1 to 65535");
                }
            }
            if forward.public_ports().is_empty() {
                findings.error(path.field("publicEndPort"), "is below publicPort");
            }
        }
    }
}

impl CloudStackRef {
    fn validate(&self, path: &Path, findings: &mut Findings) {
        let is_id = |id: &str| (1..=40).contains(&id.len()) && id.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
        match (&self.id, &self.name) {
            (Some(id), None) if !is_id(id) || id.starts_with('-') => findings.error(path.field("id"), "must be a UUID"),
            (Some(_), None) => {}
            (None, Some(name)) => validate_name(name, &path.field("name"), findings),
            _ => findings.error(path, "needs either id or name"),
        }
    }
}

fn validate_name(name: &str, path: &Path, findings: &mut Findings) {
    if name.trim().is_empty() || name.len() > 255 || name.contains(char::is_control) {
        findings.error(path, "must be one line of 1 to 255 characters");
    }
}

fn refuse_ipv6(ranges: &[String], path: &Path, findings: &mut Findings) {
    for (index, _) in ranges.iter().enumerate().filter(|(_, range)| matches!(range.parse(), Ok(IpNet::V6(_)))) {
        findings.error(path.at(index), "must be an IPv4 range");
    }
}
