//! Takes snapshots when they are due, beside the passes and never in their way.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use capstan_api::conditions::{self, Condition};
use capstan_api::control_plane::{CapstanControlPlaneStatus, SnapshotStatus, SnapshotStore, Snapshots};
use capstan_api::meta::Meta;
use capstan_api::version::Version;
use capstan_runtime::{Key, Metrics};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Semaphore;

use super::job::{Job, Setback};
use super::pass::{Decision, Pass};
use crate::backup::{Archive, Bucket, Owner, Snapshot};
use crate::plan::{Blocker, Step, Workload};

const CONDITION: &str = "SnapshotsHealthy";
/// Each holds a part in memory, and a fleet's schedules tend to name the same minute.
const UPLOADS_AT_ONCE: usize = 8;
/// How long a snapshot counts as taken just before an upgrade.
const FRESH: Duration = Duration::from_secs(3600);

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
    setback: Option<Setback>,
    /// Why one that is due cannot be taken.
    obstacle: Option<&'static str>,
    /// The version that a snapshot was taken ahead of, and when.
    before_upgrade: Option<(String, Instant)>,
    pub next_look: Option<Timestamp>,
}

enum Done {
    Listed(Option<Snapshot>),
    Taken { snapshot: Snapshot, ahead_of: Option<String>, pruned: Result<()> },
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
    pub fn lacks_upgrade_snapshot(&self) -> bool {
        let spec = &self.management.control_plane.spec;
        let taken = self.memory.snapshots.before_upgrade.as_ref();
        spec.capstan.etcd.snapshots.as_ref().is_some_and(|snapshots| snapshots.before_upgrade != Some(false))
            && !taken.is_some_and(|(version, at)| *version == spec.version && at.elapsed() < FRESH)
    }

    pub async fn archive(&self) -> Result<Archive> {
        let control_plane = &self.management.control_plane;
        let snapshots = control_plane.spec.capstan.etcd.snapshots.as_ref();
        let store = &snapshots.context("the control plane has no spec.capstan.etcd.snapshots.store")?.store;
        let secret = self.reconciler.stores.secrets.get_live(control_plane.ns(), &store.secret_name).await?;
        let secret = secret.with_context(|| format!("the Secret {} does not exist", store.secret_name))?;
        let bucket = Bucket::new(store, &secret).with_context(|| format!("the Secret {}", store.secret_name))?;
        Ok(Archive { bucket, owner: self.snapshot_owner().context("the cluster's CA is not available")? })
    }

    /// Takes in a finished job. Do so before planning.
    pub fn collect_snapshot(&mut self) {
        let (attempts, state) = (&self.reconciler.snapshots.attempts, &mut self.memory.snapshots);
        let Some(outcome) = state.job.as_mut().and_then(Job::outcome) else { return };
        state.job = None;
        if state.newest.is_some() {
            attempts.get_or_create(&[("result", if outcome.is_ok() { "ok" } else { "error" })]).inc();
        }
        let outcome = outcome.and_then(|done| match done {
            Done::Listed(newest) => {
                state.newest = Some(newest);
                Ok(())
            }
            Done::Taken { snapshot, ahead_of, pruned } => {
                let note = format!("Took snapshot {}", snapshot.name);
                self.reconciler.events.normal(&*self.management.control_plane, "SnapshotTaken", note);
                state.newest = Some(Some(snapshot));
                state.before_upgrade = ahead_of.map(|it| (it, Instant::now())).or(state.before_upgrade.take());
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

        let state = &mut self.memory.snapshots;
        let is_edited = std::mem::replace(&mut state.generation, control_plane.metadata.generation) != state.generation;
        let resting = state.setback.as_ref().filter(|setback| !is_edited && !setback.is_over());
        (state.obstacle, state.next_look) = (None, resting.map(|setback| setback.retry_at));
        if state.place.is_none() || state.job.is_some() || state.next_look.is_some() {
            return;
        }
        if let Err(error) = self.start_snapshot_job(spec, newest, decision).await {
            let state = &mut self.memory.snapshots;
            state.setback = Some(Setback::after(state.setback.take(), &error));
            state.next_look = state.setback.as_ref().map(|setback| setback.retry_at);
        }
    }

    async fn start_snapshot_job(
        &mut self,
        spec: &Snapshots,
        newest: Option<Timestamp>,
        decision: &Decision,
    ) -> Result<()> {
        let due = spec.next_due(newest)?;
        let for_upgrade = decision.step == Step::Wait(Blocker::Snapshot);
        let is_due = decision.observed.initialized && (for_upgrade || due.is_some_and(|due| due <= decision.now));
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
        let member = match self.snapshot_source(decision) {
            Ok(member) => member,
            Err(obstacle) => {
                self.memory.snapshots.obstacle = Some(obstacle);
                return Ok(());
            }
        };
        let (archive, keep, uploads) = (self.archive().await?, spec.keep(), self.reconciler.snapshots.uploads.clone());
        let mut session = self.etcd.take().context("etcd cannot be reached")?;
        let wanted = &self.management.control_plane.spec.version;
        let running = decision.observed.machines.iter().filter_map(|it| it.version.parse::<Version>().ok()).max();
        let version = running.map_or_else(|| wanted.clone(), |version| version.to_string());
        let ahead_of = for_upgrade.then(|| wanted.clone());
        self.memory.snapshots.job = Some(self.start_job(async move {
            let _turn = uploads.acquire().await?;
            let time = Timestamp::now();
            let take = async { archive.save(time, &version, session.snapshot(&member).await?).await };
            let snapshot = take.await.context("cannot take a snapshot")?;
            Ok(Done::Taken { snapshot, ahead_of, pruned: archive.prune(keep).await })
        }));
        Ok(())
    }

    /// A follower if there is one, since the leader has enough to do.
    fn snapshot_source(&self, decision: &Decision) -> Result<String, &'static str> {
        const UNREACHABLE: &str = "etcd cannot be reached";
        if self.is_restoring() {
            return Err("none is taken during a restore");
        }
        let Workload::Reachable(inside) = &decision.observed.workload else { return Err(UNREACHABLE) };
        let etcd = inside.etcd.as_ref().ok_or(UNREACHABLE)?;
        if etcd.members.iter().any(|member| !member.alarms.is_empty()) {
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
