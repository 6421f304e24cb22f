//! Decides whether a control plane gets a pass, and keeps its parts between passes.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use capstan_api::capi::Cluster;
use capstan_api::meta::Meta;
use capstan_planner::observe;
use capstan_runtime::{Key, Next, Reconcile, Workloads};
use parking_lot::Mutex;

use crate::canary;
use crate::objects::{ControlPlane, control_plane_of};
use crate::pass::{self, Parts, Services, Shared};
use crate::report::{self, Halt};
use crate::stores::{Charge, Stores};
use crate::workload::Watched;

pub struct Reconciler {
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
        let stores = self.stores();
        let cluster = self.cluster_of(&control_plane).await?;
        let control_plane = match stores.charge {
            Charge::All(_) => Some(control_plane),
            Charge::Canaries => canary::hand_over(stores, control_plane, cluster.clone()).await?,
        };
        let Some(control_plane) = control_plane else {
            self.forget(&key);
            return Ok(Next::OnChange);
        };
        let finalizer = control_plane.conventions().finalizer;
        let paused = self.is_paused(&control_plane, cluster.as_deref().unwrap_or(&Cluster::default()));
        let cluster = match cluster {
            Some(cluster) if !paused => cluster,
            None if !paused && control_plane.is_deleting() => {
                stores.control_planes.remove_finalizer(&control_plane, finalizer).await?;
                return Ok(Next::OnChange);
            }
            _ => {
                self.forget(&key);
                let halt = if paused { Halt::Paused } else { Halt::NoCluster };
                report::write_halted(stores, &control_plane, halt).await?;
                self.shared.services.requests.report_halt(&control_plane, halt.activity()).await?;
                return Ok(Next::OnChange);
            }
        };
        // `--cascade=orphan`: the Machines are to stay, and are ours until the garbage collector has disowned them.
        if control_plane.is_deleting() && control_plane.has_finalizer("orphan") {
            return Ok(Next::OnChange);
        }
        let control_plane = match control_plane.is_deleting() {
            true => control_plane,
            false => stores.control_planes.add_finalizer(&control_plane, finalizer).await?,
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
        }
    }
}

impl Reconciler {
    pub fn new(stores: Stores, services: Arc<Services>) -> Self {
        let waker = stores.waker.clone();
        let workloads = Workloads::new(&stores.operator, &stores.secrets, move |connection| {
            let waker = waker.clone();
            let cluster = connection.cluster.clone();
            Watched::start(&connection, move || waker.wake(&cluster))
        });
        Self { shared: Shared { stores, workloads, services }, resting: Mutex::default() }
    }

    pub fn stores(&self) -> &Stores {
        &self.shared.stores
    }

    fn is_paused(&self, control_plane: &ControlPlane, cluster: &Cluster) -> bool {
        match self.stores().charge {
            Charge::All(_) => cluster.pauses(control_plane),
            // Its own pause is meant for upstream.
            Charge::Canaries => cluster.spec.paused,
        }
    }

    /// The Cluster whose control plane this is. One that is being deleted still cleans up after a Cluster that has
    /// moved on to another.
    async fn cluster_of(&self, control_plane: &ControlPlane) -> Result<Option<Arc<Cluster>>> {
        let Some(name) = observe::cluster_name(control_plane) else { return Ok(None) };
        let clusters = &self.stores().clusters;
        if control_plane.is_deleting() {
            return clusters.get_or_fetch(control_plane.ns(), name).await;
        }
        let key = Key::of(control_plane);
        let is_ours = |cluster: &Arc<Cluster>| control_plane_of(cluster, control_plane.family).as_ref() == Some(&key);
        Ok(clusters.get(control_plane.ns(), name).filter(is_ours))
    }
}
