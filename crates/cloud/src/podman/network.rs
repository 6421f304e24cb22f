//! The bridge network: the cluster's own, or one that the user brought.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, Ipv4Net};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Podman;
use super::names::Labels;
use crate::{ErrorKind, Result};

#[derive(Deserialize)]
struct Network {
    #[serde(default)]
    labels: Labels,
    #[serde(default)]
    subnets: Vec<Range>,
}

#[derive(Deserialize)]
struct Range {
    subnet: IpNet,
    gateway: Option<IpAddr>,
    lease_range: Option<Leases>,
}

/// The part of a subnet from which Podman gives addresses to containers that ask for none.
#[derive(Clone, Copy, Deserialize)]
pub struct Leases {
    start_ip: Option<IpAddr>,
    end_ip: Option<IpAddr>,
}

#[derive(Clone, Copy)]
pub struct Subnet {
    pub range: Ipv4Net,
    pub gateway: Option<IpAddr>,
    pub leases: Option<Leases>,
}

impl Subnet {
    pub fn balancer_address(self) -> Ipv4Addr {
        self.hosts().next().unwrap_or(self.range.addr())
    }

    /// Every address that a machine may have, from an offset and then round again.
    pub fn machine_addresses(self, offset: u32) -> Vec<Ipv4Addr> {
        let is_leased = |address: IpAddr, Leases { start_ip, end_ip }| {
            start_ip.is_none_or(|start| start <= address) && end_ip.is_none_or(|end| address <= end)
        };
        let is_ours = |address: &Ipv4Addr| self.leases.is_none_or(|leases| !is_leased((*address).into(), leases));
        let mut addresses: Vec<_> = self.hosts().skip(1).filter(is_ours).take(usize::from(u16::MAX)).collect();
        let start = (offset as usize).checked_rem(addresses.len()).unwrap_or(0);
        addresses.rotate_left(start);
        addresses
    }

    fn hosts(self) -> impl Iterator<Item = Ipv4Addr> {
        self.range.hosts().filter(move |address| Some(IpAddr::V4(*address)) != self.gateway)
    }
}

impl Podman {
    pub(super) async fn ensure_network(&self, may_create: bool) -> Result<Subnet> {
        if self.settings.existing_network().is_some() {
            return self.subnet().await;
        }
        let name = self.names.network();
        let network = match self.network().await? {
            Some(network) if self.names.owns(&network.labels) => network,
            Some(_) => return Err(ErrorKind::NameTaken.with(format!("network {name} is not this cluster's"))),
            None if may_create => {
                let config = json!({
                    "name": name,
                    "driver": "bridge",
                    "labels": self.names.labels(&[]),
                    "subnets": Vec::from_iter(self.settings.cidr().map(|subnet| json!({"subnet": subnet}))),
                    "options": {"isolate": self.settings.is_isolated().to_string()},
                    "dns_enabled": false,
                });
                self.client.post("/networks/create", &config).await?
            }
            None => return Err(self.network_is_gone()),
        };
        subnet_of(&network, name)
    }

    /// The network may be the user's here, as it is in an externally managed cluster.
    pub(super) async fn subnet(&self) -> Result<Subnet> {
        subnet_of(&self.network().await?.ok_or_else(|| self.network_is_gone())?, self.names.network())
    }

    /// Never by force, which would also remove other people's containers on it.
    pub(super) async fn remove_network(&self) -> Result<()> {
        let is_own = |network: Network| self.names.owns(&network.labels);
        if self.settings.existing_network().is_none() && self.network().await?.is_some_and(is_own) {
            self.client.delete(&format!("/networks/{}", self.names.network())).await?;
        }
        Ok(())
    }

    /// A container's `Networks`. The hardware address is fixed too, so that a restart leaves no ARP entry stale.
    pub(super) fn attachment(&self, address: Ipv4Addr) -> Value {
        let [a, b, c, d] = address.octets();
        let mac = format!("02:ca:{a:02x}:{b:02x}:{c:02x}:{d:02x}");
        json!({self.names.network(): {"static_ips": [address], "static_mac": mac, "interface_name": "eth0"}})
    }

    async fn network(&self) -> Result<Option<Network>> {
        self.client.find(&format!("/networks/{}/json", self.names.network())).await
    }

    fn network_is_gone(&self) -> crate::Error {
        ErrorKind::Gone.with(format!("network {} does not exist on this Podman host", self.names.network()))
    }
}

fn subnet_of(network: &Network, name: &str) -> Result<Subnet> {
    let subnet = network.subnets.iter().find_map(|range| match range.subnet {
        IpNet::V4(subnet) => Some(Subnet { range: subnet, gateway: range.gateway, leases: range.lease_range }),
        IpNet::V6(_) => None,
    });
    subnet.ok_or_else(|| ErrorKind::InvalidSpec.with(format!("network {name} has no IPv4 range")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn machines_get_every_address_but_the_gateways_and_the_balancers() {
        let subnet = Subnet { range: "10.89.0.0/29".parse().unwrap(), gateway: "10.89.0.1".parse().ok(), leases: None };
        assert_eq!(subnet.balancer_address().to_string(), "10.89.0.2");
        let hosts: Vec<_> = subnet.machine_addresses(6).iter().map(|address| address.octets()[3]).collect();
        assert_eq!(hosts, [5, 6, 3, 4]);

        let leases = Some(Leases { start_ip: "10.89.0.1".parse().ok(), end_ip: "10.89.0.5".parse().ok() });
        assert_eq!(Subnet { leases, ..subnet }.machine_addresses(6), [Ipv4Addr::new(10, 89, 0, 6)]);
    }
}
