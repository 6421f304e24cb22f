//! The parts of OUTSCALE's resources that are read.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub trait Resource: Clone + DeserializeOwned + Send + Sync {
    /// As in the names of actions: `Net` for `CreateNet` and `ReadNets`.
    const NAME: &str;

    fn id(&self) -> &str;
    fn tags(&self) -> &Tags;
    fn exists(&self) -> bool;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<Tag>", into = "Vec<Tag>")]
pub struct Tags(pub BTreeMap<String, String>);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Tag {
    key: String,
    #[serde(default)]
    value: String,
}

impl From<Vec<Tag>> for Tags {
    fn from(tags: Vec<Tag>) -> Self {
        Self(tags.into_iter().map(|tag| (tag.key, tag.value)).collect())
    }
}

impl From<Tags> for Vec<Tag> {
    fn from(tags: Tags) -> Self {
        tags.0.into_iter().map(|(key, value)| Tag { key, value }).collect()
    }
}

impl Tags {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn with(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.insert(key.into(), value.into());
        self
    }
}

/// Declares a resource. Each has an ID, which a reply must hold, tags and a state. Other fields may be missing.
macro_rules! resource {
    ($name:ident, $id:literal, { $($field:ident: $type:ty),* $(,)? }) => {
        #[derive(Clone, Debug, Deserialize)]
        #[serde(rename_all = "PascalCase")]
        pub struct $name {
            #[serde(rename = $id)]
            pub id: String,
            #[serde(default)]
            pub tags: Tags,
            #[serde(default)]
            pub state: String,
            $(#[serde(default)] pub $field: $type,)*
        }

        impl Resource for $name {
            const NAME: &str = stringify!($name);

            fn id(&self) -> &str {
                &self.id
            }

            fn tags(&self) -> &Tags {
                &self.tags
            }

            fn exists(&self) -> bool {
                !matches!(self.state.as_str(), "terminated" | "deleted")
            }
        }
    };
}

resource!(Net, "NetId", { ip_range: Ipv4Net });
resource!(Subnet, "SubnetId", { net_id: String, ip_range: Ipv4Net, subregion_name: String, available_ips_count: usize });
resource!(InternetService, "InternetServiceId", { net_id: String });
resource!(PublicIp, "PublicIpId", { public_ip: String, link_public_ip_id: String });
resource!(NatService, "NatServiceId", { subnet_id: String, public_ips: Vec<PublicIp> });
resource!(RouteTable, "RouteTableId", { link_route_tables: Vec<TableLink>, routes: Vec<TableRoute> });
resource!(SecurityGroup, "SecurityGroupId", {
    security_group_name: String,
    description: String,
    net_id: String,
    inbound_rules: Vec<WireRule>,
});
resource!(LoadBalancer, "LoadBalancerName", {
    load_balancer_type: String,
    dns_name: String,
    public_ip: String,
    net_id: String,
    security_groups: Vec<String>,
    listeners: Vec<Listener>,
    backend_vm_ids: Vec<String>,
    health_check: HealthCheck,
});
resource!(Vm, "VmId", {
    state_reason: String,
    vm_type: String,
    net_id: String,
    subnet_id: String,
    private_ip: String,
    private_dns_name: String,
    public_ip: String,
    placement: Placement,
    is_source_dest_checked: bool,
    security_groups: Vec<Member>,
    block_device_mappings: Vec<Mapping>,
});
resource!(Image, "ImageId", { image_name: String, root_device_name: String, block_device_mappings: Vec<Mapping> });
resource!(VmType, "VmTypeName", { vcore_count: u64, memory_size: f64 });
resource!(Keypair, "KeypairName", {});
resource!(Subregion, "SubregionName", {});

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct TableLink {
    pub link_route_table_id: String,
    pub main: bool,
    pub subnet_id: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct TableRoute {
    pub destination_ip_range: String,
    pub gateway_id: String,
    pub nat_service_id: String,
    pub vm_id: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct WireRule {
    pub ip_protocol: String,
    pub from_port_range: i32,
    pub to_port_range: i32,
    pub ip_ranges: Vec<String>,
    pub security_groups_members: Vec<Member>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Member {
    pub security_group_id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Listener {
    pub load_balancer_port: u16,
    pub load_balancer_protocol: String,
    pub backend_port: u16,
    pub backend_protocol: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub server_certificate_id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct HealthCheck {
    pub protocol: String,
    pub port: u16,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub path: String,
    pub check_interval: u16,
    pub timeout: u16,
    pub healthy_threshold: u16,
    pub unhealthy_threshold: u16,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Placement {
    pub subregion_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Mapping {
    pub device_name: String,
    pub bsu: Disk,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Disk {
    pub volume_id: String,
    pub volume_size: u32,
}

impl Subnet {
    /// Five addresses of each subnet are reserved.
    pub fn is_unused(&self) -> bool {
        self.available_ips_count.saturating_add(5) >= 1 << (32 - self.ip_range.prefix_len().max(16))
    }
}

impl RouteTable {
    pub fn is_main(&self) -> bool {
        self.link_route_tables.iter().any(|link| link.main)
    }

    pub fn is_linked_to(&self, subnet: &str) -> bool {
        self.link_route_tables.iter().any(|link| link.subnet_id == subnet)
    }

    pub fn route_to(&self, destination: &str) -> Option<&TableRoute> {
        self.routes.iter().find(|route| route.destination_ip_range == destination)
    }
}

impl Vm {
    pub fn address(&self) -> Option<Ipv4Addr> {
        self.private_ip.parse().ok()
    }

    pub fn is_leaving(&self) -> bool {
        matches!(self.state.as_str(), "shutting-down" | "terminated")
    }

    pub fn provider_id(&self) -> String {
        format!("aws:///{}/{}", self.placement.subregion_name, self.id)
    }
}

impl Listener {
    pub fn tcp(port: u16, backend_port: u16) -> Self {
        let (load_balancer_protocol, backend_protocol) = ("TCP".to_owned(), "TCP".to_owned());
        Self { load_balancer_port: port, load_balancer_protocol, backend_port, backend_protocol, ..Self::default() }
    }
}
