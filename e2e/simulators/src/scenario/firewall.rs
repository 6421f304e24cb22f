//! Holds the rules that the simulator was given against the addresses that a real cluster has come to use.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddrV4};

use anyhow::{Context, Result, ensure};
use capstan_lab::kubectl::{items, text};
use capstan_lab::scenario::Cluster;

use super::overlay::{self, Peer};
use crate::Account;
use crate::world::Protocol::{self, Tcp, Udp};
use crate::world::{STRANGER, World};

const KUBELET: u16 = 10250;
const NODE_PORTS: [(Protocol, u16); 4] = [(Tcp, 30000), (Tcp, 32767), (Udp, 30000), (Udp, 32767)];
/// Flannel's and Cilium's VXLAN, Calico's VXLAN, BGP and IP in IP.
const OVERLAYS: [(Protocol, u16); 4] = [(Udp, overlay::PORT), (Udp, 4789), (Tcp, 179), (Protocol::Other(4), 0)];
/// Registries, DNS and NTP.
const WAY_OUT: [(Protocol, u16); 3] = [(Tcp, 443), (Udp, 53), (Udp, 123)];
const API_SERVER_ANNOTATION: &str = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";

/// Fails unless the firewall admits all that the cluster needs, and opens nothing but the API to the world. With
/// routes that includes pods' own packets, and without them the common overlays'.
pub fn require_firewall(cluster: &Cluster, account: &Account) -> Result<()> {
    let world = account.world()?;
    let seen = Addresses::of(cluster)?;
    let mut problems = BTreeSet::new();
    let mut need = |what: &str, from: Ipv4Addr, to: Ipv4Addr, ports: &[(Protocol, u16)]| {
        let refused = ports.iter().filter(|(protocol, port)| !world.admits(from, to, *protocol, *port));
        problems
            .extend(refused.map(|(protocol, port)| format!("{what}: {from} cannot reach {to} on {protocol:?} {port}")));
    };

    need("the API", STRANGER, *seen.endpoint.ip(), &[(Tcp, seen.endpoint.port())]);
    for node in &seen.nodes {
        for api in seen.api_servers.iter().chain([&seen.endpoint]) {
            need("the API", node.address, *api.ip(), &[(Tcp, api.port())]);
        }
        need("the way out", node.address, STRANGER, &WAY_OUT);
        for other in seen.nodes.iter().filter(|other| other.address != node.address) {
            need("the kubelet", node.address, other.address, &[(Tcp, KUBELET)]);
            need("NodePorts", node.address, other.address, &NODE_PORTS);
            if world.routes.is_empty() {
                need("overlays", node.address, other.address, &OVERLAYS);
            } else {
                let pod = other.pods.hosts().nth(1).context("a pod range is too small")?;
                for from in node.pods.hosts().nth(1).into_iter().chain([node.address]) {
                    need("pods", from, pod, &[(Tcp, 80), (Udp, 53), (Protocol::Icmp, 0)]);
                }
            }
        }
    }
    for (from, to) in seen.etcd.iter().flat_map(|from| seen.etcd.iter().map(move |to| (from, to))) {
        need("etcd", *from.ip(), *to.ip(), &[(Tcp, 2379), (Tcp, to.port())]);
    }
    for balancer in &world.load_balancers {
        for listener in &balancer.listeners {
            for target in &listener.targets {
                let check = listener.health_check.as_ref().map_or(target.port, |check| check.port);
                need(
                    "the load balancer",
                    balancer.source,
                    target.address,
                    &[(listener.protocol, target.port), (Tcp, check)],
                );
            }
        }
    }

    let api_ports: Vec<_> = seen.api_servers.iter().chain([&seen.endpoint]).map(SocketAddrV4::port).collect();
    problems.extend(openings(&world, &api_ports));
    ensure!(problems.is_empty(), "the firewall is wrong:\n{}", Vec::from_iter(problems).join("\n"));
    Ok(())
}

/// What a stranger can reach, beyond the API.
fn openings(world: &World, api_ports: &[u16]) -> Vec<String> {
    let machines = world.vms.iter().filter_map(|vm| vm.public_address());
    let addresses = machines.chain(world.load_balancers.iter().map(|balancer| balancer.address));
    let open = |(address, protocol)| {
        let mut ports = (1..=u16::MAX).filter(|port| protocol != Tcp || !api_ports.contains(port));
        let port = ports.find(|port| world.admits(STRANGER, address, protocol, *port))?;
        Some(format!("the world reaches {address} on {protocol:?} {port}"))
    };
    addresses.flat_map(|address| [(address, Tcp), (address, Udp)]).filter_map(open).collect()
}

struct Addresses {
    endpoint: SocketAddrV4,
    api_servers: Vec<SocketAddrV4>,
    /// The members' peer addresses.
    etcd: Vec<SocketAddrV4>,
    nodes: Vec<Peer>,
}

impl Addresses {
    fn of(cluster: &Cluster) -> Result<Self> {
        let workload = cluster.workload()?.in_namespace("kube-system");
        let endpoint = &cluster.management.get("cluster", &cluster.name)?["spec"]["controlPlaneEndpoint"];
        let pods = workload.select("pods", "tier=control-plane")?;
        let api_servers = pods.iter().filter_map(|pod| pod["metadata"]["annotations"][API_SERVER_ANNOTATION].as_str());
        let flags = pods.iter().flat_map(|pod| items(&pod["spec"]["containers"][0]["command"]));
        let etcd = flags.filter_map(|flag| text(flag).strip_prefix("--initial-advertise-peer-urls=https://"));
        let seen = Self {
            endpoint: format!("{}:{}", text(&endpoint["host"]), endpoint["port"]).parse()?,
            api_servers: api_servers.map(str::parse).collect::<Result<_, _>>()?,
            etcd: etcd.map(str::parse).collect::<Result<_, _>>()?,
            nodes: workload.list("nodes")?.iter().map(Peer::of).collect::<Result<_>>()?,
        };
        ensure!(!seen.api_servers.is_empty() && !seen.etcd.is_empty(), "the control plane's pods are not listed");
        ensure!(seen.nodes.len() > 1, "this check takes two Nodes");
        Ok(seen)
    }
}
