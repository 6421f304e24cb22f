//! What a Podman holds, in the terms that all clouds share. Routes and HAProxy's files are read through `/proc`.

use std::fs;
use std::net::{Ipv4Addr, SocketAddrV4};

use anyhow::Result;
use capstan_lab::kubectl::text;
use ipnet::Ipv4Net;
use serde_json::Value;

use super::RealPodman;
use crate::world::{
    Direction, Filter, HealthCheck, Listener, LoadBalancer, Private, Protocol, Route, Rule, Target, Vm, World,
};
use crate::{Item, Loss};

pub const MACHINE: &str = "capstan.cluster.x-k8s.io/machine";
const SERVICE_UID: &str = "capstan.cluster.x-k8s.io/service-uid";
const ADDRESS: &str = "capstan.cluster.x-k8s.io/address";
/// Where the endpoint and a Service's load balancer keep what HAProxy was last given.
const CONFIGS: [&str; 2] = ["capstan-haproxy.cfg", "capstan/loaded"];

pub fn items(podman: &RealPodman) -> Result<Vec<Item>> {
    let mut all = Vec::new();
    for container in podman.list("/containers/json?all=true")? {
        let (name, labels) = (name(&container), &container["Labels"]);
        if labels[MACHINE].is_null() {
            let loss = if labels[SERVICE_UID].is_null() { Loss::Reported } else { Loss::Repaired };
            all.push(Item::new("load-balancer", text(&container["Id"]), name, loss));
            continue;
        }
        all.push(Item::new(Item::INSTANCE, provider_id(&container), name, Loss::Reported));
        let routes = routes(&container).into_iter().map(|route| format!("{name} {}", route.destination));
        all.extend(routes.map(|route| Item::new("route", &route, &route, Loss::Repaired)));
    }
    for volume in podman.list("/volumes/json")? {
        let (name, labels) = (text(&volume["Name"]), &volume["Labels"]);
        all.push(match labels[SERVICE_UID].is_null() {
            true => Item::new("volume", name, text(&labels[MACHINE]), Loss::Impossible),
            false => Item::new("address", name, name, Loss::Repaired),
        });
    }
    let networks = podman.list("/networks/json")?.into_iter().filter(|network| network["name"] != "podman");
    all.extend(
        networks.map(|network| Item::new("network", text(&network["id"]), text(&network["name"]), Loss::Impossible)),
    );
    Ok(all)
}

pub fn world(podman: &RealPodman) -> Result<World> {
    let networks = podman.list("/networks/json")?;
    let ranges: Vec<Ipv4Net> =
        networks.iter().filter_map(|it| text(&it["subnets"][0]["subnet"]).parse().ok()).collect();
    let containers = podman.list("/containers/json?all=true")?;
    let (machines, balancers): (Vec<_>, Vec<_>) = containers.iter().partition(|it| it["Labels"][MACHINE].is_string());
    let mut world = World::default();
    for machine in machines {
        let private = |address| Some(Private { address, network: *ranges.iter().find(|it| it.contains(&address))? });
        world.vms.push(Vm {
            provider_id: provider_id(machine),
            hostname: name(machine).to_owned(),
            running: machine["State"] == "running",
            private: address(machine).and_then(private),
            ..Vm::default()
        });
        world.routes.extend(routes(machine));
    }
    world.routes.sort();
    world.routes.dedup();
    for balancer in balancers {
        let Some(address) = address(balancer) else { continue };
        let config = CONFIGS.map(|path| read(balancer, &format!("root/{path}"))).concat();
        let listeners = config.split("\nlisten ").skip(1).filter_map(|section| listener(section, &world.vms)).collect();
        let name = name(balancer).to_owned();
        world.load_balancers.push(LoadBalancer { name, address, internal: true, source: address, listeners });
        let peers: Vec<_> = after(&config, "src").filter_map(|range| range.parse().ok()).collect();
        if config.contains("reject unless") {
            let rules = vec![Rule { protocol: None, ports: Rule::ALL_PORTS, peers }];
            world.filters.push(Filter { guards: vec![address], direction: Direction::Inbound, rules });
        }
    }
    Ok(world)
}

fn listener(section: &str, vms: &[Vm]) -> Option<Listener> {
    let servers =
        section.lines().filter_map(|line| line.trim().strip_prefix("server ")?.split(' ').nth(1)?.parse().ok());
    let target = |server: SocketAddrV4| {
        let provider_id = vms.iter().find(|vm| vm.has(*server.ip())).map(|vm| vm.provider_id.clone());
        Target { provider_id: provider_id.unwrap_or_default(), address: *server.ip(), port: server.port() }
    };
    let check_port = after(section, "port").next().and_then(|port| port.parse().ok());
    let path = after(section, "uri").next().map(|path| path.trim_matches('\'').to_owned());
    Some(Listener {
        protocol: Protocol::Tcp,
        port: after(section, "bind").next()?.rsplit(':').next()?.parse().ok()?,
        proxy_protocol: section.contains(" send-proxy"),
        health_check: check_port.map(|port| HealthCheck { port, path, tls: false }),
        targets: servers.map(target).collect(),
    })
}

/// Each word that follows `keyword`.
fn after<'a>(config: &'a str, keyword: &'a str) -> impl Iterator<Item = &'a str> {
    let words = config.split_whitespace();
    words.clone().zip(words.skip(1)).filter(move |(word, _)| *word == keyword).map(|(_, next)| next)
}

/// The routes that have a gateway, but for the default one.
fn routes(container: &Value) -> Vec<Route> {
    let route = |row: &str| {
        let column = |index| {
            Some(Ipv4Addr::from(u32::from_str_radix(row.split_whitespace().nth(index)?, 16).ok()?.to_ne_bytes()))
        };
        Some(Route {
            destination: Ipv4Net::with_netmask(column(1)?, column(7)?).ok()?,
            gateway: column(2)?,
            subnet: None,
        })
    };
    let is_added = |route: &Route| route.destination.prefix_len() > 0 && !route.gateway.is_unspecified();
    read(container, "net/route").lines().filter_map(route).filter(is_added).collect()
}

/// Empty unless the container runs.
fn read(container: &Value, path: &str) -> String {
    let pid = container["Pid"].as_u64().filter(|_| container["State"] == "running");
    pid.and_then(|pid| fs::read_to_string(format!("/proc/{pid}/{path}")).ok()).unwrap_or_default()
}

fn name(container: &Value) -> &str {
    text(&container["Names"][0])
}

fn provider_id(container: &Value) -> String {
    format!("podman:///{}", name(container))
}

fn address(container: &Value) -> Option<Ipv4Addr> {
    text(&container["Labels"][ADDRESS]).parse().ok()
}
