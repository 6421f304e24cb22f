//! Runs the cloud controllers for each workload cluster, so that the backend's credentials never enter it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use capstan_api::capi::Cluster;
use capstan_api::contract::label;
use capstan_api::infrastructure::CapstanCluster;
use capstan_api::meta::Meta;
use capstan_ccm::{Refusal, Report, has_other_manager, node, route};
use capstan_runtime::{Cache, CacheOptions, Connection, Key, Next, Queue, Reconcile, Workloads};
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::Client;
use parking_lot::Mutex;

use crate::fleet::{Family, Fleet, owner_key};

/// An instance can restart, and so lose its routes, without any change to its Node. Nor is the Lease watched.
const POLL: Duration = Duration::from_secs(15);

struct Controller {
    fleet: Arc<Fleet>,
    workloads: Workloads<Workload>,
}

struct Workload {
    client: Client,
    nodes: Cache<Node>,
    /// The refusals that events have told of already.
    told: Mutex<BTreeSet<(String, Refusal)>>,
}

pub async fn run(fleet: &Arc<Fleet>) -> Result<()> {
    let queue = Queue::default();
    let kubeconfigs = CacheOptions::labelled(label::CLUSTER_NAME).trimmed(|secret: &mut Secret| {
        secret.metadata.annotations = None;
        if !secret.name().ends_with("-kubeconfig") {
            secret.data = None;
        }
    });
    let secrets = fleet.operator.cache_with((), kubeconfigs);
    queue.follow(&secrets, |secret| Some(Key::new(secret.ns(), secret.name().strip_suffix("-kubeconfig")?)));
    queue.follow(&fleet.capstan_clusters, |infrastructure| owner_key(infrastructure, "Cluster"));
    secrets.ready().await;
    let wake = queue.clone();
    let workloads = Workloads::new(&fleet.operator, &secrets, move |connection| Workload::watch(connection, &wake));
    fleet.operator.control(&fleet.clusters, &queue, Arc::new(Controller { fleet: fleet.clone(), workloads })).await
}

impl Workload {
    fn watch(connection: Connection, queue: &Queue) -> Self {
        let options = CacheOptions::default()
            .trimmed(|node: &mut Node| node.status.iter_mut().for_each(|status| status.images = None));
        let nodes = connection.cache(options);
        let key = connection.cluster.clone();
        queue.follow(&nodes, move |_| [key.clone()]);
        let queue = queue.clone();
        nodes.on_health_change(move || queue.add(connection.cluster.clone()));
        Self { client: connection.client, nodes, told: Mutex::default() }
    }
}

impl Reconcile for Controller {
    type Object = Cluster;

    async fn reconcile(&self, cluster: Arc<Cluster>) -> Result<Next> {
        let (key, family) = (Key::of(&*cluster), self.fleet.family(cluster.ns(), cluster.name()));
        let Some(infrastructure) = hosted_for(&family).filter(|it| self.fleet.operator.handles(*it)) else {
            self.forget(&key);
            return Ok(Next::OnChange);
        };
        // An empty or stale cache would look like a cluster whose routes should all go.
        let workload = self.workloads.get(&key).await?.filter(|workload| workload.nodes.health().is_ok());
        match workload {
            Some(workload) => self.serve(&cluster, infrastructure, &workload).await,
            None => Ok(Next::OnChange),
        }
    }

    fn forget(&self, key: &Key) {
        self.workloads.close(key);
    }
}

impl Controller {
    async fn serve(&self, cluster: &Cluster, infrastructure: &CapstanCluster, workload: &Workload) -> Result<Next> {
        let switches = infrastructure.spec.cloud_controllers.unwrap_or_default();
        let nodes = workload.nodes.all();
        let has_new_nodes = nodes.iter().any(|node| node::needs_work(node));
        let routes = switches.route == Some(true);
        let initializes = match switches.node {
            _ if !has_new_nodes => false,
            Some(switch) => switch,
            None => !has_other_manager(&workload.client).await?,
        };
        let mut report = Report::default();
        if initializes || routes {
            let backend = self.fleet.sessions.get(infrastructure).await?.backend;
            // Read after the Nodes, so that no Node is newer than the list of instances.
            let instances = backend.instances().await?;
            if initializes {
                node::sync(&workload.nodes, &nodes, &instances, &mut report).await;
            }
            if routes {
                let pod_network = &cluster.spec.cluster_network.pods.cidr_blocks;
                let pod_network: Vec<_> = pod_network.iter().filter_map(|range| range.parse().ok()).collect();
                route::sync(&workload.nodes, &nodes, &instances, &*backend, &pod_network, &mut report).await;
            }
        }
        let refusals = BTreeSet::from_iter(report.refusals);
        let told = std::mem::replace(&mut *workload.told.lock(), refusals.clone());
        for (node, refusal) in refusals.difference(&told) {
            self.fleet.operator.events.warning(infrastructure, "NodeRefused", format!("Node {node}: {refusal}"));
        }
        let next = if has_new_nodes || routes { Next::After(POLL) } else { Next::OnChange };
        report.errors.into_iter().next().map_or(Ok(next), Err)
    }
}

/// The CapstanCluster, if any controller is to run for it now.
fn hosted_for(family: &Family) -> Option<&CapstanCluster> {
    let (cluster, infrastructure) = family.cluster.as_deref().zip(family.infrastructure.as_deref())?;
    let switches = infrastructure.spec.cloud_controllers.unwrap_or_default();
    let is_wanted = switches.node != Some(false) || switches.route == Some(true);
    let is_stopped = family.pauses(infrastructure) || family.pauses(cluster) || cluster.is_deleting();
    (is_wanted && !is_stopped && family.original.is_none()).then_some(infrastructure)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::World;

    #[test]
    fn the_controllers_run_until_the_cluster_is_paused_or_deleted() {
        for facts in ["", "no status", "externally managed", "CapstanCluster deleted"] {
            assert!(hosted_for(&World::with(facts).family).is_some(), "{facts}");
        }
        for facts in ["paused", "Cluster deleted", "no CapstanCluster", "a copy", "node controller off"] {
            assert!(hosted_for(&World::with(facts).family).is_none(), "{facts}");
        }
    }
}
