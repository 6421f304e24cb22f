//! The steps of a restore whose snapshot has been verified. Every list that they are planned from is read live.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::view::{View, is_marked, later};
use super::{Blocker, Desired, Machine, Observed, placement};

/// How long after its link expires a machine may still be busy with what it downloaded.
const BOOT_PATIENCE: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    DeletingMachines,
    StartingFirstMachine,
    RemovingStaleNodes,
    Growing,
}

/// All that a running restore needs, kept on the control plane so that it outlives its CapstanRestore.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The CapstanRestore's UID.
    pub request: String,
    /// The control plane's UID, which a copy does not have.
    pub control_plane: String,
    pub snapshot: String,
    pub sha256: String,
    pub link_lifetime_seconds: u32,
    pub phase: Phase,
    /// When the old etcd was gone. A Node that is older than this came from the snapshot.
    pub since: Timestamp,
}

/// What only a restore reads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Surroundings {
    /// Infrastructure machines of the control plane that a Machine has had. Read while deleting.
    pub infrastructure: Vec<String>,
    /// Read while removing stale Nodes, if the cluster answers.
    pub nodes: Option<Vec<Node>>,
    /// The cluster's other Machines. Read with `nodes`.
    pub workers: Vec<Worker>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub created: Timestamp,
    pub provider_id: Option<String>,
    pub had_machine: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Worker {
    pub name: String,
    pub created: Timestamp,
    pub node: Option<String>,
    pub provider_id: Option<String>,
    /// Something will make another if it is deleted.
    pub has_controller: bool,
    pub is_deleting: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Enter(Phase),
    /// Delete this control-plane Machine with no drain and without our hook.
    Destroy {
        machine: String,
    },
    CreateFirst {
        failure_domain: Option<String>,
    },
    DeleteNode {
        node: String,
    },
    /// Delete this worker with no drain.
    ReplaceWorker {
        machine: String,
    },
    Wait(String),
    /// The ordinary planner takes the next step.
    Grow,
    Finish,
}

pub fn plan(desired: &Desired, seen: &Observed, record: &Record, around: &Surroundings, now: Timestamp) -> Step {
    let view = &View::new(desired, seen, now);
    match (record.phase, view.machines.as_slice()) {
        (Phase::DeletingMachines, _) => delete_machines(view, around),
        (Phase::Growing, machines) => {
            let is_well = |machine: &&Machine| machine.deletion.is_none() && view.is_healthy(machine);
            if machines.iter().filter(|it| is_well(it)).count() >= desired.replicas { Step::Finish } else { Step::Grow }
        }
        (Phase::StartingFirstMachine, []) => match &seen.certificates_problem {
            Some(problem) => Step::Wait(Blocker::Certificates(problem.clone()).to_string()),
            None => Step::CreateFirst { failure_domain: placement::domain_for_new(view) },
        },
        (phase, [first]) if !has_failed(view, record, first) => match check_serves(view, first) {
            Err(blocker) => Step::Wait(blocker.to_string()),
            Ok(()) if phase == Phase::StartingFirstMachine => Step::Enter(Phase::RemovingStaleNodes),
            Ok(()) => remove_stale(first, record, around),
        },
        // The first machine is lost, or has company that no restore made. Start over.
        _ => Step::Enter(Phase::DeletingMachines),
    }
}

/// The workers that joined the old etcd after the snapshot. Their pod ranges are no longer theirs.
pub fn late_workers<'a>(record: &Record, around: &'a Surroundings) -> Vec<&'a Worker> {
    let is_restored = |worker: &Worker| {
        around.nodes.iter().flatten().any(|node| node.created < record.since && is_node_of(worker, node))
    };
    let has_booted = |worker: &Worker| worker.created < record.since && worker.provider_id.is_some();
    around.workers.iter().filter(|worker| has_booted(worker) && !is_restored(worker)).collect()
}

fn delete_machines(view: &View, around: &Surroundings) -> Step {
    if let Some(machine) = view.all().find(|machine| machine.deletion.is_none() || machine.has_hook) {
        return Step::Destroy { machine: machine.name.clone() };
    }
    if let Some(machine) = view.all().next() {
        let (machine, deletion) = (machine.name.clone(), machine.deletion.as_ref());
        let blocker = match deletion.filter(|deletion| deletion.drained && !deletion.other_hooks.is_empty()) {
            Some(deletion) => Blocker::OtherHooks { machine, hooks: deletion.other_hooks.clone() },
            None => Blocker::Deleting { machine },
        };
        return Step::Wait(blocker.to_string());
    }
    match around.infrastructure.first() {
        Some(name) => Step::Wait(format!("the infrastructure machine {name} still exists")),
        None => Step::Enter(Phase::StartingFirstMachine),
    }
}

fn has_failed(view: &View, record: &Record, first: &Machine) -> bool {
    let patience = SignedDuration::from_secs(record.link_lifetime_seconds.into()).saturating_add(BOOT_PATIENCE);
    let never_came_up = first.node.is_none() && view.inside().is_none() && view.now > later(first.created, patience);
    first.deletion.is_some() || is_marked(first) || never_came_up
}

fn check_serves(view: &View, first: &Machine) -> Result<(), Blocker> {
    // kubeadm labels the Node near its end.
    if view.node(first).is_none_or(|node| !node.has_label) {
        return Err(Blocker::Initialization);
    }
    view.check_visible()?;
    view.check_member(first)?;
    view.check_pods(first)
}

fn remove_stale(first: &Machine, record: &Record, around: &Surroundings) -> Step {
    let Some(nodes) = &around.nodes else { return Step::Wait(Blocker::WorkloadUnreachable.to_string()) };
    let is_stale = |node: &&Node| {
        node.had_machine
            && node.created < record.since
            && first.node.as_ref() != Some(&node.name)
            && !around.workers.iter().any(|worker| is_node_of(worker, node))
    };
    if let Some(node) = nodes.iter().find(is_stale) {
        return Step::DeleteNode { node: node.name.clone() };
    }
    let late = late_workers(record, around).into_iter().filter(|worker| worker.has_controller);
    match late.min_by_key(|worker| worker.is_deleting) {
        Some(worker) if worker.is_deleting => {
            Step::Wait(Blocker::Deleting { machine: worker.name.clone() }.to_string())
        }
        Some(worker) => Step::ReplaceWorker { machine: worker.name.clone() },
        None => Step::Enter(Phase::Growing),
    }
}

/// A name may have passed to another instance since the snapshot, so the provider ID decides where there is one.
fn is_node_of(worker: &Worker, node: &Node) -> bool {
    match node.provider_id.as_ref().filter(|id| !id.is_empty()) {
        Some(id) => worker.provider_id.as_ref() == Some(id),
        None => worker.node.as_ref() == Some(&node.name),
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Enter(phase) => write!(f, "enter {phase}"),
            Self::Destroy { machine } => write!(f, "destroy {machine}"),
            Self::CreateFirst { .. } => write!(f, "create the first machine"),
            Self::DeleteNode { node } => write!(f, "delete Node {node}"),
            Self::ReplaceWorker { machine } => write!(f, "replace {machine}"),
            Self::Wait(why) => write!(f, "wait: {why}"),
            Self::Grow => write!(f, "grow"),
            Self::Finish => write!(f, "finish"),
        }
    }
}
