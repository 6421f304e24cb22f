//! The order in which a cluster's shared resources are checked, made and deleted.

use std::collections::BTreeSet;

use capstan_api::infrastructure::OutscaleSubnetRole;
use serde_json::json;

use super::Outscale;
use super::egress::{is_left_over, nat_purpose};
use super::firewall::{BASTION, LOAD_BALANCER};
use super::model::{InternetService, LoadBalancer, NatService, Net, PublicIp, RouteTable, Subnet, Subregion, Vm};
use crate::{ClusterRequest, ClusterResources, ErrorKind, Result, resource, wait};

impl Outscale {
    pub(super) async fn check(&self, request: &ClusterRequest<'_>) -> Result<()> {
        self.check_subregions().await?;
        self.check_network(request).await?;
        match &self.settings.bastion {
            Some(bastion) => self.check_bastion(bastion).await.map(drop),
            None => Ok(()),
        }
    }

    pub(super) async fn check_subregions(&self) -> Result<()> {
        let wanted = self.wanted_subnets();
        let subregions = self.client.list::<Subregion>(json!({})).await?;
        for name in self.domains.iter().chain(wanted.iter().map(|subnet| &subnet.subregion)) {
            if subregions.iter().all(|subregion| subregion.id != *name) {
                let problem = format!("the region {} has no subregion {name}", self.client.region());
                return Err(ErrorKind::InvalidSpec.with(problem));
            }
        }
        Ok(())
    }

    pub(super) async fn check_network(&self, request: &ClusterRequest<'_>) -> Result<()> {
        let invalid = |problem: String| Err(ErrorKind::InvalidSpec.with(problem));
        let wanted = self.wanted_subnets();
        if let Some(net) = self.settings.net_id() {
            let subnets = self.brought_subnets(net, ErrorKind::InvalidSpec).await?;
            if let Some(name) = self.domains.iter().find(|name| subnets.iter().all(|it| it.subregion_name != **name)) {
                return invalid(format!("none of network.subnets is in the failure domain {name}"));
            }
        } else if self.is_routed {
            let net = ipnet::IpNet::from(self.settings.cidr());
            if let Some(range) = request.pod_ranges.iter().find(|range| range.contains(&net) || net.contains(*range)) {
                return invalid(format!("the pod range {range} overlaps the Net's {net}, so it cannot be routed"));
            }
        }
        let public = wanted.iter().filter(|subnet| subnet.roles.contains(&OutscaleSubnetRole::Public));
        let (needed, given) =
            (BTreeSet::from_iter(public.map(|it| &it.subregion)).len(), self.settings.nat_public_ips());
        if !given.is_empty() && given.len() < needed {
            return invalid(format!("network.natPublicIPs needs {needed} addresses, one for each subregion"));
        }
        let brought: Vec<_> =
            given.iter().chain(self.settings.load_balancer.iter().flat_map(|it| &it.public_ip)).collect();
        if !brought.is_empty() {
            let ips = self.client.list::<PublicIp>(json!({"PublicIps": brought})).await?;
            if let Some(address) = brought.iter().find(|address| ips.iter().all(|ip| ip.public_ip != ***address)) {
                return invalid(format!("the account has no public IP {address}"));
            }
        }
        if self.settings.has_load_balancer() {
            self.endpoint_balancer().await?;
        }
        Ok(())
    }

    pub(super) async fn ensure(&self, request: &ClusterRequest<'_>) -> Result<ClusterResources> {
        // An endpoint that the user supplied is there from the start, and so proves nothing.
        let has_run = request.published.is_some() && self.settings.has_load_balancer();
        let mut resources = Vec::new();
        let (net, subnets, nats) = match self.settings.net_id() {
            Some(net) => {
                let missing = if has_run { ErrorKind::Gone } else { ErrorKind::InvalidSpec };
                (net.to_owned(), self.brought_subnets(net, missing).await?, self.in_net(net).await?)
            }
            None => {
                let net = match self.owned::<Net>().await?.into_iter().next() {
                    Some(net) => net,
                    None if has_run => {
                        return Err(ErrorKind::Gone.with("the Net no longer exists, and is not made again"));
                    }
                    None => self.search_net().await?.or_create().await?,
                };
                let subnets = self.ensure_subnets(&net).await?;
                resources.push(resource("net", &net.id));
                resources.extend(subnets.iter().map(|subnet| resource("subnet", &subnet.id)));
                let nats = self.ensure_egress(&net.id, &subnets, &mut resources).await?;
                (net.id, subnets, nats)
            }
        };
        let inside: Vec<_> = subnets.iter().map(|subnet| subnet.ip_range).collect();
        let groups = self.ensure_firewall(&net, &inside, &nats, request.api_server_port, &mut resources).await?;
        let mut endpoint = None;
        if let Some(group) = groups.get(LOAD_BALANCER) {
            endpoint = Some(self.ensure_endpoint(request, &subnets, &group.id).await?);
            resources.push(resource("load-balancer", self.endpoint_name()));
        }
        self.ensure_bastion(&subnets, &groups, &mut resources).await?;
        // The cloud lists in any order, and a record that changed would be written again.
        resources.sort_by(|a, b| (&a.kind, &a.id).cmp(&(&b.kind, &b.id)));
        Ok(ClusterResources { endpoint, resources })
    }

    pub(super) async fn delete(&self) -> Result<()> {
        let mut vms = self.client.list_all::<Vm>(self.own_filter(), None).await?;
        vms.retain(|vm| self.owns(vm));
        let balancers = self.client.list::<LoadBalancer>(json!({})).await?;
        for balancer in balancers.iter().filter(|balancer| !self.owns(*balancer)) {
            for uid in self.guests(balancer) {
                self.delete_service_balancer(&uid).await?;
            }
        }
        self.delete_balancers(&Vec::from_iter(balancers.iter().filter(|balancer| self.owns(*balancer)))).await?;
        self.retire(vms).await?;

        let makes_net = self.settings.net_id().is_none();
        let mut nets = if makes_net { self.owned::<Net>().await? } else { Vec::new() };
        if makes_net && nets.is_empty() {
            nets.extend(self.search_net().await?.found);
        }
        // These calls tag what an interrupted attempt left untagged, so that it is found below.
        for net in &nets {
            self.search_gateway().await?;
            for subnet in self.with_role(&self.in_net(&net.id).await?, OutscaleSubnetRole::Public) {
                self.search_ip(&nat_purpose(&subnet.subregion_name)).await?;
            }
            self.delete_nats(&net.id).await?;
        }
        let groups: Vec<_> = self.own_groups().await?.into_values().collect();
        if groups.iter().any(|group| self.purpose_of(group) == Some(BASTION)) {
            self.search_ip(BASTION).await?;
        }
        for ip in self.owned::<PublicIp>().await? {
            self.client.delete(&ip).await?;
        }
        self.revoke_references(&groups, &Vec::from_iter(groups.iter().map(|group| group.id.as_str()))).await?;
        for group in &groups {
            self.client.delete(group).await?;
        }
        for gateway in self.owned::<InternetService>().await? {
            if !gateway.net_id.is_empty() {
                let link = json!({"InternetServiceId": gateway.id, "NetId": gateway.net_id});
                self.client.remove("UnlinkInternetService", link).await?;
            }
            self.client.delete(&gateway).await?;
        }
        for net in &nets {
            self.delete_net(net).await?;
        }
        Ok(())
    }

    async fn delete_nats(&self, net: &str) -> Result<()> {
        let look = || async {
            let mut nats = self.in_net::<NatService>(net).await?;
            nats.retain(|nat| self.owns(nat) || nat.tags.is_empty());
            for nat in nats.iter().filter(|nat| nat.state == "available") {
                self.client.delete(nat).await?;
            }
            Ok(nats.is_empty().then_some(()))
        };
        wait::until("the NAT services to go", look).await
    }

    /// Whatever else the user has put in the Net stops this, with the cloud's own error.
    async fn delete_net(&self, net: &Net) -> Result<()> {
        let tables = self.in_net::<RouteTable>(&net.id).await?;
        for table in tables.iter().filter(|table| !table.is_main() && (self.owns(*table) || is_left_over(table))) {
            for link in &table.link_route_tables {
                self.client.remove("UnlinkRouteTable", json!({"LinkRouteTableId": link.link_route_table_id})).await?;
            }
            self.client.delete(table).await?;
        }
        for subnet in self.in_net::<Subnet>(&net.id).await? {
            if self.owns(&subnet) || (subnet.tags.is_empty() && subnet.is_unused()) {
                self.client.delete(&subnet).await?;
            }
        }
        self.client.delete(net).await
    }
}
