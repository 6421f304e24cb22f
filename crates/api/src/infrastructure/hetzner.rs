//! Hetzner Cloud's part of a cluster's spec and of a machine's.

#[cfg(test)]
mod tests;
mod validation;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::FirewallRule;

/// Wide enough to hold any usual pod range, which a route needs.
const NETWORK: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 0, 0, 0), 8);

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HetznerCluster {
    /// Where load balancers go, and machines that have no failure domain. By default it is the first of
    /// `spec.failureDomains`, which name locations too, or else fsn1. All must be in one network zone.
    pub location: Option<String>,
    /// The private network that every machine joins. Fixed once anything has been created.
    pub network: Option<HetznerNetwork>,
    /// The load balancer in front of the API servers.
    pub load_balancer: Option<HetznerLoadBalancer>,
    /// With no load balancer, who may reach the API port at the machines' public addresses. By default anyone may.
    /// Hetzner's load balancers cannot filter by source, so this is refused unless `loadBalancer.enabled` is false.
    #[serde(rename = "allowedAPIRanges")]
    #[schemars(length(max = 100))]
    pub allowed_api_ranges: Option<Vec<String>>,
    /// What else may reach the machines' public addresses, such as SSH. The private network is never filtered.
    #[schemars(length(max = 49))]
    pub firewall_rules: Option<Vec<FirewallRule>>,
    /// What a Service's load balancer gets where the Service has no annotation of that name. The keys lack the prefix
    /// `load-balancer.hetzner.cloud/`, as in `disable-public-network: "true"`.
    pub service_defaults: Option<BTreeMap<String, String>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HetznerNetwork {
    /// The ID of a network that you made. It is never deleted, and only its routes for pods are changed.
    pub id: Option<i64>,
    /// The private IPv4 range of the network to create, /24 or larger. For routed pods it must hold the pod range
    /// too. The default is 10.0.0.0/8.
    pub cidr: Option<String>,
    /// The range that machines and load balancers get their addresses from. The default is the first /24 of `cidr`.
    /// With `id` it picks one of that network's subnets, and by default Hetzner picks.
    pub subnet: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HetznerLoadBalancer {
    /// True by default. If false, none is made, and you supply `spec.controlPlaneEndpoint`. Fixed once created.
    pub enabled: Option<bool>,
    /// Gives it a private address only, which the management cluster must be able to reach. Fixed once created.
    pub internal: Option<bool>,
    /// The port that it listens on. The default is 6443. Fixed once created.
    pub port: Option<u16>,
    /// Its type. The default is lb11.
    #[serde(rename = "type")]
    pub type_: Option<String>,
    /// How it picks an API server for a connection. The default is `RoundRobin`.
    pub algorithm: Option<HetznerAlgorithm>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum HetznerAlgorithm {
    #[default]
    RoundRobin,
    LeastConnections,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HetznerMachine {
    /// The server type. The default is cpx22.
    #[serde(rename = "type")]
    pub type_: Option<String>,
    /// The image to boot. By default it is the newest snapshot whose label
    /// capstan.cluster.x-k8s.io/kubernetes-version is the Machine's version, so an upgrade needs no new template.
    pub image: Option<HetznerImage>,
    /// The names of the project's SSH keys that may log in as root. With none, Hetzner sets a root password.
    #[schemars(length(max = 100))]
    pub ssh_keys: Option<Vec<String>>,
    /// Extra disks, attached before the first boot and deleted with the machine.
    #[schemars(length(max = 16))]
    pub volumes: Option<Vec<HetznerVolume>>,
    /// Gives the server a public IPv4 address. True by default. Hetzner has no NAT service, so a server without one
    /// reaches IPv4 hosts outside its network only through a gateway that you run.
    #[serde(rename = "publicIPv4")]
    pub public_ipv4: Option<bool>,
    /// Gives the server a public IPv6 range. True by default.
    #[serde(rename = "publicIPv6")]
    pub public_ipv6: Option<bool>,
    /// A fixed address in the private network. It is refused in a template, whose machines would all claim it.
    #[serde(rename = "privateIP")]
    pub private_ip: Option<String>,
    /// Machines of one cluster that give the same name here run on different hosts. Hetzner allows ten servers in
    /// a group, so each further ten get a group of their own. Groups are made and deleted as needed.
    pub placement_group: Option<String>,
}

/// Exactly one way to find an image. It must suit the server type's architecture.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HetznerImage {
    /// The image's ID.
    pub id: Option<i64>,
    /// One of Hetzner's images, such as debian-13, or else the newest snapshot with this `caph-image-name` label.
    pub name: Option<String>,
    /// The newest snapshot that has all of these labels.
    pub labels: Option<BTreeMap<String, String>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HetznerVolume {
    /// The size, from 10 to 10240.
    #[serde(rename = "sizeGiB")]
    pub size_gib: u32,
    /// The file system that Hetzner puts on it. By default it is left blank. It is never mounted for you.
    pub format: Option<HetznerVolumeFormat>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HetznerVolumeFormat {
    Ext4,
    Xfs,
}

impl HetznerCluster {
    pub fn network_id(&self) -> Option<i64> {
        self.network.as_ref()?.id
    }

    /// The range of the network to create.
    pub fn cidr(&self) -> Ipv4Net {
        self.network.as_ref().and_then(|network| network.cidr.as_ref()?.parse().ok()).unwrap_or(NETWORK)
    }

    /// `None` leaves the choice among an existing network's subnets to Hetzner.
    pub fn subnet(&self) -> Option<Ipv4Net> {
        let given = self.network.as_ref().and_then(|network| network.subnet.as_ref()?.parse().ok());
        given.or_else(|| Ipv4Net::new(self.cidr().network(), 24).ok().filter(|_| self.network_id().is_none()))
    }

    pub fn has_load_balancer(&self) -> bool {
        self.load_balancer.as_ref().and_then(|balancer| balancer.enabled).unwrap_or(true)
    }

    pub fn is_internal(&self) -> bool {
        self.load_balancer.as_ref().and_then(|balancer| balancer.internal).unwrap_or(false)
    }

    pub fn load_balancer_port(&self) -> u16 {
        self.load_balancer.as_ref().and_then(|balancer| balancer.port).unwrap_or(6443)
    }

    pub fn load_balancer_type(&self) -> &str {
        self.load_balancer.as_ref().and_then(|balancer| balancer.type_.as_deref()).unwrap_or("lb11")
    }

    pub fn load_balancer_algorithm(&self) -> HetznerAlgorithm {
        self.load_balancer.as_ref().and_then(|balancer| balancer.algorithm).unwrap_or_default()
    }
}

impl HetznerMachine {
    pub fn server_type(&self) -> &str {
        self.type_.as_deref().unwrap_or("cpx22")
    }
}
