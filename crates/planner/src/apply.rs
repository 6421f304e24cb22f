//! The one model of what a step does.
//!
//! It covers what the executor writes, and nothing that follows by itself: no machine boots, drains or goes. The
//! preview takes all of that to go well, and the simulation lets it go wrong.

use capstan_api::joins::Turn;
use jiff::Timestamp;

use crate::{Controller, Deletion, Desired, Machine, Observed, Step};

/// Makes the snapshot what it is just after `step`. `new_name` is for the Machine that the step may create.
pub fn apply(step: &Step, desired: &Desired, seen: &mut Observed, new_name: &str, now: Timestamp) {
    let new = |failure_domain: &Option<String>| Machine {
        name: new_name.to_owned(),
        created: now,
        version: desired.version.to_string(),
        failure_domain: failure_domain.clone(),
        has_hook: true,
        ..Machine::default()
    };
    match step {
        Step::Adopt { machine } => seen.edit_machine(machine, |machine| {
            machine.controller = Controller::Us;
            machine.has_hook |= machine.deletion.is_none();
        }),
        Step::MarkInitialized => {
            seen.initialized = true;
            seen.marked_initialized = true;
        }
        Step::CreateMachine { role, failure_domain, remediation_for } => {
            let turn = desired.turn(*role, now);
            seen.machines.push(Machine { turn, remediation_for: remediation_for.clone(), ..new(failure_domain) });
        }
        Step::StageMachine { failure_domain } => {
            seen.machines.push(Machine { turn: Turn::Waiting, is_staged: true, ..new(failure_domain) });
        }
        Step::Admit { machine, remediation_for } => seen.edit_machine(machine, |machine| {
            machine.turn = Turn::Admitted(now);
            machine.remediation_for.clone_from(remediation_for);
        }),
        Step::EndStaging { machine } => seen.edit_machine(machine, |machine| {
            machine.is_staged = false;
            machine.turn = machine.turn.admitted().map_or(Turn::Unmarked, Turn::Admitted);
        }),
        Step::DeleteMachine { machine, .. } => seen.edit_machine(machine, |machine| {
            machine.deletion.get_or_insert(Deletion { since: now, ..Deletion::default() });
        }),
        Step::MoveLeader { to_id, .. } => {
            if let Some(etcd) = seen.etcd_mut() {
                etcd.leader = *to_id;
            }
        }
        Step::RemoveMember { id, machine, .. } => {
            if let Some(machine) = machine {
                seen.edit_machine(machine, |machine| machine.member_removed = true);
            }
            if let Some(etcd) = seen.etcd_mut() {
                etcd.members.retain(|member| member.id != *id);
            }
        }
        Step::ReleaseHook { machine } => seen.edit_machine(machine, |machine| machine.has_hook = false),
        Step::RecordRemediation(record) => seen.remediation = Some(record.clone()),
        Step::ClearRemediation => seen.remediation = None,
        Step::CancelRemediation { machine } => seen.edit_machine(machine, |machine| machine.awaits_remediation = false),
        Step::StartRollout => seen.rollout_started = true,
        Step::FinishRollout => seen.rollout_started = false,
        Step::OweSnapshot => seen.snapshot_owed = true,
        Step::ClearOwedSnapshot => seen.snapshot_owed = false,
        Step::AvoidDomain { domain, .. } => {
            seen.failed_domains.insert(domain.clone(), now);
        }
        Step::RemoveFinalizer | Step::Wait(_) | Step::Settled => {}
    }
}
