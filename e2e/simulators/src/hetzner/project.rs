//! One project's resources, and the actions that change them after a while.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::balancers::Balancer;
use super::certificates::Certificate;
use super::firewalls::Firewall;
use super::images::Image;
use super::networks::Network;
use super::servers::Server;
use super::table::{Id, LONG_AGO, Table, not_found};
use super::volumes::Volume;
use super::wire::{Outcome, Refusal, refuse};
use crate::Host;

const ACTION_TIME: Duration = Duration::from_millis(30);
pub const START: &str = "start_server";

pub struct Project {
    pub servers: Table<Server>,
    pub networks: Table<Network>,
    pub firewalls: Table<Firewall>,
    pub balancers: Table<Balancer>,
    pub volumes: Table<Volume>,
    pub placement_groups: Table<()>,
    /// Each holds its public key.
    pub ssh_keys: Table<String>,
    pub certificates: Table<Certificate>,
    pub images: Vec<Image>,
    pub host: Arc<Host>,
    /// The next action with one of these commands is accepted, and then fails with this code.
    pub doomed: BTreeMap<String, String>,
    /// The names of server types.
    pub sold_out: BTreeSet<String>,
    actions: BTreeMap<Id, Action>,
    last_id: Id,
}

/// Applies an action as it ends, given whether it succeeded.
type Effect = Box<dyn FnOnce(&mut Project, bool) -> Result<(), Refusal> + Send>;

struct Action {
    command: &'static str,
    resource: (&'static str, Id),
    due: Instant,
    /// Taken when it ends.
    effect: Option<Effect>,
    error: Option<String>,
}

impl Project {
    pub fn new(host: Arc<Host>) -> Self {
        Self {
            servers: Table::new("server"),
            networks: Table::new("network"),
            firewalls: Table::new("firewall"),
            balancers: Table::new("load_balancer"),
            volumes: Table::new("volume"),
            placement_groups: Table::new("placement_group"),
            ssh_keys: Table::new("ssh_key"),
            certificates: Table::new("certificate"),
            images: Image::stock(),
            host,
            doomed: BTreeMap::new(),
            sold_out: BTreeSet::new(),
            actions: BTreeMap::new(),
            // Real IDs no longer fit in 32 bits.
            last_id: 5_000_000_000,
        }
    }

    pub fn next_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }

    /// Starts an action, which follows those that the resource already has.
    pub fn begin(
        &mut self,
        command: &'static str,
        resource: (&'static str, Id),
        effect: impl FnOnce(&mut Self, bool) -> Result<(), Refusal> + Send + 'static,
    ) -> Value {
        let start = self.running(resource).map(|action| action.due).max().unwrap_or_else(Instant::now);
        let due = start + ACTION_TIME;
        let (id, action) =
            (self.next_id(), Action { command, resource, due, effect: Some(Box::new(effect)), error: None });
        let json = action.json(id);
        self.actions.insert(id, action);
        json
    }

    /// Answers a call with an action that changes nothing unless it succeeds.
    pub fn act(
        &mut self,
        command: &'static str,
        resource: (&'static str, Id),
        effect: impl FnOnce(&mut Self) -> Result<(), Refusal> + Send + 'static,
    ) -> Outcome {
        let effect = move |project: &mut Self, succeeded| if succeeded { effect(project) } else { Ok(()) };
        Ok((201, json!({"action": self.begin(command, resource, effect)})))
    }

    /// Ends every action that is not held.
    pub fn settle(&mut self) {
        self.advance(Instant::now() + Duration::from_secs(60));
    }

    /// Ends the actions whose time has come.
    pub fn advance(&mut self, now: Instant) {
        let due = self.actions.iter().filter(|(_, action)| action.effect.is_some() && action.due <= now);
        let due = due.filter(|(_, action)| action.command != START || !self.host.calls().starts_are_held());
        let mut due: Vec<_> = due.map(|(id, action)| (action.due, *id, action.command)).collect();
        due.sort_unstable();
        for (_, id, command) in due {
            let Some(effect) = self.actions.get_mut(&id).and_then(|action| action.effect.take()) else { continue };
            let doom = self.doomed.remove(command);
            let error = effect(self, doom.is_none()).err().map(|refusal| refusal.code.to_owned());
            self.actions.entry(id).and_modify(|action| action.error = doom.or(error));
        }
    }

    fn running(&self, resource: (&'static str, Id)) -> impl Iterator<Item = &Action> {
        self.actions.values().filter(move |action| action.resource == resource && action.effect.is_some())
    }

    /// The commands that are under way on a resource.
    pub fn commands(&self, resource: (&'static str, Id)) -> impl Iterator<Item = &'static str> {
        self.running(resource).map(|action| action.command)
    }

    pub fn public_address(&self) -> Result<Ipv4Addr, Refusal> {
        self.host.public_address().or_else(|error| refuse("resource_limit_exceeded", error.to_string()))
    }

    pub fn require_idle(&self, resource: (&'static str, Id)) -> Result<(), Refusal> {
        match resource {
            _ if self.running(resource).next().is_none() => Ok(()),
            ("network" | "firewall", _) => refuse("conflict", "the resource is being changed, please retry"),
            (kind, _) => refuse("locked", format!("there is already an action running on this {kind}")),
        }
    }

    pub fn action(&self, id: Id) -> Result<Value, Refusal> {
        self.actions.get(&id).map(|action| action.json(id)).ok_or_else(|| not_found("action", id))
    }
}

/// The documentation range, with a /64 for each resource.
pub fn ipv6_prefix(id: Id) -> Ipv6Addr {
    Ipv6Addr::new(0x2001, 0xdb8, (id >> 16) as u16, id as u16, 0, 0, 0, 0)
}

impl Action {
    fn json(&self, id: Id) -> Value {
        let has_ended = self.effect.is_none();
        json!({
            "id": id,
            "command": self.command,
            "status": if !has_ended { "running" } else if self.error.is_some() { "error" } else { "success" },
            "progress": if has_ended { 100 } else { 0 },
            "started": LONG_AGO,
            "finished": has_ended.then_some(LONG_AGO),
            "resources": [{"type": self.resource.0, "id": self.resource.1}],
            "error": self.error.as_ref().map(|code| json!({"code": code, "message": "the action failed"})),
        })
    }
}
