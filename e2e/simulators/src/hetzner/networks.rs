//! Private networks: their subnets, routes and addresses.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::catalogue::Location;
use super::labels::Labels;
use super::project::Project;
use super::table::{Id, Row};
use super::wire::{Outcome, Refusal, invalid, parse, refuse, require, valid};

const PUBLIC_GATEWAY: Ipv4Addr = Ipv4Addr::new(172, 31, 1, 1);
const ROUTE_LIMIT: usize = 100;
const MEMBER_LIMIT: usize = 100;

#[derive(Clone)]
pub struct Network {
    pub range: Ipv4Net,
    pub subnets: Vec<Subnet>,
    pub routes: Vec<Route>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Subnet {
    #[serde(rename = "type")]
    kind: String,
    network_zone: String,
    pub ip_range: Ipv4Net,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub destination: Ipv4Net,
    pub gateway: Ipv4Addr,
}

/// A server's or a load balancer's place in a network.
#[derive(Clone, Copy, Serialize)]
pub struct Attachment {
    pub network: Id,
    pub ip: Ipv4Addr,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attach {
    pub network: Id,
    pub ip: Option<Ipv4Addr>,
    pub ip_range: Option<Ipv4Net>,
}

impl Attach {
    pub fn anywhere_in(network: Id) -> Self {
        Self { network, ip: None, ip_range: None }
    }
}

fn overlap(one: Ipv4Net, other: Ipv4Net) -> bool {
    one.contains(&other) || other.contains(&one)
}

fn is_private(range: Ipv4Net) -> bool {
    range == range.trunc() && range.network().is_private() && range.broadcast().is_private()
}

impl Network {
    fn gateway(&self) -> Option<Ipv4Addr> {
        self.range.hosts().next()
    }

    fn is_free(&self, range: Ipv4Net) -> bool {
        let routed = self.routes.iter().map(|route| route.destination).filter(|it| it.prefix_len() > 0);
        self.subnets.iter().map(|subnet| subnet.ip_range).chain(routed).all(|taken| !overlap(taken, range))
    }

    fn add_subnet(&mut self, subnet: Subnet) -> Result<(), Refusal> {
        let (range, zone) = (subnet.ip_range, Location::in_zone(&subnet.network_zone)?.zone);
        valid(subnet.kind == "cloud", "only cloud subnets are simulated")?;
        valid(is_private(range) && range.prefix_len() <= 30 && self.range.contains(&range), "invalid subnet range")?;
        valid(self.is_free(range), "the subnet overlaps a subnet or a route")?;
        valid(self.subnets.iter().all(|other| other.network_zone == zone), "a network cannot span zones")?;
        self.subnets.push(subnet);
        Ok(())
    }

    fn add_route(&mut self, route: Route) -> Result<(), Refusal> {
        let Route { destination, gateway } = route;
        if destination.prefix_len() == 0 {
            valid(self.routes.iter().all(|other| other.destination != destination), "there is a default route")?;
        } else {
            valid(is_private(destination) && !destination.contains(&PUBLIC_GATEWAY), "invalid destination")?;
            valid(self.is_free(destination), "the destination overlaps a subnet or a route")?;
        }
        valid(self.range.contains(&gateway) && Some(gateway) != self.gateway(), "invalid gateway")?;
        require(self.routes.len() < ROUTE_LIMIT, "resource_limit_exceeded", "route limit reached")?;
        self.routes.push(route);
        Ok(())
    }
}

impl Project {
    pub fn network_json(&self, network: &Row<Network>) -> Value {
        let subnet = |subnet| {
            let mut subnet = json!(subnet);
            subnet["gateway"] = json!(network.gateway());
            subnet
        };
        let is_here = |attachment: Option<Attachment>| attachment.is_some_and(|it| it.network == network.id);
        network.json(json!({
            "ip_range": network.range,
            "subnets": network.subnets.iter().map(subnet).collect::<Vec<_>>(),
            "routes": network.routes,
            "servers": self.servers.ids(|server| is_here(server.attachment)),
            "load_balancers": self.balancers.ids(|balancer| is_here(balancer.attachment)),
            "protection": {"delete": network.protected},
            "expose_routes_to_vswitch": false,
        }))
    }

    pub fn create_network(&mut self, body: &Value) -> Outcome {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Create {
            name: String,
            ip_range: Ipv4Net,
            #[serde(default)]
            subnets: Vec<Subnet>,
            #[serde(default)]
            routes: Vec<Route>,
            #[serde(default)]
            labels: Labels,
        }
        let Create { name, ip_range: range, subnets, routes, labels } = parse(body)?;
        valid(is_private(range) && range.prefix_len() <= 24, "ip_range must be private, and /24 or larger")?;
        let mut network = Network { range, subnets: vec![], routes: vec![] };
        subnets.into_iter().try_for_each(|subnet| network.add_subnet(subnet))?;
        routes.into_iter().try_for_each(|route| network.add_route(route))?;
        let id = self.next_id();
        self.networks.insert(id, name, labels, network)?;
        Ok((201, json!({"network": self.network_json(self.networks.get(id)?)})))
    }

    pub fn network_action(&mut self, id: Id, action: &str, body: &Value) -> Outcome {
        let mut changed = Network::clone(self.networks.get(id)?);
        self.require_idle(("network", id))?;
        let command = match action {
            "add_subnet" => changed.add_subnet(parse(body)?).map(|()| "add_subnet")?,
            "add_route" => changed.add_route(parse(body)?).map(|()| "add_route")?,
            "delete_route" => {
                let route = parse::<Route>(body)?;
                require(changed.routes.contains(&route), "not_found", "route not found")?;
                changed.routes.retain(|other| *other != route);
                "delete_route"
            }
            "delete_subnet" => {
                let range = parse::<Ipv4Net>(&body["ip_range"])?;
                require(changed.subnets.iter().any(|it| it.ip_range == range), "not_found", "subnet not found")?;
                let is_empty = self.addresses_in(id).iter().all(|address| !range.contains(address));
                require(is_empty, "service_error", "the subnet has attached resources")?;
                changed.subnets.retain(|subnet| subnet.ip_range != range);
                "delete_subnet"
            }
            _ => return refuse("not_found", "no such action"),
        };
        self.act(command, ("network", id), move |project| project.networks.get_mut(id).map(|it| **it = changed))
    }

    /// Whatever is attached is detached: no error protects a network that is in use.
    pub fn remove_network(&mut self, id: Id) -> bool {
        for server in self.servers.iter_mut() {
            server.attachment.take_if(|it| it.network == id);
            server.reserved.take_if(|it| it.network == id);
        }
        for balancer in self.balancers.iter_mut() {
            if balancer.attachment.take_if(|it| it.network == id).is_some() {
                balancer.targets.retain(|target| !target.use_private_ip);
            }
            balancer.reserved.take_if(|it| it.network == id);
        }
        self.networks.remove(id)
    }

    fn addresses_in(&self, network: Id) -> Vec<Ipv4Addr> {
        let servers = self.servers.iter().filter_map(|server| server.reserved);
        let all = servers.chain(self.balancers.iter().filter_map(|balancer| balancer.reserved));
        all.filter(|it| it.network == network).map(|it| it.ip).collect()
    }

    /// The lowest free address, so one that was given up is soon used again. Of several subnets it takes the last,
    /// since the API does not say which a caller gets.
    pub fn allocate(&self, wanted: &Attach, location: &Location) -> Result<Attachment, Refusal> {
        let network = self.networks.get(wanted.network).map_err(|refusal| invalid(refusal.message))?;
        let taken = self.addresses_in(network.id);
        require(taken.len() < MEMBER_LIMIT, "resource_limit_exceeded", "the network is full")?;
        let subnets = network.subnets.iter().rev().filter(|subnet| subnet.network_zone == location.zone);
        let ranges =
            subnets.map(|subnet| subnet.ip_range).filter(|it| wanted.ip_range.is_none_or(|range| range == *it));
        let mut free =
            ranges.flat_map(|it| it.hosts()).filter(|ip| Some(*ip) != network.gateway() && !taken.contains(ip));
        match free.find(|ip| wanted.ip.is_none_or(|wanted| wanted == *ip)) {
            Some(ip) => Ok(Attachment { network: network.id, ip }),
            None if wanted.ip.is_some() => refuse("ip_not_available", "the provided network IP is not available"),
            None => refuse("no_subnet_available", "no subnet or IP is available within the network"),
        }
    }
}
