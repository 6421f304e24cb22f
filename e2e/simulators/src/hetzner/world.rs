//! What a project's resources do to packets.

use std::net::{Ipv4Addr, SocketAddrV4};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ipnet::IpNet;
use serde_json::json;

use super::balancers::{Balancer, Target};
use super::firewalls;
use super::inventory::provider_id;
use super::project::Project;
use super::servers::Server;
use super::services::Service;
use super::table::{Id, Row};
use crate::world::{
    self, Direction, Filter, HealthCheck, Internet, Listener, Private, Protocol, Route, Rule, Vm, World,
};

/// A load balancer listens at both of its addresses. The flag marks the private one.
fn addresses(balancer: &Balancer) -> impl Iterator<Item = (Ipv4Addr, bool)> {
    let public = balancer.is_public.then_some((balancer.ipv4, false));
    public.into_iter().chain(balancer.attachment.map(|it| (it.ip, true)))
}

fn rule(rule: &firewalls::Rule) -> Rule {
    let protocol = match rule.protocol.as_str() {
        "tcp" => Protocol::Tcp,
        "udp" => Protocol::Udp,
        "icmp" => Protocol::Icmp,
        "gre" => Protocol::Other(47),
        _ => Protocol::Other(50),
    };
    let peers = rule.source_ips.iter().chain(&rule.destination_ips).filter_map(|range| match range {
        IpNet::V4(range) => Some(*range),
        IpNet::V6(_) => None,
    });
    Rule { protocol: Some(protocol), ports: rule.ports().unwrap_or(Rule::ALL_PORTS), peers: peers.collect() }
}

impl Project {
    pub fn world(&self) -> World {
        let routes = self.networks.iter().flat_map(|network| &network.routes);
        World {
            vms: self.servers.iter().map(|server| self.vm(server)).collect(),
            load_balancers: self.balancers.iter().flat_map(|balancer| self.fronts(balancer)).collect(),
            routes: routes.map(|it| Route { destination: it.destination, gateway: it.gateway, subnet: None }).collect(),
            filters: self.servers.iter().flat_map(|server| self.filters(server)).collect(),
        }
    }

    pub fn is_healthy(&self, balancer: &Balancer, server: Id, service: &Service) -> bool {
        let listener = addresses(balancer).next().map(|(address, _)| SocketAddrV4::new(address, service.listen_port));
        let probed = listener.and_then(|listener| self.host.is_healthy(listener, &provider_id(server)));
        probed.unwrap_or_else(|| self.servers.get(server).is_ok_and(|it| it.status == "running" && !it.is_sick))
    }

    fn vm(&self, server: &Row<Server>) -> Vm {
        let private = server.attachment.and_then(|attachment| {
            Some(Private { address: attachment.ip, network: self.networks.get(attachment.network).ok()?.range })
        });
        let keys: Vec<&String> =
            server.ssh_keys.iter().flat_map(|id| self.ssh_keys.get(*id)).map(|key| &**key).collect();
        Vm {
            provider_id: provider_id(server.id),
            hostname: server.name.clone(),
            running: server.status == "running",
            private,
            internet: server.ipv4.map_or(Internet::None, Internet::Interface),
            checks_addresses: false,
            // cloud-init's data source for Hetzner decodes whatever can be decoded.
            user_data: BASE64_STANDARD.decode(&server.user_data).unwrap_or_else(|_| server.user_data.clone().into()),
            meta_data: json!({
                "instance-id": server.id.to_string(), "local-hostname": server.name, "public-keys": keys,
            }),
        }
    }

    fn fronts(&self, balancer: &Row<Balancer>) -> Vec<world::LoadBalancer> {
        let is_private = balancer.targets.iter().all(|target| target.use_private_ip);
        let source = balancer.attachment.filter(|_| is_private).map_or(balancer.ipv4, |it| it.ip);
        let listeners: Vec<_> =
            balancer.services.iter().map(|service| self.listener(service, &balancer.targets)).collect();
        let front = |(address, internal)| world::LoadBalancer {
            name: if internal && balancer.is_public {
                format!("{}-private", balancer.name)
            } else {
                balancer.name.clone()
            },
            listeners: listeners.clone(),
            address,
            internal,
            source,
        };
        addresses(balancer).map(front).collect()
    }

    fn listener(&self, service: &Service, targets: &[Target]) -> Listener {
        let members =
            targets.iter().flat_map(|target| self.resolve(&target.servers).into_iter().map(move |id| (id, target)));
        let reachable = members.filter_map(|(id, target)| {
            let server = self.servers.get(id).ok()?;
            let address = if target.use_private_ip { server.attachment?.ip } else { server.ipv4? };
            Some(world::Target { provider_id: provider_id(id), address, port: service.destination_port })
        });
        let (port, http) = (service.health_check.port, service.health_check.http.as_ref());
        Listener {
            protocol: Protocol::Tcp,
            port: service.listen_port,
            proxy_protocol: service.proxyprotocol,
            health_check: Some(HealthCheck {
                port,
                path: http.map(|it| it.path.clone()),
                tls: http.is_some_and(|it| it.tls),
            }),
            targets: reachable.collect(),
        }
    }

    /// Any firewall closes the public address to what no rule admits. The way out is open until a rule speaks of it.
    fn filters(&self, server: &Row<Server>) -> Vec<Filter> {
        let Some(address) = server.ipv4.filter(|_| self.firewalls_of(server.id).next().is_some()) else {
            return vec![];
        };
        let filter = |(name, direction)| {
            let rules = self.firewalls_of(server.id).flat_map(|it| &it.rules).filter(|it| it.direction == name);
            Filter { guards: vec![address], direction, rules: rules.map(rule).collect() }
        };
        let both = [("in", Direction::Inbound), ("out", Direction::Outbound)].map(filter);
        both.into_iter().filter(|filter| filter.direction == Direction::Inbound || !filter.rules.is_empty()).collect()
    }
}
