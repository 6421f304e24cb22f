//! The cluster's private network: its own, or one that the user brought.

use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::skip_serializing_none;

use super::client::Resource;
use super::server::Server;
use super::{Hetzner, Id};
use crate::{ClusterRequest, ErrorKind, Reach, Result};

#[derive(Clone, Deserialize)]
pub struct Network {
    pub id: Id,
    pub name: String,
    pub ip_range: Ipv4Net,
    subnets: Vec<Subnet>,
    pub routes: Vec<NetworkRoute>,
}

#[derive(Clone, Deserialize)]
struct Subnet {
    #[serde(rename = "type")]
    kind: String,
    ip_range: Ipv4Net,
    network_zone: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
pub struct NetworkRoute {
    pub destination: Ipv4Net,
    pub gateway: Ipv4Addr,
}

/// A server's or a load balancer's place in a network.
#[derive(Clone, Deserialize)]
pub struct Attachment {
    pub network: Id,
    pub ip: Ipv4Addr,
    #[serde(default)]
    pub alias_ips: Vec<Ipv4Addr>,
}

/// The body of `attach_to_network`.
#[skip_serializing_none]
#[derive(Clone, Copy, Serialize)]
pub struct Attach {
    pub network: Id,
    pub ip: Option<Ipv4Addr>,
    pub ip_range: Option<Ipv4Net>,
}

impl Resource for Network {
    const NAME: &str = "network";
}

impl Attach {
    /// The network, if a create call can do this. It cannot choose a subnet or an address.
    pub fn at_creation(&self) -> Option<Id> {
        (self.ip.is_none() && self.ip_range.is_none()).then_some(self.network)
    }
}

impl Network {
    fn usable_subnets(&self) -> impl Iterator<Item = &Subnet> {
        self.subnets.iter().filter(|subnet| subnet.kind != "vswitch")
    }

    pub fn attach(&self, subnet: Option<Ipv4Net>, ip: Option<Ipv4Addr>) -> Attach {
        let is_a_choice = |range: &Ipv4Net| self.usable_subnets().any(|subnet| subnet.ip_range != *range);
        Attach { network: self.id, ip, ip_range: subnet.filter(|range| ip.is_none() && is_a_choice(range)) }
    }

    /// Checks that something in `zone` could be attached there.
    pub fn require_room(&self, zone: &str, subnet: Option<Ipv4Net>, ip: Option<Ipv4Addr>) -> Result<()> {
        let fits = |it: &Subnet| match ip {
            Some(ip) => it.ip_range.contains(&ip),
            None => subnet.is_none_or(|range| range == it.ip_range),
        };
        if self.usable_subnets().any(|it| it.network_zone == zone && fits(it)) {
            return Ok(());
        }
        let which = ip.map(|ip| format!(" for {ip}")).or(subnet.map(|range| format!(" {range}"))).unwrap_or_default();
        Err(ErrorKind::InvalidSpec.with(format!("the network {} has no subnet{which} in {zone}", self.name)))
    }
}

pub fn overlap(one: Ipv4Net, other: Ipv4Net) -> bool {
    one.contains(&other) || other.contains(&one)
}

pub fn ipv4(range: &IpNet) -> Option<Ipv4Net> {
    match range {
        IpNet::V4(range) => Some(*range),
        IpNet::V6(_) => None,
    }
}

impl Hetzner {
    /// Asks the API. `None` if the network has gone, or if a cluster that is not ours has none.
    pub(super) async fn read_network(&self) -> Result<Option<Network>> {
        let named = self.named_network.as_deref();
        let network = match (self.settings.network_id().or(named.and_then(|text| text.parse().ok())), named) {
            (Some(id), _) => self.client.get(id).await?,
            (None, Some(name)) => self.client.list(&[("name", name)]).await?.pop(),
            (None, None) => self.client.labelled(&self.owner.selector(&[])).await?.pop(),
        };
        let network = match network {
            None if self.must_guess_network() => {
                let mut all = self.client.list::<Network>(&[]).await?;
                all.pop().filter(|_| all.is_empty())
            }
            network => network,
        };
        self.known_network.lock().clone_from(&network);
        Ok(network)
    }

    fn must_guess_network(&self) -> bool {
        self.reach == Reach::Account && self.settings.network_id().is_none() && self.named_network.is_none()
    }

    /// `None` only for a cluster that is not ours, and that names no network.
    pub(super) async fn optional_network(&self) -> Result<Option<Network>> {
        let known = self.known_network.lock().clone();
        let network = if known.is_some() { known } else { self.read_network().await? };
        if self.must_guess_network() { Ok(network) } else { self.require_network(network).map(Some) }
    }

    pub(super) async fn network(&self) -> Result<Network> {
        self.require_network(self.optional_network().await?)
    }

    pub(super) fn require_network(&self, network: Option<Network>) -> Result<Network> {
        let name = self.settings.network_id().map(|id| id.to_string()).or(self.named_network.clone());
        network.ok_or_else(|| match self.must_guess_network() {
            true => {
                ErrorKind::InvalidSpec.with("the credentials must name the cluster's network, with the key `network`")
            }
            false => ErrorKind::Gone.with(format!("the network {} does not exist", name.unwrap_or(self.owner.name()))),
        })
    }

    /// The network in which servers have their internal addresses. It costs no call unless one is in several.
    pub(super) async fn network_for_addresses(&self, servers: &[Server]) -> Result<Option<Id>> {
        let known = self.settings.network_id().or(self.known_network.lock().as_ref().map(|network| network.id));
        match known.is_none() && servers.iter().any(|server| server.private_net.len() > 1) {
            true => Ok(self.read_network().await?.map(|network| network.id)),
            false => Ok(known.filter(|_| self.reach == Reach::Cluster || !self.must_guess_network())),
        }
    }

    /// The one that all of the cluster's locations are in.
    pub(super) async fn network_zone(&self) -> Result<String> {
        let home = self.location();
        let zone = self.zone_of(home).await?;
        for domain in &self.failure_domains {
            if self.zone_of(domain).await? != zone {
                let problem = format!("{domain} and {home} are in different network zones, which no network spans");
                return Err(ErrorKind::InvalidSpec.with(problem));
            }
        }
        Ok(zone)
    }

    pub(super) async fn check_network(&self, pod_ranges: &[IpNet]) -> Result<()> {
        let invalid = |problem: String| Err(ErrorKind::InvalidSpec.with(problem));
        let subnet = self.settings.subnet();
        let zone = self.network_zone().await?;
        let (range, subnets) = match self.settings.network_id() {
            None => (self.settings.cidr(), Vec::from_iter(subnet)),
            Some(id) => {
                let Some(network) = self.read_network().await? else {
                    return invalid(format!("there is no network with the ID {id}"));
                };
                network.require_room(&zone, subnet, None)?;
                (network.ip_range, network.subnets.iter().map(|subnet| subnet.ip_range).collect())
            }
        };
        for pods in pod_ranges.iter().filter_map(ipv4) {
            if let Some(subnet) = subnets.iter().find(|subnet| overlap(**subnet, pods)) {
                return invalid(format!("the pod range {pods} overlaps the subnet {subnet}"));
            }
            if self.is_routed && !range.contains(&pods) {
                return invalid(format!("the pod range {pods} is routed, so it must lie within the network's {range}"));
            }
        }
        Ok(())
    }

    pub(super) async fn ensure_network(&self, request: &ClusterRequest<'_>) -> Result<Network> {
        let (found, is_brought) = (self.read_network().await?, self.settings.network_id().is_some());
        match found {
            Some(network) if !is_brought && network.subnets.is_empty() => {
                self.client.act::<Network>(network.id, "add_subnet", &self.subnet_body().await?).await?;
                self.require_network(self.read_network().await?)
            }
            None if !is_brought && !self.has_been_used(request).await? => {
                let (name, range, labels) = (self.owner.name(), self.settings.cidr(), self.owner.labels(&[]));
                let subnets = [self.subnet_body().await?];
                self.client
                    .create(&json!({"name": name, "ip_range": range, "subnets": subnets, "labels": labels}))
                    .await
            }
            found => self.require_network(found),
        }
    }

    /// An endpoint that the user supplies is published before anything is made, so it proves nothing.
    async fn has_been_used(&self, request: &ClusterRequest<'_>) -> Result<bool> {
        match self.settings.has_load_balancer() {
            true => Ok(request.published.is_some()),
            false => Ok(!self.client.labelled::<Server>(&self.owner.selector(&[])).await?.is_empty()),
        }
    }

    async fn subnet_body(&self) -> Result<Value> {
        let zone = self.zone_of(self.location()).await?;
        Ok(json!({"type": "cloud", "network_zone": zone, "ip_range": self.settings.subnet()}))
    }

    pub(super) async fn delete_network(&self) -> Result<()> {
        for network in self.client.labelled::<Network>(&self.owner.selector(&[])).await? {
            if Some(network.id) != self.settings.network_id() {
                self.client.delete::<Network>(network.id).await?;
            }
        }
        *self.known_network.lock() = None;
        Ok(())
    }
}
