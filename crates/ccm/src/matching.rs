//! Which instance each Node is.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use capstan_api::meta::Meta;
use capstan_cloud::Instance;
use k8s_openapi::api::core::v1::{Node, NodeAddress};
use kube::Resource;

use crate::Refusal;

pub const PROVIDED_NODE_IP: &str = "alpha.kubernetes.io/provided-node-ip";

pub type Pair<'a> = (&'a Arc<Node>, Result<&'a Instance, Refusal>);
/// [`capstan_cloud::Backend::parse_provider_id`].
pub type ProviderIds<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Every Node with its instance. Those with a provider ID choose first, then the oldest.
pub fn pair<'a>(nodes: &'a [Arc<Node>], instances: &'a [Instance], parse: ProviderIds<'_>) -> Vec<Pair<'a>> {
    let by_id: BTreeMap<_, _> = instances.iter().map(|instance| (&instance.provider_id, instance)).collect();
    let mut nodes: Vec<_> = nodes.iter().collect();
    nodes.sort_by_key(|node| (provider_id(node).is_none(), &node.metadata.creation_timestamp, node.name()));
    let mut holders = BTreeMap::new();
    let mut claim = |node: &'a Node| {
        let instance = match provider_id(node) {
            Some(id) => *by_id.get(&parse(id).ok_or(Refusal::UnknownProviderId)?).ok_or(Refusal::NoInstance)?,
            None => recognize(node, instances)?,
        };
        let holder = *holders.entry(&instance.provider_id).or_insert(node.name());
        if holder == node.name() { Ok(instance) } else { Err(Refusal::InstanceTaken(holder.to_owned())) }
    };
    nodes.into_iter().map(|node| (node, claim(node))).collect()
}

/// The address serves where the kubeadm configuration gives Nodes names of its own. Both can repeat in an account
/// with several networks, and a provider ID can never be corrected, so there is no guessing.
fn recognize<'a>(node: &Node, instances: &'a [Instance]) -> Result<&'a Instance, Refusal> {
    let provided = node.annotation(PROVIDED_NODE_IP).into_iter().flat_map(|list| list.split(','));
    let claimed = provided.chain(addresses(node).iter().map(|entry| entry.address.as_str()));
    let claimed: Vec<IpAddr> = claimed.filter_map(|address| address.parse().ok()).collect();
    let has_address = |instance: &&Instance| ips(instance).any(|ip| claimed.contains(&ip));
    let namesakes: Vec<_> = instances.iter().filter(|instance| is_called(instance, node.name())).collect();
    let found = match namesakes[..] {
        [only] => return Ok(only),
        [] => Vec::from_iter(instances.iter().filter(has_address)),
        _ => namesakes.iter().copied().filter(has_address).collect(),
    };
    match found[..] {
        [only] => Ok(only),
        [] if namesakes.is_empty() => Err(Refusal::NoInstance),
        _ => Err(Refusal::SeveralInstances),
    }
}

/// A kubelet writes its host name in lower case, and with or without the domain.
pub fn is_called(instance: &Instance, name: &str) -> bool {
    let short = instance.hostname.split('.').next().unwrap_or_default();
    !name.is_empty() && (instance.hostname.eq_ignore_ascii_case(name) || short.eq_ignore_ascii_case(name))
}

pub fn ips(instance: &Instance) -> impl Iterator<Item = IpAddr> {
    instance.internal_ip.iter().chain(&instance.external_ips).copied()
}

pub fn provider_id(node: &Node) -> Option<&str> {
    node.spec.as_ref()?.provider_id.as_deref().filter(|id| !id.is_empty())
}

pub fn addresses(node: &Node) -> &[NodeAddress] {
    node.status.as_ref().and_then(|status| status.addresses.as_deref()).unwrap_or_default()
}

pub fn condition<'a>(node: &'a Node, type_: &str) -> Option<&'a str> {
    let mut conditions = node.status.as_ref()?.conditions.iter().flatten();
    conditions.find(|condition| condition.type_ == type_).map(|condition| condition.status.as_str())
}

pub fn is_ready(node: &Node) -> bool {
    condition(node, "Ready") == Some("True")
}

pub fn has_taint(node: &Node, key: &str) -> bool {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).any(|taint| taint.key == key)
}

pub fn remove_taint(node: &mut Node, key: &str) {
    let taints = node.spec.as_mut().and_then(|spec| spec.taints.as_mut());
    taints.into_iter().for_each(|taints| taints.retain(|taint| taint.key != key));
}

pub fn uid(object: &impl Resource) -> &str {
    object.meta().uid.as_deref().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{instances, node, parse};

    fn paired(nodes: &[Arc<Node>], instances: &[Instance]) -> Vec<Result<String, Refusal>> {
        let pairs = pair(nodes, instances, &parse).into_iter();
        pairs.map(|(_, instance)| instance.map(|instance| instance.provider_id.clone())).collect()
    }

    #[test]
    fn a_provider_id_is_all_that_counts_once_there_is_one() {
        for (id, expected) in [
            ("cloud:///b", Ok("cloud:///b".into())),
            ("old-cloud://b", Ok("cloud:///b".into())),
            ("cloud:///z", Err(Refusal::NoInstance)),
            ("metal://a", Err(Refusal::UnknownProviderId)),
        ] {
            assert_eq!(paired(&[node("a", json!({"spec": {"providerID": id}}))], &instances()), [expected]);
        }
    }

    #[test]
    fn an_instance_has_one_node() {
        let nodes = [node("a", json!({})), node("z", json!({"spec": {"providerID": "cloud:///a"}}))];
        assert_eq!(paired(&nodes, &instances()), [Ok("cloud:///a".into()), Err(Refusal::InstanceTaken("z".into()))]);
    }

    #[test]
    fn a_name_or_address_that_two_instances_have_is_not_guessed_at() {
        let at = |name, address| node(name, json!({"metadata": {"annotations": {PROVIDED_NODE_IP: address}}}));
        let mut namesakes = instances();
        namesakes[1].hostname = "A.example".into();
        assert_eq!(paired(&[node("a", json!({}))], &namesakes), [Err(Refusal::SeveralInstances)]);
        assert_eq!(paired(&[at("a", "10.89.0.4")], &namesakes), [Ok("cloud:///b".into())]);

        let mut twins = instances();
        assert_eq!(paired(&[at("renamed", "10.89.0.3")], &twins), [Ok("cloud:///a".into())]);
        twins[1].internal_ip = twins[0].internal_ip;
        assert_eq!(paired(&[at("renamed", "10.89.0.3")], &twins), [Err(Refusal::SeveralInstances)]);
        assert_eq!(paired(&[at("stranger", "10.89.0.9")], &twins), [Err(Refusal::NoInstance)]);
    }
}
