//! What every backend's settings have in common.

use std::fmt;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::admission::{Findings, Path};

pub(super) const NOT_IN_TEMPLATES: &str = "belongs to one object, so a template cannot hold it";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BackendKind {
    Podman,
    Pods,
    Outscale,
    CloudStack,
    Hetzner,
}

impl BackendKind {
    pub const ALL: [Self; 5] = [Self::Podman, Self::Pods, Self::Outscale, Self::CloudStack, Self::Hetzner];

    /// Its key in a spec.
    pub fn field(self) -> &'static str {
        match self {
            Self::Podman => "podman",
            Self::Pods => "pods",
            Self::Outscale => "outscale",
            Self::CloudStack => "cloudstack",
            Self::Hetzner => "hetzner",
        }
    }

    /// Its name in `--feature-gates`.
    pub fn gate(self) -> &'static str {
        match self {
            Self::Podman => "Podman",
            Self::Pods => "Pods",
            Self::Outscale => "Outscale",
            Self::CloudStack => "CloudStack",
            Self::Hetzner => "Hetzner",
        }
    }

    pub fn has_routes(self) -> bool {
        matches!(self, Self::Podman | Self::Outscale | Self::Hetzner)
    }
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.field())
    }
}

/// One backend's part of a CapstanCluster. `path` is that of the backend's key.
pub(super) trait ClusterSettings {
    fn validate(&self, path: &Path, findings: &mut Findings);

    /// Checks the names of the cluster's failure domains, which stand at `path`.
    fn validate_domains(&self, _names: &[&str], _path: &Path, _findings: &mut Findings) {}

    /// Refuses the changes that cannot be made once something has been created.
    fn validate_change(&self, old: &Self, path: &Path, findings: &mut Findings)
    where
        Self: Sized;

    /// False if the user supplies the endpoint.
    fn has_load_balancer(&self) -> bool;

    /// False if it is certain that machines get no IPv6 address.
    fn may_have_ipv6(&self) -> bool {
        true
    }
}

/// One backend's part of a CapstanMachine. `path` is that of the backend's key.
pub(super) trait MachineSettings {
    fn validate(&self, path: &Path, findings: &mut Findings);

    /// The fields that are set and that only one machine can have, such as a fixed address. A template refuses them.
    fn unique_fields(&self) -> Vec<&'static str> {
        Vec::new()
    }
}

/// Says so unless `chosen` is exactly one backend.
pub(super) fn validate_choice(chosen: &[BackendKind], path: &Path, findings: &mut Findings) {
    let names = BackendKind::ALL.map(BackendKind::field).join(", ");
    match chosen {
        [] => findings.error(path, format!("needs one of {names}; `podman: {{}}` takes every default")),
        [first, others @ ..] => {
            for other in others {
                findings.error(path.field(other.field()), format!("cannot be set together with {first}"));
            }
        }
    }
}

/// Traffic to let in to the machines, beyond what the cluster itself needs.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FirewallRule {
    /// TCP, the default, UDP or ICMP.
    pub protocol: Option<Protocol>,
    /// The port, or the first of a range. TCP and UDP need it.
    pub port: Option<u16>,
    /// The last port of the range.
    pub end_port: Option<u16>,
    /// Who may connect, such as 192.0.2.0/24. To let in everyone, give 0.0.0.0/0.
    #[schemars(length(min = 1, max = 100))]
    pub source_ranges: Vec<String>,
    /// A note for whoever reads the rule.
    #[schemars(length(max = 200))]
    pub description: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Icmp,
}

impl Protocol {
    /// In lower case, as the clouds write it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Icmp => "icmp",
        }
    }
}

impl FirewallRule {
    /// The first port and the last. `None` for ICMP.
    pub fn ports(&self) -> Option<(u16, u16)> {
        self.port.map(|port| (port, self.end_port.unwrap_or(port)))
    }

    pub fn sources(&self) -> Vec<IpNet> {
        parse_ranges(&self.source_ranges)
    }
}

/// The ranges that are well formed, as all are after admission.
pub fn parse_ranges(ranges: &[String]) -> Vec<IpNet> {
    ranges.iter().filter_map(|range| range.parse().ok()).collect()
}

pub(super) fn validate_rules(rules: &[FirewallRule], path: &Path, findings: &mut Findings) {
    for (index, rule) in rules.iter().enumerate() {
        let path = path.at(index);
        match (rule.protocol.unwrap_or_default(), rule.ports()) {
            (Protocol::Icmp, _) if rule.port.or(rule.end_port).is_some() => {
                findings.error(path.field("port"), "cannot be set for ICMP");
            }
            (Protocol::Icmp, _) => {}
            (_, None | Some((0, _))) => findings.error(path.field("port"), "must be from 1 to 65535"),
            (_, Some((first, last))) if last < first => findings.error(path.field("endPort"), "is below port"),
            _ => {}
        }
        validate_ranges(&rule.source_ranges, &path.field("sourceRanges"), findings);
    }
}

/// A list that other backends fill further.
pub(super) fn at_most_one<'a, T>(items: &'a [T], path: &Path, findings: &mut Findings) -> Option<&'a T> {
    if items.len() > 1 {
        findings.error(path, "takes only one item on this backend");
    }
    items.first()
}

/// An empty list is refused, since it could be meant as everyone or as no one.
pub(super) fn validate_ranges(ranges: &[String], path: &Path, findings: &mut Findings) {
    if ranges.is_empty() {
        findings.error(path, "needs at least one range");
    }
    for (index, range) in ranges.iter().enumerate() {
        if !range.parse::<IpNet>().is_ok_and(|range| range == range.trunc()) {
            findings.error(path.at(index), "must be a range with no host bits set, such as 192.0.2.0/24");
        }
    }
}
