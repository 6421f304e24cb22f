//! Tells core of a canary's changes, which it would else notice only at its resync, ten minutes on.
//!
//! Core may answer a nudge before its own cache has the change. So the nudge is repeated until the Cluster agrees
//! with the control plane, and then once more for the topology controller, whose reading nothing shows.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use capstan_api::capi::{Cluster, ControlPlaneSummary};
use capstan_api::conditions;
use capstan_api::meta::Meta;
use capstan_api::takeover::{self, NUDGE, Stage};
use capstan_client::Backoff;
use capstan_planner::observe;
use capstan_runtime::{Cache, Key, Next, Queue, Reconcile, Unreadable, is_not_found};
use parking_lot::Mutex;

use crate::objects::{ControlPlane, control_plane_of};
use crate::patch::MergePatch;
use crate::stores::{Charge, Stores};

const PAUSES: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(600));
const GONE: &str = "gone";

pub struct Nudger {
    pub queue: Queue,
    clusters: Cache<Cluster>,
    control_planes: Cache<ControlPlane>,
    /// By Cluster.
    unanswered: Mutex<HashMap<Key, Attempt>>,
}

#[derive(Clone)]
struct Attempt {
    version: String,
    number: u32,
    repeat_at: Instant,
}

/// The latest state of a control plane.
struct News {
    version: String,
    is_known_to_core: bool,
}

impl Reconcile for Nudger {
    type Object = Cluster;

    async fn reconcile(&self, cluster: Arc<Cluster>) -> Result<Next> {
        let key = Key::of(&*cluster);
        if cluster.spec.paused {
            return Ok(Next::OnChange);
        }
        let news = self.news(&cluster);
        let Some(News { version, is_known_to_core: false }) = news else {
            self.forget(&key);
            self.write(&cluster, news.map(|news| news.version)).await?;
            return Ok(Next::OnChange);
        };
        let last = self.unanswered.lock().get(&key).filter(|last| last.version == version).cloned();
        if let Some(rest) = last.as_ref().and_then(|last| last.repeat_at.checked_duration_since(Instant::now())) {
            return Ok(Next::After(rest));
        }
        let number = last.map_or(0, |last| last.number + 1);
        self.write(&cluster, Some(format!("{version}/{number}"))).await?;
        let pause = PAUSES.after(number);
        self.unanswered.lock().insert(key, Attempt { version, number, repeat_at: Instant::now() + pause });
        Ok(Next::After(pause))
    }

    fn needs(&self, _: &Cluster, _: &Unreadable) -> bool {
        false
    }

    fn forget(&self, cluster: &Key) {
        self.unanswered.lock().remove(cluster);
    }
}

impl Nudger {
    pub fn start(stores: &Stores) -> Self {
        let queue = Queue::default();
        queue.follow(&stores.control_planes, |it| observe::cluster_name(it).map(|name| Key::new(it.ns(), name)));
        Self {
            queue,
            clusters: stores.clusters.clone(),
            control_planes: stores.control_planes.clone(),
            unanswered: Mutex::default(),
        }
    }

    /// `None` unless the Cluster's control plane is a canary, or was one when it went.
    fn news(&self, cluster: &Cluster) -> Option<News> {
        let key = control_plane_of(cluster, Charge::Canaries.family())?;
        let Some(control_plane) = self.control_planes.get(&key.namespace, &key.name) else {
            cluster.annotation(NUDGE)?;
            let deleting = conditions::find(cluster.conditions(), "Deleting");
            let is_awaited = deleting.is_some_and(|it| it.reason == "WaitingForControlPlaneDeletion");
            return Some(News { version: GONE.into(), is_known_to_core: !is_awaited });
        };
        let version = control_plane.metadata.resource_version.clone()?;
        let is_canary = takeover::stage(&control_plane) != Stage::Upstream;
        is_canary.then(|| News { version, is_known_to_core: agree(cluster, &control_plane) })
    }

    async fn write(&self, cluster: &Cluster, value: Option<String>) -> Result<()> {
        if cluster.annotation(NUDGE) == value.as_deref() {
            return Ok(());
        }
        match self.clusters.merge(cluster, MergePatch::to(&cluster.metadata).with_value(NUDGE, value)).await {
            Err(error) if is_not_found(&error) => Ok(()),
            outcome => outcome.map(drop),
        }
    }
}

fn agree(cluster: &Cluster, control_plane: &ControlPlane) -> bool {
    let Some(status) = &control_plane.status else { return true };
    let summary = ControlPlaneSummary {
        // That one is from the spec.
        desired_replicas: cluster.status.as_ref().and_then(|status| status.control_plane.desired_replicas),
        replicas: status.replicas,
        ready_replicas: status.ready_replicas,
        available_replicas: status.available_replicas,
        up_to_date_replicas: status.up_to_date_replicas,
        versions: status.versions.clone(),
    };
    let is_available = conditions::is_true(&status.conditions, "Available");
    cluster.status.as_ref().is_some_and(|status| status.control_plane == summary)
        && conditions::is_true(cluster.conditions(), "ControlPlaneAvailable") == is_available
}
