//! Whether a connection gets through.

use std::net::Ipv4Addr;

use super::{Direction, Internet, Protocol, Route, Rule, Vm, World};

/// Somebody on the internet. The address is set aside for documentation.
pub const STRANGER: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 77);

/// One end of a connection.
#[derive(Clone, Copy)]
struct End {
    /// The address in the packet.
    address: Ipv4Addr,
    /// The address whose filters apply. A pod's are its VM's.
    interface: Ipv4Addr,
    is_private: bool,
}

impl End {
    fn at(address: Ipv4Addr, is_private: bool) -> Self {
        Self { address, interface: address, is_private }
    }
}

impl World {
    /// Whether the cloud lets `from` open a connection to `to`. Each may be an address of a VM, of a load balancer,
    /// of a pod that a route leads to, or of a stranger. A load balancer is the end of one connection and the start of
    /// another.
    pub fn admits(&self, from: Ipv4Addr, to: Ipv4Addr, protocol: Protocol, port: u16) -> bool {
        let passes = |interface, direction, peer| self.passes(interface, direction, peer, protocol, port);
        let sender = self.vm_at(from).or_else(|| self.next_hop(self.routes.iter(), from));
        let Some(mut destination) = self.destination(sender, to, protocol, port) else { return false };
        let Some((source, seen_as)) = self.source(sender, from, destination.is_private) else { return false };
        if !passes(source.interface, Direction::Outbound, to) {
            return false;
        }
        if let Some(vm) = self.vms.iter().find(|vm| vm.internet == Internet::Mapped(to)) {
            if !passes(to, Direction::Inbound, seen_as) {
                return false;
            }
            destination.interface = vm.private_address().unwrap_or(to);
        }
        passes(destination.interface, Direction::Inbound, seen_as)
    }

    /// Whether an address's own filters let a connection pass.
    pub fn passes(&self, at: Ipv4Addr, direction: Direction, peer: Ipv4Addr, protocol: Protocol, port: u16) -> bool {
        let matches = |rule: &Rule| {
            rule.protocol.is_none_or(|allowed| allowed == protocol)
                && (!matches!(protocol, Protocol::Tcp | Protocol::Udp) || rule.ports.contains(&port))
                && rule.peers.iter().any(|range| range.contains(&peer))
        };
        let mut filters =
            self.filters.iter().filter(|filter| filter.direction == direction && filter.guards.contains(&at));
        filters.all(|filter| filter.rules.iter().any(matches))
    }

    fn destination(&self, sender: Option<&Vm>, to: Ipv4Addr, protocol: Protocol, port: u16) -> Option<End> {
        let mut balancers = self.load_balancers.iter().filter(|balancer| balancer.address == to).peekable();
        if balancers.peek().is_some() {
            let listens = |listener: &super::Listener| (listener.protocol, listener.port) == (protocol, port);
            return balancers
                .find(|balancer| balancer.listeners.iter().any(listens))
                .map(|found| End::at(to, found.internal));
        }
        if let Some(vm) = self.vm_at(to) {
            return Some(End::at(to, vm.private_address() == Some(to)));
        }
        if !to.is_private() {
            return self.vms.iter().all(|vm| vm.internet != Internet::Nat(to)).then_some(End::at(to, false));
        }
        let sender = sender?;
        // With a public interface, the guest sends only the network's own range to the private one.
        if matches!(sender.internet, Internet::Interface(_)) && !sender.private?.network.contains(&to) {
            return None;
        }
        let interface =
            self.next_hop(self.routes_of(sender), to).filter(|vm| !vm.checks_addresses)?.private_address()?;
        Some(End { address: to, interface, is_private: true })
    }

    /// Where a connection leaves, and the address that the other end sees.
    fn source(&self, sender: Option<&Vm>, from: Ipv4Addr, stays_private: bool) -> Option<(End, Ipv4Addr)> {
        let Some(vm) = sender else {
            let is_balancer = self.load_balancers.iter().any(|balancer| balancer.source == from);
            return (is_balancer || !stays_private).then_some((End::at(from, stays_private), from));
        };
        if stays_private {
            let interface = vm.private_address()?;
            let end = End { address: if vm.has(from) { interface } else { from }, interface, is_private: true };
            return (vm.has(from) || !vm.checks_addresses).then_some((end, end.address));
        }
        match vm.internet {
            Internet::None => None,
            Internet::Interface(public) => Some((End::at(public, false), public)),
            Internet::Nat(public) | Internet::Mapped(public) => Some((End::at(vm.private_address()?, true), public)),
        }
    }

    fn vm_at(&self, address: Ipv4Addr) -> Option<&Vm> {
        self.vms.iter().find(|vm| vm.has(address))
    }

    /// The VM that the most exact route leads to. A default route says nothing of whose an address is.
    fn next_hop<'a>(&self, routes: impl Iterator<Item = &'a Route>, address: Ipv4Addr) -> Option<&Vm> {
        let routes = routes.filter(|route| route.destination.prefix_len() > 0 && route.destination.contains(&address));
        self.vm_at(routes.max_by_key(|route| route.destination.prefix_len())?.gateway)
    }
}
