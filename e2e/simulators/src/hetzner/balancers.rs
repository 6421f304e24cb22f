//! Load balancers and their targets.

use std::net::{Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::catalogue::{BalancerType, Location, Reference};
use super::firewalls::Servers;
use super::labels::Labels;
use super::networks::{Attach, Attachment};
use super::project::{Project, ipv6_prefix};
use super::services::Service;
use super::table::{Id, Row, not_found};
use super::wire::{Outcome, Refusal, parse, refuse, require, valid};

#[derive(Clone)]
pub struct Balancer {
    pub ipv4: Ipv4Addr,
    pub is_public: bool,
    /// Its address from the moment that it is asked for, which no one else can then get.
    pub reserved: Option<Attachment>,
    pub attachment: Option<Attachment>,
    pub services: Vec<Service>,
    pub targets: Vec<Target>,
    kind: &'static BalancerType,
    location: &'static Location,
    algorithm: Algorithm,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Target {
    #[serde(flatten)]
    pub servers: Servers,
    #[serde(default)]
    pub use_private_ip: bool,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Algorithm {
    #[default]
    RoundRobin,
    LeastConnections,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Create {
    name: String,
    load_balancer_type: Reference,
    location: Option<Reference>,
    network_zone: Option<String>,
    network: Option<Id>,
    public_interface: Option<bool>,
    #[serde(default)]
    algorithm: Algorithm,
    #[serde(default)]
    labels: Labels,
    #[serde(default)]
    services: Vec<Value>,
    #[serde(default)]
    targets: Vec<Target>,
}

impl Project {
    pub fn balancer_json(&self, balancer: &Row<Balancer>) -> Value {
        let health = |server: Id| -> Value {
            let status = |service| if self.is_healthy(balancer, server, service) { "healthy" } else { "unhealthy" };
            balancer.services.iter().map(|it| json!({"listen_port": it.listen_port, "status": status(it)})).collect()
        };
        let target = |target: &Target| {
            let member = |id| {
                let mut json = json!(Target { servers: Servers::one(id), ..*target });
                json["health_status"] = health(id);
                json
            };
            if let Servers::Server { server } = &target.servers {
                return member(server.id);
            }
            let mut json = json!(target);
            json["targets"] = self.resolve(&target.servers).into_iter().map(member).collect();
            json
        };
        let ipv6 = Ipv6Addr::from(ipv6_prefix(balancer.id).to_bits() + 1);
        balancer.json(json!({
            "load_balancer_type": balancer.kind.json(),
            "location": balancer.location.json(),
            "algorithm": balancer.algorithm,
            "public_net": {
                "enabled": balancer.is_public,
                "ipv4": {"ip": balancer.ipv4, "dns_ptr": null},
                "ipv6": {"ip": ipv6, "dns_ptr": null},
            },
            "private_net": balancer.attachment.as_slice(),
            "services": balancer.services,
            "targets": balancer.targets.iter().map(target).collect::<Vec<_>>(),
            "protection": {"delete": balancer.protected},
            "included_traffic": 0, "ingoing_traffic": 0, "outgoing_traffic": 0,
        }))
    }

    pub fn create_balancer(&mut self, body: &Value) -> Outcome {
        let (create, id) = (parse::<Create>(body)?, self.next_id());
        self.balancers.admit(id, &create.name, &create.labels)?;
        let location = match (&create.location, &create.network_zone) {
            (Some(location), None) => Location::find(location)?,
            (None, Some(zone)) => Location::in_zone(zone)?,
            _ => return refuse("invalid_input", "give either a location or a network zone"),
        };
        let is_public = create.public_interface.unwrap_or(true);
        require(is_public || create.network.is_some(), "load_balancer_not_attached_to_network", "no interface")?;
        let mut balancer = Balancer {
            kind: BalancerType::find(&create.load_balancer_type)?,
            reserved: create.network.map(|id| self.allocate(&Attach::anywhere_in(id), location)).transpose()?,
            attachment: None,
            ipv4: self.public_address()?,
            algorithm: create.algorithm,
            services: vec![],
            targets: vec![],
            is_public,
            location,
        };
        create.services.iter().try_for_each(|service| self.add_service(&mut balancer, service))?;
        create.targets.into_iter().try_for_each(|target| self.add_target(&mut balancer, target))?;
        self.balancers.insert(id, create.name, create.labels, balancer)?;
        let action = self.begin("create_load_balancer", ("load_balancer", id), move |project, succeeded| {
            let balancer = project.balancers.get_mut(id)?;
            balancer.attachment = balancer.reserved;
            if !succeeded {
                project.balancers.remove(id);
            }
            Ok(())
        });
        Ok((201, json!({"load_balancer": self.balancer_json(self.balancers.get(id)?), "action": action})))
    }

    fn read_service(&self, body: &Value, old: Option<&Service>) -> Result<Service, Refusal> {
        let service = Service::read(body, old)?;
        let mut certificates = service.http.iter().flat_map(|http| &http.certificates);
        let are_usable = certificates.all(|id| self.certificates.get(*id).is_ok_and(|it| it.is_usable()));
        valid(are_usable, "certificate not found").map(|()| service)
    }

    fn add_service(&self, balancer: &mut Balancer, body: &Value) -> Result<(), Refusal> {
        let service = self.read_service(body, None)?;
        let is_free = balancer.services.iter().all(|other| other.listen_port != service.listen_port);
        require(is_free, "source_port_already_used", "the source port is already in use")?;
        require(balancer.services.len() < balancer.kind.services, "max_services_reached", "too many services")?;
        balancer.services.push(service);
        Ok(())
    }

    fn target_count(&self, balancer: &Balancer) -> usize {
        balancer.targets.iter().map(|target| self.resolve(&target.servers).len()).sum()
    }

    fn add_target(&self, balancer: &mut Balancer, target: Target) -> Result<(), Refusal> {
        self.require_servers(&target.servers, "not_found")?;
        let is_new = balancer.targets.iter().all(|other| other.servers != target.servers);
        require(is_new, "target_already_defined", "the target is already defined")?;
        let network = balancer.reserved.map(|it| it.network);
        match target.use_private_ip {
            true => require(network.is_some(), "load_balancer_not_attached_to_network", "it has no network")?,
            false => require(balancer.is_public, "load_balancer_public_interface_disabled", "it is not public")?,
        }
        if let Servers::Server { server } = &target.servers {
            let server = self.servers.get(server.id)?;
            let is_near = server.attachment.map(|it| it.network) == network;
            valid(server.location.zone == balancer.location.zone, "the server is in another network zone")?;
            match target.use_private_ip {
                true => require(is_near, "server_not_attached_to_network", "the server is not in the network")?,
                false => require(server.ipv4.is_some(), "missing_ipv4", "the server has no public IPv4 address")?,
            }
        }
        balancer.targets.push(target);
        // The code that hcloud-ccm expects, in `internal/hcops/load_balancer.go`.
        require(self.target_count(balancer) <= balancer.kind.targets, "resource_limit_exceeded", "too many targets")
    }

    /// A change shows at once, but the load balancer stays locked until its action ends.
    pub fn balancer_action(&mut self, id: Id, action: &str, body: &Value) -> Outcome {
        let mut changed = Balancer::clone(self.balancers.get(id)?);
        self.require_idle(("load_balancer", id))?;
        let command = self.change_balancer(&mut changed, action, body)?;
        if !self.doomed.contains_key(command) {
            **self.balancers.get_mut(id)? = changed;
        }
        self.act(command, ("load_balancer", id), move |project| {
            project.balancers.get_mut(id).map(|balancer| balancer.attachment = balancer.reserved)
        })
    }

    fn change_balancer(&self, balancer: &mut Balancer, action: &str, body: &Value) -> Result<&'static str, Refusal> {
        let service_index = |balancer: &Balancer| {
            let port = parse::<u16>(&body["listen_port"])?;
            let index = balancer.services.iter().position(|service| service.listen_port == port);
            index.ok_or_else(|| not_found("service", port.into()))
        };
        Ok(match action {
            "add_service" => self.add_service(balancer, body).map(|()| "add_service")?,
            "update_service" => {
                let index = service_index(balancer)?;
                balancer.services[index] = self.read_service(body, balancer.services.get(index))?;
                "update_service"
            }
            "delete_service" => {
                balancer.services.remove(service_index(balancer)?);
                "delete_service"
            }
            "add_target" => self.add_target(balancer, parse(body)?).map(|()| "add_target")?,
            "remove_target" => {
                let servers = parse::<Servers>(body)?;
                require(balancer.targets.iter().any(|it| it.servers == servers), "not_found", "target not found")?;
                balancer.targets.retain(|target| target.servers != servers);
                "remove_target"
            }
            "attach_to_network" => {
                require(balancer.reserved.is_none(), "load_balancer_already_attached", "it is already attached")?;
                balancer.reserved = Some(self.allocate(&parse(body)?, balancer.location)?);
                "attach_to_network"
            }
            "detach_from_network" => {
                let left = balancer.reserved.take_if(|it| body["network"] == it.network);
                require(left.is_some(), "load_balancer_not_attached_to_network", "it is not attached")?;
                balancer.targets.retain(|target| !target.use_private_ip);
                "detach_from_network"
            }
            "change_type" => {
                balancer.kind = BalancerType::find(&parse(&body["load_balancer_type"])?)?;
                let fits = balancer.services.len() <= balancer.kind.services
                    && self.target_count(balancer) <= balancer.kind.targets;
                require(fits, "invalid_load_balancer_type", "the type is too small")?;
                "change_load_balancer_type"
            }
            "change_algorithm" => {
                balancer.algorithm = parse(body)?;
                "change_algorithm"
            }
            "enable_public_interface" => {
                balancer.is_public = true;
                "enable_public_interface"
            }
            "disable_public_interface" => {
                require(balancer.attachment.is_some(), "load_balancer_not_attached_to_network", "it has no network")?;
                let are_private = balancer.targets.iter().all(|target| target.use_private_ip);
                require(are_private, "targets_without_use_private_ip", "some targets use their public address")?;
                balancer.is_public = false;
                "disable_public_interface"
            }
            _ => return refuse("not_found", "no such action"),
        })
    }
}
