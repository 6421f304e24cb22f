//! The node controller: gives each new Node its provider ID, zone and addresses.

use std::sync::Arc;

use anyhow::Result;
use capstan_api::meta::Meta;
use capstan_cloud::Instance;
use capstan_runtime::Cache;
use k8s_openapi::api::core::v1::{Node, NodeAddress};

use crate::matching::{self, PROVIDED_NODE_IP, provider_id};
use crate::{Refusal, Report};

const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const ZONE_LABELS: [&str; 2] = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];

/// Whether [`sync`] has anything to do for this Node.
pub fn needs_work(node: &Node) -> bool {
    is_uninitialized(node) || provider_id(node).is_none() || !has_addresses(node)
}

pub async fn sync(cache: &Cache<Node>, nodes: &[Arc<Node>], instances: &[Instance], report: &mut Report) {
    for (node, wanted) in plan(nodes, instances) {
        match wanted {
            Ok(wanted) => report.errors.extend(write(cache, node, wanted).await.err()),
            Err(refusal) => report.refusals.push((node.name().to_owned(), refusal)),
        }
    }
}

/// Addresses go first, so that no pod is scheduled to a Node without them.
async fn write(cache: &Cache<Node>, node: &Arc<Node>, wanted: Node) -> Result<()> {
    let node = cache.edit_shared_status(node, |node| node.status = wanted.status).await?;
    cache.edit(&node, |node| (node.spec, node.metadata.labels) = (wanted.spec, wanted.metadata.labels)).await?;
    tracing::info!(node = node.name(), "initialized a Node");
    Ok(())
}

/// What each Node that needs work should become.
pub(crate) fn plan<'a>(
    nodes: &'a [Arc<Node>],
    instances: &'a [Instance],
) -> Vec<(&'a Arc<Node>, Result<Node, Refusal>)> {
    let pending = matching::pair(nodes, instances).into_iter().filter(|(node, _)| needs_work(node));
    pending.map(|(node, instance)| (node, instance.and_then(|instance| initialized(node, instance)))).collect()
}

fn initialized(node: &Node, instance: &Instance) -> Result<Node, Refusal> {
    let is_instances = |provided: &str| provided.split(',').any(|address| address.parse() == Ok(instance.internal_ip));
    let mut wanted = node.clone();
    // A kubelet that expects no cloud controller keeps its addresses itself, and would undo ours.
    if is_uninitialized(node) || !has_addresses(node) {
        if !node.annotation(PROVIDED_NODE_IP).is_none_or(is_instances) {
            return Err(Refusal::ForeignAddress);
        }
        let addresses = [("InternalIP", instance.internal_ip.to_string()), ("Hostname", instance.hostname.clone())];
        let addresses = addresses.map(|(type_, address)| NodeAddress { type_: type_.to_owned(), address });
        wanted.status.get_or_insert_default().addresses = Some(addresses.into());
    }
    if let Some(zone) = &instance.failure_domain {
        wanted.metadata.labels.get_or_insert_default().extend(ZONE_LABELS.map(|key| (key.to_owned(), zone.clone())));
    }
    let spec = wanted.spec.get_or_insert_default();
    spec.provider_id = Some(instance.provider_id.clone());
    spec.taints.iter_mut().for_each(|taints| taints.retain(|taint| taint.key != UNINITIALIZED));
    Ok(wanted)
}

fn is_uninitialized(node: &Node) -> bool {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).any(|taint| taint.key == UNINITIALIZED)
}

fn has_addresses(node: &Node) -> bool {
    node.status.as_ref().and_then(|status| status.addresses.as_ref()).is_some_and(|addresses| !addresses.is_empty())
}
