//! The operator: what all control planes share, and the start of each pass.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use capstan_api::capi::Cluster;
use capstan_api::control_plane::FINALIZER;
use capstan_api::meta::Meta;
use capstan_planner::observe;
use capstan_runtime::{Key, Next, Operator, Reconcile, Workloads};
use parking_lot::Mutex;

use crate::etcd::{Archives, SnapshotFleet};
use crate::objects::{ControlPlane, control_plane_of};
use crate::pass::{self, Parts, Shared};
use crate::report;
use crate::restore::Requests;
use crate::stores::Stores;
use crate::workload::Watched;

/// Snapshots in `ambient_namespaces` may use this process's own cloud identity.
pub async fn run(operator: Operator, ambient_namespaces: Vec<String>) -> Result<()> {
    let stores = Stores::start(&operator).await;
    let waker = stores.waker.clone();
    let workloads = Workloads::new(&operator, &stores.secrets, move |connection| {
        let waker = waker.clone();
        let cluster = connection.cluster.clone();
        Watched::start(&connection, move || waker.wake(&cluster))
    });
    let shared = Shared {
        requests: Arc::new(Requests::start(&operator, &stores.control_planes, &stores.waker.queue)),
        archives: Archives::new(ambient_namespaces)?,
        snapshots: SnapshotFleet::new(&operator.metrics),
        workloads,
        stores,
    };
    let reconciler = Arc::new(Reconciler { shared, resting: Mutex::default() });
    let Shared { stores, requests, .. } = &reconciler.shared;
    // A pass that did not know of a request could prune its snapshot.
    requests.cache.ready().await;
    tokio::try_join!(
        operator.control(&stores.control_planes, &stores.waker.queue, reconciler.clone()),
        operator.control(&requests.cache, &requests.queue, requests.clone()),
    )
    .map(drop)
}

struct Reconciler {
    shared: Shared,
    /// By control plane, between its passes.
    resting: Mutex<HashMap<Key, Resting>>,
}

struct Resting {
    cluster: Key,
    parts: Box<Parts>,
}

impl Reconcile for Reconciler {
    type Object = ControlPlane;

    async fn reconcile(&self, control_plane: Arc<ControlPlane>) -> Result<Next> {
        let key = Key::of(&*control_plane);
        let control_planes = &self.shared.stores.control_planes;
        let cluster = self.cluster_of(&control_plane).await?;
        let paused = cluster.as_deref().unwrap_or(&Cluster::default()).pauses(&*control_plane);
        let cluster = match cluster {
            Some(cluster) if !paused => cluster,
            None if !paused && control_plane.is_deleting() => {
                control_planes.remove_finalizer(&control_plane, FINALIZER).await?;
                return Ok(Next::OnChange);
            }
            _ => {
                self.forget(&key);
                let activity = if paused { "paused" } else { "no Cluster has taken up this control plane yet" };
                report::write_halted(control_planes, &control_plane, paused, activity).await?;
                self.shared.requests.report_halt(&control_plane, activity).await?;
                return Ok(Next::OnChange);
            }
        };
        // `--cascade=orphan`: the Machines are to stay, and are ours until the garbage collector has disowned them.
        if control_plane.is_deleting() && control_plane.has_finalizer("orphan") {
            return Ok(Next::OnChange);
        }
        let control_plane = match control_plane.is_deleting() {
            true => control_plane,
            false => control_planes.add_finalizer(&control_plane, FINALIZER).await?,
        };

        let cluster_key = Key::of(&*cluster);
        let mut parts = self.resting.lock().remove(&key).map(|resting| resting.parts).unwrap_or_default();
        let outcome = pass::run(&self.shared, &mut parts, control_plane, cluster).await;
        self.resting.lock().insert(key, Resting { cluster: cluster_key, parts });
        outcome
    }

    fn forget(&self, key: &Key) {
        let resting = self.resting.lock().remove(key);
        if let Some(Resting { cluster, .. }) = resting {
            self.shared.workloads.close(&cluster);
            self.shared.snapshots.forget(&cluster);
        }
    }
}

impl Reconciler {
    /// The Cluster whose control plane this is. One that is being deleted still cleans up after a Cluster that has
    /// moved on to another.
    async fn cluster_of(&self, control_plane: &ControlPlane) -> Result<Option<Arc<Cluster>>> {
        let Some(name) = observe::cluster_name(control_plane) else { return Ok(None) };
        let clusters = &self.shared.stores.clusters;
        if control_plane.is_deleting() {
            return clusters.get_or_fetch(control_plane.ns(), name).await;
        }
        let is_ours = |cluster: &Arc<Cluster>| control_plane_of(cluster) == Some(Key::of(control_plane));
        Ok(clusters.get(control_plane.ns(), name).filter(is_ours))
    }
}
