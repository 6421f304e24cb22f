//! Whether a connection gets through.

use std::net::Ipv4Addr;

use super::{Direction, Internet, Listener, Protocol, Route, Rule, Vm, World};

/// Somebody on the internet. The address is set aside for documentation.
pub const STRANGER: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 77);

struct Source {
    /// The address whose filters apply. A pod's are its VM's.
    interface: Ipv4Addr,
    /// The address that the other end sees.
    seen_as: Ipv4Addr,
}

struct Destination {
    interface: Ipv4Addr,
    is_private: bool,
}

impl World {
    /// Whether the cloud lets `from` open a connection to `to`. Each may be an address of a VM, of a load balancer,
    /// of a pod that a route leads to, or of a stranger. A load balancer is the end of one connection and the start of
    /// another.
    pub fn admits(&self, from: Ipv4Addr, to: Ipv4Addr, protocol: Protocol, port: u16) -> bool {
        let sender = self.vm_at(from).or_else(|| self.next_hop(self.routes.iter(), from));
        let Some(destination) = self.destination(sender, to, protocol, port) else { return false };
        let Some(source) = self.source(sender, from, destination.is_private) else { return false };
        let mapped = self.vms.iter().find(|vm| vm.internet == Internet::Mapped(to)).and_then(Vm::private_address);
        let mut entrances = [destination.interface].into_iter().chain(mapped);
        self.passes(source.interface, Direction::Outbound, to, protocol, port)
            && entrances.all(|at| self.passes(at, Direction::Inbound, source.seen_as, protocol, port))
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

    fn destination(&self, sender: Option<&Vm>, to: Ipv4Addr, protocol: Protocol, port: u16) -> Option<Destination> {
        let direct = |is_private| Destination { interface: to, is_private };
        let mut balancers = self.load_balancers.iter().filter(|balancer| balancer.address == to).peekable();
        if balancers.peek().is_some() {
            let listens = |listener: &Listener| (listener.protocol, listener.port) == (protocol, port);
            return balancers
                .find(|balancer| balancer.listeners.iter().any(listens))
                .map(|found| direct(found.internal));
        }
        if let Some(vm) = self.vm_at(to) {
            return Some(direct(vm.private_address() == Some(to)));
        }
        if !to.is_private() {
            return self.vms.iter().all(|vm| vm.internet != Internet::Nat(to)).then(|| direct(false));
        }
        let sender = sender?;
        // With a public interface, the guest sends only the network's own range to the private one.
        if matches!(sender.internet, Internet::Interface(_)) && !sender.private?.network.contains(&to) {
            return None;
        }
        let gateway = self.next_hop(self.routes_of(sender), to).filter(|vm| !vm.checks_addresses)?;
        Some(Destination { interface: gateway.private_address()?, is_private: true })
    }

    fn source(&self, sender: Option<&Vm>, from: Ipv4Addr, stays_private: bool) -> Option<Source> {
        let Some(vm) = sender else {
            let is_balancer = self.load_balancers.iter().any(|balancer| balancer.source == from);
            return (is_balancer || !stays_private).then_some(Source { interface: from, seen_as: from });
        };
        let (interface, seen_as) = match vm.internet {
            _ if stays_private && vm.has(from) => (vm.private_address()?, vm.private_address()?),
            _ if stays_private => (vm.private_address().filter(|_| !vm.checks_addresses)?, from),
            Internet::None => return None,
            Internet::Interface(public) => (public, public),
            Internet::Nat(public) | Internet::Mapped(public) => (vm.private_address()?, public),
        };
        Some(Source { interface, seen_as })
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
