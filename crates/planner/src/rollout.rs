//! Scaling and rolling updates.

use capstan_api::control_plane::WindowState;
use jiff::{SignedDuration, Timestamp};

use super::view::{View, is_marked, label, later};
use super::{
    Blocker, Cause, Desired, Machine, Observed, Outdated, Pod, Role, Step, expiry, placement, remediation, removal,
    upgrade,
};

/// The time that a rollout is given to finish before a certificate expires, whatever the maintenance window says.
const EXPIRY_MARGIN: SignedDuration = SignedDuration::from_hours(24);

/// The next step towards the spec, or `None` if the machines match it.
pub fn next(view: &View) -> Result<Option<Step>, Blocker> {
    let outdated = view.staying().any(|machine| is_outdated(view, machine));
    if !outdated && view.seen.rollout_started {
        return Ok(Some(Step::FinishRollout));
    }
    let held_back = if outdated { held_back(view) } else { None };
    if outdated && held_back.is_none() {
        // "Some machines are new" cannot stand for "started": a repair outside the window makes a new one too.
        let must_record = view.desired.window.is_some() && !view.seen.rollout_started;
        return roll(view).map(|step| Some(if must_record { Step::StartRollout } else { step }));
    }
    let count = view.staying().count();
    if count < view.desired.replicas {
        return upgrade::guard(view, add(view)?).map(Some);
    }
    if count > view.desired.replicas {
        return remove(view, placement::victim(view).ok_or(Blocker::NoMachines)?, Cause::ScaleDown).map(Some);
    }
    let joining = view.staying().find(|machine| !view.has_joined(machine));
    joining.map(|machine| Blocker::Joining { machine: machine.name.clone() }).or(held_back).map_or(Ok(None), Err)
}

/// Whether machines are being replaced, or may be from now.
pub fn is_under_way(view: &View) -> bool {
    view.staying().any(|machine| is_outdated(view, machine)) && held_back(view).is_none()
}

fn roll(view: &View) -> Result<Step, Blocker> {
    // Nothing can join past a machine that is down or never came up, and a surge would buy nothing for it.
    let is_lost = |machine: &Machine| {
        !view.contributes(machine)
            && (!view.has_joined(machine) || view.node(machine).is_none_or(|it| it.unreachable))
            && !may_lack_only_its_node_ref(view, machine)
    };
    if let Some(lost) = view.staying().find(|machine| is_outdated(view, machine) && is_lost(machine)) {
        return remove(view, lost, Cause::Rollout);
    }
    // Any further surge is staged, so etcd never has more than one member too many.
    let step = if view.staying().count() < view.desired.replicas + view.desired.max_surge.min(1) {
        add(view)?
    } else {
        let victim = placement::victim(view).ok_or(Blocker::NoMachines)?;
        remove(view, victim, if is_outdated(view, victim) { Cause::Rollout } else { Cause::ScaleDown })?
    };
    upgrade::guard(view, step)
}

/// A move or a restore drops `nodeRef`. Until core has set it again, a working machine looks as if it never came up.
fn may_lack_only_its_node_ref(view: &View, machine: &Machine) -> bool {
    let is_unclaimed = |name: &String| view.all().all(|other| other.node.as_ref() != Some(name));
    let mut nodes = view.inside().into_iter().flat_map(|inside| &inside.nodes);
    machine.node.is_none()
        && view.now < removal::join_deadline(machine)
        && nodes.any(|(name, node)| is_unclaimed(name) && !node.unreachable && node.api_server == Pod::Ready)
}

fn add(view: &View) -> Result<Step, Blocker> {
    view.check_version_settled()?;
    let short = view.staying().count() < view.desired.replicas;
    for machine in view.all() {
        view.check_member(machine)?;
        // A failing pod on a machine that is to go must not keep its successor out. On one that is to stay, it
        // suggests that the spec is at fault, and no more machines are made from it.
        let repairing = short && (is_marked(machine) || view.seen.remediation.is_some());
        if !(repairing || machine.deletion.is_some() || is_outdated(view, machine)) {
            view.check_pods(machine)?;
        }
    }
    match view.unclaimed().next() {
        Some(member) => Err(Blocker::UnknownMember { member: label(member) }),
        None => Ok(create(view, Role::Join)),
    }
}

fn remove(view: &View, victim: &Machine, cause: Cause) -> Result<Step, Blocker> {
    view.check_version_settled()?;
    let victim_is_healthy = view.is_healthy(victim);
    for other in view.staying().filter(|other| other.name != victim.name) {
        // Two broken machines that could both go must not wait for each other.
        let could_go_too = other.node.is_some() && (cause == Cause::ScaleDown || is_outdated(view, other));
        if victim_is_healthy || !could_go_too {
            view.check_member(other)?;
            view.check_pods(other)?;
        }
    }
    removal::delete(view, victim, cause)
}

pub fn create(view: &View, role: Role) -> Step {
    let remediation_for = remediation::awaiting_replacement(view).cloned();
    Step::CreateMachine { role, failure_domain: placement::domain_for_new(view), remediation_for }
}

pub fn is_outdated(view: &View, machine: &Machine) -> bool {
    !machine.drift.is_empty()
        || machine.has_earlier_keys
        || predates_rollout(view, machine)
        || is_expiring(view, machine)
}

/// Why a machine is to be replaced. Empty if it is not.
pub fn reasons(view: &View, machine: &Machine) -> Vec<Outdated> {
    let mut reasons = Vec::new();
    if !machine.drift.is_empty() {
        reasons.push(Outdated::Differs(machine.drift.clone()));
    }
    if predates_rollout(view, machine) {
        reasons.push(Outdated::PredatesRollout);
    }
    if machine.has_earlier_keys {
        reasons.push(Outdated::EarlierKeys);
    }
    if let Some(expiry) = machine.certificates_expire.filter(|_| is_expiring(view, machine)) {
        reasons.push(Outdated::CertificatesExpire(expiry));
    }
    reasons
}

/// The machines that a new one should be just like, newest first: those that have joined, and that neither a change
/// of the spec nor `rollout.after` has left behind.
pub fn peers<'a>(desired: &'a Desired, seen: &'a Observed, now: Timestamp) -> Vec<&'a str> {
    let view = View::new(desired, seen, now);
    let is_peer = |it: &&&Machine| it.node.is_some() && it.drift.is_empty() && !predates_rollout(&view, it);
    view.machines.iter().rev().filter(is_peer).map(|machine| machine.name.as_str()).collect()
}

fn predates_rollout(view: &View, machine: &Machine) -> bool {
    view.desired.rollout_after.is_some_and(|after| machine.created < after && after <= view.now)
}

fn is_expiring(view: &View, machine: &Machine) -> bool {
    expiry::renewal_time(view.desired, machine).is_some_and(|time| time <= view.now)
}

/// Why a rollout may not start now, if it may not.
pub fn held_back(view: &View) -> Option<Blocker> {
    let closed = closed_window(view.desired, view.now).filter(|_| !view.seen.rollout_started)?;
    let Blocker::MaintenanceWindow { opens } = closed else { return None };
    let too_late = opens.map_or(Timestamp::MAX, |opens| later(opens, EXPIRY_MARGIN));
    let cannot_wait = |it: &Machine| is_expiring(view, it) && it.certificates_expire.is_some_and(|at| at < too_late);
    (!view.staying().any(cannot_wait)).then_some(closed)
}

/// The wait for the maintenance window, if there is one and it is not open.
pub fn closed_window(desired: &Desired, now: Timestamp) -> Option<Blocker> {
    let opens = match desired.window.as_ref()?.state(now) {
        Ok(WindowState::Open { .. }) => return None,
        Ok(WindowState::Closed { opens }) => Some(opens),
        Err(_) => None,
    };
    Some(Blocker::MaintenanceWindow { opens })
}
