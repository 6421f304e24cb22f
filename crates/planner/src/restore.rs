//! The steps of a restore whose snapshot has been verified. Every list that they are planned from is read live.
//!
//! The first machine boots beside the old ones, unpacks the snapshot and says so through the store. Only then do the
//! old ones go, after which the store carries the word that lets it start.

mod prepare;
mod report;
mod step;

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub use self::report::{Report, Stage};
pub use self::step::{RestoreStep, Wait};
use super::view::{View, is_marked, later};
use super::{Blocker, Desired, Machine, Observed, placement};

/// How long the links work by which the first machine reports and gets the word.
pub const SIGNAL_LIFETIME: SignedDuration = SignedDuration::from_hours(48);
/// How long a machine may be busy with what it downloaded, or with starting.
const BOOT_PATIENCE: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    PreparingFirstMachine,
    TakingLastSnapshot,
    DeletingMachines,
    StartingFirstMachine,
    RemovingStaleNodes,
    Growing,
}

/// All that a running restore needs, kept on the control plane so that it outlives its request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The request's UID.
    pub request: String,
    /// The control plane's UID, which a copy does not have.
    pub control_plane: String,
    pub snapshot: String,
    pub sha256: String,
    /// The snapshot is encrypted, so the first machine downloads a copy.
    #[serde(default)]
    pub has_copy: bool,
    /// It was taken under another CA, and the cluster goes back to its keys.
    #[serde(default)]
    pub brings_keys_back: bool,
    pub link_lifetime_seconds: u32,
    pub phase: Phase,
    /// When the old etcd was gone. A Node that is older than this came from the snapshot.
    pub since: Timestamp,
    #[serde(default)]
    pub makes_before_breaking: bool,
    pub tool_image: Option<String>,
    /// The snapshot's own revision.
    pub revision: Option<i64>,
    /// The endpoint that the cluster had when the snapshot was taken.
    pub endpoint: Option<String>,
    /// The Machine that has the snapshot, and waits for the word or has had it.
    pub held: Option<String>,
    /// When it was given the word.
    pub started: Option<Timestamp>,
    /// The snapshot's workers call an address at which the cluster no longer answers.
    #[serde(default)]
    pub workers_are_cut_off: bool,
    /// An unfinished restore, which goes on if this one is called off.
    pub interrupted: Option<Box<Record>>,
}

/// What only a restore reads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Surroundings {
    /// The request has been deleted or refused. Read while that can still call the restore off.
    pub is_called_off: bool,
    pub report: Report,
    pub lacks_last_snapshot: bool,
    /// Infrastructure machines of the control plane that a Machine has had. Read while deleting.
    pub infrastructure: Vec<String>,
    /// Read while removing stale Nodes, if the cluster answers.
    pub nodes: Option<Vec<Node>>,
    /// The cluster's other Machines. Read with `nodes`.
    pub workers: Vec<Worker>,
    /// The endpoint in `kubeadm-config`, if it is not the cluster's. Read with `nodes`.
    pub old_endpoint: Option<String>,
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

impl Phase {
    /// Whether the old machines are still untouched.
    pub fn can_be_called_off(self) -> bool {
        matches!(self, Self::PreparingFirstMachine | Self::TakingLastSnapshot)
    }
}

impl Record {
    /// What takes the snapshot's revision to the time in microseconds.
    ///
    /// No etcd takes a million writes a second, so that is above whatever a client has seen, whichever snapshots were
    /// restored before. A fixed amount would not be: it leaves an older snapshot below a newer one.
    pub fn revision_bump(&self, now: Timestamp) -> Option<i64> {
        now.as_microsecond().checked_sub(self.revision?).filter(|bump| *bump > 0)
    }
}

pub fn plan(desired: &Desired, seen: &Observed, record: &Record, around: &Surroundings, now: Timestamp) -> RestoreStep {
    let view = &View::new(desired, seen, now);
    match (record.phase, view.machines.as_slice()) {
        (Phase::PreparingFirstMachine | Phase::TakingLastSnapshot, _) => prepare::plan(view, record, around),
        (Phase::DeletingMachines, _) => delete_machines(view, record, around),
        (Phase::Growing, machines) => {
            let is_well = |machine: &&Machine| machine.deletion.is_none() && view.is_healthy(machine);
            if machines.iter().filter(|it| is_well(it)).count() >= desired.replicas {
                RestoreStep::Finish
            } else {
                RestoreStep::Grow
            }
        }
        (Phase::StartingFirstMachine, []) => create_first(view, false),
        (_, [first]) if record.held.as_ref() == Some(&first.name) && record.started.is_none() => {
            RestoreStep::GiveWord { machine: first.name.clone() }
        }
        (phase, [first]) if !has_failed(view, record, first) => match check_serves(view, first) {
            Err(Blocker::Initialization) => RestoreStep::Wait(awaiting(first, &around.report, false)),
            Err(blocker) => blocker.into(),
            Ok(()) if phase == Phase::StartingFirstMachine => RestoreStep::Enter(Phase::RemovingStaleNodes),
            Ok(()) => remove_stale(first, record, around),
        },
        // The first machine is lost, or has company that no restore made. Start over.
        _ => RestoreStep::Enter(Phase::DeletingMachines),
    }
}

/// The workers that cannot carry on. Those that joined the old etcd after the snapshot have lost their pod ranges.
pub fn lost_workers<'a>(record: &Record, around: &'a Surroundings) -> Vec<&'a Worker> {
    let is_restored = |worker: &Worker| {
        around.nodes.iter().flatten().any(|node| node.created < record.since && is_node_of(worker, node))
    };
    let has_booted = |worker: &Worker| worker.created < record.since && worker.provider_id.is_some();
    let is_lost = |worker: &Worker| record.workers_are_cut_off || !is_restored(worker);
    around.workers.iter().filter(|worker| has_booted(worker) && is_lost(worker)).collect()
}

fn create_first(view: &View, held: bool) -> RestoreStep {
    match &view.seen.certificates_problem {
        Some(problem) => Blocker::Certificates(problem.clone()).into(),
        None => RestoreStep::CreateFirst { failure_domain: placement::domain_for_new(view), held },
    }
}

fn delete_machines(view: &View, record: &Record, around: &Surroundings) -> RestoreStep {
    let is_old = |name: &String| record.held.as_ref() != Some(name);
    let old: Vec<_> = view.all().filter(|machine| is_old(&machine.name)).collect();
    destroy_all(&old).unwrap_or_else(|| match around.infrastructure.iter().find(|name| is_old(name)) {
        Some(name) => RestoreStep::Wait(Wait::Infrastructure(name.clone())),
        None => RestoreStep::Enter(Phase::StartingFirstMachine),
    })
}

/// `None` once there are none.
fn destroy_all(machines: &[&Machine]) -> Option<RestoreStep> {
    if let Some(machine) = machines.iter().find(|machine| machine.deletion.is_none() || machine.has_hook) {
        return Some(RestoreStep::Destroy { machine: machine.name.clone() });
    }
    let first = machines.first()?;
    let machine = first.name.clone();
    let blocker = match first.deletion.as_ref().filter(|it| it.drained && !it.other_hooks.is_empty()) {
        Some(deletion) => Blocker::OtherHooks { machine, hooks: deletion.other_hooks.clone() },
        None => Blocker::Deleting { machine },
    };
    Some(blocker.into())
}

fn awaiting(first: &Machine, report: &Report, held: bool) -> Wait {
    let failed = if let Report::Failed(stage) = report { Some(*stage) } else { None };
    Wait::FirstMachine { machine: first.name.clone(), held, failed, problem: first.boot_problem.clone() }
}

fn boot_deadline(record: &Record, first: &Machine) -> Timestamp {
    let link_expiry = later(first.created, SignedDuration::from_secs(record.link_lifetime_seconds.into()));
    later(record.started.unwrap_or(link_expiry), BOOT_PATIENCE)
}

fn has_failed(view: &View, record: &Record, first: &Machine) -> bool {
    let never_came_up = first.node.is_none() && view.inside().is_none() && view.now > boot_deadline(record, first);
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

fn remove_stale(first: &Machine, record: &Record, around: &Surroundings) -> RestoreStep {
    let Some(nodes) = &around.nodes else { return Blocker::WorkloadUnreachable.into() };
    if let Some(from) = &around.old_endpoint {
        return RestoreStep::Readdress { from: from.clone() };
    }
    let is_stale = |node: &&Node| {
        node.had_machine
            && node.created < record.since
            && first.node.as_ref() != Some(&node.name)
            && !around.workers.iter().any(|worker| is_node_of(worker, node))
    };
    if let Some(node) = nodes.iter().find(is_stale) {
        return RestoreStep::DeleteNode { node: node.name.clone() };
    }
    let lost = lost_workers(record, around).into_iter().filter(|worker| worker.has_controller);
    match lost.min_by_key(|worker| worker.is_deleting) {
        Some(worker) if worker.is_deleting => Blocker::Deleting { machine: worker.name.clone() }.into(),
        Some(worker) => RestoreStep::ReplaceWorker { machine: worker.name.clone() },
        None => RestoreStep::Enter(Phase::Growing),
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
