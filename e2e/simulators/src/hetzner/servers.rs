//! Servers, from their creation to their deletion.

use std::net::Ipv4Addr;

use serde::Deserialize;
use serde_json::{Value, json};

use super::catalogue::{LOCATIONS, Location, Reference, ServerType};
use super::firewalls::Servers;
use super::images::Image;
use super::labels::{Labels, is_word};
use super::networks::{Attach, Attachment};
use super::project::{Project, START, ipv6_prefix};
use super::table::{Id, Row};
use super::wire::{Outcome, Refusal, invalid, parse, refuse, require, valid};

const USER_DATA_LIMIT: usize = 32 * 1024;
const GROUP_LIMIT: usize = 10;

pub struct Server {
    pub status: &'static str,
    pub location: &'static Location,
    pub ipv4: Option<Ipv4Addr>,
    /// Its address from the moment that it is asked for, which no one else can then get.
    pub reserved: Option<Attachment>,
    pub attachment: Option<Attachment>,
    pub placement_group: Option<Id>,
    pub user_data: String,
    pub ssh_keys: Vec<Id>,
    /// Target health as load balancers report it, where no data plane probes the server.
    pub is_sick: bool,
    has_ipv6: bool,
    kind: &'static ServerType,
    image: Image,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Create {
    name: String,
    server_type: Reference,
    image: Reference,
    location: Option<Reference>,
    placement_group: Option<Id>,
    start_after_create: Option<bool>,
    #[serde(default)]
    labels: Labels,
    #[serde(default)]
    ssh_keys: Vec<Reference>,
    #[serde(default)]
    user_data: String,
    #[serde(default)]
    networks: Vec<Id>,
    #[serde(default)]
    volumes: Vec<Id>,
    #[serde(default)]
    firewalls: Vec<FirewallReference>,
    #[serde(default)]
    public_net: PublicNet,
}

#[derive(Deserialize)]
struct FirewallReference {
    firewall: Id,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct PublicNet {
    enable_ipv4: Option<bool>,
    enable_ipv6: Option<bool>,
}

impl Server {
    fn require_interface(&self) -> Result<(), Refusal> {
        valid(self.ipv4.is_some() || self.has_ipv6 || self.reserved.is_some(), "a server needs a network to start")
    }
}

impl Project {
    pub fn server_json(&self, server: &Row<Server>) -> Value {
        let id = server.id;
        let private = |it: &Attachment| {
            json!({
                "network": it.network, "ip": it.ip, "alias_ips": [], "mac_address": "86:00:00:00:00:01",
            })
        };
        let ipv6 = json!({"id": id, "ip": format!("{}/64", ipv6_prefix(id)), "blocked": false, "dns_ptr": []});
        let firewalls: Vec<_> = self.firewalls_of(id).map(|it| json!({"id": it.id, "status": "applied"})).collect();
        let group = server.placement_group.and_then(|group| self.placement_groups.get(group).ok());
        server.json(json!({
            "status": server.status,
            "server_type": self.type_json(server.kind),
            "image": server.image.json(),
            "location": server.location.json(),
            "primary_disk_size": server.kind.disk,
            "private_net": server.attachment.iter().map(private).collect::<Vec<_>>(),
            "public_net": {
                "ipv4": server.ipv4.map(|ip| json!({"id": id, "ip": ip, "blocked": false, "dns_ptr": server.name})),
                "ipv6": server.has_ipv6.then_some(ipv6),
                "floating_ips": [],
                "firewalls": firewalls,
            },
            "volumes": self.volumes.ids(|volume| volume.server == Some(id)),
            "placement_group": group.map(|group| self.group_json(group)),
            "locked": self.require_idle(("server", id)).is_err(),
            "protection": {"delete": server.protected, "rebuild": server.protected},
            "backup_window": null, "iso": null, "rescue_enabled": false,
            "included_traffic": 0, "ingoing_traffic": 0, "outgoing_traffic": 0,
        }))
    }

    pub fn type_json(&self, kind: &ServerType) -> Value {
        kind.json(!self.sold_out.contains(kind.name))
    }

    pub fn group_members(&self, group: Id) -> Vec<Id> {
        self.servers.ids(|server| server.placement_group == Some(group))
    }

    pub fn group_json(&self, group: &Row<()>) -> Value {
        group.json(json!({"type": "spread", "servers": self.group_members(group.id)}))
    }

    pub fn create_server(&mut self, body: &Value) -> Outcome {
        let create = parse::<Create>(body)?;
        let (id, starts) = (self.next_id(), create.start_after_create.unwrap_or(true));
        self.servers.admit(id, &create.name, &create.labels)?;
        let server = self.design_server(&create)?;
        if starts {
            server.require_interface()?;
        }
        let (has_keys, reserved) = (!server.ssh_keys.is_empty(), server.reserved);
        self.servers.insert(id, create.name, create.labels, server)?;
        for volume in create.volumes {
            self.volumes.get_mut(volume)?.server = Some(id);
        }
        for FirewallReference { firewall } in create.firewalls {
            self.firewalls.get_mut(firewall)?.applied_to.push(Servers::one(id));
        }
        let action = self.begin("create_server", ("server", id), move |project, succeeded| {
            project.servers.get_mut(id)?.status = if starts { "starting" } else { "off" };
            if !succeeded {
                project.remove_server(id);
            }
            Ok(())
        });
        let mut next_actions = Vec::from_iter(reserved.map(|_| self.begin_attachment(id)));
        next_actions.extend(starts.then(|| self.begin_start(id)));
        let server = self.server_json(self.servers.get(id)?);
        let password = (!has_keys).then_some("simulated-root-password");
        Ok((201, json!({"server": server, "action": action, "next_actions": next_actions, "root_password": password})))
    }

    fn design_server(&self, create: &Create) -> Result<Server, Refusal> {
        let as_input = |refusal: Refusal| invalid(refusal.message);
        valid(create.name.split('.').all(|part| is_word(part, 63, "-")), "name must be a valid hostname")?;
        valid(create.user_data.len() <= USER_DATA_LIMIT, "invalid input in field 'user_data'")?;
        let kind = ServerType::find(&create.server_type)?;
        let location = create.location.as_ref().map_or(Ok(&LOCATIONS[1]), Location::find)?;
        valid(kind.is_offered_in(location), "unsupported location for server type")?;
        require(!self.sold_out.contains(kind.name), "resource_unavailable", "error during placement")?;
        let image =
            self.images.iter().find(|it| create.image.is(it.id, it.name) && it.architecture == kind.architecture);
        let image = image.ok_or_else(|| invalid("no such image for the server type's architecture"))?.clone();
        let key = |wanted: &Reference| {
            let found = self.ssh_keys.iter().find(|key| wanted.is(key.id, Some(&key.name)));
            found.map(|key| key.id).ok_or_else(|| invalid("SSH key not found"))
        };
        let ssh_keys = create.ssh_keys.iter().map(key).collect::<Result<_, _>>()?;
        for id in &create.volumes {
            let volume = self.volumes.get(*id).map_err(as_input)?;
            self.require_idle(("volume", *id))?;
            valid(volume.server.is_none() && volume.location.name == location.name, "the volume cannot be attached")?;
        }
        for FirewallReference { firewall } in &create.firewalls {
            self.firewalls.get(*firewall).map_err(as_input)?;
        }
        if let Some(group) = create.placement_group {
            self.placement_groups.get(group).map_err(as_input)?;
            require(self.group_members(group).len() < GROUP_LIMIT, "placement_error", "the placement group is full")?;
        }
        valid(create.networks.len() <= 1, "only one network for each server is simulated")?;
        let reserved = create.networks.first().map(|id| self.allocate(&Attach::anywhere_in(*id), location));
        Ok(Server {
            status: "initializing",
            reserved: reserved.transpose()?,
            attachment: None,
            ipv4: create.public_net.enable_ipv4.unwrap_or(true).then(|| self.public_address()).transpose()?,
            has_ipv6: create.public_net.enable_ipv6.unwrap_or(true),
            placement_group: create.placement_group,
            user_data: create.user_data.clone(),
            is_sick: false,
            location,
            ssh_keys,
            kind,
            image,
        })
    }

    fn begin_attachment(&mut self, id: Id) -> Value {
        self.begin("attach_to_network", ("server", id), move |project, succeeded| {
            let server = project.servers.get_mut(id)?;
            server.reserved.take_if(|_| !succeeded);
            server.attachment = server.reserved;
            Ok(())
        })
    }

    fn begin_start(&mut self, id: Id) -> Value {
        self.begin(START, ("server", id), move |project, succeeded| {
            project.servers.get_mut(id).map(|server| server.status = if succeeded { "running" } else { "off" })
        })
    }

    pub fn server_action(&mut self, id: Id, action: &str, body: &Value) -> Outcome {
        let server = self.servers.get(id)?;
        self.require_idle(("server", id))?;
        match action {
            "poweron" => {
                server.require_interface()?;
                if server.status == "off" {
                    self.servers.get_mut(id)?.status = "starting";
                }
                Ok((201, json!({"action": self.begin_start(id)})))
            }
            "poweroff" | "shutdown" => self.act("stop_server", ("server", id), move |project| {
                project.servers.get_mut(id).map(|server| server.status = "off")
            }),
            "attach_to_network" => {
                require(server.reserved.is_none(), "server_already_attached", "the server is already attached")?;
                let reserved = self.allocate(&parse(body)?, server.location)?;
                self.servers.get_mut(id)?.reserved = Some(reserved);
                Ok((201, json!({"action": self.begin_attachment(id)})))
            }
            "detach_from_network" => {
                let is_attached = server.attachment.is_some_and(|it| body["network"] == it.network);
                require(is_attached, "server_not_attached_to_network", "the server is not attached")?;
                self.act("detach_from_network", ("server", id), move |project| project.detach_server(id))
            }
            _ => refuse("not_found", "no such action"),
        }
    }

    pub fn detach_server(&mut self, id: Id) -> Result<(), Refusal> {
        let server = self.servers.get_mut(id)?;
        (server.attachment, server.reserved) = (None, None);
        for balancer in self.balancers.iter_mut() {
            balancer.targets.retain(|target| !target.use_private_ip || target.servers != Servers::one(id));
        }
        Ok(())
    }

    /// The server goes at once, but its volumes stay attached until the action ends.
    pub fn delete_server(&mut self, id: Id) -> Outcome {
        self.servers.require_unprotected(id)?;
        require(self.commands(("server", id)).all(|command| command == START), "locked", "an action is running")?;
        self.servers.remove(id);
        let action = self.begin("delete_server", ("server", id), move |project, _| {
            project.remove_server(id);
            Ok(())
        });
        Ok((200, json!({"action": action})))
    }

    pub fn remove_server(&mut self, id: Id) -> bool {
        for volume in self.volumes.iter_mut() {
            volume.server.take_if(|server| *server == id);
        }
        self.firewalls.iter_mut().for_each(|firewall| firewall.applied_to.retain(|it| *it != Servers::one(id)));
        self.balancers.iter_mut().for_each(|balancer| balancer.targets.retain(|it| it.servers != Servers::one(id)));
        self.servers.remove(id)
    }
}
