use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::{HetznerCluster, HetznerImage, HetznerMachine, HetznerNetwork};
use crate::admission::{Findings, Path};
use crate::infrastructure::settings::{ClusterSettings, MachineSettings, validate_ranges, validate_rules};
use crate::meta::{is_label_value, is_qualified_name};

const LOCATION: &str = "must be a location, such as fsn1";
const POSITIVE: &str = "must be above 0";
/// Hetzner counts each range of each rule.
const EFFECTIVE_RULES: usize = 500;

impl ClusterSettings for HetznerCluster {
    fn validate(&self, path: &Path, findings: &mut Findings) {
        if !self.location.as_deref().is_none_or(is_name) {
            findings.error(path.field("location"), LOCATION);
        }
        if let Some(network) = &self.network {
            self.validate_network(network, &path.field("network"), findings);
        }
        self.validate_load_balancer(&path.field("loadBalancer"), findings);
        self.validate_service_defaults(&path.field("serviceDefaults"), findings);
        if let Some(ranges) = &self.allowed_api_ranges {
            let path = path.field("allowedAPIRanges");
            validate_ranges(ranges, &path, findings);
            if self.has_load_balancer() {
                let rule = "cannot be enforced, since Hetzner's load balancers do not filter by source; set \
                            loadBalancer.internal instead, or turn the load balancer off";
                findings.error(path, rule);
            }
        }
        let rules = self.firewall_rules.as_deref().unwrap_or_default();
        validate_rules(rules, &path.field("firewallRules"), findings);
        let api_ranges = self.allowed_api_ranges.as_ref().map_or(2, Vec::len);
        if api_ranges + rules.iter().map(|rule| rule.source_ranges.len()).sum::<usize>() > EFFECTIVE_RULES {
            let rule = format!("may have {EFFECTIVE_RULES} ranges in all, those for the API port included");
            findings.error(path.field("firewallRules"), rule);
        }
    }

    fn validate_domains(&self, names: &[&str], path: &Path, findings: &mut Findings) {
        for (index, _) in names.iter().enumerate().filter(|(_, name)| !is_name(name)) {
            findings.error(path.at(index).field("name"), LOCATION);
        }
    }

    fn validate_change(&self, old: &Self, path: &Path, findings: &mut Findings) {
        let network = |it: &Self| (it.network_id(), it.cidr(), it.subnet());
        findings.immutable(path.field("network"), &network(old), &network(self));
        findings.immutable(path.field("loadBalancer.internal"), &old.is_internal(), &self.is_internal());
        findings.immutable(path.field("loadBalancer.port"), &old.load_balancer_port(), &self.load_balancer_port());
    }

    fn has_load_balancer(&self) -> bool {
        self.has_load_balancer()
    }
}

impl HetznerCluster {
    fn validate_network(&self, network: &HetznerNetwork, path: &Path, findings: &mut Findings) {
        if network.id.is_some_and(|id| id <= 0) {
            findings.error(path.field("id"), POSITIVE);
        }
        if network.id.is_some() && network.cidr.is_some() {
            findings.error(path.field("cidr"), "cannot be set together with id");
        } else if network.cidr.as_ref().is_some_and(|cidr| private_range(cidr, 24).is_none()) {
            findings.error(path.field("cidr"), "must be a private IPv4 range, /24 or larger, such as 10.0.0.0/8");
        }
        match network.subnet.as_ref().map(|subnet| private_range(subnet, 29)) {
            Some(None) => {
                findings
                    .error(path.field("subnet"), "must be a private IPv4 range, /29 or larger, such as 10.0.0.0/24");
            }
            Some(Some(subnet)) if network.id.is_none() && !self.cidr().contains(&subnet) => {
                findings.error(path.field("subnet"), format!("must lie within {}", self.cidr()));
            }
            _ => {}
        }
    }

    fn validate_service_defaults(&self, path: &Path, findings: &mut Findings) {
        let Some(defaults) = &self.service_defaults else { return };
        for (name, value) in defaults {
            let seconds = value.strip_suffix('s').unwrap_or(value).parse::<u8>();
            let (is_valid, rule) = match name.as_str() {
                "location" | "network-zone" | "type" => (is_name(value), "must be a name in Hetzner's catalogue"),
                "algorithm-type" => (
                    ["round_robin", "least_connections"].contains(&value.as_str()),
                    "must be round_robin or least_connections",
                ),
                "disable-public-network"
                | "disable-private-ingress"
                | "use-private-ip"
                | "ipv6-disabled"
                | "uses-proxyprotocol" => (value.parse::<bool>().is_ok(), "must be true or false"),
                "health-check-interval" | "health-check-timeout" => {
                    (seconds.is_ok_and(|seconds| seconds > 0), "must be a number of seconds, such as 15s")
                }
                "health-check-retries" => (value.parse::<u8>().is_ok(), "must be a small whole number"),
                "private-subnet-ip-range" => (private_range(value, 32).is_some(), "must be a private IPv4 range"),
                _ => (false, "is not an annotation that can have a default"),
            };
            if !is_valid {
                findings.error(path.at(name), rule);
            }
        }
        if defaults.contains_key("location") && defaults.contains_key("network-zone") {
            findings.error(path, "can have only one of location and network-zone");
        }
    }

    fn validate_load_balancer(&self, path: &Path, findings: &mut Findings) {
        let Some(balancer) = &self.load_balancer else { return };
        if balancer.port == Some(0) {
            findings.error(path.field("port"), "must be from 1 to 65535");
        }
        if !is_name(self.load_balancer_type()) {
            findings.error(path.field("type"), "must be a load balancer type, such as lb11");
        }
        let settings = [
            ("internal", self.is_internal()),
            ("port", balancer.port.is_some()),
            ("type", balancer.type_.is_some()),
            ("algorithm", balancer.algorithm.is_some()),
        ];
        for (field, _) in settings.into_iter().filter(|(_, is_set)| *is_set && !self.has_load_balancer()) {
            findings.error(path.field(field), "cannot be set when enabled is false");
        }
    }
}

impl MachineSettings for HetznerMachine {
    fn validate(&self, path: &Path, findings: &mut Findings) {
        if !is_name(self.server_type()) {
            findings.error(path.field("type"), "must be a server type, such as cpx22");
        }
        if let Some(image) = &self.image {
            image.validate(&path.field("image"), findings);
        }
        for (index, _) in self.ssh_keys.iter().flatten().enumerate().filter(|(_, key)| key.trim().is_empty()) {
            findings.error(path.field("sshKeys").at(index), "must be the name of an SSH key");
        }
        for (index, volume) in self.volumes.iter().flatten().enumerate() {
            if !(10..=10240).contains(&volume.size_gib) {
                findings.error(path.field("volumes").at(index).field("sizeGiB"), "must be from 10 to 10240");
            }
        }
        if self.private_ip.as_ref().is_some_and(|text| !text.parse::<Ipv4Addr>().is_ok_and(|ip| ip.is_private())) {
            findings.error(path.field("privateIP"), "must be a private IPv4 address");
        }
        if !self.placement_group.as_deref().is_none_or(is_label) {
            findings.error(path.field("placementGroup"), "must be a label value of 1 to 63 characters");
        }
    }

    fn unique_fields(&self) -> Vec<&'static str> {
        self.private_ip.iter().map(|_| "privateIP").collect()
    }
}

impl HetznerImage {
    fn validate(&self, path: &Path, findings: &mut Findings) {
        match (self.id, &self.name, &self.labels) {
            (Some(id), None, None) if id <= 0 => findings.error(path.field("id"), POSITIVE),
            (None, Some(name), None) if !is_label(name) => {
                findings.error(path.field("name"), "must be an image's name, such as debian-13");
            }
            (None, None, Some(labels)) if !labels.is_empty() => {
                for (key, _) in labels.iter().filter(|(key, value)| !is_qualified_name(key) || !is_label_value(value)) {
                    findings.error(path.field("labels").at(key), "must be a valid label");
                }
            }
            (Some(_), None, None) | (None, Some(_), None) => {}
            _ => findings.error(path, "needs exactly one of id, name and labels"),
        }
    }
}

fn is_label(text: &str) -> bool {
    !text.is_empty() && is_label_value(text)
}

/// The form of the names in Hetzner's catalogue.
fn is_name(text: &str) -> bool {
    is_label(text) && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

fn private_range(text: &str, longest_prefix: u8) -> Option<Ipv4Net> {
    let range = text.parse::<Ipv4Net>().ok().filter(|range| *range == range.trunc())?;
    let is_private = range.network().is_private() && range.broadcast().is_private();
    (is_private && range.prefix_len() <= longest_prefix).then_some(range)
}
