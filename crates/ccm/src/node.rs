//! The node controller: gives each new Node its provider ID, labels and addresses, and keeps the addresses current.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use capstan_api::meta::{Meta, is_label_value, is_qualified_name};
use capstan_cloud::Instance;
use k8s_openapi::api::core::v1::{Node, NodeAddress};

use crate::Refusal;
use crate::matching::{self, PROVIDED_NODE_IP, has_taint, is_called, provider_id, uid};
use crate::node_lane::Pass;

const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
/// Each with its older twin.
const INSTANCE_TYPE: [&str; 2] = ["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"];
const ZONE: [&str; 2] = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];
const REGION: [&str; 2] = ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"];

/// By Node UID, the cloud's addresses as last acted on. A kubelet that expects no cloud controller keeps its
/// addresses itself and undoes ours, so a Node is given each list only once.
#[derive(Default)]
pub struct NodeController(HashMap<String, Vec<NodeAddress>>);

impl NodeController {
    pub async fn sync(&mut self, pass: &mut Pass<'_>) {
        let mut before = std::mem::take(&mut self.0);
        for (node, instance) in pass.pairs {
            let given = before.remove(uid(&***node));
            let instance = match instance {
                Ok(instance) => instance,
                Err(refusal) if is_new(node) => {
                    pass.refuse(node, refusal.clone());
                    continue;
                }
                Err(_) => continue,
            };
            let node = &pass.newest(node);
            match plan(node, instance, given.as_deref()) {
                Ok(wanted) => match write(pass, node, wanted).await {
                    Ok(()) => self.0.extend(addresses(node, instance).ok().map(|now| (uid(&**node).to_owned(), now))),
                    Err(error) => pass.errors.push(error),
                },
                Err(refusal) => pass.refuse(node, refusal),
            }
        }
    }
}

/// Addresses go first, so that no pod is scheduled to a Node without them.
async fn write(pass: &Pass<'_>, node: &Arc<Node>, wanted: Node) -> Result<()> {
    let cache = &pass.manager.watches.nodes;
    let addressed = cache.edit_shared_status(node, |node| node.status = wanted.status).await?;
    cache.edit(&addressed, |node| (node.spec, node.metadata.labels) = (wanted.spec, wanted.metadata.labels)).await?;
    if is_new(node) {
        pass.manager.events.normal(&**node, "Synced", format!("Node {} has its instance's details", node.name()));
    }
    Ok(())
}

fn is_new(node: &Node) -> bool {
    has_taint(node, UNINITIALIZED) || provider_id(node).is_none()
}

/// What the Node should become. `given` are the addresses that it was last given.
fn plan(node: &Node, instance: &Instance, given: Option<&[NodeAddress]>) -> Result<Node, Refusal> {
    let mut wanted = node.clone();
    let needs_addresses = has_taint(node, UNINITIALIZED) || matching::addresses(node).is_empty();
    let new_addresses = match addresses(node, instance) {
        addresses if needs_addresses => Some(addresses?),
        Ok(addresses) if !is_new(node) && given != Some(&addresses) => Some(addresses),
        _ => None,
    };
    if let Some(addresses) = new_addresses {
        wanted.status.get_or_insert_default().addresses = Some(addresses);
    }
    let mut labels = node.metadata.labels.clone().unwrap_or_default();
    if is_new(node) {
        add_labels(&mut labels, instance);
        let id = provider_id(node).unwrap_or(&instance.provider_id);
        wanted.spec.get_or_insert_default().provider_id = Some(id.to_owned());
        matching::remove_taint(&mut wanted, UNINITIALIZED);
    }
    for [current, older] in [INSTANCE_TYPE, ZONE, REGION] {
        if let Some(value) = labels.get(older) {
            labels.insert(current.to_owned(), value.clone());
        }
    }
    wanted.metadata.labels = Some(labels).filter(|labels| !labels.is_empty());
    Ok(wanted)
}

/// A value that the API server would refuse is left out, or the Node would stay tainted for ever.
fn add_labels(labels: &mut BTreeMap<String, String>, instance: &Instance) {
    let usual =
        [(INSTANCE_TYPE, &instance.instance_type), (ZONE, &instance.failure_domain), (REGION, &instance.region)];
    for (keys, value) in usual {
        let value = instance.labels.get(keys[0]).or(value.as_ref());
        if let Some(value) = value.filter(|value| !value.is_empty() && is_label_value(value)) {
            labels.extend(keys.map(|key| (key.to_owned(), value.clone())));
        }
    }
    for (key, value) in &instance.labels {
        let domain = format!(".{}", key.split_once('/').unwrap_or_default().0);
        let is_reserved = domain.ends_with(".kubernetes.io") || domain.ends_with(".k8s.io");
        if !is_reserved && is_qualified_name(key) && is_label_value(value) {
            labels.entry(key.clone()).or_insert_with(|| value.clone());
        }
    }
}

/// Those that the kubelet chose with `--node-ip` go first, and replace the others of their type.
fn addresses(node: &Node, instance: &Instance) -> Result<Vec<NodeAddress>, Refusal> {
    let internal = instance.internal_ip.iter().map(|ip| ("InternalIP", *ip));
    let known: Vec<_> = internal.chain(instance.external_ips.iter().map(|ip| ("ExternalIP", *ip))).collect();
    if known.is_empty() {
        return Err(Refusal::NoAddress);
    }
    let mut chosen: Vec<(&str, IpAddr)> = Vec::new();
    if let Some(provided) = node.annotation(PROVIDED_NODE_IP) {
        for provided in provided.split(',') {
            let provided: IpAddr = provided.parse().map_err(|_| Refusal::ForeignAddress)?;
            let matches = Vec::from_iter(known.iter().filter(|(_, ip)| *ip == provided));
            // Half of a dual-stack pair may be of a family that the cloud knows nothing about.
            if matches.is_empty() && known.iter().any(|(_, ip)| ip.is_ipv4() == provided.is_ipv4()) {
                return Err(Refusal::ForeignAddress);
            }
            chosen.extend(matches.into_iter().copied());
        }
        if chosen.is_empty() {
            return Err(Refusal::ForeignAddress);
        }
    }
    let others = known.iter().filter(|(type_, _)| chosen.iter().all(|(taken, _)| taken != type_));
    let entry = |type_: &str, address: String| NodeAddress { type_: type_.to_owned(), address };
    let ips = chosen.iter().chain(others).map(|(type_, ip)| entry(type_, ip.to_string()));
    let hostname = match instance.hostname.as_str() {
        "" => matching::addresses(node).iter().find(|entry| entry.type_ == "Hostname").cloned(),
        _ if is_called(instance, node.name()) => Some(entry("Hostname", node.name().to_owned())),
        hostname => Some(entry("Hostname", hostname.to_owned())),
    };
    let resolvable = instance.internal_dns.clone().map(|name| entry("InternalDNS", name));
    Ok(ips.chain(resolvable).chain(hostname).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{instances, node};

    fn tainted(metadata: Value) -> Arc<Node> {
        let taints = json!([{"key": UNINITIALIZED, "effect": "NoSchedule"}, {"key": "other", "effect": "NoSchedule"}]);
        node("a", json!({"metadata": metadata, "spec": {"taints": taints}}))
    }

    fn listed(node: &Node) -> String {
        let entries = matching::addresses(node).iter().map(|entry| format!("{}={}", entry.type_, entry.address));
        Vec::from_iter(entries).join(" ")
    }

    #[test]
    fn a_new_node_is_initialized_once() {
        let wanted = plan(&tainted(json!({})), &instances()[0], None).unwrap();
        let spec = json!({"providerID": "cloud:///a", "taints": [{"key": "other", "effect": "NoSchedule"}]});
        assert_eq!(json!(wanted.spec), spec);
        assert_eq!(listed(&wanted), "InternalIP=10.89.0.3 ExternalIP=192.0.2.3 Hostname=a");
        let moved = Instance { failure_domain: Some("west".into()), ..instances().remove(0) };
        assert_eq!(plan(&wanted, &moved, None), Ok(wanted));
    }

    #[test]
    fn a_name_that_the_cloud_resolves_is_listed() {
        let instance = Instance { internal_dns: Some("a.internal".into()), ..instances().remove(0) };
        let wanted = plan(&tainted(json!({})), &instance, None).unwrap();
        assert_eq!(listed(&wanted), "InternalIP=10.89.0.3 ExternalIP=192.0.2.3 InternalDNS=a.internal Hostname=a");
    }

    #[test]
    fn a_provider_id_keeps_its_spelling() {
        let mut node = Node::clone(&tainted(json!({})));
        node.spec.get_or_insert_default().provider_id = Some("old-cloud://a".into());
        assert_eq!(provider_id(&plan(&node, &instances()[0], None).unwrap()), Some("old-cloud://a"));
    }

    #[test]
    fn labels_come_with_their_twins_and_the_clouds_own_replace_nothing() {
        let extra = [(ZONE[0], "east-dc1"), ("a.example/new", "1"), ("mine", "2"), ("x.k8s.io/y", "3"), ("z", "a b")];
        let instance = Instance {
            failure_domain: Some("east".into()),
            region: Some("europe".into()),
            instance_type: Some("Not A Label".into()),
            labels: extra.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
            ..instances().remove(0)
        };
        let wanted = plan(&tainted(json!({"labels": {"mine": "kept"}})), &instance, None).unwrap();
        let expected = json!({
            ZONE[0]: "east-dc1", ZONE[1]: "east-dc1", REGION[0]: "europe", REGION[1]: "europe",
            "a.example/new": "1", "mine": "kept",
        });
        assert_eq!(json!(wanted.metadata.labels), expected);
    }

    #[test]
    fn an_older_label_is_copied_to_its_twin() {
        let fields = json!({"metadata": {"labels": {ZONE[1]: "west"}}, "spec": {"providerID": "cloud:///a"}});
        assert_eq!(plan(&node("a", fields), &instances()[0], None).unwrap().label(ZONE[0]), Some("west"));
    }

    #[test]
    fn the_kubelets_choice_of_address_must_be_the_instances() {
        let mut instance = instances().remove(0);
        instance.external_ips.push([192, 0, 2, 9].into());
        for (provided, expected) in [
            ("192.0.2.9", Some("ExternalIP=192.0.2.9 InternalIP=10.89.0.3 Hostname=a")),
            ("fd00::1,192.0.2.3", Some("ExternalIP=192.0.2.3 InternalIP=10.89.0.3 Hostname=a")),
            ("10.89.0.9", None),
            ("fd00::1", None),
            ("nonsense", None),
        ] {
            let wanted = plan(&tainted(json!({"annotations": {PROVIDED_NODE_IP: provided}})), &instance, None);
            assert_eq!(wanted.map(|node| listed(&node)), expected.map(Into::into).ok_or(Refusal::ForeignAddress));
        }
    }

    #[test]
    fn addresses_follow_the_cloud_without_a_fight_with_the_kubelet() {
        let status = json!({"addresses": [{"type": "InternalIP", "address": "10.89.0.3"}]});
        let mut instance = instances().remove(0);
        let settled = plan(&node("a", json!({"status": status})), &instance, None).unwrap();
        assert_eq!((provider_id(&settled), &*listed(&settled)), (Some("cloud:///a"), "InternalIP=10.89.0.3"));
        let given = addresses(&settled, &instance).unwrap();
        assert_eq!(plan(&settled, &instance, Some(&given)).as_ref(), Ok(&settled));

        instance.external_ips.clear();
        assert_eq!(listed(&plan(&settled, &instance, Some(&given)).unwrap()), "InternalIP=10.89.0.3 Hostname=a");
        instance.internal_ip = None;
        assert_eq!(plan(&settled, &instance, Some(&given)).as_ref(), Ok(&settled));
        assert_eq!(plan(&tainted(json!({})), &instance, None), Err(Refusal::NoAddress));
    }
}
