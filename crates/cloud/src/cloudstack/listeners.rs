//! Load balancer rules, one for each public port, and their members.

use std::collections::BTreeSet;

use capstan_api::infrastructure::Protocol;
use ipnet::Ipv4Net;

use super::CloudStack;
use super::call::Call;
use super::client::BAD_PARAMETER;
use super::firewall::Wall;
use super::model::{Address, Named, Network, PortRule};
use super::opening::{ANYWHERE, Opening, Openings};
use crate::{Error, ErrorKind, Result};

pub struct Listener {
    pub name: String,
    pub protocol: Protocol,
    pub proxy_protocol: bool,
    pub algorithm: &'static str,
    pub port: u16,
    pub target_port: u16,
}

/// A public address as one owner uses it.
pub struct Front<'a> {
    pub network: &'a Network,
    pub address: &'a Address,
    pub owner: &'a str,
    pub listeners: &'a [Listener],
    /// Who may connect. It is never empty.
    pub sources: &'a [Ipv4Net],
    /// What the rules are for, in words.
    pub note: &'a str,
}

pub struct Listening {
    /// Their IDs.
    pub rules: Vec<String>,
    /// The ports that CloudStack will not balance, such as the one for its router's statistics.
    pub refused: Vec<(u16, Error)>,
}

impl Listener {
    fn wire_protocol(&self) -> &'static str {
        if self.proxy_protocol { "tcp-proxy" } else { self.protocol.name() }
    }
}

impl Front<'_> {
    /// What the listeners need. A tier's list sees a connection after its port has been translated.
    pub fn openings(&self) -> Openings {
        let mut openings = Openings::new();
        for listener in self.listeners {
            let port = if self.network.vpcid.is_some() { listener.target_port } else { listener.port };
            let from = |&peer| (Opening::inward(listener.protocol, port, peer), self.note.to_owned());
            openings.extend(self.sources.iter().map(from));
        }
        openings
    }

    /// Whether the firewall alone keeps strangers from a listener, given what `others` have opened. A tier's list
    /// does not: the virtual router's load balancer sits outside it.
    fn is_guarded(&self, listener: &Listener, others: &[Opening]) -> bool {
        let admits_strangers = |other: &Opening| {
            other.covers(&Opening::inward(listener.protocol, listener.port, other.peer))
                && !self.sources.iter().any(|source| source.contains(&other.peer))
        };
        self.sources.contains(&ANYWHERE) || self.network.has_firewall() && !others.iter().any(admits_strangers)
    }
}

fn same_ranges(listed: &[Ipv4Net], wanted: &[Ipv4Net]) -> bool {
    let whole =
        |ranges: &[Ipv4Net]| Ipv4Net::aggregate(&if ranges.is_empty() { vec![ANYWHERE] } else { ranges.to_vec() });
    whole(listed) == whole(wanted)
}

impl CloudStack {
    pub(super) async fn listeners_on(&self, address: &Address) -> Result<Vec<PortRule>> {
        self.client.list(Call::in_project("listLoadBalancerRules").with("publicipid", &address.id)).await
    }

    pub(super) async fn all_listeners(&self) -> Result<Vec<PortRule>> {
        self.client.list(Call::in_project("listLoadBalancerRules")).await
    }

    pub(super) async fn delete_listener(&self, rule: &PortRule) -> Result<()> {
        self.client.run(Call::new("deleteLoadBalancerRule").with("id", &rule.id)).await
    }

    /// Opens `inward` at the address, or at the tier if the network is one. Returns what others have opened.
    pub(super) async fn sync_inward(&self, front: &Front<'_>, inward: Openings) -> Result<Vec<Opening>> {
        if front.network.has_firewall() {
            return self.sync_wall(Wall::Address(front.address), front.owner, inward).await;
        }
        if front.network.vpcid.is_some() && self.has_editable_list(front.network).await? {
            self.sync_wall(Wall::Tier(front.network), front.owner, inward).await?;
        }
        Ok(Vec::new())
    }

    /// Makes the front's listeners the only ones among `existing`, which are its owner's. A port that is refused
    /// is an error only if no other is served.
    pub(super) async fn sync_listeners(
        &self,
        front: &Front<'_>,
        existing: &[PortRule],
        others: &[Opening],
    ) -> Result<Listening> {
        // Ports and source ranges cannot be edited, so a rule that differs in those is made again.
        let fits = |rule: &PortRule, listener: &Listener| {
            let filters_well = same_ranges(&rule.cidrlist, front.sources)
                || same_ranges(&rule.cidrlist, &[]) && front.is_guarded(listener, others);
            (rule.publicport, rule.privateport) == (Some(listener.port), Some(listener.target_port))
                && (rule.protocol == "udp") == (listener.protocol == Protocol::Udp)
                && filters_well
        };
        for rule in existing.iter().filter(|rule| !front.listeners.iter().any(|listener| fits(rule, listener))) {
            self.delete_listener(rule).await?;
        }
        let mut rules = Vec::new();
        let mut refused = Vec::new();
        for listener in front.listeners {
            let description = self.marks.listener_description(front.owner);
            let editable = |command| {
                let call = Call::new(command).with("name", &listener.name).with("description", &description);
                call.with("algorithm", listener.algorithm).with("protocol", listener.wire_protocol())
            };
            let Some(rule) = existing.iter().find(|rule| fits(rule, listener)) else {
                let sources = if front.is_guarded(listener, others) { &[] } else { front.sources };
                match self.create_listener(editable("createLoadBalancerRule"), front, listener, sources).await {
                    Err(error) if error.has_code(BAD_PARAMETER) => refused.push((listener.port, error)),
                    outcome => rules.push(outcome?),
                }
                continue;
            };
            let is = (rule.algorithm.as_str(), rule.protocol.as_str(), &rule.description);
            if is != (listener.algorithm, listener.wire_protocol(), &description) {
                self.client.run(editable("updateLoadBalancerRule").with("id", &rule.id)).await?;
            }
            rules.push(rule.id.clone());
        }
        match refused.first() {
            Some((_, error)) if rules.is_empty() => Err(error.clone()),
            _ => Ok(Listening { rules, refused }),
        }
    }

    async fn create_listener(
        &self,
        call: Call,
        front: &Front<'_>,
        listener: &Listener,
        sources: &[Ipv4Net],
    ) -> Result<String> {
        let call = call.with("publicipid", &front.address.id).with("networkid", front.network.id());
        let call = call.with("publicport", listener.port).with("privateport", listener.target_port);
        let rule: PortRule = self.client.make(call.with("openfirewall", false).with_list("cidrlist", sources)).await?;
        // It has no members yet, so nothing was exposed.
        if !same_ranges(&rule.cidrlist, sources) {
            self.delete_listener(&rule).await?;
            let (port, address) = (listener.port, front.address.text());
            return Err(ErrorKind::Unsupported.with(format!(
                "port {port} of {address} stays closed: no firewall rule can limit it to the source ranges, \
                 and load balancer rules can only from CloudStack 4.18"
            )));
        }
        Ok(rule.id)
    }

    pub(super) async fn members(&self, rule: &str) -> Result<BTreeSet<String>> {
        let members: Vec<Named> = self.client.list(Call::new("listLoadBalancerRuleInstances").with("id", rule)).await?;
        Ok(members.into_iter().map(|member| member.id).collect())
    }

    pub(super) async fn change_members(
        &self,
        rule: &str,
        old: &BTreeSet<String>,
        new: &BTreeSet<String>,
    ) -> Result<()> {
        for (command, ids) in [("assignToLoadBalancerRule", new - old), ("removeFromLoadBalancerRule", old - new)] {
            if !ids.is_empty() {
                self.client.run(Call::new(command).with("id", rule).with_list("virtualmachineids", ids)).await?;
            }
        }
        Ok(())
    }
}
