//! Machines that boot ahead of their turn.
//!
//! The rest of the planner does not see them. Where it would create a machine to join, one of these is admitted
//! instead, so every rule for joins holds as it stands.

use jiff::Timestamp;

use super::view::{View, is_marked, is_released, is_waiting};
use super::{Blocker, Cause, Desired, Machine, Observed, Role, Step, placement, removal, rollout};

type Outcome = Result<Step, Blocker>;

/// What `decide` makes of the other machines, with the staged ones fitted around it.
pub fn around(view: &View, decide: fn(&View) -> Outcome) -> Outcome {
    if let Some(step) = discard(view).or_else(|| end(view)) {
        return Ok(step);
    }
    let others = view.only(|machine| !is_waiting(machine) && !is_out_of_the_way(view, machine));
    match decide(&others) {
        Ok(step @ (Step::CreateMachine { .. } | Step::Settled)) => take_turn(view, step),
        Ok(step) => Ok(step),
        Err(blocker) => stage(view).ok_or(blocker),
    }
}

/// A staged Machine that is deleted has no token, so nothing of ours need hold it.
pub fn release(view: &View) -> Option<Step> {
    view.all()
        .find(|machine| is_waiting(machine) && machine.deletion.is_some() && machine.has_hook)
        .map(removal::release)
}

/// The machine that is joining or founding, beside which others are staged and which they are to be like.
pub fn forerunner<'a>(desired: &'a Desired, seen: &'a Observed, now: Timestamp) -> Option<&'a str> {
    find_forerunner(&View::new(desired, seen, now)).map(|machine| machine.name.as_str())
}

/// Its data shows what the bootstrap provider can do. And it has its host, which a staged machine could otherwise take.
fn find_forerunner<'a>(view: &View<'a>) -> Option<&'a Machine> {
    view.staying().find(|machine| {
        let is_on_its_way = !is_waiting(machine) && !view.has_joined(machine);
        let is_doomed = is_marked(machine) || has_failed(view, machine) || rollout::is_outdated(view, machine);
        is_on_its_way && machine.has_instance && machine.honours_staging && !is_doomed
    })
}

fn stage(view: &View) -> Option<Step> {
    find_forerunner(view).filter(|_| view.desired.stages)?;
    view.check_version_settled().ok()?;
    let has_room = view.machines.len() < most_hosts(view) && waiting(view).count() < wanted(view);
    has_room.then(|| Step::StageMachine { failure_domain: placement::domain_for_new(view) })
}

/// `step` creates a machine, or finds that none is needed.
fn take_turn(view: &View, step: Step) -> Outcome {
    if let Step::CreateMachine { role: Role::Join, remediation_for, .. } = &step {
        if let Some(next) = waiting(view).find(|machine| is_ready(machine)) {
            return Ok(Step::Admit { machine: next.name.clone(), remediation_for: remediation_for.clone() });
        }
        // Only now, or a fault that befalls them all would have them made again and again.
        if let Some(failed) = waiting(view).find(|machine| has_failed(view, machine)) {
            return Ok(delete(failed, Cause::Unfit));
        }
    }
    match view.all().find(|machine| is_waiting(machine)) {
        Some(machine) if machine.deletion.is_some() => Err(Blocker::Deleting { machine: machine.name.clone() }),
        Some(machine) => Err(Blocker::Joining { machine: machine.name.clone() }),
        None => Ok(step),
    }
}

fn discard(view: &View) -> Option<Step> {
    if let Some(outdated) = waiting(view).find(|machine| rollout::is_outdated(view, machine)) {
        return Some(delete(outdated, Cause::Rollout));
    }
    if let Some(suspect) = waiting(view).find(|machine| machine.remediate_requested || is_marked(machine)) {
        return Some(delete(suspect, Cause::Unfit));
    }
    let least_useful = waiting(view).max_by_key(|machine| (machine.delete_requested, !is_ready(machine)))?;
    (waiting(view).count() > wanted(view)).then(|| delete(least_useful, Cause::ScaleDown))
}

/// A health check counts the time at the gate against a machine, so it must not look until the join has had its own.
fn end(view: &View) -> Option<Step> {
    let is_over = |machine: &Machine| {
        let is_well = machine.has_node_ref && view.is_healthy(machine);
        is_well || is_late(view, machine) || machine.remediate_requested
    };
    let machine = view.staying().find(|machine| machine.is_staged && !is_waiting(machine) && is_over(machine))?;
    Some(Step::EndStaging { machine: machine.name.clone() })
}

/// How many machines are still to join after those that have had their turn, as far as there are hosts for them.
fn wanted(view: &View) -> usize {
    let others = view.only(|machine| !is_waiting(machine) && machine.deletion.is_none());
    // Some providers put only a cluster's oldest machine behind the endpoint unasked, so a new founder must be that.
    if others.machines.is_empty() && !view.seen.initialized {
        return 0;
    }
    let is_rolling = rollout::is_under_way(view);
    let lasting = others.all().filter(|machine| !(is_rolling && rollout::is_outdated(view, machine))).count();
    let free_hosts = most_hosts(view).saturating_sub(others.machines.len());
    view.desired.replicas.saturating_sub(lasting).min(free_hosts)
}

fn most_hosts(view: &View) -> usize {
    view.desired.replicas + if rollout::is_under_way(view) { view.desired.max_surge } else { 0 }
}

fn waiting<'a>(view: &View<'a>) -> impl Iterator<Item = &'a Machine> {
    view.staying().filter(|machine| is_waiting(machine))
}

fn is_ready(machine: &Machine) -> bool {
    machine.has_instance && !machine.infrastructure_failed && !machine.lacks_instance
}

fn has_failed(view: &View, machine: &Machine) -> bool {
    machine.infrastructure_failed || machine.lacks_instance || is_late(view, machine)
}

fn is_late(view: &View, machine: &Machine) -> bool {
    view.now >= removal::join_deadline(machine)
}

/// Whether it has left the cluster, and the next machine has its host or can have this one's.
fn is_out_of_the_way(view: &View, machine: &Machine) -> bool {
    let had_joined = machine.node.is_some() && view.node(machine).is_none_or(|node| node.has_label);
    let has_left = had_joined && is_released(machine) && view.member(machine).is_none();
    let is_destroyed = machine.deletion.as_ref().is_some_and(|deletion| deletion.destroyed);
    // The last one to go is awaited, so that a rollout ends with no Machine too many.
    let makes_room = view.desired.stages && is_destroyed && wanted(view) > 0;
    has_left && (makes_room || waiting(view).any(is_ready))
}

fn delete(machine: &Machine, cause: Cause) -> Step {
    Step::DeleteMachine { machine: machine.name.clone(), cause }
}
