//! Firewall rules and access list items, which have no name to be known by.
//!
//! Whoever needs a rule first claims it, in a tag on its address or network. A rule goes with its last claim, so
//! clusters and Services can share one, and a rule that nobody claims is the user's.

use capstan_api::infrastructure::Protocol;
use ipnet::Ipv4Net;

use super::CloudStack;
use super::call::Call;
use super::marks::{Holder, Marks};
use super::model::{AclList, Address, Network, Rule, Tags};
use super::opening::{ALL_PORTS, ANYWHERE, Opening, Openings, PROTOCOLS, simplified};
use crate::Result;

const SUBJECT: &str = "rule";

/// Where rules are kept.
#[derive(Clone, Copy)]
pub enum Wall<'a> {
    /// Inward, at a public address of an isolated network.
    Address(&'a Address),
    /// Outward, from an isolated network.
    Egress(&'a Network),
    /// Both ways, at a VPC tier.
    Tier(&'a Network),
}

impl<'a> Wall<'a> {
    /// The one that a network has itself.
    pub fn of(network: &'a Network) -> Self {
        if network.vpcid.is_some() { Self::Tier(network) } else { Self::Egress(network) }
    }

    fn holder(self) -> Holder<'a> {
        match self {
            Self::Address(address) => address.holder(),
            Self::Egress(network) | Self::Tier(network) => network.holder(),
        }
    }

    fn listing(self) -> Option<Call> {
        Some(match self {
            Self::Address(address) => Call::in_project("listFirewallRules").with("ipaddressid", &address.id),
            Self::Egress(network) => Call::in_project("listEgressFirewallRules").with("networkid", network.id()),
            Self::Tier(network) => Call::in_project("listNetworkACLs").with("aclid", network.aclid.as_ref()?),
        })
    }

    fn creation(self, opening: &Opening, note: &str) -> Call {
        let call = match self {
            Self::Address(address) => {
                Call::new("createFirewallRule").with("ipaddressid", &address.id).with("cidrlist", opening.peer)
            }
            Self::Egress(network) => Call::new("createEgressFirewallRule")
                .with("networkid", network.id())
                .maybe("destcidrlist", Some(opening.peer).filter(|peer| *peer != ANYWHERE)),
            Self::Tier(network) => Call::new("createNetworkACL")
                .maybe("aclid", network.aclid.as_ref())
                .with("traffictype", if opening.outward { "Egress" } else { "Ingress" })
                .with("action", "Allow")
                .with("cidrlist", opening.peer)
                .with("reason", note),
        };
        let call = call.with("protocol", opening.protocol.name());
        match opening.protocol {
            Protocol::Icmp => call.with("icmptype", -1).with("icmpcode", -1),
            _ => call.with("startport", opening.ports.0).with("endport", opening.ports.1),
        }
    }

    fn deletion(self) -> &'static str {
        match self {
            Self::Address(_) => "deleteFirewallRule",
            Self::Egress(_) => "deleteEgressFirewallRule",
            Self::Tier(_) => "deleteNetworkACL",
        }
    }

    /// What a rule lets through for the whole network.
    fn openings(self, rule: &Rule) -> Vec<Opening> {
        let spans =
            |whole: Ipv4Net| rule.cidrlist.is_empty() || rule.cidrlist.iter().any(|range| range.contains(&whole));
        let (outward, peers) = match self {
            _ if rule.action.eq_ignore_ascii_case("deny") || rule.icmptype.is_some_and(|kind| kind >= 0) => {
                return Vec::new();
            }
            Self::Egress(network) if !network.cidr.is_none_or(spans) => return Vec::new(),
            Self::Egress(_) => (true, &rule.destcidrlist),
            Self::Address(_) | Self::Tier(_) => (rule.traffictype.eq_ignore_ascii_case("egress"), &rule.cidrlist),
        };
        let peers = if peers.is_empty() { &[ANYWHERE][..] } else { peers };
        let ports = rule.startport.map_or(ALL_PORTS, |first| (first, rule.endport.unwrap_or(first)));
        let name = rule.protocol.to_ascii_lowercase();
        let protocols = PROTOCOLS.into_iter().filter(|protocol| name == "all" || name == protocol.name());
        protocols
            .flat_map(|protocol| peers.iter().map(move |&peer| Opening { outward, protocol, peer, ports }))
            .collect()
    }
}

struct Claim<'a> {
    key: &'a str,
    cluster: &'a str,
    owner: &'a str,
    opening: Opening,
}

fn claims(tags: &Tags) -> Vec<Claim<'_>> {
    let prefix = Marks::anyones_notes(SUBJECT);
    let parse = |key| {
        let (cluster, rest) = str::strip_prefix(key, &prefix)?.split_once('/')?;
        let (owner, opening) = rest.split_once('/')?;
        Some(Claim { key, cluster, owner, opening: Opening::parse(opening)? })
    };
    tags.iter().filter_map(|(key, _)| parse(key)).collect()
}

impl Marks {
    /// Those in this cluster who claim a rule.
    pub fn claimants<'a>(&self, tags: &'a Tags) -> std::collections::BTreeSet<&'a str> {
        claims(tags).into_iter().filter(|claim| claim.cluster == self.cluster_id).map(|claim| claim.owner).collect()
    }
}

impl CloudStack {
    /// Makes `wanted` all that `owner` claims here. Returns what others' rules let through; when there is nothing to
    /// do, they are not read.
    pub(super) async fn sync_wall(&self, wall: Wall<'_>, owner: &str, wanted: Openings) -> Result<Vec<Opening>> {
        let (wanted, holder) = (simplified(wanted), wall.holder());
        let (mine, others): (Vec<_>, Vec<_>) = claims(holder.tags)
            .into_iter()
            .partition(|claim| claim.cluster == self.marks.cluster_id && claim.owner == owner);
        if wanted.is_empty() && mine.is_empty() {
            return Ok(Vec::new());
        }
        let is_among = |claims: &[Claim<'_>], opening: &Opening| claims.iter().any(|claim| claim.opening == *opening);
        let rules: Vec<Rule> = match wall.listing() {
            Some(listing) => self.client.list(listing).await?,
            None => Vec::new(),
        };
        let (mut doomed, mut open) = (Vec::new(), Vec::new());
        for rule in &rules {
            match wall.openings(rule).as_slice() {
                [one] if is_among(&mine, one) && !is_among(&others, one) && !wanted.contains_key(one) => {
                    doomed.push((&rule.id, *one))
                }
                openings => open.extend_from_slice(openings),
            }
        }
        let is_missing = |opening: &Opening| !open.iter().any(|open| open.covers(opening));
        let needs_claim = |opening: &Opening| is_missing(opening) || is_among(&others, opening);
        let prefix = self.marks.notes(SUBJECT);
        let keys =
            wanted.iter().filter(|(it, _)| needs_claim(it)).map(|(it, note)| (format!("{prefix}{owner}/{it}"), note));
        let keys: Vec<_> = keys.collect();
        self.tag(holder, &keys.iter().map(|(key, note)| (key.as_str(), note.as_str())).collect::<Vec<_>>()).await?;

        // An old rule stays until the new ones stand, unless it is in their way.
        let (first, last): (Vec<_>, Vec<_>) =
            doomed.into_iter().partition(|(_, old)| wanted.keys().any(|new| new.clashes(old)));
        let delete = |(id, _): (&String, Opening)| Call::new(wall.deletion()).with("id", id);
        let mut calls: Vec<_> = first.into_iter().map(delete).collect();
        calls.extend(wanted.iter().filter(|(it, _)| is_missing(it)).map(|(it, note)| wall.creation(it, note)));
        calls.extend(last.into_iter().map(delete));
        for call in calls {
            self.client.run(call).await?;
        }
        let stale: Vec<_> =
            mine.iter().filter(|claim| !wanted.contains_key(&claim.opening)).map(|claim| claim.key).collect();
        self.untag(holder, &stale).await?;
        open.retain(|opening| !wanted.contains_key(opening));
        Ok(open)
    }

    /// False if the tier is under one of CloudStack's two fixed lists, or under none.
    pub(super) async fn has_editable_list(&self, tier: &Network) -> Result<bool> {
        let Some(id) = &tier.aclid else { return Ok(false) };
        if self.marks.owns_network(tier) {
            return Ok(true);
        }
        let lists: Vec<AclList> = self.client.list_by_id(Call::in_project("listNetworkACLLists"), id).await?;
        Ok(lists.iter().any(|list| list.vpcid.is_some()))
    }
}
