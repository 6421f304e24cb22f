//! An account's network, in a form that is the same for every cloud. It is IPv4 only.

#[cfg(test)]
mod tests;
mod traffic;

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use ipnet::Ipv4Net;
use serde_json::Value;

pub use self::traffic::STRANGER;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct World {
    /// Every instance that exists, running or not.
    pub vms: Vec<Vm>,
    pub load_balancers: Vec<LoadBalancer>,
    /// Routes whose next hop is a private address. Those to gateways and NAT show in [`Vm::internet`] instead.
    pub routes: Vec<Route>,
    pub filters: Vec<Filter>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Vm {
    pub provider_id: String,
    /// The host name that the guest is given.
    pub hostname: String,
    /// The data plane boots it when this first holds, with the addresses that it has then.
    pub running: bool,
    pub private: Option<Private>,
    pub internet: Internet,
    /// The cloud drops packets to or from it that have another's address, so it cannot serve as a route's next hop.
    pub checks_addresses: bool,
    /// As the guest gets it: decoded from base64, and perhaps still gzipped.
    pub user_data: Vec<u8>,
    /// An object: cloud-init's `ds.meta_data` on this cloud. It must have `instance-id`.
    pub meta_data: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Private {
    pub address: Ipv4Addr,
    /// The whole network, not only the VM's subnet.
    pub network: Ipv4Net,
}

/// A VM's way out, with the address that the world sees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Internet {
    #[default]
    None,
    /// Through a shared address, with no way in.
    Nat(Ipv4Addr),
    /// An address of its own, which the cloud translates to the private one. The guest never sees it.
    Mapped(Ipv4Addr),
    /// An address on the guest's first interface, which has the default route. The private one is on its second.
    Interface(Ipv4Addr),
}

#[derive(Clone, Debug, PartialEq)]
pub struct LoadBalancer {
    pub name: String,
    /// What clients connect to.
    pub address: Ipv4Addr,
    /// Only the private network reaches it.
    pub internal: bool,
    /// The address that its targets see connections come from.
    pub source: Ipv4Addr,
    pub listeners: Vec<Listener>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Listener {
    pub protocol: Protocol,
    pub port: u16,
    pub proxy_protocol: bool,
    /// Without one, a target is healthy if its port takes a connection.
    pub health_check: Option<HealthCheck>,
    pub targets: Vec<Target>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HealthCheck {
    pub port: u16,
    /// Makes it an HTTP check.
    pub path: Option<String>,
    /// Makes that HTTPS, with any certificate.
    pub tls: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub provider_id: String,
    pub address: Ipv4Addr,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub destination: Ipv4Net,
    pub gateway: Ipv4Addr,
    /// Where a route table belongs to a subnet: only that subnet's VMs use the route.
    pub subnet: Option<Ipv4Net>,
}

/// A stateful firewall: a connection passes if any rule matches it. It must pass every filter on its way, and an
/// address with no filter is open. So a VM's security groups together make one filter for each direction.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    /// The addresses of VMs' interfaces, or of load balancers. A [mapped](Internet::Mapped) address may have a filter
    /// of its own, which comes before the private address's.
    pub guards: Vec<Ipv4Addr>,
    pub direction: Direction,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Inbound,
    Outbound,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// Nothing means every protocol.
    pub protocol: Option<Protocol>,
    /// The destination ports of TCP and UDP.
    pub ports: RangeInclusive<u16>,
    /// The other end. A rule that names a group has each member's address here.
    pub peers: Vec<Ipv4Net>,
}

impl Rule {
    pub const ALL_PORTS: RangeInclusive<u16> = 0..=u16::MAX;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protocol {
    Tcp,
    Udp,
    Icmp,
    /// Any other, by its number.
    Other(u8),
}

impl Vm {
    pub fn private_address(&self) -> Option<Ipv4Addr> {
        self.private.map(|private| private.address)
    }

    /// The address at which the world can try to reach it.
    pub fn public_address(&self) -> Option<Ipv4Addr> {
        match self.internet {
            Internet::Mapped(address) | Internet::Interface(address) => Some(address),
            Internet::None | Internet::Nat(_) => None,
        }
    }

    pub fn has(&self, address: Ipv4Addr) -> bool {
        [self.private_address(), self.public_address()].contains(&Some(address))
    }
}

impl World {
    pub fn vm(&self, provider_id: &str) -> Option<&Vm> {
        self.vms.iter().find(|vm| vm.provider_id == provider_id)
    }

    /// The routes that apply to what a VM sends.
    pub fn routes_of(&self, vm: &Vm) -> impl Iterator<Item = &Route> {
        let address = vm.private_address();
        let applies = move |route: &&Route| {
            address.is_some_and(|address| route.subnet.is_none_or(|subnet| subnet.contains(&address)))
        };
        self.routes.iter().filter(applies)
    }
}
