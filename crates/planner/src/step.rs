//! What the planner can ask for, and the reasons for which it waits.

use std::fmt;

use jiff::Timestamp;

use super::{Ailment, Remediation, Unadoptable, restore};
use crate::observe::Obstacle;

/// The one thing to do next. Any step may fail, or be the last before a crash: observe and plan again.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Make the control plane the controller of this Machine, and give it the `kcp-cleanup` hook unless it is deleting.
    Adopt { machine: String },
    /// Annotate the control plane `capstan.cluster.x-k8s.io/initialized`, which outlives a restore. Never undone.
    MarkInitialized,
    /// Create an infrastructure machine, a config and, last, a Machine that has the `kcp-cleanup` hook.
    ///
    /// Before a join, bring `kubeadm-config` and kubeadm's role bindings in line with the spec.
    CreateMachine {
        role: Role,
        failure_domain: Option<String>,
        /// The Machine's `remediation-for` annotation.
        remediation_for: Option<Remediation>,
    },
    /// Create a machine that boots and then waits for [`Step::Admit`], with health checks kept from it.
    StageMachine { failure_domain: Option<String> },
    /// Do all that comes before a join, as for [`Step::CreateMachine`], and then annotate this Machine `admitted`.
    Admit { machine: String, remediation_for: Option<Remediation> },
    /// Let health checks judge this Machine, which was staged.
    EndStaging { machine: String },
    /// Delete this Machine. Its hook keeps the instance until [`Step::ReleaseHook`].
    DeleteMachine { machine: String, cause: Cause },
    /// Call MoveLeader on the member on Node `from`, which leads.
    MoveLeader { from: String, to: String, to_id: u64 },
    /// Call MemberRemove on the member on Node `via`. "Member not found" is success. For a few seconds after a
    /// member joins, etcd answers "unhealthy cluster": plan again shortly.
    ///
    /// First annotate `machine`, whose member it is, so that it is known afterwards not to be joining any more.
    RemoveMember { id: u64, name: String, via: String, machine: Option<String> },
    /// Remove the `kcp-cleanup` annotation from this Machine, after which its instance is destroyed.
    ReleaseHook { machine: String },
    /// Set the control plane's `remediation-in-progress` annotation.
    RecordRemediation(Remediation),
    /// Remove the control plane's `remediation-in-progress` annotation.
    ClearRemediation,
    /// Remove the `OwnerRemediated` condition from this Machine, which has recovered.
    CancelRemediation { machine: String },
    /// Annotate the control plane `capstan.cluster.x-k8s.io/rollout-in-progress`, so that the rollout goes on after
    /// its maintenance window closes.
    StartRollout,
    /// Remove that annotation.
    FinishRollout,
    /// Annotate the control plane `capstan.cluster.x-k8s.io/snapshot-owed`, and warn: a repair is about to make a
    /// machine of the new version with no snapshot. The upgrade itself goes on waiting for one.
    OweSnapshot,
    /// Remove that annotation.
    ClearOwedSnapshot,
    /// Record in the control plane's annotation that `machine` failed to come up in this failure domain.
    AvoidDomain { domain: String, machine: String },
    /// The control plane is deleting and has no Machine left: remove its finalizer.
    RemoveFinalizer,
    /// Write only status.
    Wait(Blocker),
    /// The machines match the spec. Only now may kube-proxy and CoreDNS be updated.
    Settled,
}

/// How a new machine enters the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Init,
    Join,
}

/// Why a Machine is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Rollout,
    ScaleDown,
    Remediation,
    NoInstance,
    /// It is staged, and would not be able to join.
    Unfit,
    ControlPlaneDeleted,
}

/// Why nothing can be done yet. Its text changes only when the situation does.
#[derive(Clone, Debug, PartialEq)]
pub enum Blocker {
    Infrastructure,
    Endpoint,
    Certificates(String),
    Naming(String),
    NotUnderstood(Obstacle),
    ForeignMachine { machine: String, controller: String },
    NotAdoptable { machine: String, why: Unadoptable },
    Initialization,
    NoMachines,
    AwaitsRestore,
    WorkloadUnreachable,
    EtcdUnreachable,
    QuorumLost { down: Vec<String>, of: usize },
    WouldLoseQuorum { member: String },
    UnknownMember { member: String },
    LastHealthyMachine { machine: String },
    PendingVersion(String),
    Downgrade { machine: String, version: String },
    Joining { machine: String },
    Unhealthy { machine: String, why: Ailment },
    Deleting { machine: String },
    OtherHooks { machine: String, hooks: Vec<String> },
    ReplacementFirst,
    RetryPeriod { machine: String, until: Timestamp },
    RetriesExhausted { machine: String, retries: u32 },
    MaintenanceWindow { opens: Option<Timestamp> },
    Workers(usize),
    Snapshot,
    Defragmenting { member: String },
    Restore(Box<restore::Wait>),
}

impl Step {
    /// Whether there is anything to carry out.
    pub fn is_action(&self) -> bool {
        !matches!(self, Self::Wait(_) | Self::Settled)
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Infrastructure => write!(f, "the cluster's infrastructure is not provisioned yet"),
            Self::Endpoint => write!(f, "the cluster has no control-plane endpoint yet"),
            Self::Certificates(problem) => write!(f, "the cluster's certificates are not available: {problem}"),
            Self::Naming(problem) => write!(f, "InvalidSpec: spec.machineNaming.template: {problem}"),
            Self::NotUnderstood(obstacle) => obstacle.fmt(f),
            Self::ForeignMachine { machine, controller } => {
                write!(f, "control-plane Machine {machine} is controlled by {controller}")
            }
            Self::NotAdoptable { machine, why } => write!(f, "Machine {machine} cannot be adopted: {why}"),
            Self::Initialization => write!(f, "the first machine has not finished kubeadm init"),
            Self::NoMachines => {
                write!(f, "the cluster has run but has no control-plane Machine left, and is never initialized twice")
            }
            Self::AwaitsRestore => write!(
                f,
                "the cluster is being recovered, so only a restore makes its first machine; `capstan recover` starts one"
            ),
            Self::WorkloadUnreachable => write!(f, "the cluster's API server cannot be reached"),
            Self::EtcdUnreachable => write!(f, "no etcd member answers"),
            Self::QuorumLost { down, of } => {
                write!(f, "etcd quorum is lost: {} of {of} members are down ({})", down.len(), down.join(", "))
            }
            Self::WouldLoseQuorum { member } => write!(f, "removing etcd member {member} would lose quorum"),
            Self::UnknownMember { member } => write!(f, "etcd member {member} belongs to no Machine"),
            Self::LastHealthyMachine { machine } => write!(f, "no healthy machine would remain without {machine}"),
            Self::PendingVersion(version) => write!(f, "the cluster's topology is about to set version {version}"),
            Self::Downgrade { machine, version } => {
                write!(f, "Machine {machine} has joined with {version}, so only a restore can go back to spec.version")
            }
            Self::Joining { machine } => write!(f, "Machine {machine} has not finished joining"),
            Self::Unhealthy { machine, why } => write!(f, "Machine {machine} is not healthy: {why}"),
            Self::Deleting { machine } => write!(f, "Machine {machine} is still being deleted"),
            Self::OtherHooks { machine, hooks } => {
                write!(f, "Machine {machine} is held by other pre-terminate hooks: {}", hooks.join(", "))
            }
            Self::ReplacementFirst => write!(f, "a missing machine is replaced first"),
            Self::RetryPeriod { machine, until } => write!(f, "Machine {machine} is not replaced again before {until}"),
            Self::RetriesExhausted { machine, retries } => {
                write!(f, "Machine {machine} is not replaced again: remediation.maxRetry ({retries}) is reached")
            }
            Self::MaintenanceWindow { opens: Some(opens) } => write!(f, "the maintenance window opens at {opens}"),
            Self::MaintenanceWindow { opens: None } => write!(f, "the maintenance window never opens"),
            Self::Workers(count) => write!(f, "{count} worker Machines or MachinePools are deleted first"),
            Self::Snapshot => write!(f, "a snapshot of etcd is taken before the upgrade"),
            Self::Defragmenting { member } => write!(f, "etcd member {member} is being defragmented"),
            Self::Restore(state) => write!(f, "restoring etcd: {state}"),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Adopt { machine } => write!(f, "adopt {machine}"),
            Self::MarkInitialized => write!(f, "mark initialized"),
            Self::CreateMachine { role, failure_domain, remediation_for } => {
                write!(f, "create a machine to {}", if *role == Role::Init { "init" } else { "join" })?;
                if let Some(domain) = failure_domain {
                    write!(f, " in {domain}")?;
                }
                remediation_for.as_ref().map_or(Ok(()), |record| write!(f, " in place of {}", record.machine))
            }
            Self::StageMachine { failure_domain: Some(domain) } => write!(f, "stage a machine in {domain}"),
            Self::StageMachine { failure_domain: None } => write!(f, "stage a machine"),
            Self::Admit { machine, remediation_for: Some(record) } => {
                write!(f, "admit {machine} in place of {}", record.machine)
            }
            Self::Admit { machine, remediation_for: None } => write!(f, "admit {machine}"),
            Self::EndStaging { machine } => write!(f, "let health checks judge {machine}"),
            Self::DeleteMachine { machine, cause } => write!(f, "delete {machine} {cause}"),
            Self::MoveLeader { from, to, .. } => write!(f, "move the etcd leader from {from} to {to}"),
            Self::RemoveMember { id, name, .. } if name.is_empty() => write!(f, "remove etcd member {id:x}"),
            Self::RemoveMember { name, .. } => write!(f, "remove etcd member {name}"),
            Self::ReleaseHook { machine } => write!(f, "release {machine}"),
            Self::RecordRemediation(record) => write!(f, "record the remediation of {}", record.machine),
            Self::ClearRemediation => write!(f, "clear the remediation record"),
            Self::CancelRemediation { machine } => write!(f, "cancel the remediation of {machine}"),
            Self::StartRollout => write!(f, "start the rollout"),
            Self::FinishRollout => write!(f, "finish the rollout"),
            Self::OweSnapshot => write!(f, "repair without a snapshot"),
            Self::ClearOwedSnapshot => write!(f, "clear the record of an owed snapshot"),
            Self::AvoidDomain { domain, .. } => write!(f, "avoid failure domain {domain}"),
            Self::RemoveFinalizer => write!(f, "remove the finalizer"),
            Self::Wait(blocker) => write!(f, "wait: {blocker}"),
            Self::Settled => write!(f, "settled"),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rollout => "as outdated",
            Self::ScaleDown => "to scale down",
            Self::Remediation => "as unhealthy",
            Self::NoInstance => "to try another failure domain",
            Self::Unfit => "as unfit to join",
            Self::ControlPlaneDeleted => "with the control plane",
        })
    }
}
