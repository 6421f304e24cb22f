//! Writes the planner's account of things, and the parts' remarks, to the control plane and its Machines.

mod deprecated;
mod pacing;
mod standing;

use anyhow::{Error, Result};
use capstan_api::bootstrap::SECRETS_UP_TO_DATE;
use capstan_api::capi::Machine;
use capstan_api::conditions::{self, Condition};
use capstan_api::control_plane::{AUTHORITIES_EXPIRING, ControlPlaneStatus, LastRemediation, StatusVersion};
use capstan_api::meta::{Meta, whole_seconds};
use capstan_planner::summary::PROGRESS;
use capstan_planner::{self as plan, Blocker, Step, observe};
use capstan_runtime::{explain, is_conflict, is_not_found};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use self::pacing::Held;
pub use self::pacing::is_routine;
pub use self::standing::{Halt, withdraw, write_halted};
use crate::decision::Decision;
use crate::etcd::SnapshotReport;
use crate::rotation::KeyReport;
use crate::subject::Subject;

/// What the planner does not know.
pub struct Remarks<'a> {
    pub failure: Option<&'a Error>,
    /// Why the workload cluster cannot be read.
    pub unreachable: Option<&'a str>,
    pub chore: Option<String>,
    pub drain: Option<&'a str>,
    pub addon_refusal: Option<&'a str>,
    pub content: Option<Condition>,
    pub snapshots: SnapshotReport,
    pub keys: KeyReport,
}

pub struct Report {
    status: plan::Status,
    snapshots: SnapshotReport,
    keys: KeyReport,
    activity: Option<String>,
    /// Why a machine could not be created.
    creation_failure: Option<String>,
    /// It tells only of a machine's ordinary way in or out.
    is_routine: bool,
}

#[derive(Default)]
pub struct Reporter {
    held: Held,
}

impl Report {
    pub fn new(decision: &Decision, remarks: Remarks) -> Self {
        let Decision { desired, observed, step, now } = decision;
        let mut status = plan::status(desired, observed, step, *now);
        status.conditions.extend(remarks.content);
        status.conditions.extend(remarks.keys.expiry.clone());
        let failure = remarks.failure.and_then(failure_text);
        for condition in &mut status.conditions {
            let remark = match &*condition.type_ {
                "EtcdClusterHealthy" if condition.is_false() => remarks.chore.as_ref(),
                type_ if PROGRESS.contains(&type_) && condition.is_true() => failure.as_ref(),
                _ => None,
            };
            if let Some(remark) = remark {
                let message = format!("{}\n* {remark}", condition.message);
                *condition =
                    Condition::new(&condition.type_, condition.status, &condition.reason, message.trim_start());
            }
        }
        let usual_activity = match (step, remarks.unreachable) {
            (Step::Settled, _) => remarks.keys.activity().or(remarks.addon_refusal.map(str::to_owned)),
            (Step::Wait(blocker @ Blocker::WorkloadUnreachable), Some(cause)) => Some(format!("{blocker}: {cause}")),
            (Step::Wait(Blocker::Deleting { .. }), _) if remarks.drain.is_some() => remarks.drain.map(str::to_owned),
            (Step::Wait(_), _) => status.awaited.take(),
            (step, _) => Some(format!("about to {step}")),
        };
        let creation_failure =
            failure.clone().filter(|_| matches!(step, Step::CreateMachine { .. } | Step::StageMachine { .. }));
        let unusual_activity = failure.or(remarks.chore);
        let is_routine = unusual_activity.is_none() && is_routine(step);
        let activity = unusual_activity.or(usual_activity);
        Self { status, snapshots: remarks.snapshots, keys: remarks.keys, activity, creation_failure, is_routine }
    }

    pub fn activity(&self) -> &str {
        self.activity.as_deref().unwrap_or_default()
    }
}

impl Reporter {
    /// Gives the time at which a report that was held back falls due.
    pub async fn write(
        &mut self,
        subject: &Subject<'_>,
        mut report: Report,
        now: Timestamp,
    ) -> Result<Option<Timestamp>> {
        warn_of_news(subject, &report.status.conditions);
        let held_before = std::mem::take(&mut self.held);
        let machines_outcome = self.write_machines(subject, &mut report, &held_before, now).await;

        let control_plane = &subject.control_plane;
        let generation = control_plane.metadata.generation;
        let old = control_plane.status.as_ref();
        let mut new = old.cloned().unwrap_or_default();
        report.snapshots.write(&mut new, generation, now);
        report.keys.write(&mut new, generation, now);
        fill(&mut new, report.status, generation, now);
        new.selector = Some(observe::selector(subject.cluster.name()));
        standing::set(subject.stores.charge, &mut new, false, report.activity, generation, now);
        if control_plane.conventions().has_deprecated_status {
            deprecated::fill(&mut new, &subject.replicas, report.creation_failure.as_deref(), now);
        }
        if old != Some(&new) {
            let can_wait = report.is_routine && old.is_some_and(|old| pacing::status_can_wait(old, &new));
            let is_held = can_wait && self.held.hold(&held_before, control_plane.metadata.uid.as_ref(), now);
            if !is_held {
                standing::write(subject.stores, control_plane, new).await?;
            }
        }
        machines_outcome.map(|()| self.held.next_due(now))
    }

    /// One Machine's failure does not keep the others from their conditions.
    async fn write_machines(
        &mut self,
        subject: &Subject<'_>,
        report: &mut Report,
        held_before: &Held,
        now: Timestamp,
    ) -> Result<()> {
        let mut outcome = Ok(());
        for machine in subject.replicas.iter().map(|replica| &replica.machine) {
            let Some(wanted) = report.status.machine_conditions.remove(machine.name()) else { continue };
            let uid = machine.metadata.uid.as_ref();
            let old = machine.conditions();
            let can_wait = report.is_routine && pacing::machine_can_wait(machine.is_deleting(), old, &wanted);
            let mut new = machine.status.clone().unwrap_or_default();
            if subject.control_plane.conventions().has_deprecated_status {
                deprecated::fill_machine(&mut new, &wanted, now);
            }
            for condition in wanted {
                conditions::set(&mut new.conditions, condition, machine.metadata.generation, now);
            }
            if Some(&new) == machine.status.as_ref() {
                continue;
            }
            if can_wait && self.held.hold(held_before, uid, now) {
                continue;
            }
            let set = |machine: &mut Machine| machine.status = Some(new);
            match subject.stores.machines.edit_shared_status(machine, set).await {
                // Whatever changed the Machine starts another pass.
                Err(error) if is_conflict(&error) => self.held.keep_due(uid, now),
                Err(error) if !is_not_found(&error) => outcome = Err(error),
                _ => {}
            }
        }
        outcome
    }
}

/// Says why a pass could not even observe. The error itself is logged by the caller.
pub async fn write_failure(subject: &Subject<'_>, error: &Error) {
    let Some(text) = failure_text(error) else { return };
    if let Err(error) = write_halted(subject.stores, &subject.control_plane, Halt::Failure(&text)).await {
        tracing::debug!("{error:#}");
    }
}

/// A conflict is no failure: the next pass starts from newer objects.
fn failure_text(error: &Error) -> Option<String> {
    (!is_conflict(error)).then(|| explain(error))
}

/// These call for a person, and nothing else would tell one.
fn warn_of_news(subject: &Subject, wanted: &[Condition]) {
    for (type_, reason) in [
        (plan::expiry::CONDITION, plan::expiry::CONDITION),
        (AUTHORITIES_EXPIRING, AUTHORITIES_EXPIRING),
        (SECRETS_UP_TO_DATE, "SecretChanged"),
    ] {
        let bad = |all| conditions::find(all, type_).filter(|condition| condition.reason == reason);
        if let (None, Some(new)) = (bad(subject.control_plane.conditions()), bad(wanted)) {
            subject.warn(reason, &new.message);
        }
    }
}

fn fill(status: &mut ControlPlaneStatus, report: plan::Status, generation: Option<i64>, now: Timestamp) {
    for condition in report.conditions {
        conditions::set(&mut status.conditions, condition, generation, now);
    }
    if report.initialized {
        status.initialization.control_plane_initialized = Some(true);
    }
    status.capstan.newest_joined_version = report.newest_joined_version;
    status.replicas = Some(report.replicas);
    status.ready_replicas = Some(report.ready_replicas);
    status.available_replicas = Some(report.available_replicas);
    status.up_to_date_replicas = Some(report.up_to_date_replicas);
    let versions = report.versions.into_iter().map(|(version, count)| StatusVersion { version, replicas: Some(count) });
    status.versions = versions.collect();
    if let Some(oldest) = status.versions.first() {
        status.version = Some(oldest.version.clone());
    }
    if let Some(record) = report.last_remediation {
        let time = Time(whole_seconds(record.timestamp));
        let retry_count = i32::try_from(record.retry_count).unwrap_or(i32::MAX);
        status.last_remediation = Some(LastRemediation { machine: record.machine, time, retry_count });
    }
    status.observed_generation = generation;
}
