//! What the API servers' load balancer and those of Services have in common.

use std::net::{Ipv4Addr, Ipv6Addr};

use serde::Deserialize;
use serde_json::{Value, json};

use super::catalogue::{Location, Named};
use super::client::{NOT_FOUND, Resource, unless};
use super::labels::Labels;
use super::network::{Attach, Attachment};
use super::server::Public;
use super::{Hetzner, Id};
use crate::{ErrorKind, Result};

#[derive(Clone, Deserialize)]
pub struct LoadBalancer {
    pub id: Id,
    pub name: String,
    pub labels: Labels,
    pub location: Location,
    pub private_net: Vec<Attachment>,
    pub public_net: PublicNet,
    pub protection: Protection,
    /// Hetzner calls a listener a service.
    #[serde(rename = "services")]
    pub listeners: Vec<Value>,
    pub targets: Vec<Target>,
    load_balancer_type: Named,
    algorithm: Value,
}

#[derive(Clone, Deserialize)]
pub struct PublicNet {
    pub enabled: bool,
    pub ipv4: Public<Ipv4Addr>,
    pub ipv6: Public<Ipv6Addr>,
}

#[derive(Clone, Deserialize)]
pub struct Protection {
    pub delete: bool,
}

/// Every listener of a load balancer has the same targets.
#[derive(Clone, Deserialize)]
pub struct Target {
    server: Option<Reference>,
    #[serde(default)]
    pub use_private_ip: bool,
    health_status: Option<Vec<Value>>,
}

#[derive(Clone, Deserialize)]
struct Reference {
    id: Id,
}

/// All that concerns a load balancer as a whole and that can be changed. `None` leaves a thing as it is.
pub struct Shape {
    pub kind: Option<String>,
    pub algorithm: Option<String>,
    pub is_public: bool,
    pub attach: Option<Attach>,
}

impl Resource for LoadBalancer {
    const NAME: &str = "load_balancer";
}

impl Target {
    /// `None` for an address or a label selector, which we never add.
    pub fn server(&self) -> Option<Id> {
        self.server.as_ref().map(|server| server.id)
    }

    pub fn is_healthy(&self, port: u16) -> bool {
        self.health_status.iter().flatten().any(|it| it["listen_port"] == port && it["status"] == "healthy")
    }
}

pub fn port_of(listener: &Value) -> u16 {
    u16::deserialize(&listener["listen_port"]).unwrap_or_default()
}

impl LoadBalancer {
    pub fn target(&self, server: Id) -> Option<&Target> {
        self.targets.iter().find(|target| target.server() == Some(server))
    }

    pub fn listener(&self, port: u16) -> Option<&Value> {
        self.listeners.iter().find(|listener| port_of(listener) == port)
    }

    pub fn has_certificates(&self) -> bool {
        self.listeners.iter().any(|listener| listener["protocol"] == "https")
    }

    pub fn private_ip(&self) -> Option<Ipv4Addr> {
        self.private_net.first().map(|place| place.ip)
    }

    pub fn lacks_type<'a>(&self, shape: &'a Shape) -> Option<&'a str> {
        shape.kind.as_deref().filter(|kind| self.load_balancer_type.name != *kind)
    }

    pub fn lacks_algorithm<'a>(&self, shape: &'a Shape) -> Option<&'a str> {
        shape.algorithm.as_deref().filter(|algorithm| self.algorithm["type"] != *algorithm)
    }

    /// Whether it has yet to join the network. It can be in only one, and is never taken out of another.
    pub fn must_attach(&self, attach: &Attach) -> Result<bool> {
        match self.private_net.first().map(|place| place.network) {
            Some(other) if other != attach.network => {
                let problem = format!("the load balancer {} is in the network {other}, not the cluster's", self.name);
                Err(ErrorKind::InvalidSpec.with(problem))
            }
            network => Ok(network.is_none()),
        }
    }
}

/// Whether `actual` has all that `wanted` has. The API fills in more.
fn covers(actual: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(key, value)| covers(&actual[key], value)),
        Value::Null => actual.is_null() || actual == "",
        _ => actual == wanted,
    }
}

impl Hetzner {
    /// `place` is the field that says where, and its value. The load balancer has no listeners yet, so it exposes
    /// nothing while it takes its shape.
    pub(super) async fn create_balancer(
        &self,
        name: &str,
        labels: &Labels,
        (field, place): (&str, &str),
        shape: &Shape,
    ) -> Result<LoadBalancer> {
        let mut body = json!({
            "name": name,
            "labels": labels,
            field: place,
            "load_balancer_type": shape.kind.as_deref().unwrap_or("lb11"),
            "algorithm": {"type": shape.algorithm.as_deref().unwrap_or("round_robin")},
        });
        if let Some(network) = shape.attach.and_then(|attach| attach.at_creation()) {
            (body["network"], body["public_interface"]) = (network.into(), shape.is_public.into());
        }
        self.client.reread(self.client.create::<LoadBalancer>(&body).await?.id).await
    }

    pub(super) async fn change(&self, balancer: &LoadBalancer, action: &str, body: Value) -> Result<()> {
        self.client.act::<LoadBalancer>(balancer.id, action, &body).await
    }

    pub(super) async fn reshape(&self, balancer: LoadBalancer, shape: &Shape) -> Result<LoadBalancer> {
        let mut changes = Vec::new();
        changes.extend(balancer.lacks_type(shape).map(|kind| ("change_type", json!({"load_balancer_type": kind}))));
        changes.extend(balancer.lacks_algorithm(shape).map(|kind| ("change_algorithm", json!({"type": kind}))));
        if let Some(attach) = shape.attach
            && balancer.must_attach(&attach)?
        {
            changes.push(("attach_to_network", json!(attach)));
        }
        match (balancer.public_net.enabled, shape.is_public) {
            (false, true) => changes.push(("enable_public_interface", Value::Null)),
            (true, false) => {
                let public = balancer.targets.iter().filter(|target| !target.use_private_ip).filter_map(Target::server);
                changes.extend(public.map(|server| ("remove_target", target(server))));
                changes.push(("disable_public_interface", Value::Null));
            }
            _ => {}
        }
        if changes.is_empty() {
            return Ok(balancer);
        }
        for (action, body) in changes {
            self.change(&balancer, action, body).await?;
        }
        self.client.reread(balancer.id).await
    }

    pub(super) async fn put_listener(&self, balancer: &LoadBalancer, wanted: &Value) -> Result<()> {
        match balancer.listener(port_of(wanted)) {
            Some(actual) if covers(actual, wanted) => Ok(()),
            Some(_) => self.change(balancer, "update_service", wanted.clone()).await,
            None => self.change(balancer, "add_service", wanted.clone()).await,
        }
    }

    pub(super) async fn remove_listener(&self, balancer: &LoadBalancer, port: u16) -> Result<()> {
        match balancer.listener(port) {
            Some(_) => unless(NOT_FOUND, self.change(balancer, "delete_service", json!({"listen_port": port})).await),
            None => Ok(()),
        }
    }

    pub(super) async fn add_target(&self, balancer: &LoadBalancer, server: Id, use_private_ip: bool) -> Result<()> {
        let mut body = target(server);
        body["use_private_ip"] = use_private_ip.into();
        unless("target_already_defined", self.change(balancer, "add_target", body).await)
    }

    pub(super) async fn remove_target(&self, balancer: &LoadBalancer, server: Id) -> Result<()> {
        match balancer.target(server) {
            Some(_) => unless(NOT_FOUND, self.change(balancer, "remove_target", target(server)).await),
            None => Ok(()),
        }
    }
}

fn target(server: Id) -> Value {
    json!({"type": "server", "server": {"id": server}})
}
