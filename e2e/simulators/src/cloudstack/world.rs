//! What the virtual routers let through, in the form that the data plane follows.

use std::net::Ipv4Addr;

use base64::prelude::*;
use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::PROVIDER;
use super::networks::{offers, range_of};
use super::state::{Record, State, Table};
use crate::world::{Direction, Filter, Internet, Listener, LoadBalancer, Private, Protocol, Rule, Target, Vm, World};

fn protocol(record: &Value) -> Option<Protocol> {
    match record.text("protocol") {
        "tcp" | "tcp-proxy" => Some(Protocol::Tcp),
        "udp" => Some(Protocol::Udp),
        "icmp" => Some(Protocol::Icmp),
        _ => None,
    }
}

fn peers(record: &Value, field: &str) -> Vec<Ipv4Net> {
    Some(record.ranges(field)).filter(|ranges| !ranges.is_empty()).unwrap_or_else(|| vec![Ipv4Net::default()])
}

fn rule(record: &Value, field: &str) -> Rule {
    let ports =
        record.port("startport").zip(record.port("endport")).map_or(Rule::ALL_PORTS, |(first, last)| first..=last);
    Rule { protocol: protocol(record), ports, peers: peers(record, field) }
}

fn anything(peers: Vec<Ipv4Net>) -> Rule {
    Rule { protocol: None, ports: Rule::ALL_PORTS, peers }
}

fn address_of(vm: &Value) -> Option<Ipv4Addr> {
    vm["nic"][0].address("ipaddress")
}

impl State {
    pub fn world(&self) -> World {
        let mut world = World::default();
        for network in self.all(Table::Networks) {
            // Only a VM's first interface carries packets here.
            let mut vms = self.vms_in(network.id());
            vms.retain(|vm| vm["state"] != "Destroyed" && vm["nic"][0]["networkid"] == network["id"]);
            world.vms.extend(vms.iter().map(|vm| self.guest(vm, network)));
            world.filters.extend(self.walls(network, vms.into_iter().filter_map(address_of).collect()));
            for address in self.having(Table::Addresses, "associatednetworkid", network.id()) {
                self.add_front(&mut world, network, address);
            }
        }
        world
    }

    fn guest(&self, vm: &Value, network: &Value) -> Vm {
        let public = self.source_nat(network).and_then(|address| address.address("ipaddress"));
        let whole = self.find(Table::Vpcs, network.text("vpcid")).unwrap_or(network);
        Vm {
            provider_id: format!("{PROVIDER}{}", vm.id()),
            hostname: vm.text("name").to_owned(),
            running: vm["state"] == "Running",
            private: address_of(vm).map(|address| Private { address, network: range_of(whole) }),
            internet: public.map_or(Internet::None, Internet::Nat),
            checks_addresses: false,
            user_data: BASE64_STANDARD.decode(vm.text("_userdata")).unwrap_or_default(),
            meta_data: json!({
                "instance-id": vm["id"],
                "vm-id": vm["id"],
                "local-hostname": vm["name"],
                "local-ipv4": address_of(vm),
                "availability-zone": vm["zonename"],
                "service-offering": vm["serviceofferingname"],
            }),
        }
    }

    /// What a tier's list allows. Items that deny are not modelled.
    fn acl(&self, tier: &Value, traffic: &str) -> Vec<Rule> {
        let list = self.find(Table::AclLists, tier.text("aclid"));
        let items =
            self.having(Table::AclItems, "aclid", tier.text("aclid")).filter(|item| item["traffictype"] == traffic);
        let rules: Vec<_> = items.filter(|item| item["action"] == "Allow").map(|item| rule(item, "cidrlist")).collect();
        // Everything may leave until the list has an item on what leaves.
        match list.map(|list| list.text("name")) {
            Some("default_deny") => Vec::new(),
            Some("default_allow") => vec![anything(vec![Ipv4Net::default()])],
            _ if traffic == "Egress" && rules.is_empty() => vec![anything(vec![Ipv4Net::default()])],
            _ => rules,
        }
    }

    /// Traffic within a network, or to its own router's addresses, passes no wall.
    fn walls(&self, network: &Value, guards: Vec<Ipv4Addr>) -> Vec<Filter> {
        let own = self.having(Table::Addresses, "associatednetworkid", network.id());
        let inside = anything(
            own.filter_map(|it| it.address("ipaddress")).map(Ipv4Net::from).chain([range_of(network)]).collect(),
        );
        let wall = |direction, rules: Vec<Rule>| Filter {
            guards: guards.clone(),
            direction,
            rules: [vec![inside.clone()], rules].concat(),
        };
        if network["vpcid"].is_string() {
            vec![
                wall(Direction::Inbound, self.acl(network, "Ingress")),
                wall(Direction::Outbound, self.acl(network, "Egress")),
            ]
        } else if offers(network, "Firewall") && network["egressdefaultpolicy"] == false {
            let rules = self.having(Table::EgressRules, "networkid", network.id());
            vec![wall(Direction::Outbound, rules.map(|it| rule(it, "destcidrlist")).collect())]
        } else {
            Vec::new()
        }
    }

    /// Releases differ on whether a tier's list stands before its load balancer. Here it does, and a rule's own
    /// ranges apply too, so a client has to get both right.
    fn add_front(&self, world: &mut World, network: &Value, address: &Value) {
        let Some((public, source)) = address.address("ipaddress").zip(network.address("gateway")) else { return };
        let (mut listeners, mut own_ranges) = (Vec::new(), Vec::new());
        let mut wall: Vec<_> =
            self.having(Table::IngressRules, "ipaddressid", address.id()).map(|it| rule(it, "cidrlist")).collect();
        let records = self.having(Table::BalancerRules, "publicipid", address.id());
        for record in records.chain(self.having(Table::Forwards, "ipaddressid", address.id())) {
            let (Some(protocol), Some(port), Some(inner)) =
                (protocol(record), record.port("publicport"), record.port("privateport"))
            else {
                continue;
            };
            let members = record.items("_members").iter().chain([&record["virtualmachineid"]]);
            let members =
                members.filter_map(|id| self.find(Table::Vms, id.as_str()?)).filter(|vm| vm["state"] != "Destroyed");
            let target = |vm: &Value| {
                Some(Target { provider_id: format!("{PROVIDER}{}", vm.id()), address: address_of(vm)?, port: inner })
            };
            let (targets, proxy_protocol) = (members.filter_map(target).collect(), record["protocol"] == "tcp-proxy");
            listeners.push(Listener { protocol, port, proxy_protocol, health_check: None, targets });
            own_ranges.push(Rule { protocol: Some(protocol), ports: port..=port, peers: peers(record, "cidrlist") });
            if network["vpcid"].is_string() {
                let fitting = self.acl(network, "Ingress").into_iter().filter(|it| it.ports.contains(&inner));
                wall.extend(fitting.map(|it| Rule { ports: port..=port, ..it }));
            }
        }
        if !listeners.is_empty() {
            world.load_balancers.push(LoadBalancer {
                name: address.id().to_owned(),
                address: public,
                internal: false,
                source,
                listeners,
            });
            world.filters.extend([wall, own_ranges].map(|rules| Filter {
                guards: vec![public],
                direction: Direction::Inbound,
                rules,
            }));
        }
    }
}
