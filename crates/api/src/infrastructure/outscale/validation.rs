use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use ipnet::Ipv4Net;

use super::OutscaleSubnetRole::{ControlPlane, Public, Worker};
use super::{OutscaleCluster, OutscaleImage, OutscaleMachine, OutscaleSubnetRole, OutscaleVolume, OutscaleVolumeType};
use crate::admission::{Findings, Path};
use crate::infrastructure::settings::{self, ClusterSettings, MachineSettings, at_most_one};

/// The default layout has sixteen blocks, and takes three for each subregion.
const DEFAULT_SUBREGIONS: usize = 5;
/// Tags that say whose a VM is, or that tie it to a public IP.
const RESERVED_TAGS: [&str; 3] = ["capstan.cluster.x-k8s.io/", "OscK8sClusterID/", "osc.fcu.eip."];
const SUBREGION: &str = "must be a subregion, such as eu-west-2a";

impl ClusterSettings for OutscaleCluster {
    fn may_have_ipv6(&self) -> bool {
        false
    }

    fn validate(&self, path: &Path, findings: &mut Findings) {
        self.validate_network(&path.field("network"), findings);
        self.validate_layout(&path.field("network.subnets"), findings);
        if let Some(address) = self.load_balancer.as_ref().and_then(|balancer| balancer.public_ip.as_ref()) {
            let path = path.field("loadBalancer.publicIP");
            validate_address(address, &path, findings);
            if self.is_internal() || !self.has_load_balancer() {
                findings.error(path, "needs a load balancer that is enabled and not internal");
            } else if self.nat_public_ips().contains(address) {
                findings.error(path, "is also listed for a NAT service");
            }
        }
        if self.is_internal() && !self.has_load_balancer() {
            findings.error(path.field("loadBalancer.internal"), "needs a load balancer that is enabled");
        }
        if let Some(ranges) = &self.allowed_api_ranges {
            validate_ranges(ranges, &path.field("allowedAPIRanges"), findings);
        }
        let rules = self.firewall_rules.as_deref().unwrap_or_default();
        settings::validate_rules(rules, &path.field("firewallRules"), findings);
        for (index, rule) in rules.iter().enumerate() {
            refuse_ipv6(&rule.source_ranges, &path.field("firewallRules").at(index).field("sourceRanges"), findings);
        }
        if let Some(bastion) = &self.bastion {
            let path = path.field("bastion");
            validate_type(bastion.vm_type(), &path, findings);
            bastion.image.validate(&path.field("image"), findings);
            if bastion.ssh_keys.is_empty() {
                findings.error(path.field("sshKeys"), "needs a keypair, or nobody could log in");
            }
            validate_keys(&bastion.ssh_keys, &path, findings);
            validate_ranges(&bastion.source_ranges, &path.field("sourceRanges"), findings);
        }
    }

    fn validate_domains(&self, names: &[&str], path: &Path, findings: &mut Findings) {
        let subnets = self.subnets();
        if subnets.is_empty() && names.len() > DEFAULT_SUBREGIONS {
            findings.error(path, format!("can name at most {DEFAULT_SUBREGIONS} subregions in the default layout"));
        }
        // Where a brought subnet is, only the cloud knows.
        let is_laid_out = !subnets.is_empty() && self.net_id().is_none();
        for (index, name) in names.iter().enumerate() {
            let mut here = subnets.iter().filter(|subnet| subnet.subregion.as_deref() == Some(*name));
            if !is_subregion(name) {
                findings.error(path.at(index).field("name"), SUBREGION);
            } else if is_laid_out && here.all(|subnet| subnet.roles == [Public]) {
                findings.error(path.at(index).field("name"), "has no subnet for machines in outscale.network.subnets");
            }
        }
    }

    fn validate_change(&self, old: &Self, path: &Path, findings: &mut Findings) {
        findings.immutable(path.field("network"), &old.network, &self.network);
        findings.immutable(path.field("loadBalancer"), &old.load_balancer, &self.load_balancer);
    }

    fn has_load_balancer(&self) -> bool {
        OutscaleCluster::has_load_balancer(self)
    }
}

impl OutscaleCluster {
    fn validate_network(&self, path: &Path, findings: &mut Findings) {
        let Some(network) = &self.network else { return };
        if let Some(id) = &network.id {
            validate_id(id, "vpc", &path.field("id"), findings);
            for (field, is_set) in
                [("cidr", network.cidr.is_some()), ("natPublicIPs", network.nat_public_ips.is_some())]
            {
                if is_set {
                    findings.error(path.field(field), "is for a Net that is created, so it cannot go with id");
                }
            }
        } else if network.cidr.as_ref().is_some_and(|cidr| range(cidr, 16..=24).is_none()) {
            findings.error(path.field("cidr"), "must be an IPv4 range between /16 and /24, such as 10.0.0.0/16");
        }
        let addresses = self.nat_public_ips();
        for (index, address) in addresses.iter().enumerate() {
            let path = path.field("natPublicIPs").at(index);
            validate_address(address, &path, findings);
            if addresses.iter().take(index).any(|earlier| earlier == address) {
                findings.error(path, "is listed twice");
            }
        }
        let mut taken: Vec<Ipv4Net> = Vec::new();
        for (index, subnet) in self.subnets().iter().enumerate() {
            let path = path.field("subnets").at(index);
            if subnet.roles.is_empty() || (subnet.roles.contains(&Public) && subnet.roles.len() > 1) {
                findings.error(path.field("roles"), "must be Public alone, or one or both of ControlPlane and Worker");
            }
            if network.id.is_some() {
                validate_id(subnet.id.as_deref().unwrap_or_default(), "subnet", &path.field("id"), findings);
                if subnet.cidr.is_some() || subnet.subregion.is_some() {
                    findings.error(path, "takes only id and roles in a Net that you brought");
                }
                continue;
            }
            if subnet.id.is_some() {
                findings.error(path.field("id"), "needs network.id");
            }
            if !subnet.subregion.as_deref().is_some_and(is_subregion) {
                findings.error(path.field("subregion"), SUBREGION);
            }
            let net = self.cidr();
            match subnet.cidr.as_ref().and_then(|cidr| range(cidr, 16..=29)).filter(|cidr| net.contains(cidr)) {
                None => findings.error(path.field("cidr"), format!("must be a range of /29 or larger in {net}")),
                Some(cidr) if taken.iter().any(|other| other.contains(&cidr) || cidr.contains(other)) => {
                    findings.error(path.field("cidr"), "overlaps an earlier subnet");
                }
                Some(cidr) => taken.push(cidr),
            }
        }
    }

    /// Whether everything has a subnet to go in.
    fn validate_layout(&self, path: &Path, findings: &mut Findings) {
        let subnets = self.subnets();
        if subnets.is_empty() && self.net_id().is_none() {
            return;
        }
        let has = |role: OutscaleSubnetRole| subnets.iter().any(|subnet| subnet.roles.contains(&role));
        if !has(ControlPlane) || !has(Worker) {
            findings.error(path, "needs the roles ControlPlane and Worker, which one subnet may share");
        }
        if !has(Public) && (self.bastion.is_some() || (self.has_load_balancer() && !self.is_internal())) {
            findings.error(path, "needs a Public subnet for a public load balancer or a bastion");
        }
        if !has(Public) && !self.nat_public_ips().is_empty() {
            findings.error(path, "needs a Public subnet for a NAT service");
        }
    }
}

impl MachineSettings for OutscaleMachine {
    fn validate(&self, path: &Path, findings: &mut Findings) {
        validate_type(self.vm_type(), path, findings);
        self.image.validate(&path.field("image"), findings);
        validate_keys(self.ssh_keys.as_deref().unwrap_or_default(), path, findings);
        self.root_volume().validate(&path.field("rootVolume"), findings);
        for (index, volume) in self.volumes.iter().flatten().enumerate() {
            volume.validate(&path.field("volumes").at(index), findings);
        }
        if let Some(address) = &self.private_ip {
            validate_address(address, &path.field("privateIP"), findings);
        }
        // Tags travel as `key=value` lines in front of the user data.
        let is_line = |text: &str| text.len() <= 255 && text.trim() == text && !text.contains(char::is_control);
        for (key, value) in self.tags.iter().flatten() {
            let path = path.field("tags").at(key);
            if key.is_empty() || key.contains(['=', ':']) || !is_line(key) || !is_line(value) {
                let rule = "must be a key without '=' or ':', and a value, each one unpadded line of up to 255 bytes";
                findings.error(path, rule);
            } else if RESERVED_TAGS.iter().any(|prefix| key.starts_with(prefix)) {
                findings.error(path, "is set by the operator");
            }
        }
    }

    fn unique_fields(&self) -> Vec<&'static str> {
        self.private_ip.iter().map(|_| "privateIP").collect()
    }
}

impl OutscaleImage {
    fn validate(&self, path: &Path, findings: &mut Findings) {
        match (&self.id, &self.name) {
            (id, _) if self.is_open_source() && (id.is_some() || self.owner.is_some()) => {
                findings.error(path.field("outscaleOpenSource"), "cannot be set together with id or owner");
            }
            (None, None) if self.is_open_source() => {}
            (Some(id), None) if self.owner.is_none() => validate_id(id, "ami", &path.field("id"), findings),
            (None, Some(name)) => validate_name(name, &path.field("name"), findings),
            _ => {
                findings.error(path, "needs either an id alone, or a name and perhaps an owner, or outscaleOpenSource")
            }
        }
        if let Some(owner) = &self.owner {
            validate_name(owner, &path.field("owner"), findings);
        }
    }
}

impl OutscaleVolume {
    fn validate(&self, path: &Path, findings: &mut Findings) {
        if !(1..=14_901).contains(&self.size_gib) {
            findings.error(path.field("sizeGiB"), "must be from 1 to 14901");
        }
        let allowed = 100..=self.size_gib.saturating_mul(300).min(13_000);
        match (self.type_ == Some(OutscaleVolumeType::Io1), self.iops) {
            (true, iops) if !iops.is_some_and(|iops| allowed.contains(&iops)) => {
                findings.error(path.field("iops"), format!("must be from 100 to {} at this size", allowed.end()));
            }
            (false, Some(_)) => findings.error(path.field("iops"), "is only for the type io1"),
            _ => {}
        }
    }
}

fn range(text: &str, lengths: RangeInclusive<u8>) -> Option<Ipv4Net> {
    text.parse::<Ipv4Net>().ok().filter(|range| *range == range.trunc() && lengths.contains(&range.prefix_len()))
}

fn is_subregion(name: &str) -> bool {
    name.strip_suffix(|last: char| last.is_ascii_lowercase())
        .is_some_and(|region| region.contains('-') && region.ends_with(|last: char| last.is_ascii_digit()))
}

fn validate_ranges(ranges: &[String], path: &Path, findings: &mut Findings) {
    settings::validate_ranges(ranges, path, findings);
    refuse_ipv6(ranges, path, findings);
}

fn refuse_ipv6(ranges: &[String], path: &Path, findings: &mut Findings) {
    if ranges.iter().any(|range| range.contains(':')) {
        findings.error(path, "must be IPv4 ranges, since a Net has no IPv6");
    }
}

fn validate_address(address: &str, path: &Path, findings: &mut Findings) {
    if address.parse::<Ipv4Addr>().is_err() {
        findings.error(path, "must be an IPv4 address");
    }
}

fn validate_id(id: &str, prefix: &str, path: &Path, findings: &mut Findings) {
    let digits = id.strip_prefix(prefix).and_then(|rest| rest.strip_prefix('-')).unwrap_or_default();
    if digits.is_empty() || !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        findings.error(path, format!("must be an ID such as {prefix}-12345678"));
    }
}

fn validate_keys(names: &[String], path: &Path, findings: &mut Findings) {
    if let Some(name) = at_most_one(names, &path.field("sshKeys"), findings) {
        validate_name(name, &path.field("sshKeys").at(0), findings);
    }
}

fn validate_name(name: &str, path: &Path, findings: &mut Findings) {
    if name.is_empty() || name.len() > 255 || name.contains(char::is_control) {
        findings.error(path, "must be one line of 1 to 255 bytes");
    }
}

fn validate_type(name: &str, parent: &Path, findings: &mut Findings) {
    if !name.contains('.') || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte)) {
        findings.error(parent.field("type"), "must be a VM type, such as tinav6.c4r8p2");
    }
}
