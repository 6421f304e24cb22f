//! The order in which the planner considers things.

use capstan_api::version::Version;
use jiff::Timestamp;

use super::view::{View, is_marked, is_waiting};
use super::{
    Blocker, Cause, Controller, Desired, Machine, Observed, Role, Step, Unadoptable, domains, remediation, removal,
    rollout, staging, upgrade,
};

/// The next step for a control plane.
pub fn plan(desired: &Desired, seen: &Observed, now: Timestamp) -> Step {
    decide(&View::new(desired, seen, now)).unwrap_or_else(Step::Wait)
}

fn decide(view: &View) -> Result<Step, Blocker> {
    if view.seen.deleting {
        return tear_down(view);
    }
    if let Some(obstacle) = view.seen.obstacles.first() {
        return Err(Blocker::NotUnderstood(obstacle.clone()));
    }
    if let Some(machine) = left_by_a_former_cluster(view) {
        return Ok(removal::release(machine));
    }
    if let Some(step) = adopt(view)? {
        return Ok(step);
    }
    if let Some(step) = staging::release(view) {
        return Ok(step);
    }
    if let Err(blocker) = check_prerequisites(view.seen) {
        return finish_deletion(&view.only(|machine| !is_waiting(machine))).ok_or(blocker);
    }
    if let Some(step) = remediation::tidy(view).or_else(|| upgrade::tidy(view)).or_else(|| domains::note_failure(view))
    {
        return Ok(step);
    }
    if !view.seen.initialized {
        return staging::around(view, initialize);
    }
    if !view.seen.marked_initialized {
        return Ok(Step::MarkInitialized);
    }
    staging::around(&view.only(|machine| !domains::is_stranded(view, machine)), run)
}

/// A Cluster that was forced away and made again has no infrastructure until the former one's machines have gone.
fn left_by_a_former_cluster<'a>(view: &View<'a>) -> Option<&'a Machine> {
    if view.seen.infrastructure_provisioned || view.staying().next().is_some() {
        return None;
    }
    let is_foreign = |machine: &Machine| matches!(machine.controller, Controller::Other(_));
    view.all().find(|machine| machine.has_hook && machine.created < view.seen.cluster_created && !is_foreign(machine))
}

/// What only a new machine needs must not hold one that is being deleted.
fn finish_deletion(view: &View) -> Option<Step> {
    if view.seen.initialized {
        view.check_visible().ok()?;
        return removal::next(view);
    }
    let all_are_leaving = view.staying().next().is_none();
    view.all().find(|machine| all_are_leaving && machine.has_hook).map(removal::release)
}

fn check_prerequisites(seen: &Observed) -> Result<(), Blocker> {
    if !seen.infrastructure_provisioned {
        return Err(Blocker::Infrastructure);
    }
    // Without certificates no replacement can join, so nothing is taken away either.
    if let Some(problem) = &seen.certificates_problem {
        return Err(Blocker::Certificates(problem.clone()));
    }
    if let Some(problem) = &seen.naming_problem {
        return Err(Blocker::Naming(problem.clone()));
    }
    if seen.has_endpoint { Ok(()) } else { Err(Blocker::Endpoint) }
}

/// Until the cluster has run there is one machine at a time, so that two never run `kubeadm init`.
fn initialize(view: &View) -> Result<Step, Blocker> {
    let Some(first) = view.all().next() else {
        return if view.seen.awaits_restore {
            Err(Blocker::AwaitsRestore)
        } else {
            Ok(rollout::create(view, Role::Init))
        };
    };
    let has_kubeadm_config = view.inside().is_some_and(|inside| inside.has_kubeadm_config);
    // A machine that finishes init on its way out takes the cluster with it, and must not count.
    if has_kubeadm_config && view.staying().any(|machine| !is_marked(machine)) {
        return Ok(Step::MarkInitialized);
    }
    if view.staying().next().is_none() {
        return view.all().find(|machine| machine.has_hook).map(removal::release).ok_or_else(|| deleting(first));
    }
    if let Some(outcome) = remediation::next(view) {
        return outcome;
    }
    // The spec was edited before the first machine came up, most likely because it never will.
    if view.desired.acts_unasked && view.machines.len() == 1 && first.node.is_none() && !first.drift.is_empty() {
        return Ok(Step::DeleteMachine { machine: first.name.clone(), cause: Cause::Rollout });
    }
    if let Some(machine) = domains::misplaced(view) {
        return Ok(Step::DeleteMachine { machine: machine.name.clone(), cause: Cause::NoInstance });
    }
    Err(Blocker::Initialization)
}

/// Finish what is leaving, then repair, then move towards the spec.
fn run(view: &View) -> Result<Step, Blocker> {
    if view.machines.is_empty() {
        return Err(Blocker::NoMachines);
    }
    view.check_visible()?;
    if let Some(step) = removal::next(view).or_else(|| removal::orphan(view)) {
        return Ok(step);
    }
    let refused = match remediation::next(view) {
        Some(Ok(step)) => return Ok(step),
        Some(Err(blocker)) => Some(blocker),
        None => None,
    };
    removal::check_none_under_way(view)?;
    if let Some(machine) = domains::misplaced(view) {
        return removal::delete(view, machine, Cause::NoInstance);
    }
    let blocker = match rollout::next(view) {
        Ok(Some(step)) => match &view.seen.defragmenting {
            Some(member) => Some(Blocker::Defragmenting { member: member.clone() }),
            None => return Ok(step),
        },
        Ok(None) => None,
        Err(blocker) => Some(blocker),
    };
    let nothing_to_create = match blocker {
        None | Some(Blocker::MaintenanceWindow { .. }) => true,
        Some(Blocker::Snapshot) => view.staying().count() >= view.desired.replicas,
        Some(_) => false,
    };
    if nothing_to_create && remediation::awaiting_replacement(view).is_some() {
        return Ok(Step::ClearRemediation);
    }
    let held = || view.all().find_map(|machine| removal::held(view, machine));
    match blocker {
        // Only this wait has the snapshot taken, so no other may hide it.
        Some(Blocker::Snapshot) => Err(Blocker::Snapshot),
        Some(joining @ Blocker::Joining { .. }) if refused.is_none() => Err(joining),
        _ => held().or(refused).or(blocker).map_or(Ok(Step::Settled), Err),
    }
}

fn adopt(view: &View) -> Result<Option<Step>, Blocker> {
    // All are checked before any is taken, so that a refusal leaves the cluster as it was.
    for machine in view.all() {
        let refusal = |why| Blocker::NotAdoptable { machine: machine.name.clone(), why };
        match &machine.controller {
            Controller::Us => {}
            Controller::Other(other) => {
                return Err(Blocker::ForeignMachine { machine: machine.name.clone(), controller: other.clone() });
            }
            Controller::Nobody { has_our_config: false } => {
                return Err(refusal(Unadoptable::OtherBootstrapProvider));
            }
            Controller::Nobody { .. } if !within_one_minor(machine, &view.desired.version) => {
                return Err(refusal(Unadoptable::VersionTooFar));
            }
            Controller::Nobody { .. } => {}
        }
    }
    let orphan = view.all().find(|machine| machine.controller != Controller::Us);
    Ok(orphan.map(|machine| Step::Adopt { machine: machine.name.clone() }))
}

fn within_one_minor(machine: &Machine, wanted: &Version) -> bool {
    let (major, minor) = wanted.release();
    machine.version.parse::<Version>().is_ok_and(|it| it.0.major == major && it.0.minor.abs_diff(minor) <= 1)
}

/// The whole cluster goes, so etcd needs no care. Workers go first, since draining them takes an API server.
fn tear_down(view: &View) -> Result<Step, Blocker> {
    // Nobody would be left to remove our hook from a Machine that has lost its owner.
    let disowned = |machine: &&Machine| machine.has_hook && matches!(machine.controller, Controller::Nobody { .. });
    if let Some(machine) = view.all().find(disowned) {
        return Ok(removal::release(machine));
    }
    let ours: Vec<_> = view.all().filter(|machine| machine.controller == Controller::Us).collect();
    let Some(first) = ours.first() else { return Ok(Step::RemoveFinalizer) };
    if view.seen.workers > 0 {
        return Err(Blocker::Workers(view.seen.workers));
    }
    if let Some(machine) = ours.iter().find(|machine| machine.deletion.is_none()) {
        return Ok(Step::DeleteMachine { machine: machine.name.clone(), cause: Cause::ControlPlaneDeleted });
    }
    ours.iter().copied().find(|machine| machine.has_hook).map(removal::release).ok_or_else(|| deleting(first))
}

fn deleting(machine: &Machine) -> Blocker {
    Blocker::Deleting { machine: machine.name.clone() }
}
