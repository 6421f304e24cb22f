//! Runs the cloud controllers for each workload cluster, so that the backend's credentials never enter it.

mod condition;
mod plan;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use capstan_api::capi::Cluster;
use capstan_api::contract::label;
use capstan_api::infrastructure::CapstanCluster;
use capstan_api::meta::Meta;
use capstan_ccm::{Cloud, Lane, Manager, Report};
use capstan_runtime::{CacheOptions, Connection, Key, Next, Queue, Reconcile, Unreadable, Workloads};
use k8s_openapi::api::core::v1::Secret;
use tokio::time::Instant;

use self::plan::{Duties, duties};
use crate::fleet::{Fleet, owner_key};

/// A Lease changes every few seconds, so it is read when needed and not watched.
const LEASE_POLL: Duration = Duration::from_secs(15);
const SHORTEST_RETRY: Duration = Duration::from_secs(5);
/// Each is an event in its own cluster too. The management cluster's queue is shared by the fleet.
const MOST_REFUSALS_REPEATED: usize = 20;

struct Controller {
    lane: Lane,
    queue: Queue,
    fleet: Arc<Fleet>,
    workloads: Arc<Workloads<Manager>>,
}

pub async fn run(fleet: &Arc<Fleet>) -> Result<()> {
    let kubeconfigs = CacheOptions::labelled(label::CLUSTER_NAME).trimmed(|secret: &mut Secret| {
        secret.metadata.annotations = None;
        if !secret.name().ends_with("-kubeconfig") {
            secret.data = None;
        }
    });
    let secrets = fleet.operator.cache_with((), kubeconfigs);
    let (nodes, services) = (Queue::default(), Queue::default());
    for queue in [&nodes, &services] {
        queue.follow(&secrets, |secret| Some(Key::new(secret.ns(), secret.name().strip_suffix("-kubeconfig")?)));
        queue.follow(&fleet.capstan_clusters, |infrastructure| owner_key(infrastructure, "Cluster"));
    }
    secrets.ready().await;
    let queues = (nodes.clone(), services.clone());
    let watch = move |connection: Connection| {
        let (key, (nodes, services)) = (connection.cluster.clone(), queues.clone());
        Manager::watch(connection, move |lane| match lane {
            Lane::Nodes => nodes.add(key.clone()),
            Lane::Services => services.add(key.clone()),
        })
    };
    let workloads = Arc::new(Workloads::new(&fleet.operator, &secrets, watch));
    let control = async |lane, queue: &Queue| {
        let controller = Controller { lane, queue: queue.clone(), fleet: fleet.clone(), workloads: workloads.clone() };
        fleet.operator.control(&fleet.clusters, queue, Arc::new(controller)).await
    };
    tokio::try_join!(control(Lane::Nodes, &nodes), control(Lane::Services, &services)).map(drop)
}

impl Reconcile for Controller {
    type Object = Cluster;

    async fn reconcile(&self, cluster: Arc<Cluster>) -> Result<Next> {
        let key = Key::of(&*cluster);
        let Some((infrastructure, most)) = self.duties(&key, false) else {
            self.forget(&key);
            return Ok(Next::OnChange);
        };
        let manager = self.workloads.get(&key).await?;
        condition::report(&self.fleet, &infrastructure, manager.as_ref().and_then(|manager| manager.refusal())).await?;
        let Some(manager) = manager.filter(|manager| manager.is_connected() && most.include(self.lane)) else {
            return Ok(Next::OnChange);
        };
        let may_stand_down = self.duties(&key, true).is_none_or(|(_, least)| !least.is_same_for(self.lane, &most));
        let stands_down = may_stand_down && manager.has_rival(self.lane).await?;
        let report = self.serve(&key, &manager, stands_down).await?;

        for (node, refusal) in report.iter().flat_map(|report| &report.refusals).take(MOST_REFUSALS_REPEATED) {
            self.fleet.operator.events.warning(&*infrastructure, "NodeRefused", format!("Node {node}: {refusal}"));
        }
        let Report { next, errors, .. } = report.unwrap_or(Report { next: LEASE_POLL, ..Report::default() });
        let next = if stands_down { next.min(LEASE_POLL) } else { next };
        let Some(error) = errors.into_iter().next() else { return Ok(Next::After(next)) };
        // The back-off from one controller's lasting failure must not slow the others down.
        self.queue.add_after(key, next.max(SHORTEST_RETRY));
        Err(error)
    }

    fn needs(&self, _cluster: &Cluster, unreadable: &Unreadable) -> bool {
        unreadable.kind == "CapstanCluster"
    }

    fn forget(&self, key: &Key) {
        self.workloads.close(key);
    }
}

impl Controller {
    fn duties(&self, key: &Key, has_rival: bool) -> Option<(Arc<CapstanCluster>, Duties)> {
        let family = self.fleet.family(&key.namespace, &key.name);
        let duties = duties(&family, has_rival)?;
        Some((family.infrastructure.filter(|it| self.fleet.operator.handles(&**it))?, duties))
    }

    /// `None` if this lane has nothing to do.
    async fn serve(&self, key: &Key, manager: &Manager, has_rival: bool) -> Result<Option<Report>> {
        let on_duty = || self.duties(key, has_rival).filter(|(_, duties)| duties.include(self.lane));
        let Some((infrastructure, Duties { nodes, .. })) = on_duty() else { return Ok(None) };
        let session = self.fleet.sessions.get(&infrastructure).await?;
        let cloud = Cloud { backend: session.backend, inventory: session.inventory };
        if self.lane == Lane::Nodes {
            return manager.serve_nodes(&cloud, &nodes, Instant::now()).await.map(Some);
        }
        // The cluster's deletion takes this turn too, so no load balancer is made after it has looked for them.
        let _turn = session.services_turn.lock().await;
        match on_duty() {
            Some(_) => manager.serve_services(&cloud, Instant::now()).await.map(Some),
            None => Ok(None),
        }
    }
}
