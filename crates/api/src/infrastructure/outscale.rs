//! OUTSCALE's part of a cluster's spec and of a machine's.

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

const NET: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 0, 0, 0), 16);

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OutscaleCluster {
    /// The Net. By default one is made, with a public, a control-plane and a worker subnet and a NAT service in each
    /// subregion that `spec.failureDomains` names, or else in the region's first. Fixed once anything has been created.
    pub network: Option<OutscaleNetwork>,
    /// The load balancer in front of the API servers. Fixed once anything has been created.
    pub load_balancer: Option<OutscaleLoadBalancer>,
    /// The IPv4 ranges that may reach the API. The cluster's own machines always may; remember the management
    /// cluster. By default anyone may.
    #[serde(rename = "allowedAPIRanges")]
    #[schemars(length(max = 50))]
    pub allowed_api_ranges: Option<Vec<String>>,
    /// What else may reach every machine, beyond what Kubernetes and the common CNI plugins need.
    #[schemars(length(max = 50))]
    pub firewall_rules: Option<Vec<FirewallRule>>,
    /// A VM with a public IP, from which SSH reaches every machine. A change to more than its ranges replaces it.
    pub bastion: Option<OutscaleBastion>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OutscaleNetwork {
    /// The ID of a Net that you made, with its subnets, routes and way out. None of those is ever deleted.
    pub id: Option<String>,
    /// The IPv4 range of the Net to create, from /16 to /24. The default is 10.0.0.0/16.
    pub cidr: Option<String>,
    /// The subnets to use. They are required with `id`. Otherwise they replace the default layout, in which each
    /// subnet is a sixteenth of the Net.
    #[schemars(length(max = 50))]
    pub subnets: Option<Vec<OutscaleSubnet>>,
    /// Public IPs of yours for the NAT services, one for each subregion, so that others can know the cluster's
    /// address. They are never released. By default new ones are allocated.
    #[serde(rename = "natPublicIPs")]
    #[schemars(length(max = 10))]
    pub nat_public_ips: Option<Vec<String>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OutscaleSubnet {
    /// The ID of a subnet in the Net that you brought.
    pub id: Option<String>,
    /// The range of a subnet to create, /29 or larger.
    pub cidr: Option<String>,
    /// Where to create it, such as eu-west-2a.
    pub subregion: Option<String>,
    /// What goes in it. `Public` is for NAT services, public load balancers and whatever else has a public IP. It
    /// cannot be combined with another role.
    #[schemars(length(min = 1, max = 3))]
    pub roles: Vec<OutscaleSubnetRole>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum OutscaleSubnetRole {
    Public,
    ControlPlane,
    Worker,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OutscaleLoadBalancer {
    /// True by default. If false, none is made, and you supply `spec.controlPlaneEndpoint`.
    pub enabled: Option<bool>,
    /// Gives it a private address only, which the management cluster must be able to reach.
    pub internal: Option<bool>,
    /// A public IP of yours for it. It is never released. By default OUTSCALE lends one.
    #[serde(rename = "publicIP")]
    pub public_ip: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OutscaleBastion {
    /// The VM type. The default is tinav6.c1r1p2.
    #[serde(rename = "type")]
    pub type_: Option<String>,
    /// The image to boot.
    pub image: OutscaleImage,
    /// The name of the keypair that may log in. OUTSCALE takes only one.
    #[schemars(length(min = 1, max = 1))]
    pub ssh_keys: Vec<String>,
    /// The IPv4 ranges that may reach its SSH port.
    #[schemars(length(min = 1, max = 50))]
    pub source_ranges: Vec<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OutscaleMachine {
    /// The VM type. The default is tinav6.c4r8p2: four cores and 8 GiB.
    #[serde(rename = "type")]
    pub type_: Option<String>,
    /// The image to boot. It needs cloud-init, kubeadm, the kubelet and a container runtime.
    pub image: OutscaleImage,
    /// The name of a keypair that may log in. OUTSCALE takes only one. By default there is none.
    #[schemars(length(max = 1))]
    pub ssh_keys: Option<Vec<String>>,
    /// The boot disk. The default is 60 GiB of gp2.
    pub root_volume: Option<OutscaleVolume>,
    /// Extra disks, attached in order as /dev/xvdb, /dev/xvdc and so on, and deleted with the machine.
    #[schemars(length(max = 25))]
    pub volumes: Option<Vec<OutscaleVolume>>,
    /// Gives the VM a public IP, and so puts it in a public subnet. False by default.
    #[serde(rename = "publicIPv4")]
    pub public_ipv4: Option<bool>,
    /// A fixed address in one of the subnets for this machine's role. It is refused in a template, whose machines
    /// would all claim it.
    #[serde(rename = "privateIP")]
    pub private_ip: Option<String>,
    /// More tags for the VM.
    pub tags: Option<BTreeMap<String, String>>,
    /// Keeps the machines of one control plane, MachineDeployment or pool on different servers. `PreferApart`, the
    /// default, shares a server when there is no other. `Apart` then fails to start the VM.
    pub affinity: Option<OutscaleAffinity>,
}

/// An image, by ID or by name, or one of OUTSCALE's own.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OutscaleImage {
    /// The image's ID, such as ami-12345678.
    pub id: Option<String>,
    /// The image's exact name.
    pub name: Option<String>,
    /// The ID or alias of the account whose image has that name. The default is your own, because anyone can
    /// publish an image under any name.
    pub owner: Option<String>,
    /// Looks among the Kubernetes images that OUTSCALE publishes in the region. With no name, it takes the newest for
    /// the Machine's version, so an upgrade needs no new template.
    pub outscale_open_source: Option<bool>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OutscaleVolume {
    /// The size, from 1 to 14901 GiB.
    #[serde(rename = "sizeGiB")]
    pub size_gib: u32,
    /// The kind of storage. The default is `gp2`.
    #[serde(rename = "type")]
    pub type_: Option<OutscaleVolumeType>,
    /// Operations a second, which `io1` needs and no other type takes: 100 to 13000, and at most 300 for each GiB.
    pub iops: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OutscaleVolumeType {
    Standard,
    #[default]
    Gp2,
    Io1,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OutscaleAffinity {
    None,
    #[default]
    PreferApart,
    Apart,
}

impl OutscaleCluster {
    /// The Net that the user brought.
    pub fn net_id(&self) -> Option<&str> {
        self.network.as_ref()?.id.as_deref()
    }

    /// The range of the Net to create.
    pub fn cidr(&self) -> Ipv4Net {
        self.network.as_ref().and_then(|network| network.cidr.as_ref()?.parse().ok()).unwrap_or(NET)
    }

    pub fn subnets(&self) -> &[OutscaleSubnet] {
        self.network.as_ref().and_then(|network| network.subnets.as_deref()).unwrap_or_default()
    }

    pub fn nat_public_ips(&self) -> &[String] {
        self.network.as_ref().and_then(|network| network.nat_public_ips.as_deref()).unwrap_or_default()
    }

    pub fn has_load_balancer(&self) -> bool {
        self.load_balancer.as_ref().and_then(|balancer| balancer.enabled).unwrap_or(true)
    }

    pub fn is_internal(&self) -> bool {
        self.load_balancer.as_ref().and_then(|balancer| balancer.internal).unwrap_or(false)
    }
}

impl OutscaleImage {
    pub fn is_open_source(&self) -> bool {
        self.outscale_open_source == Some(true)
    }
}

impl OutscaleBastion {
    pub fn vm_type(&self) -> &str {
        self.type_.as_deref().unwrap_or("tinav6.c1r1p2")
    }
}

impl OutscaleMachine {
    pub fn vm_type(&self) -> &str {
        self.type_.as_deref().unwrap_or("tinav6.c4r8p2")
    }

    pub fn root_volume(&self) -> OutscaleVolume {
        self.root_volume.clone().unwrap_or(OutscaleVolume { size_gib: 60, type_: None, iops: None })
    }
}
