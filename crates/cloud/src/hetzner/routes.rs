//! Pod routes. A route has no labels, so it is known by its destination and by whose server its gateway is.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use serde_json::json;

use super::Hetzner;
use super::client::{NOT_FOUND, unless};
use super::network::{Network, NetworkRoute, ipv4, overlap};
use super::server::Server;
use crate::names::label;
use crate::{Error, ErrorKind, Reach, Result, Route};

fn as_route(route: &NetworkRoute) -> Route {
    Route { destination: route.destination.into(), gateway: route.gateway.into() }
}

fn server_at<'a>(servers: &'a [Server], network: &Network, address: IpAddr) -> Option<&'a Server> {
    servers.iter().find(|server| {
        let place = server.private_net.iter().find(|place| place.network == network.id);
        place.is_some_and(|place| address == place.ip || place.alias_ips.iter().any(|alias| address == *alias))
    })
}

fn within(network: &Network, ranges: &[Ipv4Net]) -> Vec<NetworkRoute> {
    let is_inside = |route: &NetworkRoute| ranges.iter().any(|range| range.contains(&route.destination));
    network.routes.iter().copied().filter(is_inside).collect()
}

impl Hetzner {
    pub(super) async fn sync_routes(
        &self,
        wanted: &BTreeSet<Route>,
        pod_ranges: &[IpNet],
    ) -> Result<BTreeMap<String, Error>> {
        let mut network = self.require_network(self.read_network().await?)?;
        let mut unwanted = within(&network, &pod_ranges.iter().filter_map(ipv4).collect::<Vec<_>>());
        unwanted.retain(|route| !wanted.contains(&as_route(route)));
        let present: BTreeSet<_> = network.routes.iter().map(as_route).collect();
        if unwanted.is_empty() && wanted.is_subset(&present) {
            return Ok(BTreeMap::new());
        }

        let servers = self.client.list::<Server>(&[]).await?;
        let gateways: Vec<_> = wanted.iter().filter_map(|route| server_at(&servers, &network, route.gateway)).collect();
        for route in unwanted {
            if server_at(&servers, &network, route.gateway.into()).is_none_or(|it| self.is_member(it, &gateways)) {
                self.delete_route(&network, route).await?;
                network.routes.retain(|other| *other != route);
            }
        }
        let mut failures = BTreeMap::new();
        for route in wanted.difference(&present) {
            // An instance that has gone since it was listed needs no route.
            let gateway = server_at(&servers, &network, route.gateway).filter(|it| self.is_member(it, &gateways));
            let Some(server) = gateway else { continue };
            match self.add_route(&mut network, route).await {
                Err(error) if matches!(error.kind, ErrorKind::Throttled | ErrorKind::InvalidCredentials) => {
                    return Err(error);
                }
                Err(error) => drop(failures.insert(server.machine(&self.owner), error)),
                Ok(()) => {}
            }
        }
        Ok(failures)
    }

    /// Servers that are not ours show no cluster. `capstan-ccm` then goes by the label that its Nodes' servers have.
    fn is_member(&self, server: &Server, gateways: &[&Server]) -> bool {
        let cluster = server.labels.get(label::CLUSTER_ID);
        let is_like_a_node = || gateways.iter().any(|gateway| gateway.labels.get(label::CLUSTER_ID) == cluster);
        self.owner.owns(&server.labels) || self.reach == Reach::Account && (cluster.is_none() || is_like_a_node())
    }

    async fn add_route(&self, network: &mut Network, route: &Route) -> Result<()> {
        let Route { destination: IpNet::V4(destination), gateway: IpAddr::V4(gateway) } = *route else {
            return Err(ErrorKind::Unsupported.with(format!("Hetzner cannot route {}: it is IPv6", route.destination)));
        };
        if !network.ip_range.contains(&destination) {
            let problem = format!("servers send only {} to their network, and not {destination}", network.ip_range);
            return Err(ErrorKind::InvalidSpec.with(problem));
        }
        let is_in_the_way =
            |it: &&NetworkRoute| it.destination.prefix_len() > 0 && overlap(it.destination, destination);
        if let Some(NetworkRoute { destination: other, gateway }) = network.routes.iter().find(is_in_the_way) {
            let problem = format!("{destination} overlaps the route for {other} through {gateway}");
            return Err(ErrorKind::NotAllowed.with(problem));
        }
        let route = NetworkRoute { destination, gateway };
        self.client.act::<Network>(network.id, "add_route", &json!(route)).await?;
        network.routes.push(route);
        Ok(())
    }

    async fn delete_route(&self, network: &Network, route: NetworkRoute) -> Result<()> {
        unless(NOT_FOUND, self.client.act::<Network>(network.id, "delete_route", &json!(route)).await)
    }

    /// Clears a network that stays of the routes for our pods. By now their gateways have gone.
    pub(super) async fn delete_pod_routes(&self) -> Result<()> {
        let Some(id) = self.settings.network_id() else { return Ok(()) };
        let Some(network) = self.client.get::<Network>(id).await? else { return Ok(()) };
        let routes = within(&network, &self.recorded_pod_ranges().await?);
        let servers = if routes.is_empty() { vec![] } else { self.client.list::<Server>(&[]).await? };
        for route in routes {
            if server_at(&servers, &network, route.gateway.into()).is_none() {
                self.delete_route(&network, route).await?;
            }
        }
        Ok(())
    }
}
