//! The conditions that say what the control plane is doing, and what it waits for.

use capstan_api::conditions::{Condition, ConditionStatus};
use jiff::{SignedDuration, Timestamp};

use super::view::{View, is_marked, is_waiting, later, started};
use super::{Blocker, Machine, Outdated, Step, expiry, machine_health, rollout};

/// After this long, a wait for a machine says where to look.
const USUAL_BOOT: SignedDuration = SignedDuration::from_mins(2);
const WHERE_TO_LOOK: &str = "if it is stuck, see /var/log/cloud-init-output.log and /var/log/pods on it";

pub fn conditions(view: &View, step: &Step) -> Vec<Condition> {
    let count = view.machines.len();
    let wanted = if view.seen.deleting { 0 } else { view.desired.replicas };
    let scaling = |applies: bool| Vec::from_iter(applies.then(|| format!("from {count} to {wanted} replicas")));
    let marked = view.all().filter(|machine| is_marked(machine)).map(|machine| {
        let state = machine_health::owner_remediated(view, machine);
        (machine, state.map_or_else(|| "is about to be replaced".into(), |condition| condition.message))
    });
    let awaited = awaited(view, step);
    vec![
        initialized(view),
        certificates(view),
        expiry::condition(view),
        machines_ready(view),
        machines_up_to_date(view),
        rolling_out(view, awaited.as_deref()),
        activity("ScalingUp", scaling(count < wanted), awaited.as_deref()),
        activity("ScalingDown", scaling(count > wanted), awaited.as_deref()),
        activity("Remediating", by_machine(marked), None),
        deleting(view, step),
    ]
}

/// What `step` waits for, with what is known of a boot that holds it up.
pub fn awaited(view: &View, step: &Step) -> Option<String> {
    let Step::Wait(blocker) = step else { return None };
    let booting = match blocker {
        Blocker::Joining { machine } => view.all().find(|it| it.name == *machine),
        Blocker::Initialization => view.staying().find(|it| !is_waiting(it)),
        _ => None,
    };
    let awaited = booting.and_then(|machine| explain(view, machine, blocker)).unwrap_or_else(|| blocker.to_string());
    let staged: Vec<_> = view.staying().filter(|it| is_waiting(it)).map(|it| it.name.as_str()).collect();
    Some(match staged[..] {
        [] => awaited,
        [machine] => format!("{awaited}; Machine {machine} is waiting its turn"),
        _ => format!("{awaited}; Machines {} are waiting their turn", staged.join(", ")),
    })
}

/// `None` while the boot looks ordinary.
fn explain(view: &View, machine: &Machine, blocker: &Blocker) -> Option<String> {
    if let Some(problem) = &machine.boot_problem {
        return Some(format!("{blocker}: {problem}"));
    }
    if view.now < slow_from(machine) {
        return None;
    }
    if machine.node.is_none() {
        return Some(format!("{blocker}: {WHERE_TO_LOOK}"));
    }
    // From outside, a member that was removed looks like one that was never added.
    let lacks_member = view.etcd().is_some() && view.member(machine).is_none();
    lacks_member.then(|| format!("Machine {} has a Node but no etcd member", machine.name))
}

pub fn slow_from(machine: &Machine) -> Timestamp {
    later(started(machine), USUAL_BOOT)
}

/// One line for each distinct message, naming the machines that share it. Empty messages are dropped.
pub fn by_machine<'a>(findings: impl IntoIterator<Item = (&'a Machine, String)>) -> Vec<String> {
    let mut groups: Vec<(String, Vec<&str>)> = Vec::new();
    for (machine, message) in findings.into_iter().filter(|(_, message)| !message.is_empty()) {
        match groups.iter_mut().find(|(known, _)| *known == message) {
            Some((_, names)) => names.push(&machine.name),
            None => groups.push((message, vec![&machine.name])),
        }
    }
    let line = |(message, names): (String, Vec<&str>)| {
        format!(
            "* Machine{} {}: {}",
            if names.len() > 1 { "s" } else { "" },
            names.join(", "),
            message.replace('\n', "\n  ")
        )
    };
    groups.into_iter().map(line).collect()
}

/// True if there is anything to tell, followed by what is awaited.
fn activity(type_: &str, mut lines: Vec<String>, awaited: Option<&str>) -> Condition {
    if lines.is_empty() {
        return Condition::new(type_, false, &format!("Not{type_}"), "");
    }
    lines.extend(awaited.map(|awaited| format!("waiting: {awaited}")));
    Condition::new(type_, true, type_, lines.join("\n"))
}

fn rolling_out(view: &View, awaited: Option<&str>) -> Condition {
    let mut lines =
        by_machine(view.all().map(|machine| (machine, Outdated::describe(&rollout::reasons(view, machine)))));
    match if lines.is_empty() { None } else { rollout::held_back(view) } {
        Some(blocker) => {
            lines.push(format!("waiting: {blocker}"));
            Condition::new("RollingOut", false, "WaitingForMaintenanceWindow", lines.join("\n"))
        }
        None => activity("RollingOut", lines, awaited),
    }
}

fn initialized(view: &View) -> Condition {
    let initialized = view.seen.initialized;
    Condition::new("Initialized", initialized, if initialized { "Initialized" } else { "NotInitialized" }, "")
}

fn certificates(view: &View) -> Condition {
    const TYPE: &str = "CertificatesAvailable";
    match &view.seen.certificates_problem {
        Some(problem) => Condition::new(TYPE, false, "NotAvailable", problem),
        None => Condition::new(TYPE, true, "Available", ""),
    }
}

fn machines_ready(view: &View) -> Condition {
    let not_ready = view.all().filter(|machine| machine.ready != Some(true)).map(|machine| {
        let message = if machine.ready_message.is_empty() { "is not ready" } else { &machine.ready_message };
        (machine, message.to_owned())
    });
    let lines = by_machine(not_ready);
    let (status, reason) = match lines.is_empty() {
        _ if view.machines.is_empty() => (ConditionStatus::True, "NoReplicas"),
        true => (ConditionStatus::True, "Ready"),
        false if view.all().any(|machine| machine.ready == Some(false)) => (ConditionStatus::False, "NotReady"),
        false => (ConditionStatus::Unknown, "ReadyUnknown"),
    };
    Condition::new("MachinesReady", status, reason, lines.join("\n"))
}

fn machines_up_to_date(view: &View) -> Condition {
    let lines = by_machine(view.all().map(|machine| (machine, machine_health::up_to_date(view, machine).message)));
    let reason = match lines.is_empty() {
        _ if view.machines.is_empty() => "NoReplicas",
        true => "UpToDate",
        false => "NotUpToDate",
    };
    Condition::new("MachinesUpToDate", lines.is_empty(), reason, lines.join("\n"))
}

fn deleting(view: &View, step: &Step) -> Condition {
    let (reason, message) = match step {
        _ if !view.seen.deleting => ("NotDeleting", String::new()),
        Step::RemoveFinalizer => ("DeletionCompleted", String::new()),
        Step::Wait(workers @ Blocker::Workers(_)) => ("WaitingForWorkersDeletion", workers.to_string()),
        _ => ("WaitingForMachineDeletion", format!("control-plane Machines left: {}", view.machines.len())),
    };
    Condition::new("Deleting", view.seen.deleting, reason, message)
}
