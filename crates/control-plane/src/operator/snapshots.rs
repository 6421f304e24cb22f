//! Takes snapshots when they are due, beside the passes and never in their way.

mod awaited;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use capstan_api::conditions::{self, Condition};
use capstan_api::contract::label;
use capstan_api::control_plane::{CapstanControlPlaneStatus, SnapshotStatus, SnapshotStore, Snapshots};
use capstan_api::meta::Meta;
use capstan_api::version::Version;
use capstan_runtime::{Key, Metrics, explain};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Api;
use kube::api::{Patch, PatchParams};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use serde_json::json;
use tokio::sync::Semaphore;

pub use self::awaited::{Awaited, Occasion};
use super::job::{Job, Setback};
use super::pass::{Decision, Pass};
use crate::backup::{Archive, Bucket, Owner, Snapshot};
use crate::plan::{Blocker, Step, UpgradeSnapshot, Workload, restore};

const CONDITION: &str = "SnapshotsHealthy";
/// Each holds a part in memory, and a fleet's schedules tend to name the same minute.
const UPLOADS_AT_ONCE: usize = 8;
/// How long a Secret that was made anew may lack the label that has clusterctl move it.
const LABEL_CHECK: Duration = Duration::from_secs(240);

/// What all control planes share.
pub struct Shared {
    uploads: Arc<Semaphore>,
    newest: Family<[(&'static str, String); 2], Gauge>,
    attempts: Family<[(&'static str, &'static str); 1], Counter>,
}

#[derive(Default)]
pub struct State {
    /// What `newest` is of.
    place: Option<(SnapshotStore, Owner)>,
    generation: Option<i64>,
    /// The outer `None` until the store has been listed.
    newest: Option<Option<Snapshot>>,
    job: Option<Job<Done>>,
    /// What the job was started for.
    occasion: Option<Occasion>,
    setback: Option<Setback>,
    /// Why one that is due cannot be taken.
    obstacle: Option<&'static str>,
    pub awaited: Awaited,
    labelled: Option<Instant>,
    pub next_look: Option<Timestamp>,
}

enum Done {
    Listed(Option<Snapshot>),
    Taken { snapshot: Snapshot, pruned: Result<()> },
}

impl Shared {
    pub fn new(metrics: &Metrics) -> Self {
        let uploads = Arc::new(Semaphore::new(UPLOADS_AT_ONCE));
        let shared = Self { uploads, newest: Family::default(), attempts: Family::default() };
        let help = "When the cluster's newest snapshot was begun; 0 if it has none";
        metrics.register("etcd_last_snapshot_timestamp_seconds", help, shared.newest.clone());
        metrics.register("etcd_snapshots", "Attempts to take a snapshot", shared.attempts.clone());
        shared
    }

    pub fn forget(&self, cluster: &Key) {
        self.newest.remove(&labels(cluster));
    }
}

impl State {
    pub fn is_busy(&self) -> bool {
        self.job.is_some()
    }

    /// Retention must not delete what is about to be restored.
    pub fn stop(&mut self) {
        self.job = None;
    }

    pub fn report(&self, status: &mut CapstanControlPlaneStatus, spec: Option<&Snapshots>, generation: Option<i64>) {
        if spec.is_none() {
            status.conditions.retain(|condition| condition.type_ != CONDITION);
            status.capstan.last_snapshot = None;
            return;
        }
        if let Some(newest) = &self.newest {
            status.capstan.last_snapshot = newest.as_ref().map(|snapshot| SnapshotStatus {
                name: snapshot.name.clone(),
                // The API server keeps whole seconds.
                time: Time(Timestamp::from_second(snapshot.time.as_second()).unwrap_or(snapshot.time)),
                size_bytes: snapshot.size.try_into().unwrap_or(i64::MAX),
            });
        }
        let condition = match (&self.setback, self.obstacle, &self.newest) {
            (Some(setback), ..) => Condition::new(CONDITION, false, "Failing", &setback.message),
            (_, Some(obstacle), _) => Condition::new(CONDITION, false, "Overdue", obstacle),
            (_, _, Some(_)) => Condition::new(CONDITION, true, "Healthy", ""),
            _ => return,
        };
        conditions::set(&mut status.conditions, condition, generation, Timestamp::now());
    }
}

impl Pass<'_> {
    pub fn upgrade_snapshot(&self) -> UpgradeSnapshot {
        let spec = &self.management.control_plane.spec;
        match &spec.capstan.etcd.snapshots {
            Some(snapshots) if snapshots.before_upgrade != Some(false) => {
                self.memory.snapshots.awaited.before_upgrade(&spec.version)
            }
            _ => UpgradeSnapshot::NotNeeded,
        }
    }

    pub async fn archive(&self) -> Result<Archive> {
        let snapshots = self.management.control_plane.spec.capstan.etcd.snapshots.as_ref();
        let store = &snapshots.context("the control plane has no spec.capstan.etcd.snapshots.store")?.store;
        let secret = self.store_secret(store).await?;
        let secret = secret.with_context(|| format!("the Secret {} does not exist", store.secret_name))?;
        let bucket = Bucket::new(store, &secret).with_context(|| format!("the Secret {}", store.secret_name))?;
        Ok(Archive { bucket, owner: self.snapshot_owner().context("the cluster's CA is not available")? })
    }

    /// It is the user's and may be shared, so it gets no owner. Only this label makes clusterctl move it.
    async fn store_secret(&self, store: &SnapshotStore) -> Result<Option<Secret>> {
        let secrets = &self.reconciler.stores.secrets;
        let secret = secrets.get_live(self.management.control_plane.ns(), &store.secret_name).await?;
        if let Some(secret) = secret.as_ref().filter(|secret| secret.label(label::MOVE).is_none()) {
            let api = Api::<Secret>::namespaced(self.reconciler.stores.operator.client.clone(), secret.ns());
            let patch = Patch::Merge(json!({"metadata": {"labels": {label::MOVE: ""}}}));
            let labelled = api.patch_metadata(secret.name(), &PatchParams::default(), &patch).await;
            // A snapshot or a restore matters more.
            if let Err(error) = labelled {
                self.warn(
                    "SecretNotLabelled",
                    format!("clusterctl will not move the Secret {}: {}", secret.name(), explain(&error.into())),
                );
            }
        }
        Ok(secret)
    }

    /// Takes in a finished job. Do so before planning.
    pub fn collect_snapshot(&mut self) {
        let (attempts, state) = (&self.reconciler.snapshots.attempts, &mut self.memory.snapshots);
        let Some(outcome) = state.job.as_mut().and_then(Job::outcome) else { return };
        state.job = None;
        if state.newest.is_some() {
            attempts.get_or_create(&[("result", if outcome.is_ok() { "ok" } else { "error" })]).inc();
        }
        match (state.occasion.take(), &outcome) {
            (Some(occasion), Ok(Done::Taken { .. })) => state.awaited.note_taken(&occasion),
            (Some(occasion), Err(_)) => state.awaited.note_failure(&occasion),
            _ => {}
        }
        let outcome = outcome.and_then(|done| match done {
            Done::Listed(newest) => {
                state.newest = Some(newest);
                Ok(())
            }
            Done::Taken { snapshot, pruned } => {
                let note = format!("Took snapshot {}", snapshot.name);
                self.reconciler.events.normal(&*self.management.control_plane, "SnapshotTaken", note);
                state.newest = Some(Some(snapshot));
                pruned.context("cannot delete old snapshots")
            }
        });
        let previous = state.setback.take();
        state.setback = outcome.err().map(|error| Setback::after(previous, &error));
    }

    pub async fn tend_snapshots(&mut self, decision: &Decision) {
        let (control_plane, shared) = (self.management.control_plane.clone(), &self.reconciler.snapshots);
        let spec = control_plane.spec.capstan.etcd.snapshots.as_ref().filter(|_| !control_plane.is_deleting());
        let Some(spec) = spec else {
            self.memory.snapshots = State::default();
            return shared.forget(&self.cluster_key());
        };
        if let Some(place) = self.snapshot_owner().map(|owner| (spec.store.clone(), owner))
            && self.memory.snapshots.place.as_ref() != Some(&place)
        {
            self.memory.snapshots = State { place: Some(place), ..State::default() };
        }
        let recorded = control_plane.status.as_ref().and_then(|status| status.capstan.last_snapshot.as_ref());
        let newest = match &self.memory.snapshots.newest {
            Some(newest) => newest.as_ref().map(|snapshot| snapshot.time),
            None => recorded.map(|snapshot| snapshot.time.0),
        };
        shared.newest.get_or_create(&labels(&self.cluster_key())).set(newest.map_or(0, Timestamp::as_second));

        if self.memory.snapshots.labelled.is_none_or(|at| at.elapsed() > LABEL_CHECK) {
            let labelled = self.store_secret(&spec.store).await;
            self.memory.snapshots.labelled = labelled.is_ok().then(Instant::now);
        }

        let occasion = self.occasion(decision);
        let state = &mut self.memory.snapshots;
        let is_edited = state.generation != control_plane.metadata.generation;
        state.generation = control_plane.metadata.generation;
        if occasion.as_ref().is_some_and(|occasion| state.awaited.begin(occasion)) {
            // Whoever waits gets a try at once, however long the store has been failing.
            state.setback = state.setback.take().map(Setback::cut_short);
        }
        let resting = state.setback.as_ref().filter(|setback| !is_edited && !setback.is_over());
        state.obstacle = None;
        state.next_look = resting.map(|setback| setback.retry_at);
        if state.place.is_none() || state.job.is_some() || state.next_look.is_some() {
            return;
        }
        state.occasion.clone_from(&occasion);
        if let Err(error) = self.start_snapshot_job(spec, newest, occasion.as_ref(), decision).await {
            let state = &mut self.memory.snapshots;
            occasion.iter().for_each(|occasion| state.awaited.note_failure(occasion));
            state.setback = Some(Setback::after(state.setback.take(), &error));
            state.next_look = state.setback.as_ref().map(|setback| setback.retry_at);
        }
    }

    fn occasion(&self, decision: &Decision) -> Option<Occasion> {
        match &decision.step {
            Step::Wait(Blocker::Snapshot) => {
                Some(Occasion::Upgrade(self.management.control_plane.spec.version.clone()))
            }
            Step::Wait(Blocker::Restore(wait)) if **wait == restore::Wait::LastSnapshot => {
                Some(Occasion::Restore(self.record().ok()??.request))
            }
            _ => None,
        }
    }

    async fn start_snapshot_job(
        &mut self,
        spec: &Snapshots,
        newest: Option<Timestamp>,
        occasion: Option<&Occasion>,
        decision: &Decision,
    ) -> Result<()> {
        let due = spec.next_due(newest)?;
        let is_due =
            occasion.is_some() || (decision.observed.initialized && due.is_some_and(|due| due <= decision.now));
        let is_last = matches!(occasion, Some(Occasion::Restore(_)));
        let state = &self.memory.snapshots;
        // A failure with nothing due was the store's, or retention's.
        if state.newest.is_none() || (!is_due && state.setback.is_some()) {
            let (archive, keep) = (self.archive().await?, spec.keep());
            let prunes = state.newest.is_some() && !self.is_restoring();
            self.memory.snapshots.job = Some(self.start_job(async move {
                if prunes {
                    archive.prune(keep).await.context("cannot delete old snapshots")?;
                }
                archive.newest().await.map(Done::Listed)
            }));
            return Ok(());
        }
        self.memory.snapshots.next_look = due;
        if !is_due || self.memory.space.is_busy() {
            return Ok(());
        }
        let member = match self.snapshot_source(decision, is_last) {
            Ok(member) => member,
            Err(obstacle) => {
                self.memory.snapshots.obstacle = Some(obstacle);
                return Ok(());
            }
        };
        let (archive, keep, uploads) = (self.archive().await?, spec.keep(), self.reconciler.snapshots.uploads.clone());
        let mut session = self.etcd.take().context("etcd cannot be reached")?;
        let wanted = &self.management.control_plane.spec.version;
        let joined = decision.observed.machines.iter().filter(|machine| machine.node.is_some());
        let running = joined.filter_map(|machine| machine.version.parse::<Version>().ok()).max();
        let version = running.map_or_else(|| wanted.clone(), |version| version.to_string());
        self.memory.snapshots.job = Some(self.start_job(async move {
            let _turn = uploads.acquire().await?;
            let time = Timestamp::now();
            let take = async { archive.save(time, &version, session.snapshot(&member).await?).await };
            let snapshot = take.await.context("cannot take a snapshot")?;
            let pruned = if is_last { Ok(()) } else { archive.prune(keep).await };
            Ok(Done::Taken { snapshot, pruned })
        }));
        Ok(())
    }

    /// A follower if there is one, since the leader has enough to do. The last before a restore is better than
    /// none, even with an alarm.
    fn snapshot_source(&self, decision: &Decision, is_last: bool) -> Result<String, &'static str> {
        const UNREACHABLE: &str = "etcd cannot be reached";
        if self.is_restoring() && !is_last {
            return Err("none is taken during a restore");
        }
        let Workload::Reachable(inside) = &decision.observed.workload else { return Err(UNREACHABLE) };
        let etcd = inside.etcd.as_ref().ok_or(UNREACHABLE)?;
        if !is_last && etcd.members.iter().any(|member| !member.alarms.is_empty()) {
            return Err("etcd has an alarm, which a snapshot would carry into the restored cluster");
        }
        let voters = etcd.members.iter().filter(|member| !member.learner && etcd.answering.contains(&member.name));
        voters.min_by_key(|member| member.id == etcd.leader).map(|member| member.name.clone()).ok_or(UNREACHABLE)
    }

    fn snapshot_owner(&self) -> Option<Owner> {
        let Key { namespace, name } = self.cluster_key();
        let ca_hashes = capstan_pki::ca_pins(&self.authorities.cluster.as_ref()?.cert).ok()?;
        Some(Owner { namespace, cluster: name, ca_hashes })
    }
}

fn labels(cluster: &Key) -> [(&'static str, String); 2] {
    [("namespace", cluster.namespace.clone()), ("cluster", cluster.name.clone())]
}
