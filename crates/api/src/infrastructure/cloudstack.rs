//! Apache CloudStack's part of a cluster's spec and of a machine's.

#[cfg(test)]
mod tests;
mod validation;

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{FirewallRule, Protocol};
use crate::capi::FailureDomain;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CloudStackCluster {
    /// The project that owns everything. By default the account itself does.
    pub project: Option<CloudStackRef>,
    /// The name of the zone for load balancers, and for machines that have no failure domain. By default it is the
    /// first of `spec.failureDomains` that takes control-plane machines, or else the only zone that there is.
    pub zone: Option<String>,
    /// The machines' network. By default an isolated one is made in each zone.
    pub network: Option<CloudStackNetwork>,
    /// Makes the network a tier of a VPC. `vpc: {}` makes the VPC too.
    pub vpc: Option<CloudStackNetwork>,
    /// The public address and load balancer rule in front of the API servers.
    pub load_balancer: Option<CloudStackLoadBalancer>,
    /// The IPv4 ranges that may reach the API port, besides the cluster's own machines. By default anyone may.
    /// Include the management cluster.
    #[serde(rename = "allowedAPIRanges")]
    #[schemars(length(max = 100))]
    pub allowed_api_ranges: Option<Vec<String>>,
    /// What else may come in: at the cluster's public address on an isolated network, or into a VPC tier.
    #[schemars(length(max = 100))]
    pub firewall_rules: Option<Vec<FirewallRule>>,
    /// What may leave the network. By default everything may leave one that was made for the cluster, and a
    /// network that you brought is left as it is.
    #[schemars(length(min = 1, max = 100))]
    pub egress_rules: Option<Vec<CloudStackEgressRule>>,
    /// The cloud's `vm.userdata.max.length` setting, which users cannot read. The default is 32768.
    #[schemars(range(min = 2048, max = 1_048_576))]
    pub user_data_limit: Option<u32>,
}

/// Something that exists already. Give one of the two fields.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CloudStackRef {
    /// Its UUID.
    pub id: Option<String>,
    /// Its exact name, which nothing else may have.
    pub name: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CloudStackNetwork {
    /// The UUID of one that you brought. It is never deleted.
    pub id: Option<String>,
    /// The name of one that you brought, looked up in each zone. It is never deleted.
    pub name: Option<String>,
    /// The IPv4 range of one that is made. By default an isolated network gets the zone's guest range, a VPC
    /// 10.0.0.0/16, and a tier the first free /24 of its VPC.
    pub cidr: Option<String>,
    /// The offering of one that is made. By default it is the one that CloudStack ships for that kind.
    pub offering: Option<CloudStackRef>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CloudStackLoadBalancer {
    /// False makes no public address or rule: you supply `spec.controlPlaneEndpoint`, as a shared network needs.
    /// True by default.
    pub enabled: Option<bool>,
    /// The public address to use. A free one is acquired and later released; one that the network has already is
    /// kept. By default any free one is acquired.
    #[serde(rename = "publicIP")]
    pub public_ip: Option<String>,
    /// The endpoint's port. The default is 6443.
    pub port: Option<u16>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CloudStackEgressRule {
    /// TCP, the default, UDP or ICMP.
    pub protocol: Option<Protocol>,
    /// The destination port, or the first of a range. By default every port.
    pub port: Option<u16>,
    /// The last port of the range.
    pub end_port: Option<u16>,
    /// The IPv4 ranges that it may go to. By default anywhere.
    #[schemars(length(min = 1, max = 100))]
    pub destination_ranges: Option<Vec<String>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CloudStackMachine {
    /// The compute offering, with at least 2 cores and 2048 MB. A custom one takes its size from `details`.
    pub offering: CloudStackRef,
    /// The template to boot, looked up in the machine's zone.
    pub image: CloudStackRef,
    /// The boot disk. By default the template or the offering decides its size.
    pub root_volume: Option<CloudStackRootVolume>,
    /// At most one extra disk, deleted with the machine. It comes blank: format and mount it in the bootstrap config.
    #[schemars(length(max = 1))]
    pub volumes: Option<Vec<CloudStackVolume>>,
    /// The name of a registered SSH key pair. At most one.
    #[schemars(length(max = 1))]
    pub ssh_keys: Option<Vec<String>>,
    /// A fixed address in the network. A template cannot hold one.
    #[serde(rename = "privateIP")]
    pub private_ip: Option<String>,
    /// Networks of yours that the machine joins too, each through a further interface, in this order. The cluster's
    /// network stays the default one, and gives the Node its address.
    #[schemars(length(max = 7))]
    pub additional_networks: Option<Vec<CloudStackMachineNetwork>>,
    /// Places the machines of one control plane, MachineDeployment or pool on different hosts or on one, through an
    /// affinity group that is made for them.
    pub affinity: Option<CloudStackAffinity>,
    /// Affinity groups of your own for the machine to join.
    #[schemars(length(max = 20))]
    pub affinity_groups: Option<Vec<CloudStackRef>>,
    /// Ports of the cluster's public address that lead to this machine. The cluster's `firewallRules` open them.
    #[schemars(length(max = 20))]
    pub port_forwarding: Option<Vec<CloudStackPortForward>>,
    /// CloudStack's own settings for a VM, such as `cpuNumber`, `cpuSpeed`, `memory` or `rootDiskController`.
    pub details: Option<BTreeMap<String, String>>,
    /// True always sends the user data gzipped, and false never does. By default it is gzipped when too large.
    pub compress_user_data: Option<bool>,
}

/// A network that exists already, by `id` or by `name`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CloudStackMachineNetwork {
    /// Its UUID.
    pub id: Option<String>,
    /// Its exact name, looked up in the machine's zone.
    pub name: Option<String>,
    /// A fixed address in it. A template cannot hold one.
    #[serde(rename = "privateIP")]
    pub private_ip: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CloudStackRootVolume {
    /// The size.
    #[serde(rename = "sizeGiB")]
    pub size_gib: u32,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CloudStackVolume {
    /// The disk offering.
    pub offering: CloudStackRef,
    /// The size. An offering of custom size needs it, and any other fixes its own.
    #[serde(rename = "sizeGiB")]
    pub size_gib: Option<u32>,
}

/// `Apart` and `Together` fail a deployment that cannot comply. The other two need CloudStack 4.18.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CloudStackAffinity {
    Apart,
    Together,
    PreferApart,
    PreferTogether,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CloudStackPortForward {
    /// TCP, the default, or UDP.
    pub protocol: Option<Protocol>,
    /// The port on the machine.
    pub port: u16,
    /// The public port, or the first of a range.
    pub public_port: u16,
    /// The last port of a range, of which each machine takes the first free one. A template needs a range.
    pub public_end_port: Option<u16>,
}

impl fmt::Display for CloudStackRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.id.as_deref().or(self.name.as_deref()).unwrap_or_default())
    }
}

impl CloudStackNetwork {
    pub fn brought(&self) -> Option<CloudStackRef> {
        (self.id.is_some() || self.name.is_some())
            .then(|| CloudStackRef { id: self.id.clone(), name: self.name.clone() })
    }

    pub fn range(&self) -> Option<Ipv4Net> {
        self.cidr.as_ref()?.parse().ok()
    }
}

impl CloudStackCluster {
    pub fn is_balanced(&self) -> bool {
        self.load_balancer.as_ref().and_then(|balancer| balancer.enabled).unwrap_or(true)
    }

    pub fn public_ip(&self) -> Option<Ipv4Addr> {
        self.load_balancer.as_ref()?.public_ip.as_ref()?.parse().ok()
    }

    pub fn load_balancer_port(&self) -> u16 {
        self.load_balancer.as_ref().and_then(|balancer| balancer.port).unwrap_or(6443)
    }

    pub fn brought_network(&self) -> Option<CloudStackRef> {
        self.network.as_ref()?.brought()
    }

    /// The zone of the load balancers, if the spec names it.
    pub fn home_zone<'a>(&'a self, domains: &'a [FailureDomain]) -> Option<&'a str> {
        let first = domains.iter().find(|domain| domain.control_plane != Some(false)).or(domains.first());
        self.zone.as_deref().or(first.map(|domain| domain.name.as_str()))
    }
}

impl CloudStackMachineNetwork {
    pub fn reference(&self) -> CloudStackRef {
        CloudStackRef { id: self.id.clone(), name: self.name.clone() }
    }
}

impl CloudStackMachine {
    pub fn has_fixed_address(&self) -> bool {
        self.private_ip.is_some() || self.additional_networks.iter().flatten().any(|it| it.private_ip.is_some())
    }

    pub fn root_gib(&self) -> Option<u32> {
        self.root_volume.as_ref().map(|volume| volume.size_gib)
    }

    pub fn data_disk(&self) -> Option<&CloudStackVolume> {
        self.volumes.as_ref()?.first()
    }

    pub fn ssh_key(&self) -> Option<&String> {
        self.ssh_keys.as_ref()?.first()
    }
}

impl CloudStackEgressRule {
    /// The first port and the last. `None` stands for all.
    pub fn ports(&self) -> Option<(u16, u16)> {
        self.port.map(|port| (port, self.end_port.unwrap_or(port)))
    }
}

impl CloudStackPortForward {
    pub fn public_ports(&self) -> RangeInclusive<u16> {
        self.public_port..=self.public_end_port.unwrap_or(self.public_port)
    }
}
