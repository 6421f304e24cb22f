//! Which code answers each method and path.

use serde::Deserialize;
use serde_json::{Value, json};

use super::catalogue::{BALANCER_TYPES, BalancerType, LOCATIONS, Location, SERVER_TYPES};
use super::images::Image;
use super::labels::Labels;
use super::project::Project;
use super::table::Id;
use super::volumes;
use super::wire::{Outcome, Query, Refusal, parse, refuse, require, valid};

/// A page's default size, and the most that hcloud-go asks for at once.
const ACTIONS_PER_CALL: usize = 25;
const GROUPS_PER_PROJECT: usize = 50;

/// The body that creates one of the kinds that are little more than a name.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Simple {
    name: String,
    #[serde(default)]
    labels: Labels,
    #[serde(rename = "type")]
    kind: Option<String>,
    public_key: Option<String>,
}

fn singular(collection: &str) -> &str {
    collection.strip_suffix('s').unwrap_or(collection)
}

impl Project {
    /// `path` has no leading slash or version.
    pub fn answer(&mut self, method: &str, path: &str, query: &Query, body: &Value) -> Outcome {
        let id = |text: &str| text.parse::<Id>().or_else(|_| refuse("not_found", "no such resource"));
        match (method, path.split('/').collect::<Vec<_>>().as_slice()) {
            ("GET", ["actions"]) => {
                let ids = query.all("id").map(id).collect::<Result<Vec<_>, _>>()?;
                valid(!ids.is_empty(), "actions can be listed only by ID")?;
                let actions = ids.into_iter().take(ACTIONS_PER_CALL).flat_map(|id| self.action(id));
                Ok((200, json!({"actions": actions.collect::<Vec<_>>()})))
            }
            ("GET", ["actions", text] | [_, "actions", text]) => Ok((200, json!({"action": self.action(id(text)?)?}))),
            ("GET", [collection]) => query.page(collection, self.all(collection)?),
            ("GET", [collection, text]) => self.one(collection, id(text)?),
            ("POST", [collection]) => self.create(collection, body),
            ("PUT", [collection, text]) => self.update(collection, id(text)?, body),
            ("DELETE", [collection, text]) => self.delete(collection, id(text)?),
            ("POST", [collection, text, "actions", "change_protection"]) => self.protect(collection, id(text)?, body),
            ("POST", ["certificates", text, "actions", "retry"]) => self.retry_certificate(id(text)?),
            ("POST", ["servers", text, "actions", action]) => self.server_action(id(text)?, action, body),
            ("POST", ["networks", text, "actions", action]) => self.network_action(id(text)?, action, body),
            ("POST", ["firewalls", text, "actions", action]) => self.firewall_action(id(text)?, action, body),
            ("POST", ["load_balancers", text, "actions", action]) => self.balancer_action(id(text)?, action, body),
            ("POST", ["volumes", text, "actions", action]) => self.volume_action(id(text)?, action, body),
            _ => refuse("not_found", "no such endpoint"),
        }
    }

    pub fn all(&self, collection: &str) -> Result<Vec<Value>, Refusal> {
        let key = |public_key: &str| json!({"public_key": public_key, "fingerprint": "00:00"});
        Ok(match collection {
            "locations" => LOCATIONS.iter().map(Location::json).collect(),
            "server_types" => SERVER_TYPES.iter().map(|it| self.type_json(it)).collect(),
            "load_balancer_types" => BALANCER_TYPES.iter().map(BalancerType::json).collect(),
            "images" => self.images.iter().map(Image::json).collect(),
            "servers" => self.servers.iter().map(|it| self.server_json(it)).collect(),
            "networks" => self.networks.iter().map(|it| self.network_json(it)).collect(),
            "firewalls" => self.firewalls.iter().map(|it| self.firewall_json(it)).collect(),
            "load_balancers" => self.balancers.iter().map(|it| self.balancer_json(it)).collect(),
            "volumes" => self.volumes.iter().map(volumes::json).collect(),
            "placement_groups" => self.placement_groups.iter().map(|it| self.group_json(it)).collect(),
            "ssh_keys" => self.ssh_keys.iter().map(|it| it.json(key(it))).collect(),
            "certificates" => self.certificates.iter().map(|it| self.certificate_json(it)).collect(),
            _ => return refuse("not_found", "no such endpoint"),
        })
    }

    fn one(&self, collection: &str, id: Id) -> Outcome {
        let kind = singular(collection);
        let found = self.all(collection)?.into_iter().find(|item| item["id"] == id);
        found.map(|item| (200, json!({kind: item}))).ok_or_else(|| super::table::not_found(kind, id))
    }

    fn create(&mut self, collection: &str, body: &Value) -> Outcome {
        match collection {
            "servers" => self.create_server(body),
            "networks" => self.create_network(body),
            "firewalls" => self.create_firewall(body),
            "load_balancers" => self.create_balancer(body),
            "volumes" => self.create_volume(body),
            "certificates" => self.create_certificate(body),
            _ => self.create_simple(collection, parse(body)?),
        }
    }

    fn create_simple(&mut self, collection: &str, simple: Simple) -> Outcome {
        let Simple { name, labels, kind, public_key } = simple;
        let id = self.next_id();
        match (collection, kind.as_deref(), public_key) {
            ("placement_groups", Some("spread"), None) => {
                let has_room = self.placement_groups.iter().count() < GROUPS_PER_PROJECT;
                require(has_room, "resource_limit_exceeded", "placement group limit reached")?;
                self.placement_groups.insert(id, name, labels, ())?;
            }
            ("ssh_keys", None, Some(key)) => {
                require(self.ssh_keys.iter().all(|it| **it != key), "uniqueness_error", "the key already exists")?;
                self.ssh_keys.insert(id, name, labels, key)?;
            }
            _ => return refuse("invalid_input", "these fields make nothing here"),
        }
        let (_, mut reply) = self.one(collection, id)?;
        if collection != "ssh_keys" {
            reply["action"] = Value::Null;
        }
        Ok((201, reply))
    }

    fn update(&mut self, collection: &str, id: Id, body: &Value) -> Outcome {
        match collection {
            "servers" => self.servers.update(id, body),
            "networks" => self.require_idle(("network", id)).and_then(|()| self.networks.update(id, body)),
            "firewalls" => self.firewalls.update(id, body),
            "load_balancers" => self.balancers.update(id, body),
            "volumes" => self.volumes.update(id, body),
            "placement_groups" => self.placement_groups.update(id, body),
            _ => refuse("not_found", "no such endpoint"),
        }?;
        self.one(collection, id)
    }

    fn protect(&mut self, collection: &str, id: Id, body: &Value) -> Outcome {
        let (kind, protected) = match collection {
            "servers" => ("server", &mut self.servers.get_mut(id)?.protected),
            "networks" => ("network", &mut self.networks.get_mut(id)?.protected),
            "load_balancers" => ("load_balancer", &mut self.balancers.get_mut(id)?.protected),
            "volumes" => ("volume", &mut self.volumes.get_mut(id)?.protected),
            _ => return refuse("not_found", "no such endpoint"),
        };
        *protected = parse(&body["delete"])?;
        self.act("change_protection", (kind, id), |_| Ok(()))
    }

    fn delete(&mut self, collection: &str, id: Id) -> Outcome {
        self.one(collection, id)?;
        match collection {
            "servers" => return self.delete_server(id),
            "networks" => {
                self.networks.require_unprotected(id)?;
                self.require_idle(("network", id))?;
                self.remove_network(id)
            }
            "firewalls" => {
                require(self.firewalls.get(id)?.applied_to.is_empty(), "resource_in_use", "it is still applied")?;
                self.firewalls.remove(id)
            }
            "load_balancers" => {
                self.balancers.require_unprotected(id)?;
                self.require_idle(("load_balancer", id))?;
                self.balancers.remove(id);
                let action = self.begin("delete_load_balancer", ("load_balancer", id), |_, _| Ok(()));
                return Ok((200, json!({"action": action})));
            }
            "volumes" => {
                self.volumes.require_unprotected(id)?;
                self.require_idle(("volume", id))?;
                require(self.volumes.get(id)?.server.is_none(), "locked", "the volume is attached to a server")?;
                self.volumes.remove(id)
            }
            "placement_groups" => {
                require(self.group_members(id).is_empty(), "resource_in_use", "the group has servers")?;
                self.placement_groups.remove(id)
            }
            "ssh_keys" => self.ssh_keys.remove(id),
            "certificates" => {
                self.require_unused_certificate(id)?;
                self.certificates.remove(id)
            }
            _ => return refuse("forbidden", "the catalogue cannot be changed"),
        };
        Ok((204, Value::Null))
    }
}
