//! Replacing the machines that a MachineHealthCheck has marked.

use capstan_api::meta::whole_seconds;
use jiff::Timestamp;

use super::view::{View, is_marked, later};
use super::{Blocker, Cause, Machine, Remediation, Step, removal};

/// Drops the marks and records that no longer stand for anything.
pub fn tidy(view: &View) -> Option<Step> {
    if let Some(machine) = view.staying().find(|it| it.awaits_remediation && it.health_check == Some(true)) {
        return Some(Step::CancelRemediation { machine: machine.name.clone() });
    }
    let subject = &view.seen.remediation.as_ref()?.machine;
    let replaced = view.all().any(|it| it.remediation_for.as_ref().is_some_and(|record| record.machine == *subject));
    let recovered = view.staying().any(|it| it.name == *subject && !is_marked(it));
    (replaced || recovered).then_some(Step::ClearRemediation)
}

/// The record that the next new machine inherits.
pub fn awaiting_replacement<'a>(view: &View<'a>) -> Option<&'a Remediation> {
    view.seen.remediation.as_ref().filter(|record| !view.staying().any(|machine| machine.name == record.machine))
}

/// A step for the most pressing machine that can be remediated, or else why the most pressing cannot.
pub fn next(view: &View) -> Option<Result<Step, Blocker>> {
    let mut marked: Vec<_> = view.staying().filter(|machine| is_marked(machine)).collect();
    marked.sort_by_key(|machine| {
        let damage = (machine.node.is_some(), view.contributes(machine), view.serves_api(machine));
        (!is_recorded(view, machine), !machine.remediate_requested, damage, view.is_healthy(machine))
    });
    marked.into_iter().map(|machine| remediate(view, machine)).min_by_key(Result::is_err)
}

/// The next step in remediating this machine.
pub fn remediate(view: &View, machine: &Machine) -> Result<Step, Blocker> {
    view.check_version_settled()?;
    let retry_count = retry_count(view, machine)?;
    let step = if view.seen.initialized {
        view.check_visible()?;
        // etcd admits nobody while a voter is down. So every dead machine goes before the first replacement comes.
        if view.contributes(machine) {
            check_turn(view)?;
        }
        removal::delete(view, machine, Cause::Remediation)?
    } else if view.machines.len() == 1 {
        Step::DeleteMachine { machine: machine.name.clone(), cause: Cause::Remediation }
    } else {
        return Err(Blocker::Initialization);
    };
    if is_recorded(view, machine) {
        return Ok(step);
    }
    // The record comes first, or a crash would reset the count. One that it displaces passes its count on.
    let retry_count = retry_count.max(awaiting_replacement(view).map_or(0, |record| record.retry_count));
    let timestamp = whole_seconds(view.now);
    Ok(Step::RecordRemediation(Remediation { machine: machine.name.clone(), timestamp, retry_count }))
}

/// A machine that still does its job goes only from a control plane at full strength, so that a health check that
/// wrongly marks them all replaces them one by one.
fn check_turn(view: &View) -> Result<(), Blocker> {
    removal::check_none_under_way(view)?;
    if let Some(joining) = view.staying().find(|other| !view.has_joined(other) && !is_marked(other)) {
        return Err(Blocker::Joining { machine: joining.name.clone() });
    }
    if view.staying().count() < view.desired.replicas { Err(Blocker::ReplacementFirst) } else { Ok(()) }
}

/// When a replacement may be replaced in its turn, and when its failure stops counting as a retry.
pub fn retry_times(view: &View, previous: &Remediation) -> [Timestamp; 2] {
    let retry = view.desired.retry_period;
    let healthy = view.desired.min_healthy_period;
    [later(previous.timestamp, retry), later(previous.timestamp, retry.max(healthy))]
}

fn retry_count(view: &View, machine: &Machine) -> Result<u32, Blocker> {
    let Some(previous) = &machine.remediation_for else { return Ok(0) };
    let [until, forgotten] = retry_times(view, previous);
    if view.now >= forgotten {
        return Ok(0);
    }
    if let Some(retries) = view.desired.max_retry.filter(|limit| previous.retry_count >= *limit) {
        return Err(Blocker::RetriesExhausted { machine: machine.name.clone(), retries });
    }
    if view.now < until {
        return Err(Blocker::RetryPeriod { machine: machine.name.clone(), until });
    }
    Ok(previous.retry_count.saturating_add(1))
}

fn is_recorded(view: &View, machine: &Machine) -> bool {
    view.seen.remediation.as_ref().is_some_and(|record| record.machine == machine.name)
}
