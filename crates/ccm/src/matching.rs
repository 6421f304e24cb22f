//! Which instance each Node is.

use std::collections::BTreeMap;
use std::sync::Arc;

use capstan_api::meta::Meta;
use capstan_cloud::Instance;
use k8s_openapi::api::core::v1::Node;

use crate::Refusal;

pub const PROVIDED_NODE_IP: &str = "alpha.kubernetes.io/provided-node-ip";

pub fn provider_id(node: &Node) -> Option<&str> {
    node.spec.as_ref()?.provider_id.as_deref().filter(|id| !id.is_empty())
}

/// Every Node with its instance. Those with a provider ID choose first, then the oldest.
pub fn pair<'a>(
    nodes: &'a [Arc<Node>],
    instances: &'a [Instance],
) -> Vec<(&'a Arc<Node>, Result<&'a Instance, Refusal>)> {
    let mut nodes: Vec<_> = nodes.iter().collect();
    nodes.sort_by_key(|node| (provider_id(node).is_none(), &node.metadata.creation_timestamp, node.name()));
    let mut holders = BTreeMap::new();
    let mut claim = |node: &'a Node| {
        let instance = find(node, instances).ok_or(Refusal::NoInstance)?;
        let holder = *holders.entry(&instance.provider_id).or_insert(node.name());
        if holder == node.name() { Ok(instance) } else { Err(Refusal::InstanceTaken(holder.to_owned())) }
    };
    nodes.into_iter().map(|node| (node, claim(node))).collect()
}

/// The address serves where the kubeadm configuration gives Nodes names of its own.
fn find<'a>(node: &Node, instances: &'a [Instance]) -> Option<&'a Instance> {
    if let Some(id) = provider_id(node) {
        return instances.iter().find(|instance| instance.provider_id == id);
    }
    let reported = || node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    let has_address = |instance: &&Instance| {
        let provided = node.annotation(PROVIDED_NODE_IP).into_iter().flat_map(|list| list.split(','));
        let mut addresses = provided.chain(reported().map(|entry| entry.address.as_str()));
        addresses.any(|address| address.parse() == Ok(instance.internal_ip))
    };
    instances.iter().find(|instance| instance.hostname == node.name()).or_else(|| instances.iter().find(has_address))
}
