//! What the account's network does with packets.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::error::Outcome;
use super::fields::Fields;
use super::groups::{Permission, groups_of};
use super::state::{BALANCER, GROUP, NAT, NET, SUBNET, State, VM};
use super::vms::{provider_id, split_user_data};
use crate::world::{
    Direction, Filter, HealthCheck, Internet, Listener, LoadBalancer, Private, Protocol, Route, Rule, Target, Vm, World,
};

impl State {
    pub(super) fn world(&self) -> Outcome<World> {
        let vms = self.all(VM).map(|vm| self.guest(vm)).collect::<Outcome<_>>()?;
        let mut world = World { vms, ..World::default() };
        for subnet in self.all(SUBNET) {
            for route in self.routes_of(subnet) {
                let Ok(vm) = self.named(VM, route) else { continue };
                let (destination, gateway) = (route.parsed("DestinationIpRange")?, vm.parsed("PrivateIp")?);
                world.routes.push(Route { destination, gateway, subnet: Some(subnet.parsed("IpRange")?) });
            }
        }
        for vm in self.all(VM) {
            world.filters.extend(self.filters(vm, vec![vm.parsed("PrivateIp")?]));
        }
        for shown in self.having(BALANCER, "State", "active") {
            let (Some(source), address) = (self.private_address(shown), shown.parsed("DnsName")?) else { continue };
            world.filters.extend(self.filters(shown, vec![source, address]));
            let (name, internal) = (shown.text("LoadBalancerName").to_owned(), shown["PublicIp"].is_null());
            let is_reached =
                internal || self.is_in_public(self.get(SUBNET, shown["Subnets"][0].as_str().unwrap_or_default())?);
            let listeners = shown.list("Listeners").iter().filter(|_| is_reached);
            let listeners = listeners.map(|listener| self.listener(shown, listener)).collect::<Outcome<_>>()?;
            world.load_balancers.push(LoadBalancer { name, address, internal, source, listeners });
        }
        Ok(world)
    }

    fn guest(&self, vm: &Value) -> Outcome<Vm> {
        let private = Private { address: vm.parsed("PrivateIp")?, network: self.named(NET, vm)?.parsed("IpRange")? };
        let (id, name, zone) = (&vm["VmId"], vm.text("PrivateDnsName"), &vm["Placement"]["SubregionName"]);
        Ok(Vm {
            provider_id: provider_id(vm),
            hostname: name.split('.').next().unwrap_or(name).to_owned(),
            running: vm["State"] == "running",
            private: Some(private),
            internet: self.way_out(vm).unwrap_or_default(),
            checks_addresses: vm["IsSourceDestChecked"] == true,
            user_data: split_user_data(vm)?.1,
            meta_data: json!({
                "instance-id": id, "hostname": name, "local-hostname": name, "local-ipv4": private.address,
                "instance-type": vm["VmType"], "placement": {"availability-zone": zone},
            }),
        })
    }

    fn is_in_public(&self, inside: &Value) -> bool {
        self.has_gateway(inside) && self.default_route(inside).is_some_and(|route| route["GatewayId"].is_string())
    }

    fn way_out(&self, vm: &Value) -> Option<Internet> {
        if self.is_in_public(vm) {
            return vm.parsed("PublicIp").ok().map(Internet::Mapped);
        }
        let nat = self.named(NAT, self.default_route(vm)?).ok()?;
        let address = nat["PublicIps"][0].parsed("PublicIp").ok()?;
        (nat["State"] == "available" && self.is_in_public(nat)).then_some(Internet::Nat(address))
    }

    fn listener(&self, balancer: &Value, listener: &Value) -> Outcome<Listener> {
        let (port, check) = (listener.number("BackendPort", Rule::ALL_PORTS)?, &balancer["HealthCheck"]);
        let target = |id: &str| {
            let vm = self.get(VM, id).ok()?;
            Some(Target { provider_id: provider_id(vm), address: vm.parsed("PrivateIp").ok()?, port })
        };
        let details = self.balancer_details.get(balancer.text("LoadBalancerName"));
        let path = check.text("Protocol").starts_with("HTTP").then(|| check["Path"].as_str().unwrap_or("/").to_owned());
        let tls = check["Protocol"] == "HTTPS";
        Ok(Listener {
            protocol: Protocol::Tcp,
            port: listener.number("LoadBalancerPort", Rule::ALL_PORTS)?,
            proxy_protocol: details.is_some_and(|details| details.proxied_ports.contains(&port)),
            health_check: Some(HealthCheck { port: check.number("Port", Rule::ALL_PORTS)?, path, tls }),
            targets: balancer.texts("BackendVmIds").into_iter().filter_map(target).collect(),
        })
    }

    /// Of a VM or a load balancer.
    fn private_address(&self, user: &Value) -> Option<Ipv4Addr> {
        let details = self.balancer_details.get(user.text("LoadBalancerName"));
        details.map(|details| details.private_address).or_else(|| user.parsed("PrivateIp").ok())
    }

    fn filters(&self, user: &Value, mut guards: Vec<Ipv4Addr>) -> [Filter; 2] {
        guards.dedup();
        [(Direction::Inbound, "InboundRules"), (Direction::Outbound, "OutboundRules")].map(|(direction, key)| {
            let groups = groups_of(user).into_iter().filter_map(|id| self.get(GROUP, id).ok());
            let permissions = groups.flat_map(|group| Permission::all_in(group.list(key)));
            let rules = permissions.map(|rule| self.rule(&rule)).chain(self.unfiltered_neighbours(user));
            Filter { guards: guards.clone(), direction, rules: rules.collect() }
        })
    }

    /// Groups do not filter within a VM's own subnet unless its Net has this tag.
    fn unfiltered_neighbours(&self, vm: &Value) -> Option<Rule> {
        let is_filtered = self.named(NET, vm).ok()?.tag("osc.fcu.enable_lan_security_groups").is_some();
        let range = self.named(SUBNET, vm).ok()?.parsed("IpRange").ok()?;
        (!is_filtered).then(|| Rule { protocol: None, ports: Rule::ALL_PORTS, peers: vec![range] })
    }

    fn rule(&self, permission: &Permission) -> Rule {
        let protocol = match permission.protocol.as_str() {
            "tcp" => Some(Protocol::Tcp),
            "udp" => Some(Protocol::Udp),
            "icmp" => Some(Protocol::Icmp),
            "esp" => Some(Protocol::Other(50)),
            number => number.parse().ok().map(Protocol::Other),
        };
        let (from, to) = permission.ports;
        let peers = permission.peer.parse().map(|range| vec![range]).unwrap_or_else(|_| {
            let users = self.all(VM).chain(self.all(BALANCER));
            let members = users.filter(|user| groups_of(user).contains(&permission.peer.as_str()));
            members.filter_map(|member| self.private_address(member)).map(Ipv4Net::from).collect()
        });
        Rule { protocol, ports: u16::try_from(from).unwrap_or(0)..=u16::try_from(to).unwrap_or(u16::MAX), peers }
    }
}
