//! Takes the snapshots that the planner asks for, as jobs, and keeps track of what came of them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use capstan_api::conditions::{self, Condition};
use capstan_api::control_plane::{
    ControlPlaneSpec, ControlPlaneStatus, SNAPSHOTS_ENCRYPTED, SNAPSHOTS_HEALTHY, SnapshotStatus, SnapshotStore,
    Snapshots,
};
use capstan_api::meta::{Meta, whole_seconds};
use capstan_archive::Snapshot;
use capstan_planner::UpgradeSnapshot;
use capstan_planner::snapshots::{self, Awaited, Obstacle, Occasion, Situation, SnapshotStep};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::archives::{self, Archives};
use super::fleet::SnapshotFleet;
use super::seal;
use crate::decision::Decision;
use crate::job::{Job, Setback};
use crate::subject::Subject;
use crate::trust::Authorities;
use crate::workload::etcd::Session;

/// How long a Secret that was made anew may lack the label that has clusterctl move it.
const LABEL_CHECK: Duration = Duration::from_secs(240);

#[derive(Default)]
pub struct Snapshotter {
    /// The store and the folder that all the rest is of.
    place: Option<(SnapshotStore, String)>,
    generation: Option<i64>,
    is_listed: bool,
    newest: Option<Snapshot>,
    /// With what it was started for.
    job: Option<(Job<Done>, Option<Occasion>)>,
    setback: Option<Setback>,
    obstacle: Option<Obstacle>,
    awaited: Awaited,
    labelled_at: Option<Instant>,
    next_look: Option<Timestamp>,
}

/// What the rest of a pass gives the snapshots.
#[derive(Clone, Copy)]
pub struct Circumstances<'a> {
    pub archives: &'a Archives,
    pub fleet: &'a SnapshotFleet,
    pub authorities: &'a Authorities,
    pub etcd: Option<&'a Session>,
    pub is_restoring: bool,
    /// The UID of the restore that has got past its verification.
    pub restore_request: Option<&'a str>,
    pub has_chore: bool,
}

/// The snapshots' part of the status.
pub enum SnapshotReport {
    Off,
    /// What is `None` is not known yet, and stays as the status has it.
    On {
        newest: Option<Option<SnapshotStatus>>,
        condition: Option<Condition>,
        has_recipients: bool,
    },
}

enum Done {
    Listed(Option<Snapshot>),
    Taken { snapshot: Snapshot, pruned: Result<()> },
}

impl Snapshotter {
    pub fn is_busy(&self) -> bool {
        self.job.is_some()
    }

    /// Retention must not delete what is about to be restored.
    pub fn stop(&mut self) {
        self.job = None;
    }

    pub fn next_look(&self) -> Option<Timestamp> {
        self.next_look
    }

    pub fn awaited(&self) -> &Awaited {
        &self.awaited
    }

    pub fn before_upgrade(&self, spec: &ControlPlaneSpec) -> UpgradeSnapshot {
        match &spec.capstan.etcd.snapshots {
            Some(snapshots) if snapshots.before_upgrade != Some(false) => {
                self.awaited.before_upgrade(&spec.version, Timestamp::now())
            }
            _ => UpgradeSnapshot::NotNeeded,
        }
    }

    /// Takes in a finished job. Do so before planning.
    pub fn collect(&mut self, subject: &Subject, fleet: &SnapshotFleet) {
        let Some(outcome) = self.job.as_mut().and_then(|(job, _)| job.outcome()) else { return };
        let occasion = self.job.take().and_then(|(_, occasion)| occasion);
        // The first job only lists.
        if self.is_listed {
            fleet.count_attempt(outcome.is_ok());
        }
        match outcome {
            Err(error) => self.fail(occasion.as_ref(), &error),
            Ok(Done::Listed(newest)) => {
                self.is_listed = true;
                self.newest = newest;
                self.setback = None;
            }
            Ok(Done::Taken { snapshot, pruned }) => {
                subject.tell("SnapshotTaken", format!("Took snapshot {}", snapshot.name));
                self.newest = Some(snapshot);
                if let Some(occasion) = &occasion {
                    self.awaited.note_taken(occasion, Timestamp::now());
                }
                match pruned.context("cannot delete old snapshots") {
                    Ok(()) => self.setback = None,
                    Err(error) => self.fail(None, &error),
                }
            }
        }
    }

    pub async fn tend(&mut self, subject: &Subject<'_>, around: Circumstances<'_>, decision: &Decision) {
        let control_plane = &subject.control_plane;
        let spec = control_plane.spec.capstan.etcd.snapshots.as_ref().filter(|_| !control_plane.is_deleting());
        let Some(spec) = spec else {
            *self = Self::default();
            return;
        };
        let place = archives::owner(subject, around.authorities).map(|owner| (spec.store.clone(), owner.folder()));
        if place.is_some() && place != self.place {
            *self = Self { place, ..Self::default() };
        }
        if self.labelled_at.is_none_or(|at| at.elapsed() > LABEL_CHECK) {
            let labelled = archives::store_secret(subject, &spec.store).await;
            self.labelled_at = labelled.is_ok().then(Instant::now);
        }

        let occasion = Occasion::of(&decision.step, &control_plane.spec.version, around.restore_request);
        let is_newly_awaited = occasion.as_ref().is_some_and(|occasion| self.awaited.begin(occasion));
        let is_edited = self.generation != control_plane.metadata.generation;
        self.generation = control_plane.metadata.generation;
        // Whoever waits, or may have mended it, gets a try at once, however long the store has been failing.
        if let Some(setback) = self.setback.as_mut().filter(|_| is_newly_awaited || is_edited) {
            setback.cut_short(decision.now);
        }
        self.obstacle = None;
        self.next_look = None;
        if self.place.is_none() || self.is_busy() {
            return;
        }
        if let Err(error) = self.take_step(subject, around, spec, occasion.as_ref(), decision).await {
            self.fail(occasion.as_ref(), &error);
            self.next_look = self.retry_at();
        }
    }

    pub fn report(&self, subject: &Subject) -> SnapshotReport {
        let Some(spec) = &subject.control_plane.spec.capstan.etcd.snapshots else { return SnapshotReport::Off };
        let condition = match (&self.setback, self.obstacle) {
            (Some(setback), _) => Some(Condition::new(SNAPSHOTS_HEALTHY, false, "Failing", &setback.message)),
            (None, Some(obstacle)) => Some(Condition::new(SNAPSHOTS_HEALTHY, false, "Overdue", obstacle.to_string())),
            (None, None) => self.is_listed.then(|| Condition::new(SNAPSHOTS_HEALTHY, true, "Healthy", "")),
        };
        let newest = self.is_listed.then(|| self.newest.as_ref().map(status_of));
        SnapshotReport::On { newest, condition, has_recipients: !spec.recipients.is_empty() }
    }

    async fn take_step(
        &mut self,
        subject: &Subject<'_>,
        around: Circumstances<'_>,
        spec: &Snapshots,
        occasion: Option<&Occasion>,
        decision: &Decision,
    ) -> Result<()> {
        let situation = Situation {
            is_listed: self.is_listed,
            newest: self.newest_time(subject),
            retry_at: self.retry_at(),
            occasion,
            is_restoring: around.is_restoring,
            has_chore: around.has_chore,
        };
        let keep = spec.keep();
        match snapshots::plan(spec, &decision.desired, &decision.observed, situation, decision.now)? {
            SnapshotStep::Rest { until } => self.next_look = until,
            SnapshotStep::Blocked(obstacle) => self.obstacle = Some(obstacle),
            SnapshotStep::List { prune } => {
                let archive = around.archives.open(subject, around.authorities).await?;
                let job = Job::start(subject, async move {
                    if prune {
                        archive.prune(keep).await.context("cannot delete old snapshots")?;
                    }
                    archive.newest().await.map(Done::Listed)
                });
                self.job = Some((job, occasion.cloned()));
            }
            SnapshotStep::Take { member, version, prune } => {
                let archive = around.archives.open(subject, around.authorities).await?;
                let mut session = around.etcd.context("etcd cannot be reached")?.clone();
                let seal = seal::gather(subject, spec).await?;
                let uploads = around.fleet.uploads.clone();
                let job = Job::start(subject, async move {
                    let _turn = uploads.acquire().await?;
                    let time = Timestamp::now();
                    let version = version.to_string();
                    let take = async { archive.save(time, &version, session.snapshot(&member).await?, seal).await };
                    let snapshot = take.await.context("cannot take a snapshot")?;
                    let pruned = if prune { archive.prune(keep).await } else { Ok(()) };
                    Ok(Done::Taken { snapshot, pruned })
                });
                self.job = Some((job, occasion.cloned()));
            }
        }
        Ok(())
    }

    /// Until the store has been listed, the status knows best.
    fn newest_time(&self, subject: &Subject) -> Option<Timestamp> {
        if self.is_listed {
            return self.newest.as_ref().map(|snapshot| snapshot.time);
        }
        Some(subject.control_plane.status.as_ref()?.capstan.last_snapshot.as_ref()?.time.0)
    }

    fn retry_at(&self) -> Option<Timestamp> {
        self.setback.as_ref().map(|setback| setback.retry_at)
    }

    fn fail(&mut self, occasion: Option<&Occasion>, error: &anyhow::Error) {
        if let Some(occasion) = occasion {
            self.awaited.note_failure(occasion);
        }
        self.setback = Some(Setback::after(self.setback.take(), error));
    }
}

impl SnapshotReport {
    pub fn write(self, status: &mut ControlPlaneStatus, generation: Option<i64>, now: Timestamp) {
        let Self::On { newest, condition, has_recipients } = self else {
            status
                .conditions
                .retain(|condition| ![SNAPSHOTS_HEALTHY, SNAPSHOTS_ENCRYPTED].contains(&&*condition.type_));
            status.capstan.last_snapshot = None;
            return;
        };
        if let Some(newest) = newest {
            status.capstan.last_snapshot = newest;
        }
        for condition in condition.into_iter().chain([encryption(has_recipients)]) {
            conditions::set(&mut status.conditions, condition, generation, now);
        }
    }
}

fn encryption(has_recipients: bool) -> Condition {
    if has_recipients {
        return Condition::new(SNAPSHOTS_ENCRYPTED, true, "Encrypted", "");
    }
    let message = "Snapshots lie in the store unencrypted, and lack the CAs that would bring the cluster back without \
                   this management cluster. List age public keys in spec.capstan.etcd.snapshots.recipients";
    Condition::new(SNAPSHOTS_ENCRYPTED, false, "NoRecipients", message)
}

fn status_of(snapshot: &Snapshot) -> SnapshotStatus {
    SnapshotStatus {
        name: snapshot.name.clone(),
        time: Time(whole_seconds(snapshot.time)),
        size_bytes: snapshot.size.try_into().unwrap_or(i64::MAX),
    }
}
