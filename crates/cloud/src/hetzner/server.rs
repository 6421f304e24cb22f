//! A server as the API shows it, and as an instance.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv6Net;
use serde::Deserialize;

use super::Id;
use super::catalogue::Named;
use super::client::Resource;
use super::labels::{self, Labels, Owner};
use super::network::Attachment;
use crate::names::label;
use crate::{Instance, State, resource};

/// The server's private address, which must be the same if it ever has to be attached again.
pub const ADDRESS: &str = "capstan.cluster.x-k8s.io/address";
/// The IDs of the volumes that were made for the server. A storage driver may attach others.
pub const VOLUMES: &str = "capstan.cluster.x-k8s.io/volumes";
pub const VOLUME: &str = "volume";

#[derive(Deserialize)]
pub struct Server {
    pub id: Id,
    pub name: String,
    pub status: String,
    pub locked: bool,
    pub labels: Labels,
    pub private_net: Vec<Attachment>,
    #[serde(default)]
    volumes: Vec<Id>,
    location: Named,
    server_type: Named,
    public_net: PublicNet,
}

#[derive(Deserialize)]
struct PublicNet {
    ipv4: Option<Public<Ipv4Addr>>,
    ipv6: Option<Public<Ipv6Net>>,
}

#[derive(Clone, Deserialize)]
pub struct Public<T> {
    pub ip: Option<T>,
}

impl Resource for Server {
    const NAME: &str = "server";
}

pub fn provider_id(server: Id) -> String {
    format!("hcloud://{server}")
}

/// `None` for a dedicated server too, which this API knows nothing of.
pub fn server_id(provider_id: &str) -> Option<Id> {
    let digits = provider_id.strip_prefix("hcloud://").filter(|id| id.bytes().all(|byte| byte.is_ascii_digit()));
    digits?.parse().ok().filter(|id| *id > 0)
}

/// The vendor's controller labels Nodes with these names of former data centres, and users' rules select by them.
fn zone(location: &str) -> String {
    match location {
        "fsn1" => "fsn1-dc14".to_owned(),
        "nbg1" => "nbg1-dc3".to_owned(),
        "hel1" => "hel1-dc2".to_owned(),
        "ash" | "hil" | "sin" => format!("{location}-dc1"),
        _ => location.to_owned(),
    }
}

impl Server {
    pub fn machine(&self, owner: &Owner) -> String {
        let name = Some(labels::read(&self.labels, label::MACHINE));
        name.filter(|name| !name.is_empty() && owner.owns(&self.labels)).unwrap_or_else(|| self.name.clone())
    }

    /// Its address in `network`, or else in its first.
    pub fn address(&self, network: Option<Id>) -> Option<Ipv4Addr> {
        self.private_net.iter().find(|place| network.is_none_or(|id| id == place.network)).map(|place| place.ip)
    }

    pub fn as_instance(&self, owner: &Owner, network: Option<Id>) -> Instance {
        let state = match self.status.as_str() {
            "initializing" | "starting" | "rebuilding" => State::Starting,
            "off" | "stopping" | "deleting" => State::Stopped,
            _ => State::Running,
        };
        let ipv4 = self.public_net.ipv4.as_ref().and_then(|public| public.ip).map(IpAddr::from);
        // A server gets a whole range, and its images take the address after the first.
        let ipv6 = self.public_net.ipv6.as_ref().and_then(|public| public.ip?.hosts().nth(1)).map(IpAddr::from);
        let location = &self.location.name;
        let volumes = labels::read_ids(&self.labels, VOLUMES).into_iter().filter(|id| self.volumes.contains(id));
        Instance {
            machine: self.machine(owner),
            provider_id: provider_id(self.id),
            hostname: self.name.clone(),
            internal_dns: None,
            internal_ip: self.address(network).map(IpAddr::from),
            external_ips: ipv4.into_iter().chain(ipv6).collect(),
            failure_domain: Some(location.clone()),
            region: Some(location.clone()),
            instance_type: Some(self.server_type.name.clone()),
            labels: BTreeMap::from([
                ("topology.kubernetes.io/zone".to_owned(), zone(location)),
                ("instance.hetzner.cloud/provided-by".to_owned(), "cloud".to_owned()),
            ]),
            state,
            detail: (state != State::Running).then(|| format!("the server is {}", self.status)),
            resources: [resource("server", self.id)]
                .into_iter()
                .chain(volumes.map(|id| resource(VOLUME, id)))
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_cloud_servers_provider_id_is_known() {
        assert_eq!(server_id("hcloud://5000000001"), Some(5_000_000_001));
        for other in ["hcloud://bm-1", "hrobot://1", "hcloud://", "hcloud://0", "hcloud://+1", "hcloud://1/actions"] {
            assert_eq!(server_id(other), None, "{other}");
        }
    }
}
