//! What the planner would do from here on, if every step succeeded.

use jiff::{SignedDuration, Timestamp};

use super::view::{View, is_marked, later};
use super::{
    Blocker, Cause, Controller, Deletion, Desired, Etcd, Inside, Machine, Member, Node, Observed, Role, Step, Workload,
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
    pub left: Vec<(String, Vec<String>)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Create { role: Role, failure_domain: Option<String> },
    Delete { machine: String, cause: Cause, reasons: Vec<String> },
}

/// Runs the planner against a copy of the snapshot until it settles or has to wait.
pub fn preview(desired: &Desired, seen: &Observed, now: Timestamp) -> Preview {
    let scheduled = desired.rollout_after.filter(|after| *after > now);
    let mut now = scheduled.unwrap_or(now);
    let view = View::new(desired, seen, now);
    let outdated = view.staying().any(|machine| rollout::is_outdated(&view, machine));
    let mut preview =
        Preview { scheduled, held_back: rollout::held_back(&view).filter(|_| outdated), ..Preview::default() };

    let desired = &Desired { window: None, ..desired.clone() };
    let mut seen = seen.clone();
    for machine in &mut seen.machines {
        if let Some(deletion) = &mut machine.deletion {
            *deletion = Deletion { since: deletion.since, drained: true, other_hooks: Vec::new() };
            machine.has_hook = true;
        }
    }
    // A machine that is on its way is taken to arrive, or every preview during a rollout would end at it.
    let view = View::new(desired, &seen, now);
    let arriving = |it: &&Machine| !view.has_joined(it) && !is_marked(it) && !it.infrastructure_failed;
    let arriving: Vec<_> = view.staying().filter(arriving).map(|it| (it.name.clone(), it.node.clone())).collect();
    if let [(machine, node)] = &arriving[..] {
        let node = node.as_ref().unwrap_or(machine);
        etcd(&mut seen).into_iter().for_each(|etcd| etcd.members.retain(|it| !it.learner && it.name != *node));
        add_node(desired, &mut seen, node);
        edit(&mut seen, machine, |it| it.node = Some(node.clone()));
    }
    for number in 1..=MAX_STEPS {
        let step = plan(desired, &seen, now);
        match &step {
            Step::Settled | Step::RemoveFinalizer => break,
            Step::Wait(blocker) => {
                preview.blocked = Some(blocker.clone());
                break;
            }
            Step::CreateMachine { role, failure_domain, .. } => {
                preview.changes.push(Change::Create { role: *role, failure_domain: failure_domain.clone() });
            }
            Step::DeleteMachine { machine, cause } => {
                let view = View::new(desired, &seen, now);
                let reasons = view.all().filter(|it| it.name == *machine).flat_map(|it| rollout::reasons(&view, it));
                let reasons = reasons.collect();
                preview.changes.push(Change::Delete { machine: machine.clone(), cause: *cause, reasons });
            }
            _ => {}
        }
        succeed(desired, &mut seen, step, number, now);
        now = later(now, SignedDuration::from_millis(1));
    }
    let view = View::new(desired, &seen, now);
    let outdated = view.staying().filter(|machine| rollout::is_outdated(&view, machine));
    preview.left = outdated.map(|machine| (machine.name.clone(), rollout::reasons(&view, machine))).collect();
    preview
}

/// Makes the snapshot what it would be once `step` and all that follows from it were done.
fn succeed(desired: &Desired, seen: &mut Observed, step: Step, number: usize, now: Timestamp) {
    match step {
        Step::Adopt { machine } => edit(seen, &machine, |it| (it.controller, it.has_hook) = (Controller::Us, true)),
        Step::MarkInitialized => (seen.initialized, seen.marked_initialized) = (true, true),
        Step::CreateMachine { failure_domain, remediation_for, .. } => {
            let name = format!("(new machine {number})");
            add_node(desired, seen, &name);
            let (node, version) = (Some(name.clone()), desired.version.to_string());
            let machine = Machine { name, node, version, created: now, has_hook: true, ..Machine::default() };
            seen.machines.push(Machine { failure_domain, remediation_for, ..machine });
        }
        Step::DeleteMachine { machine, .. } => edit(seen, &machine, |it| {
            it.deletion = Some(Deletion { since: now, drained: true, other_hooks: Vec::new() });
            it.has_hook = true;
        }),
        Step::MoveLeader { to_id, .. } => etcd(seen).into_iter().for_each(|etcd| etcd.leader = to_id),
        Step::RemoveMember { id, .. } => etcd(seen).into_iter().for_each(|etcd| etcd.members.retain(|it| it.id != id)),
        Step::ReleaseHook { machine } => seen.machines.retain(|it| it.name != machine),
        Step::RecordRemediation(record) => seen.remediation = Some(record),
        Step::ClearRemediation => seen.remediation = None,
        Step::CancelRemediation { machine } => edit(seen, &machine, |it| it.awaits_remediation = false),
        Step::StartRollout => seen.rollout_started = true,
        Step::FinishRollout => seen.rollout_started = false,
        Step::OweSnapshot => seen.snapshot_owed = true,
        Step::ClearOwedSnapshot => seen.snapshot_owed = false,
        Step::AvoidDomain { domain, .. } => drop(seen.failed_domains.insert(domain, now)),
        Step::RemoveFinalizer | Step::Wait(_) | Step::Settled => {}
    }
}

fn add_node(desired: &Desired, seen: &mut Observed, name: &str) {
    if !seen.initialized {
        let etcd = desired.stacked_etcd.then(Etcd::default);
        seen.workload = Workload::Reachable(Inside { has_kubeadm_config: true, etcd, ..Inside::default() });
    }
    if let Workload::Reachable(inside) = &mut seen.workload {
        inside.nodes.insert(name.to_owned(), Node::healthy());
    }
    if let Some(etcd) = etcd(seen) {
        let id = (1..).find(|id| etcd.members.iter().all(|member| member.id != *id)).unwrap_or_default();
        etcd.members.push(Member { id, name: name.to_owned(), ..Member::default() });
        etcd.answering.insert(name.to_owned());
    }
}

fn edit(seen: &mut Observed, name: &str, change: impl FnMut(&mut Machine)) {
    seen.machines.iter_mut().filter(|machine| machine.name == name).for_each(change);
}

fn etcd(seen: &mut Observed) -> Option<&mut Etcd> {
    match &mut seen.workload {
        Workload::Reachable(inside) => inside.etcd.as_mut(),
        Workload::Unreachable { .. } => None,
    }
}
