//! The conditions that sum up how well the control plane works.

use capstan_api::conditions::{Condition, ConditionStatus};

use super::machine_health::{self, ETCD_MEMBER, ETCD_POD};
use super::progress::by_machine;
use super::view::{View, is_waiting, label};
use super::{Blocker, Step, quorum};

pub const ETCD: &str = "EtcdClusterHealthy";
pub const COMPONENTS: &str = "ControlPlaneComponentsHealthy";
/// A reason of both.
pub const NOT_HEALTHY: &str = "NotHealthy";

/// `patient` leaves out what cannot be seen, so that a short break in the connection changes nothing.
pub fn conditions(view: &View, step: &Step, patient: bool) -> Vec<Condition> {
    let quorum_lost = matches!(view.check_visible(), Err(Blocker::QuorumLost { .. }));
    let is_known = quorum_lost || view.seen.deleting || view.seen.certificates_problem.is_some();
    let mut conditions = Vec::new();
    if is_known || !patient {
        conditions.push(available(view, step));
    }
    if view.desired.stacked_etcd && (quorum_lost || !patient) {
        conditions.push(etcd(view));
    }
    if !patient {
        conditions.push(unseen(view, COMPONENTS).unwrap_or_else(|| summary(view, COMPONENTS, Vec::new())));
    }
    conditions
}

fn available(view: &View, step: &Step) -> Condition {
    match check_available(view, step) {
        Ok(()) => Condition::new("Available", true, "Available", ""),
        Err(why) => Condition::new("Available", false, "NotAvailable", why),
    }
}

fn check_available(view: &View, step: &Step) -> Result<(), String> {
    if view.seen.deleting {
        return Err("the control plane is being deleted".into());
    }
    if !view.seen.initialized {
        return Err(if let Step::Wait(blocker) = step { blocker } else { &Blocker::Initialization }.to_string());
    }
    if let Some(problem) = &view.seen.certificates_problem {
        return Err(Blocker::Certificates(problem.clone()).to_string());
    }
    view.check_visible().map_err(|blocker| blocker.to_string())?;
    // etcd has just answered through its log, so it has a quorum even if some voters have no Node to be asked at.
    let healthy = view.voters().filter(|member| member.alarms.is_empty()).count();
    let voters = view.voters().count();
    if view.desired.stacked_etcd && !quorum::holds(healthy, voters) {
        return Err(format!("only {healthy} of {voters} etcd members are healthy, which is no quorum"));
    }
    if let Some(stray) = stray_members(view).into_iter().next() {
        return Err(stray);
    }
    if view.standing().any(|machine| view.is_healthy(machine)) {
        return Ok(());
    }
    Err("no machine has all of its control-plane components healthy".into())
}

fn etcd(view: &View) -> Condition {
    match view.check_visible() {
        Err(lost @ Blocker::QuorumLost { .. }) if view.seen.initialized => {
            Condition::new(ETCD, false, "QuorumLost", lost.to_string())
        }
        _ => unseen(view, ETCD).unwrap_or_else(|| summary(view, ETCD, stray_members(view))),
    }
}

fn unseen(view: &View, type_: &str) -> Option<Condition> {
    let (reason, blocker) = match view.inside() {
        _ if !view.seen.initialized => ("InspectionFailed", Blocker::Initialization),
        None => ("ConnectionDown", Blocker::WorkloadUnreachable),
        Some(_) if type_ == ETCD && view.etcd().is_none() => ("InspectionFailed", Blocker::EtcdUnreachable),
        Some(_) => return None,
    };
    Some(Condition::new(type_, ConditionStatus::Unknown, reason, blocker.to_string()))
}

/// Voters that no Machine accounts for. While one lacks a Node, any of them may be its member.
fn stray_members(view: &View) -> Vec<String> {
    if view.all().any(|machine| machine.node.is_none() && !is_waiting(machine)) {
        return Vec::new();
    }
    let strays = view.unclaimed().filter(|member| !member.learner);
    let mut messages: Vec<_> = strays.map(|it| Blocker::UnknownMember { member: label(it) }.to_string()).collect();
    messages.sort();
    messages
}

/// Machines that are coming or going are the business of the progress conditions, and do not count here.
fn summary(view: &View, type_: &str, mut problems: Vec<String>) -> Condition {
    let mut failed = !problems.is_empty();
    let mut findings = Vec::new();
    for machine in view.staying().filter(|machine| machine.node.is_some()) {
        let mut conditions = machine_health::health(view, machine);
        conditions.retain(|it| !it.is_true() && if type_ == ETCD { is_etcd(it) } else { it.type_ != ETCD_MEMBER });
        failed |= conditions.iter().any(Condition::is_false);
        let mut messages: Vec<_> = conditions.into_iter().map(|condition| condition.message).collect();
        messages.dedup();
        findings.push((machine, messages.join("; ")));
    }
    if findings.is_empty() {
        problems.push("no Machine has a Node".into());
    }
    problems.extend(by_machine(findings));
    let (status, reason) = match (failed, problems.is_empty()) {
        (true, _) => (ConditionStatus::False, NOT_HEALTHY),
        (false, false) => (ConditionStatus::Unknown, "HealthUnknown"),
        (false, true) => (ConditionStatus::True, "Healthy"),
    };
    Condition::new(type_, status, reason, problems.join("\n"))
}

fn is_etcd(condition: &Condition) -> bool {
    [ETCD_MEMBER, ETCD_POD].contains(&condition.type_.as_str())
}
