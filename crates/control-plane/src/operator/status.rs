//! Writes the planner's account of things to the control plane and its Machines.

use std::sync::Arc;

use anyhow::Result;
use capstan_api::bootstrap::SECRETS_UP_TO_DATE;
use capstan_api::capi::Machine;
use capstan_api::conditions::{self, Condition};
use capstan_api::control_plane::{CapstanControlPlane, CapstanControlPlaneStatus, LastRemediation, StatusVersion};
use capstan_api::meta::Meta;
use capstan_runtime::{Cache, explain, is_conflict, is_not_found};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::pacing;
use super::pass::{Decision, Pass};
use crate::observe;
use crate::plan::{self, Blocker, Desired, Step};

/// The conditions that say what is under way, and so also why it has stopped.
const PROGRESS: [&str; 5] = ["RollingOut", "ScalingUp", "ScalingDown", "Remediating", "Deleting"];

impl Pass<'_> {
    /// Gives the time at which a report that was held back falls due.
    pub async fn write_status(
        &mut self,
        desired: &Desired,
        decision: &Decision,
        failure: Option<&anyhow::Error>,
    ) -> Result<Option<Timestamp>> {
        let Decision { observed, step, now } = decision;
        let mut report = plan::status(desired, observed, step, *now);
        report.conditions.extend(self.content_condition());
        self.warn_of_news(&report.conditions);
        let failure = self.failure_text(failure);
        if let Some(failure) = &failure {
            let under_way = |condition: &&mut Condition| condition.is_true() && PROGRESS.contains(&&*condition.type_);
            for condition in report.conditions.iter_mut().filter(under_way) {
                let message = format!("{}\n* {failure}", condition.message);
                *condition = Condition::new(&condition.type_, true, &condition.reason, message.trim_start());
            }
        }
        let chore = self.memory.space.activity();
        let etcd = report.conditions.iter_mut().find(|it| it.type_ == "EtcdClusterHealthy" && it.is_false());
        if let Some((condition, chore)) = etcd.zip(chore.as_ref()) {
            condition.message = format!("{}\n* {chore}", condition.message);
        }
        let is_routine = failure.is_none() && chore.is_none() && pacing::is_routine(step);
        let held_before = std::mem::take(&mut self.memory.held);
        let activity = failure.or(chore).or_else(|| self.activity(step, report.awaited.take()));

        let stores = &self.reconciler.stores;
        let mut outcome = self.report_restore(activity.as_deref()).await;
        for replica in &self.management.replicas {
            let Some(wanted) = report.machine_conditions.remove(replica.machine.name()) else { continue };
            let (machine, old) = (&replica.machine, replica.machine.conditions());
            let can_wait = is_routine && pacing::machine_can_wait(machine.is_deleting(), old, &wanted);
            let mut new = old.to_vec();
            wanted.into_iter().for_each(|it| conditions::set(&mut new, it, machine.metadata.generation, *now));
            if new == old || can_wait && self.memory.held.hold(&held_before, machine.metadata.uid.as_ref(), *now) {
                continue;
            }
            let set = |machine: &mut Machine| machine.status.get_or_insert_default().conditions = new;
            match stores.machines.edit_shared_status(machine, set).await {
                // Whatever changed the Machine starts another pass.
                Err(error) if is_conflict(&error) => self.memory.held.keep_due(machine.metadata.uid.as_ref(), *now),
                Err(error) if !is_not_found(&error) => outcome = Err(error),
                _ => {}
            }
        }

        let control_plane = &self.management.control_plane;
        let (metadata, old) = (&control_plane.metadata, control_plane.status.as_ref());
        let mut new = old.cloned().unwrap_or_default();
        self.memory.snapshots.report(&mut new, control_plane.spec.capstan.etcd.snapshots.as_ref(), metadata.generation);
        fill(&mut new, report, metadata.generation, *now);
        new.selector = Some(observe::selector(self.management.cluster.name()));
        new.capstan.activity = activity;
        let can_wait = is_routine && old.is_some_and(|old| pacing::status_can_wait(old, &new));
        if old != Some(&new) && !(can_wait && self.memory.held.hold(&held_before, metadata.uid.as_ref(), *now)) {
            stores.control_planes.edit_status(control_plane, |control_plane| control_plane.status = Some(new)).await?;
        }
        outcome.map(|()| self.memory.held.next_due(*now))
    }

    /// Says why a pass could not even observe. The error itself is logged by the caller.
    pub async fn report_failure(&mut self, error: &anyhow::Error) {
        let Some(text) = self.failure_text(Some(error)) else { return };
        let (cache, control_plane) = (&self.reconciler.stores.control_planes, &self.management.control_plane);
        if let Err(error) = write_halted(cache, control_plane, false, &text).await {
            tracing::debug!("{error:#}");
        }
    }

    /// These two call for a person, and nothing else would tell one.
    fn warn_of_news(&self, wanted: &[Condition]) {
        for (type_, reason) in
            [(plan::expiry::CONDITION, plan::expiry::CONDITION), (SECRETS_UP_TO_DATE, "SecretChanged")]
        {
            let bad = |all| conditions::find(all, type_).filter(|condition| condition.reason == reason);
            if let (None, Some(new)) = (bad(self.management.control_plane.conditions()), bad(wanted)) {
                self.warn(reason, new.message.clone());
            }
        }
    }

    /// A conflict is no failure: the next pass starts from newer objects.
    fn failure_text(&mut self, error: Option<&anyhow::Error>) -> Option<String> {
        self.memory.steady_failure(error.filter(|error| !is_conflict(error)).map(explain))
    }

    fn activity(&self, step: &Step, awaited: Option<String>) -> Option<String> {
        match (step, &self.unreachable) {
            (Step::Settled, _) => self.memory.addons.as_ref()?.refusal.clone(),
            (Step::Wait(blocker @ Blocker::WorkloadUnreachable), Some(cause)) => Some(format!("{blocker}: {cause}")),
            (Step::Wait(_), _) => awaited,
            (step, _) => Some(format!("about to {step}")),
        }
    }
}

/// For a control plane that is not being worked on. The rest of its status stays as it was last seen.
pub async fn write_halted(
    cache: &Cache<CapstanControlPlane>,
    control_plane: &Arc<CapstanControlPlane>,
    paused: bool,
    activity: &str,
) -> Result<()> {
    let write = |control_plane: &mut CapstanControlPlane| {
        let status = control_plane.status.get_or_insert_default();
        conditions::set(
            &mut status.conditions,
            Condition::paused(paused),
            control_plane.metadata.generation,
            Timestamp::now(),
        );
        status.capstan.activity = Some(activity.to_owned());
    };
    cache.edit_status(control_plane, write).await.map(drop)
}

fn fill(status: &mut CapstanControlPlaneStatus, report: plan::Status, generation: Option<i64>, now: Timestamp) {
    for condition in report.conditions.into_iter().chain([Condition::paused(false)]) {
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
        // The API server keeps whole seconds, and a fraction would look like a change at every pass.
        let time = Time(Timestamp::from_second(record.timestamp.as_second()).unwrap_or(record.timestamp));
        let retry_count = i32::try_from(record.retry_count).unwrap_or(i32::MAX);
        status.last_remediation = Some(LastRemediation { machine: record.machine, time, retry_count });
    }
    status.observed_generation = generation;
}
