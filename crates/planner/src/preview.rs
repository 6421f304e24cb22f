//! What the planner would do from here on, if every step succeeded.

use jiff::{SignedDuration, Timestamp};

use super::view::{View, is_marked, is_waiting, later};
use super::{
    Blocker, Cause, Desired, Etcd, Inside, Machine, Member, Node, Observed, Outdated, Role, Step, Workload, apply,
    plan, rollout,
};

/// Far more than any control plane needs; it only keeps a fault in the planner from hanging the caller.
const MAX_STEPS: usize = 2000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Preview {
    pub changes: Vec<Change>,
    /// A `rollout.after` that is still to come. The changes are those that would be made by then.
    pub scheduled: Option<Timestamp>,
    /// Why the rollout would not start yet. The changes are those that would be made once it does.
    pub held_back: Option<Blocker>,
    /// Why no more changes could follow as things stand.
    pub blocked: Option<Blocker>,
    /// The machines that would still be outdated then, and why.
    pub left: Vec<(String, Vec<Outdated>)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Create { role: Role, failure_domain: Option<String> },
    Delete { machine: String, cause: Cause, reasons: Vec<Outdated> },
}

/// Runs the planner against a copy of the snapshot until it settles or has to wait.
pub fn preview(desired: &Desired, seen: &Observed, now: Timestamp) -> Preview {
    let scheduled = desired.rollout_after.filter(|after| *after > now);
    let mut now = scheduled.unwrap_or(now);
    let view = View::new(desired, seen, now);
    let has_outdated = view.staying().any(|machine| rollout::is_outdated(&view, machine));
    let mut preview =
        Preview { scheduled, held_back: rollout::held_back(&view).filter(|_| has_outdated), ..Preview::default() };

    let desired = &Desired { window: None, ..desired.clone() };
    let mut seen = seen.clone();
    finish_drains(&mut seen);
    finish_boots(&mut seen);
    for number in 1..=MAX_STEPS {
        let step = plan(desired, &seen, now);
        match &step {
            Step::Settled | Step::RemoveFinalizer => break,
            Step::Wait(_) if finish_arrival(desired, &mut seen, now) => continue,
            Step::Wait(blocker) => {
                preview.blocked = Some(blocker.clone());
                break;
            }
            Step::CreateMachine { role, failure_domain, .. } => {
                preview.changes.push(Change::Create { role: *role, failure_domain: failure_domain.clone() });
            }
            Step::StageMachine { failure_domain } => {
                preview.changes.push(Change::Create { role: Role::Join, failure_domain: failure_domain.clone() });
            }
            Step::DeleteMachine { machine, cause } => {
                let view = View::new(desired, &seen, now);
                let reasons = view.all().filter(|it| it.name == *machine).flat_map(|it| rollout::reasons(&view, it));
                let reasons = reasons.collect();
                preview.changes.push(Change::Delete { machine: machine.clone(), cause: *cause, reasons });
            }
            _ => {}
        }
        let new_name = format!("(new machine {number})");
        apply(&step, desired, &mut seen, &new_name, now);
        follow(&step, &mut seen);
        now = later(now, SignedDuration::from_millis(1));
    }
    preview.left = outdated(desired, &seen, now);
    preview
}

/// The machines that are due to be replaced and have not begun to go, and why.
pub fn outdated(desired: &Desired, seen: &Observed, now: Timestamp) -> Vec<(String, Vec<Outdated>)> {
    let view = View::new(desired, seen, now);
    let outdated = view.staying().filter(|machine| rollout::is_outdated(&view, machine));
    outdated.map(|machine| (machine.name.clone(), rollout::reasons(&view, machine))).collect()
}

fn finish_boots(seen: &mut Observed) {
    for machine in seen.machines.iter_mut().filter(|machine| !machine.lacks_instance) {
        machine.has_instance = true;
        machine.honours_staging = true;
    }
}

fn finish_drains(seen: &mut Observed) {
    for machine in &mut seen.machines {
        if let Some(deletion) = &mut machine.deletion {
            deletion.drained = true;
            deletion.other_hooks.clear();
            machine.has_hook = true;
        }
    }
}

/// A machine that is on its way is taken to arrive, or every preview during a rollout would end at it. False if
/// there is none.
fn finish_arrival(desired: &Desired, seen: &mut Observed, now: Timestamp) -> bool {
    let view = View::new(desired, seen, now);
    let is_arriving =
        |it: &&Machine| !view.has_joined(it) && !is_waiting(it) && !is_marked(it) && !it.infrastructure_failed;
    let [arriving] = view.staying().filter(is_arriving).collect::<Vec<_>>()[..] else { return false };
    if seen.initialized && view.check_visible().is_err() {
        return false;
    }
    let machine = arriving.name.clone();
    let node = arriving.node.clone().unwrap_or_else(|| machine.clone());
    if let Some(etcd) = seen.etcd_mut() {
        etcd.members.retain(|member| !member.learner && member.name != node);
    }
    join(desired, seen, &machine, &node);
    true
}

/// What kubeadm and Cluster API's core do after `step`, when all goes well.
fn follow(step: &Step, seen: &mut Observed) {
    match step {
        Step::CreateMachine { .. } | Step::StageMachine { .. } => finish_boots(seen),
        Step::DeleteMachine { .. } => finish_drains(seen),
        Step::ReleaseHook { machine } => seen.machines.retain(|it| it.name != *machine || it.deletion.is_none()),
        _ => {}
    }
}

fn join(desired: &Desired, seen: &mut Observed, machine: &str, node: &str) {
    seen.edit_machine(machine, |machine| machine.node = Some(node.to_owned()));
    if !seen.initialized {
        let etcd = desired.stacked_etcd.then(Etcd::default);
        seen.workload = Workload::Reachable(Inside { has_kubeadm_config: true, etcd, ..Inside::default() });
    }
    if let Workload::Reachable(inside) = &mut seen.workload {
        inside.nodes.insert(node.to_owned(), Node::healthy());
    }
    if let Some(etcd) = seen.etcd_mut() {
        let id = (1..).find(|id| etcd.members.iter().all(|member| member.id != *id)).unwrap_or_default();
        etcd.members.push(Member { id, name: node.to_owned(), ..Member::default() });
        etcd.answering.insert(node.to_owned());
    }
}
