//! The operator: its caches, what wakes it, and the start of each pass.

mod certificates;
mod content;
mod create;
mod execute;
mod inspect;
mod job;
mod memory;
mod pacing;
mod pass;
mod restore;
mod secrets;
mod snapshots;
mod space;
mod status;
mod stores;
mod upkeep;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use capstan_api::capi::Cluster;
use capstan_api::control_plane::{CapstanControlPlane, CapstanControlPlaneTemplate, CapstanRestore, FINALIZER};
use capstan_api::meta::Meta;
use capstan_runtime::{Events, Key, Next, Operator, Reconcile, Webhooks, Workloads};
use parking_lot::Mutex;

use self::memory::Memory;
use self::pass::Pass;
use self::restore::Requests;
use self::stores::Stores;
use crate::observe;
use crate::workload::Watched;

pub fn webhooks() -> Webhooks {
    Webhooks::default()
        .admit::<CapstanControlPlane>()
        .scale::<CapstanControlPlane>()
        .admit::<CapstanControlPlaneTemplate>()
        .admit::<CapstanRestore>()
        .convert(capstan_api::v1beta1::convert)
}

pub async fn run(operator: Operator) -> Result<()> {
    let stores = Stores::start(&operator).await;
    let waker = stores.waker.clone();
    let workloads = Workloads::new(&operator, &stores.secrets, move |connection| {
        let (waker, cluster) = (waker.clone(), connection.cluster.clone());
        Watched::start(&connection, move || waker.wake(&cluster))
    });
    let events = operator.events.clone();
    let requests = Arc::new(Requests::start(&operator, &stores.control_planes, &stores.waker.queue));
    let snapshots = snapshots::Shared::new(&operator.metrics);
    let reconciler = Reconciler { stores, workloads, events, requests, snapshots, memories: Mutex::default() };
    let reconciler = Arc::new(reconciler);
    let Reconciler { stores, requests, .. } = &*reconciler;
    // A pass that did not know of a request could prune its snapshot.
    requests.cache.ready().await;
    tokio::try_join!(
        operator.control(&stores.control_planes, &stores.waker.queue, reconciler.clone()),
        operator.control(&requests.cache, &requests.queue, requests.clone()),
    )
    .map(drop)
}

struct Reconciler {
    stores: Stores,
    workloads: Workloads<Watched>,
    events: Events,
    requests: Arc<Requests>,
    snapshots: snapshots::Shared,
    memories: Mutex<HashMap<Key, Memory>>,
}

impl Reconcile for Reconciler {
    type Object = CapstanControlPlane;

    async fn reconcile(&self, control_plane: Arc<CapstanControlPlane>) -> Result<Next> {
        let key = Key::of(&*control_plane);
        let control_planes = &self.stores.control_planes;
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
                status::write_halted(control_planes, &control_plane, paused, activity).await?;
                self.requests.report_halt(&control_plane, activity).await?;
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

        let mut memory = self.memories.lock().remove(&key).unwrap_or_default();
        memory.cluster = Some(Key::of(&*cluster));
        let outcome = Pass::new(self, &mut memory, control_plane, cluster).run().await;
        self.memories.lock().insert(key, memory);
        outcome
    }

    fn forget(&self, key: &Key) {
        let memory = self.memories.lock().remove(key);
        if let Some(cluster) = memory.and_then(|memory| memory.cluster) {
            self.workloads.close(&cluster);
            self.snapshots.forget(&cluster);
        }
    }
}

impl Reconciler {
    /// The Cluster whose control plane this is. One that is being deleted still cleans up after a Cluster that has
    /// moved on to another.
    async fn cluster_of(&self, control_plane: &CapstanControlPlane) -> Result<Option<Arc<Cluster>>> {
        let Some(name) = observe::cluster_name(control_plane) else { return Ok(None) };
        let clusters = &self.stores.clusters;
        if control_plane.is_deleting() {
            return clusters.get_or_fetch(control_plane.ns(), name).await;
        }
        let is_ours = |cluster: &Arc<Cluster>| stores::control_plane_of(cluster) == Some(Key::of(control_plane));
        Ok(clusters.get(control_plane.ns(), name).filter(is_ours))
    }
}
