//! The workload cluster: what is watched there, and what is changed.

pub mod addons;
mod corefile;
pub mod endpoint;
pub mod etcd;
pub mod evictions;
pub mod expiry;
pub mod kubeadm;
pub mod nodes;
mod pages;
pub mod trust;
pub mod tunnel;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use capstan_api::meta::Meta;
pub use capstan_client::within;
use capstan_runtime::{Cache, CacheOptions, Connection, Trouble};
use k8s_openapi::api::core::v1::{Node, NodeCondition, NodeStatus, Pod};
use kube::Client;
use tokio::time::Instant;

use capstan_planner as plan;

const SYSTEM_NAMESPACE: &str = "kube-system";
const STATIC_POD_LABEL: &str = "tier=control-plane";
const FIRST_LIST: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(10);

/// A connection, with watches on the control plane's Nodes and static pods.
pub struct Watched {
    pub client: Client,
    nodes: Cache<Node>,
    pods: Cache<Pod>,
    started: Instant,
}

impl Watched {
    /// Calls `wake` on each change that could alter a plan.
    pub fn start(connection: &Connection, wake: impl Fn() + Clone + Send + Sync + 'static) -> Self {
        let nodes = connection.cache(CacheOptions::labelled(plan::CONTROL_PLANE_ROLE).trimmed(trim_node));
        let pods =
            connection.cache(CacheOptions::labelled(STATIC_POD_LABEL).within(SYSTEM_NAMESPACE).trimmed(trim_pod));
        nodes.on_health_change(wake.clone());
        pods.on_health_change(wake.clone());
        let wake_for_node = wake.clone();
        nodes.on_change(move |old, new| {
            let view = |node: &Node| plan::Node::new(node, |_| None::<Pod>);
            if old.map(view) != new.map(view) {
                wake_for_node();
            }
        });
        pods.on_change(move |old: Option<&Pod>, new| {
            if old.map(|pod| &pod.status) != new.map(|pod| &pod.status) {
                wake();
            }
        });
        Self { client: connection.client.clone(), nodes, pods, started: Instant::now() }
    }

    /// Gives a new connection a moment, so that a restart of the operator does not show as an outage of the cluster.
    pub async fn first_list(&self) {
        let listed = futures::future::join(self.nodes.ready(), self.pods.ready());
        // Running out of time shows in `health`.
        let _ = tokio::time::timeout_at(self.started + FIRST_LIST, listed).await;
    }

    /// Why the watches cannot be trusted, if they cannot.
    pub fn health(&self) -> Result<(), Trouble> {
        self.nodes.health().and(self.pods.health())
    }

    /// The control plane's Nodes, with any of `expected` that has lost the label that the watch selects.
    pub async fn nodes(&self, expected: Vec<&str>) -> Result<BTreeMap<String, plan::Node>> {
        let view =
            |node: &Node| (node.name().to_owned(), plan::Node::new(node, |pod| self.pods.get(SYSTEM_NAMESPACE, pod)));
        // Some API servers ignore a watch's selector.
        let labelled = self.nodes.all().into_iter().filter(|node| node.label(plan::CONTROL_PLANE_ROLE).is_some());
        let mut nodes: BTreeMap<_, _> = labelled.map(|node| view(&node)).collect();
        for name in expected {
            if !nodes.contains_key(name) {
                nodes.extend(self.nodes.get_live("", name).await?.as_ref().map(view));
            }
        }
        Ok(nodes)
    }
}

fn trim_node(node: &mut Node) {
    node.metadata.annotations = None;
    let conditions = node.status.take().and_then(|status| status.conditions).into_iter().flatten();
    let ready: Vec<NodeCondition> = conditions.filter(|condition| condition.type_ == "Ready").collect();
    node.status = Some(NodeStatus { conditions: Some(ready), ..NodeStatus::default() });
}

fn trim_pod(pod: &mut Pod) {
    pod.metadata.annotations = None;
    pod.spec = None;
}
