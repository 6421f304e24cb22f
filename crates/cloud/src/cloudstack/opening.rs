//! What one firewall rule lets through, in a form that can be compared and written in a tag.

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;

use capstan_api::infrastructure::Protocol;
use ipnet::{IpNet, Ipv4Net};

pub const ANYWHERE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::UNSPECIFIED, 0);
pub const ALL_PORTS: (u16, u16) = (1, u16::MAX);
pub const PROTOCOLS: [Protocol; 3] = [Protocol::Tcp, Protocol::Udp, Protocol::Icmp];

/// Each has one range, since rules cannot be edited: a list then changes with no gap for the ranges that stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Opening {
    pub outward: bool,
    pub protocol: Protocol,
    pub peer: Ipv4Net,
    pub ports: (u16, u16),
}

/// Openings, each with a note for whoever reads it.
pub type Openings = BTreeMap<Opening, String>;

impl Opening {
    pub fn inward(protocol: Protocol, port: u16, peer: Ipv4Net) -> Self {
        Self { outward: false, protocol, peer, ports: (port, port) }
    }

    fn is_like(&self, other: &Self) -> bool {
        (self.outward, self.protocol) == (other.outward, other.protocol)
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.is_like(other)
            && self.peer.contains(&other.peer)
            && self.ports.0 <= other.ports.0
            && other.ports.1 <= self.ports.1
    }

    /// CloudStack refuses to hold both.
    pub fn clashes(&self, other: &Self) -> bool {
        self.is_like(other) && self.peer == other.peer && self.ports.0 <= other.ports.1 && other.ports.0 <= self.ports.1
    }

    pub fn parse(text: &str) -> Option<Self> {
        let [direction, protocol, ports, peer] = text.splitn(4, '/').collect::<Vec<_>>().try_into().ok()?;
        let (first, last) = ports.split_once('-')?;
        Some(Self {
            outward: direction == "out",
            protocol: PROTOCOLS.into_iter().find(|known| known.name() == protocol)?,
            peer: peer.parse().ok()?,
            ports: (first.parse().ok()?, last.parse().ok()?),
        })
    }
}

impl fmt::Display for Opening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let direction = if self.outward { "out" } else { "in" };
        write!(f, "{direction}/{}/{}-{}/{}", self.protocol.name(), self.ports.0, self.ports.1, self.peer)
    }
}

/// The same traffic, by openings of which none clashes with or covers another.
pub fn simplified(openings: Openings) -> Openings {
    let mut merged: Vec<(Opening, String)> = Vec::new();
    for (opening, note) in openings {
        match merged.last_mut().filter(|(last, _)| last.clashes(&opening)) {
            Some((last, _)) => last.ports.1 = last.ports.1.max(opening.ports.1),
            None => merged.push((opening, note)),
        }
    }
    let is_needed = |opening: &Opening| !merged.iter().any(|(other, _)| other != opening && other.covers(opening));
    merged.iter().filter(|(opening, _)| is_needed(opening)).cloned().collect()
}

/// Public addresses are IPv4, so no other client can arrive.
pub fn ipv4(ranges: &[IpNet]) -> Vec<Ipv4Net> {
    ranges.iter().filter_map(|range| if let IpNet::V4(range) = range { Some(range.trunc()) } else { None }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(given: &[&str], expected: &[&str]) {
        let given = given.iter().map(|text| (Opening::parse(text).unwrap(), String::new())).collect();
        assert_eq!(simplified(given).keys().map(Opening::to_string).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn overlapping_ports_of_one_range_become_one_rule() {
        check(
            &["in/tcp/80-90/10.0.0.0/8", "in/tcp/85-99/10.0.0.0/8", "in/tcp/86-87/10.0.0.0/8"],
            &["in/tcp/80-99/10.0.0.0/8"],
        );
    }

    #[test]
    fn only_a_rule_that_adds_nothing_is_dropped() {
        check(&["in/tcp/80-80/10.1.0.0/16", "in/tcp/1-99/10.0.0.0/8"], &["in/tcp/1-99/10.0.0.0/8"]);
        let distinct =
            ["in/tcp/80-80/0.0.0.0/0", "in/tcp/1-99/10.0.0.0/8", "in/udp/80-80/10.0.0.0/8", "out/tcp/80-80/10.0.0.0/8"];
        check(&distinct, &distinct);
    }
}
