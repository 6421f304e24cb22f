//! The status that a snapshot amounts to, and when time alone would change it.

use std::collections::BTreeMap;

use capstan_api::conditions::Condition;
use capstan_api::version::Version;
use jiff::{SignedDuration, Timestamp};

use super::view::{View, is_marked, later};
use super::{
    Blocker, Controller, Desired, Machine, Observed, Remediation, Step, Workload, cluster_health, domains, expiry,
    machine_health, progress, remediation, removal, rollout,
};

/// How long the control plane's health conditions keep their values while the workload cluster is unreachable.
const CLUSTER_PATIENCE: SignedDuration = SignedDuration::from_mins(1);
/// The same for the Machines' conditions. It is longer, because a MachineHealthCheck may act on them.
const MACHINE_PATIENCE: SignedDuration = SignedDuration::from_mins(5);

/// The control plane's status and its Machines' conditions.
///
/// A condition that is left out keeps the value that it has.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub initialized: bool,
    pub replicas: i32,
    pub ready_replicas: i32,
    pub available_replicas: i32,
    pub up_to_date_replicas: i32,
    /// Each version with its number of machines, oldest first. The first is also `status.version`.
    pub versions: Vec<(String, i32)>,
    pub newest_joined_version: Option<String>,
    /// What the step waits for, if it waits.
    pub awaited: Option<String>,
    /// `None` keeps what the status has.
    pub last_remediation: Option<Remediation>,
    /// Every condition of the control plane but `Paused`.
    pub conditions: Vec<Condition>,
    /// By Machine name, for the Machines that we control.
    pub machine_conditions: BTreeMap<String, Vec<Condition>>,
}

/// The status for a snapshot, given the `step` that was planned from it.
pub fn status(desired: &Desired, seen: &Observed, step: &Step, now: Timestamp) -> Status {
    let view = &View::new(desired, seen, now);
    let count = |counts: &dyn Fn(&Machine) -> bool| to_i32(view.all().filter(|machine| counts(machine)).count());
    let is_patient = |patience| patience_ends(seen, patience).is_some_and(|end| now < end);

    let mut conditions = cluster_health::conditions(view, step, is_patient(CLUSTER_PATIENCE));
    conditions.extend(progress::conditions(view, step));
    let machine_conditions = view.all().filter(|machine| machine.controller == Controller::Us).map(|machine| {
        let keep_health = is_patient(MACHINE_PATIENCE) && machine.deletion.is_none() && machine.node.is_some();
        let mut conditions = if keep_health { Vec::new() } else { machine_health::health(view, machine) };
        conditions.push(machine_health::up_to_date(view, machine));
        conditions.extend(machine_health::owner_remediated(view, machine));
        (machine.name.clone(), conditions)
    });
    let remediations = view.all().filter_map(|machine| machine.remediation_for.as_ref()).chain(&seen.remediation);
    let joined_versions =
        view.standing().filter(|it| it.node.is_some()).filter_map(|it| it.version.parse::<Version>().ok());
    Status {
        initialized: seen.initialized,
        replicas: count(&|_| true),
        ready_replicas: count(&|machine| machine.ready == Some(true)),
        available_replicas: count(&|machine| machine.available),
        up_to_date_replicas: count(&|machine| machine_health::up_to_date(view, machine).is_true()),
        versions: versions(view),
        newest_joined_version: joined_versions.max().map(|version| version.to_string()),
        awaited: progress::awaited(view, step),
        last_remediation: remediations.max_by_key(|record| record.timestamp).cloned(),
        conditions,
        machine_conditions: machine_conditions.collect(),
    }
}

/// The next moment at which the plan or the status could change with nothing else changing.
pub fn next_deadline(desired: &Desired, seen: &Observed, now: Timestamp) -> Option<Timestamp> {
    let view = &View::new(desired, seen, now);
    let mut times = vec![desired.rollout_after];
    times.extend([CLUSTER_PATIENCE, MACHINE_PATIENCE].map(|patience| patience_ends(seen, patience)));
    for machine in view.all() {
        times.extend([expiry::warning_time(desired, machine), expiry::renewal_time(desired, machine)]);
        times.push(domains::deadline(machine));
        times.push((machine.node.is_none() && machine.deletion.is_none()).then(|| progress::slow_from(machine)));
        times.push((machine.deletion.is_some() || machine.is_staged).then(|| removal::join_deadline(machine)));
        if let Some(previous) = machine.remediation_for.as_ref().filter(|_| is_marked(machine)) {
            times.extend(remediation::retry_times(view, previous).map(Some));
        }
    }
    if view.staying().any(|machine| rollout::is_outdated(view, machine))
        && let Some(Blocker::MaintenanceWindow { opens }) = rollout::held_back(view)
    {
        times.push(opens);
    }
    times.into_iter().flatten().filter(|time| *time > now).min()
}

fn patience_ends(seen: &Observed, patience: SignedDuration) -> Option<Timestamp> {
    match seen.workload {
        Workload::Unreachable { last_seen: Some(last_seen) } if seen.initialized => Some(later(last_seen, patience)),
        _ => None,
    }
}

fn versions(view: &View) -> Vec<(String, i32)> {
    let mut counts = BTreeMap::<Version, usize>::new();
    // Core holds workers back until the oldest version here is the spec's.
    for machine in view.all().filter(|machine| !domains::is_stranded(view, machine)) {
        let running = machine.kubelet_version.as_ref().and_then(|version| version.parse().ok());
        if let Some(version) = running.or_else(|| machine.version.parse().ok()) {
            *counts.entry(version).or_default() += 1;
        }
    }
    counts.into_iter().map(|(version, count)| (version.to_string(), to_i32(count))).collect()
}

fn to_i32(count: usize) -> i32 {
    i32::try_from(count).unwrap_or(i32::MAX)
}
