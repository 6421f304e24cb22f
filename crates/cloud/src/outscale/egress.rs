//! The way out of a Net that we made: its internet service, NAT services and route tables.

use std::collections::BTreeMap;

use capstan_api::infrastructure::{CloudResource, OutscaleSubnetRole};
use serde_json::json;

use super::Outscale;
use super::model::{InternetService, NatService, PublicIp, Resource, RouteTable, Subnet};
use crate::names::digest;
use crate::{ErrorKind, Result, resource, wait};

pub const ANYWHERE: &str = "0.0.0.0/0";
/// A token may be remembered after what it made has gone, so each further attempt has the next.
pub const MOST_TOKENS: usize = 20;
/// A new route takes a moment to count.
const NO_ROUTE_YET: &str = "9045";

/// A route's target: the request's key, and the ID.
pub type Hop<'a> = (&'static str, &'a str);

pub fn nat_purpose(subregion: &str) -> String {
    format!("nat-{subregion}")
}

/// As an interrupted attempt leaves it. In a Net that we made, it can only be ours.
pub fn is_left_over(table: &RouteTable) -> bool {
    table.tags.is_empty() && table.link_route_tables.is_empty() && table.routes.len() <= 1
}

impl Outscale {
    pub(super) async fn ensure_egress(
        &self,
        net: &str,
        subnets: &[Subnet],
        record: &mut Vec<CloudResource>,
    ) -> Result<Vec<NatService>> {
        let public = self.with_role(subnets, OutscaleSubnetRole::Public);
        let mut private = BTreeMap::<&str, Vec<&Subnet>>::new();
        for subnet in subnets.iter().filter(|subnet| !self.has_role(subnet, OutscaleSubnetRole::Public)) {
            private.entry(&subnet.subregion_name).or_default().push(subnet);
        }
        let mut tables = self.in_net::<RouteTable>(net).await?;
        let mut nats = Vec::new();
        if !public.is_empty() {
            let gateway = self.ensure_gateway(net).await?;
            let table = self.ensure_table(net, &mut tables, "public", &public, Some(("GatewayId", &gateway))).await?;
            record.extend([resource("internet-service", gateway), resource("route-table", table)]);
            nats = self.ensure_nats(net, &public).await?;
        }
        for (subregion, members) in private {
            let is_near =
                |nat: &&NatService| public.iter().any(|it| it.id == nat.subnet_id && it.subregion_name == subregion);
            let hop = nats.iter().find(is_near).or(nats.first()).map(|nat| ("NatServiceId", nat.id.as_str()));
            let table = self.ensure_table(net, &mut tables, &format!("private-{subregion}"), &members, hop).await?;
            record.push(resource("route-table", table));
        }
        record.extend(nats.iter().map(|nat| resource("nat-service", &nat.id)));
        Ok(nats)
    }

    async fn ensure_gateway(&self, net: &str) -> Result<String> {
        let gateway = match self.owned::<InternetService>().await?.into_iter().next() {
            Some(gateway) => gateway,
            None => self.search_gateway().await?.or_create().await?,
        };
        if gateway.net_id != net {
            self.client.call("LinkInternetService", json!({"InternetServiceId": gateway.id, "NetId": net})).await?;
        }
        Ok(gateway.id)
    }

    async fn ensure_table(
        &self,
        net: &str,
        tables: &mut Vec<RouteTable>,
        name: &str,
        members: &[&Subnet],
        hop: Option<Hop<'_>>,
    ) -> Result<String> {
        let purpose = format!("routes-{name}");
        let found = tables.iter().position(|table| self.serves(table, &purpose));
        let table = match found.or_else(|| tables.iter().position(is_left_over)) {
            Some(index) => tables.remove(index),
            None => self.client.create(json!({"NetId": net})).await?,
        };
        self.ensure_tags(&table, self.tags_for(&purpose)).await?;
        if let Some(hop) = hop {
            self.ensure_route(&table, ANYWHERE, hop).await?;
        }
        // A subnet that the user has moved to a table of their own stays there.
        for subnet in
            members.iter().filter(|subnet| !tables.iter().chain([&table]).any(|it| it.is_linked_to(&subnet.id)))
        {
            self.client.call("LinkRouteTable", json!({"RouteTableId": table.id, "SubnetId": subnet.id})).await?;
        }
        Ok(table.id)
    }

    pub(super) async fn ensure_route(
        &self,
        table: &RouteTable,
        destination: &str,
        (key, target): Hop<'_>,
    ) -> Result<()> {
        let action = match table.route_to(destination) {
            Some(route) if [&route.gateway_id, &route.nat_service_id, &route.vm_id].iter().any(|id| *id == target) => {
                return Ok(());
            }
            Some(_) => "UpdateRoute",
            None => "CreateRoute",
        };
        self.client
            .call(action, json!({"RouteTableId": table.id, "DestinationIpRange": destination, key: target}))
            .await
            .map(drop)
    }

    /// One for each subregion that has a public subnet.
    async fn ensure_nats(&self, net: &str, public: &[&Subnet]) -> Result<Vec<NatService>> {
        let mut nats = self.in_net::<NatService>(net).await?;
        nats.retain(|nat| public.iter().any(|subnet| subnet.id == nat.subnet_id));
        for subnet in public {
            let purpose = nat_purpose(&subnet.subregion_name);
            let is_near = |nat: &NatService| {
                public.iter().any(|it| it.id == nat.subnet_id && it.subregion_name == subnet.subregion_name)
            };
            match nats.iter().find(|nat| is_near(nat)) {
                Some(nat) => self.ensure_tags(nat, self.tags_for(&purpose)).await?,
                None => {
                    let mut nat = self.create_nat(subnet, &self.nat_ip(&purpose).await?).await?;
                    self.ensure_tags(&nat, self.tags_for(&purpose)).await?;
                    nat.tags = self.tags_for(&purpose);
                    nats.push(nat);
                }
            }
        }
        let ids: Vec<_> = nats.iter().map(|nat| nat.id.clone()).collect();
        let are_ready =
            |nats: &[NatService]| nats.len() == ids.len() && nats.iter().all(|nat| nat.state == "available");
        if are_ready(&nats) {
            return Ok(nats);
        }
        let look = || async {
            Ok(Some(self.client.list(json!({"NatServiceIds": ids})).await?).filter(|nats| are_ready(nats)))
        };
        wait::until("the NAT services", look).await
    }

    async fn nat_ip(&self, purpose: &str) -> Result<PublicIp> {
        let brought = self.settings.nat_public_ips();
        if brought.is_empty() {
            return self.search_ip(purpose).await?.or_create().await;
        }
        let ips = self.client.list::<PublicIp>(json!({"PublicIps": brought})).await?;
        let free = brought
            .iter()
            .find_map(|address| ips.iter().find(|ip| ip.public_ip == *address && ip.link_public_ip_id.is_empty()));
        free.cloned()
            .ok_or_else(|| ErrorKind::NoFreeAddress.with(format!("none of network.natPublicIPs is free for {purpose}")))
    }

    async fn create_nat(&self, subnet: &Subnet, ip: &PublicIp) -> Result<NatService> {
        for attempt in 0..MOST_TOKENS {
            let token = format!("{:.48}-{attempt}", digest(&format!("{}/{}", subnet.id, ip.id)));
            let body = json!({"SubnetId": subnet.id, "PublicIpId": ip.id, "ClientToken": token});
            let nat = match self.client.create::<NatService>(body).await {
                Err(error) if error.has_code(NO_ROUTE_YET) => {
                    let problem = format!("Waiting for the route from {} to the internet ({error})", subnet.id);
                    return Err(ErrorKind::Pending.with(problem));
                }
                outcome => outcome?,
            };
            if nat.exists() {
                return Ok(nat);
            }
        }
        Err(ErrorKind::Refused.with(format!("the NAT service in {} has been deleted {MOST_TOKENS} times", subnet.id)))
    }
}
