//! What the machines share: networks, their rules, and the API endpoint.

use std::collections::BTreeSet;

use capstan_api::capi::ApiEndpoint;
use capstan_api::infrastructure::{CloudResource, Protocol, parse_ranges};
use ipnet::Ipv4Net;

use super::CloudStack;
use super::firewall::Wall;
use super::listeners::{Front, Listener};
use super::marks::CLUSTER;
use super::model::{Address, Network, PortRule, Vm, Zone};
use super::network::walled_tier;
use super::opening::{ALL_PORTS, ANYWHERE, Opening, Openings, PROTOCOLS, ipv4};
use crate::membership::{self, Candidate, Membership};
use crate::names::label;
use crate::{ClusterRequest, ClusterResources, Error, ErrorKind, Result, resource};

fn invalid(problem: String) -> Error {
    ErrorKind::InvalidSpec.with(problem)
}

impl CloudStack {
    /// The home zone, and then the others.
    pub(super) async fn checked_zones(&self) -> Result<Vec<Zone>> {
        let home = self.home_zone().await?;
        for domain in self.domains.iter().filter(|domain| domain.control_plane != Some(false)) {
            self.check_control_plane_zone(&domain.name).await?;
        }
        Ok([home.clone()].into_iter().chain(self.other_zones().await?).collect())
    }

    pub(super) async fn check_networks(&self, zones: &[Zone]) -> Result<()> {
        let home = self.home_zone().await?;
        for zone in zones {
            match self.network_in(zone).await? {
                Some(network) if network.vpcid.is_some() && network.offers("Firewall") => {
                    return Err(walled_tier(&network.named.name));
                }
                Some(network) => self.check_network(&network, zone.id == home.id).await?,
                None => self.check_new_network(zone).await?,
            }
        }
        Ok(())
    }

    pub(super) async fn check_control_plane_zone(&self, zone: &str) -> Result<()> {
        let home = self.home_zone().await?;
        match self.settings.is_balanced() && !home.is(zone) {
            true => Err(invalid(format!(
                "the load balancer in the zone {} cannot reach a control plane in {zone}; \
                 give that failure domain controlPlane: false, or supply the endpoint yourself",
                home.name
            ))),
            false => Ok(()),
        }
    }

    /// Refuses what the spec asks for and this kind of network cannot do.
    async fn check_network(&self, network: &Network, is_home: bool) -> Result<()> {
        let lacks = |what: &str| Err(invalid(format!("the network {:?} {what}", network.named.name)));
        if is_home && self.settings.is_balanced() && !network.offers("Lb") {
            return lacks("has no load balancer; set loadBalancer.enabled to false and supply the endpoint");
        }
        if let Some(chosen) = self.settings.public_ip().filter(|_| is_home && !network.shares_addresses())
            && self.source_nat(network).await? == Some(chosen)
        {
            return lacks("has no conserve mode, so its source NAT address cannot be loadBalancer.publicIP too");
        }
        let (inward, outward) = (!self.extra_openings().is_empty(), self.settings.egress_rules.is_some());
        if network.vpcid.is_some() {
            if (inward || outward) && !self.has_editable_list(network).await? {
                return lacks("has no access list that can be edited, which firewallRules and egressRules need");
            }
        } else if is_home && inward && !(network.has_firewall() && self.settings.is_balanced()) {
            return lacks("has no firewall at a public address of the cluster's, which firewallRules need");
        } else if outward && (!network.has_firewall() || network.egressdefaultpolicy) {
            return lacks("lets everything out by default, so egressRules cannot limit it");
        }
        Ok(())
    }

    pub(super) async fn ensure_shared(&self, request: &ClusterRequest<'_>) -> Result<ClusterResources> {
        let published = request.published.filter(|_| self.settings.is_balanced());
        let home = self.ensure_network(self.home_zone().await?, published.is_some()).await?;
        self.check_network(&home, true).await?;
        let mut networks = vec![home.clone()];
        for zone in self.other_zones().await? {
            let network = self.ensure_network(&zone, false).await?;
            self.check_network(&network, false).await?;
            networks.push(network);
        }
        let mut resources: Vec<_> = networks.iter().flat_map(|network| self.network_resources(network)).collect();
        let (mut endpoint, mut tier_openings) = (None, Openings::new());
        if self.settings.is_balanced() {
            let address = self.ensure_endpoint_address(&home, published).await?;
            let (listener, sources) =
                ([self.api_listener(request.api_server_port)], self.api_sources(&networks).await?);
            let (owner, note) = (CLUSTER, "Kubernetes API");
            let front =
                Front { network: &home, address: &address, owner, listeners: &listener, sources: &sources, note };
            let mut others = Vec::new();
            match home.vpcid {
                Some(_) => tier_openings = front.openings(),
                None => {
                    others = self
                        .sync_inward(&front, front.openings().into_iter().chain(self.extra_openings()).collect())
                        .await?
                }
            }
            let rules = self.sync_listeners(&front, &self.api_rules(&address).await?, &others).await?.rules;
            resources.extend(self.marks.address_owner(&address).map(|_| resource("publicIPAddress", &address.id)));
            resources.extend(rules.iter().map(|id| resource("loadBalancerRule", id)));
            endpoint = Some(ApiEndpoint { host: address.text(), port: self.settings.load_balancer_port().into() });
        }
        for network in &networks {
            self.sync_network_wall(network, std::mem::take(&mut tier_openings)).await?;
        }
        Ok(ClusterResources { endpoint, resources })
    }

    async fn ensure_network(&self, zone: &Zone, must_exist: bool) -> Result<Network> {
        let network = match must_exist {
            true => self.require_network(zone).await?,
            false => match self.network_in(zone).await? {
                Some(network) => network,
                None => self.create_network(zone).await?,
            },
        };
        self.finish_network(network).await
    }

    fn network_resources(&self, network: &Network) -> Vec<CloudResource> {
        let made_vpc = self.settings.vpc.as_ref().is_some_and(|vpc| vpc.brought().is_none());
        let all = [
            network.vpcid.as_ref().filter(|_| made_vpc).map(|id| resource("vpc", id)),
            network.aclid.as_ref().map(|id| resource("networkACLList", id)),
            Some(resource("network", network.id())),
        ];
        all.into_iter().flatten().filter(|_| self.marks.owns_network(network)).collect()
    }

    async fn sync_network_wall(&self, network: &Network, mut openings: Openings) -> Result<()> {
        let is_tier = network.vpcid.is_some();
        if is_tier && !self.has_editable_list(network).await? {
            return Ok(());
        }
        if is_tier {
            openings.extend(self.extra_openings());
        }
        let outward = |protocol, peer, ports| (Opening { outward: true, protocol, peer, ports }, "Egress".to_owned());
        for rule in self.settings.egress_rules.iter().flatten() {
            let peers = rule.destination_ranges.as_ref().map_or(vec![ANYWHERE], |ranges| ipv4(&parse_ranges(ranges)));
            let (protocol, ports) = (rule.protocol.unwrap_or_default(), rule.ports().unwrap_or(ALL_PORTS));
            openings.extend(peers.into_iter().map(|peer| outward(protocol, peer, ports)));
        }
        let is_shut = is_tier || network.has_firewall() && !network.egressdefaultpolicy;
        if self.settings.egress_rules.is_none() && is_shut && self.marks.owns_network(network) {
            openings.extend(PROTOCOLS.map(|protocol| outward(protocol, ANYWHERE, ALL_PORTS)));
        }
        self.sync_wall(Wall::of(network), CLUSTER, openings).await.map(drop)
    }

    fn extra_openings(&self) -> Openings {
        let mut openings = Openings::new();
        for rule in self.settings.firewall_rules.iter().flatten() {
            let (protocol, ports) = (rule.protocol.unwrap_or_default(), rule.ports().unwrap_or(ALL_PORTS));
            let note = rule.description.as_deref().filter(|note| !note.trim().is_empty()).unwrap_or("firewallRules");
            let from = |peer| (Opening { outward: false, protocol, peer, ports }, note.to_owned());
            openings.extend(ipv4(&rule.sources()).into_iter().map(from));
        }
        openings
    }

    fn api_listener(&self, target_port: u16) -> Listener {
        let (name, port) = (format!("{}-api", self.marks.name()), self.settings.load_balancer_port());
        Listener { name, protocol: Protocol::Tcp, proxy_protocol: false, algorithm: "roundrobin", port, target_port }
    }

    /// The machines reach the endpoint too: with their own addresses from its network, and through NAT from others.
    async fn api_sources(&self, networks: &[Network]) -> Result<Vec<Ipv4Net>> {
        let Some(allowed) = &self.settings.allowed_api_ranges else { return Ok(vec![ANYWHERE]) };
        let mut sources = ipv4(&parse_ranges(allowed));
        for network in networks {
            sources.extend(network.cidr);
            sources.extend(self.source_nat(network).await?.map(Ipv4Net::from));
        }
        Ok(BTreeSet::from_iter(sources).into_iter().collect())
    }

    pub(super) async fn endpoint_address(&self) -> Result<Option<Address>> {
        match self.settings.public_ip() {
            Some(chosen) => self.held_address(chosen).await,
            None => self.own_address(CLUSTER).await,
        }
    }

    async fn ensure_endpoint_address(&self, network: &Network, published: Option<&ApiEndpoint>) -> Result<Address> {
        self.settle_acquisition(network, CLUSTER).await?;
        let mut address = self.endpoint_address().await?;
        // An address that has lost its tag is still known by our rule on it.
        if let Some(ip) = published.filter(|_| address.is_none()).and_then(|published| published.host.parse().ok())
            && let Some(held) = self.held_address(ip).await?
            && !self.api_rules(&held).await?.is_empty()
        {
            address = Some(self.tag_address(held, CLUSTER).await?);
        }
        match (address, published) {
            (Some(address), _) if !address.serves(network) || self.is_anothers(&address) => {
                Err(invalid(format!("the address {} belongs to another network or cluster", address.text())))
            }
            (Some(address), _) if published.is_none_or(|published| published.host == address.text()) => Ok(address),
            (_, Some(published)) => {
                Err(ErrorKind::Gone.with(format!("the endpoint's public address {} is gone", published.host)))
            }
            (_, None) => self.acquire(network, CLUSTER, self.settings.public_ip()).await,
        }
    }

    pub(super) fn is_anothers(&self, address: &Address) -> bool {
        address.tags.get(label::CLUSTER_ID).is_some_and(|id| id != self.marks.cluster_id)
    }

    async fn api_rules(&self, address: &Address) -> Result<Vec<PortRule>> {
        let mut rules = self.listeners_on(address).await?;
        rules.retain(|rule| self.marks.listener_owner(&rule.description) == Some(CLUSTER));
        Ok(rules)
    }

    /// CloudStack does not say which members are healthy, so one that runs counts as ready. Its own check of the port
    /// keeps traffic from those that are not.
    pub(super) async fn sync_control_plane(&self, leaving: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        let gone = |what| ErrorKind::Gone.with(format!("the endpoint's {what} is gone"));
        let address = self.endpoint_address().await?.ok_or_else(|| gone("public address"))?;
        let missing = || ErrorKind::Pending.with("Waiting for the endpoint's load balancer rule");
        let rule = self.api_rules(&address).await?.pop().ok_or_else(missing)?;
        let present = self.members(&rule.id).await?;
        let mut vms = self.tagged_vms().await?;
        vms.retain(|vm| vm.tags.get(label::CONTROL_PLANE).is_some() && !vm.is_destroyed());
        let candidate = |vm: &Vm| Candidate {
            id: vm.id.clone(),
            machine: vm.machine().to_owned(),
            is_member: present.contains(&vm.id),
            can_join: vm.state == "Running",
            is_ready: vm.state == "Running",
        };
        let Membership { mut members, lingering } = membership::plan(vms.iter().map(candidate).collect(), leaving);
        // Whatever else is behind the rule is not ours to remove.
        members.extend(present.iter().filter(|id| vms.iter().all(|vm| vm.id != **id)).cloned());
        self.change_members(&rule.id, &present, &members).await?;
        Ok(lingering)
    }
}
