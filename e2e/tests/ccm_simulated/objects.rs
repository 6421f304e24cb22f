//! Nodes and Services as kubelets and users make them, and what has come of them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use capstan_cloud::Instance;
use capstan_lab::kubectl::{items, text};
use capstan_lab::processes::Api;
use capstan_simulators::world::{Listener, LoadBalancer, World};
use serde_json::{Value, json};

pub const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// A new Ready Node.
pub fn node(name: &str, provider_id: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": name},
        "spec": {"providerID": provider_id, "taints": [{"key": UNINITIALIZED, "effect": "NoSchedule"}]},
        "status": readiness(true),
    })
}

pub fn node_of(instance: &Instance) -> Value {
    node(&instance.machine, &instance.provider_id)
}

pub fn readiness(is_ready: bool) -> Value {
    json!({"conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "Unknown" }}]})
}

pub fn with(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

pub fn service(name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": name},
        "spec": {"type": "LoadBalancer", "ports": ports(&[80])},
    })
}

pub fn ports(numbers: &[u16]) -> Value {
    numbers.iter().map(|port| json!({"name": format!("p{port}"), "port": port})).collect()
}

pub fn has_taint(node: &Value, key: &str) -> bool {
    items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == key)
}

pub fn events(api: &Api, object: &Value) -> Result<Vec<Value>> {
    let path = format!("/api/v1/events?fieldSelector=involvedObject.uid={}", text(&object["metadata"]["uid"]));
    Ok(items(&api.request("GET", &path, None)?.ok()?["items"]).to_vec())
}

/// Fails unless the object has an event whose type, reason and message, with spaces between them, hold each of `words`.
pub fn require_event(api: &Api, object: &Value, words: &[&str]) -> Result<String> {
    let line = |event: &Value| ["type", "reason", "message"].map(|field| text(&event[field])).join(" ");
    let lines = Vec::from_iter(events(api, object)?.iter().map(line));
    let found = lines.iter().find(|line| words.iter().all(|word| line.contains(word)));
    found.cloned().with_context(|| format!("no event has {words:?}, among {lines:#?}"))
}

/// The load balancer at the address that the Service's status gives.
pub fn balancer(api: &Api, world: &World, name: &str) -> Result<LoadBalancer> {
    let service = api.get("Service", name)?;
    let ingress = items(&service["status"]["loadBalancer"]["ingress"]);
    let is_given = |address: String| ingress.iter().any(|entry| entry["ip"] == address || entry["hostname"] == address);
    let found = world.load_balancers.iter().find(|balancer| is_given(balancer.address.to_string()));
    found.cloned().with_context(|| {
        let told = require_event(api, &service, &["Warning"]).unwrap_or_default();
        format!("no load balancer is at {ingress:?}. {told}")
    })
}

pub fn listener(balancer: &LoadBalancer, port: u16) -> Result<Listener> {
    let found = balancer.listeners.iter().find(|listener| listener.port == port);
    found.cloned().with_context(|| format!("nothing listens on {port}: {balancer:?}"))
}

/// Fails unless each of the Service's TCP ports leads to its node port on exactly these instances.
pub fn require_served(api: &Api, world: &World, name: &str, instances: &[Instance]) -> Result<LoadBalancer> {
    let (service, balancer) = (api.get("Service", name)?, balancer(api, world, name)?);
    for port in items(&service["spec"]["ports"]).iter().filter(|port| port["protocol"] == "TCP") {
        let [port, node_port] = ["port", "nodePort"].map(|field| serde_json::from_value::<u16>(port[field].clone()));
        let (listener, node_port) = (listener(&balancer, port?)?, node_port?);
        let found = BTreeSet::from_iter(listener.targets.iter().map(|target| (&target.provider_id, target.port)));
        let wanted = BTreeSet::from_iter(instances.iter().map(|instance| (&instance.provider_id, node_port)));
        ensure!(found == wanted, "the targets are {found:?}, not {wanted:?}");
    }
    Ok(balancer)
}

pub fn require_gone(api: &Api, kind: &str, name: &str) -> Result<()> {
    ensure!(api.find(kind, name)?.is_none(), "the {kind} {name} is still there");
    Ok(())
}
