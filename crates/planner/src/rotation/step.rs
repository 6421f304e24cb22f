//! What a rotation's planner can ask for, and the reasons for which it waits.

use std::fmt;

use capstan_api::lineage::{Outcome, ROTATED};
use jiff::Timestamp;

use super::{Record, Stage};
use crate::Blocker;

/// How many objects a message names.
const MOST_NAMED: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub enum RotationStep {
    /// None is asked for.
    Idle,
    Read(Topic),
    /// Get the new keys, and store them with the old ones and this record.
    Begin(Record),
    Record(Record),
    /// Make the cluster's Secrets those of the record's stage.
    WriteKeys,
    WriteClusterInfo,
    WriteAggregation,
    /// Record the control-plane Machines that the API server has now.
    ListControlPlane,
    RollDeployment {
        name: String,
        after: Timestamp,
    },
    MarkWorkers(Vec<String>),
    DeleteWorker(String),
    /// One that a control-plane machine has left behind.
    DeleteNode(String),
    /// Note the outcome, and then delete the record with the keys that are no longer used.
    End(Outcome),
    Wait(Wait),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Pins,
    Published,
    Fleet,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    Busy,
    Unreachable,
    Window(Blocker),
    KubeletsNotLocal,
    Pinned {
        objects: Vec<String>,
        stage: Stage,
    },
    Kubeconfig,
    ControlPlane {
        left: usize,
    },
    PodsTrust,
    Workers {
        left: usize,
        unrollable: Vec<String>,
        word: String,
    },
    /// The stage is complete.
    User(Stage),
}

impl From<Wait> for RotationStep {
    fn from(wait: Wait) -> Self {
        Self::Wait(wait)
    }
}

impl Wait {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Busy | Self::Unreachable | Self::PodsTrust => "WaitingForControlPlane",
            Self::Window(_) => "WaitingForMaintenanceWindow",
            Self::KubeletsNotLocal | Self::Pinned { .. } => "Refused",
            Self::Kubeconfig => "WaitingForKubeconfig",
            Self::ControlPlane { .. } => "RollingControlPlane",
            Self::Workers { unrollable, .. } if unrollable.is_empty() => "RollingWorkers",
            Self::Workers { .. } => "WorkersNeedReplacing",
            Self::User(_) => "WaitingForUser",
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Busy => write!(f, "the control plane has other work to finish first"),
            Self::Unreachable => Blocker::WorkloadUnreachable.fmt(f),
            Self::Window(blocker) => blocker.fmt(f),
            Self::KubeletsNotLocal => write!(
                f,
                "a rotation needs Kubernetes 1.31 or later, without the feature gate ControlPlaneKubeletLocalMode \
                 turned off"
            ),
            Self::Pinned { objects, stage } => {
                let known = if stage.signs_with_new() { "old" } else { "new" };
                let phase = stage.phase();
                write!(f, "{phase:?} is refused while these pin only the {known} CA: {}. ", some_of(objects))?;
                write!(f, "Remove the pin, or add the other CA. A pool's data is renewed with its token")
            }
            Self::Kubeconfig => write!(
                f,
                "the kubeconfig Secret must trust each certificate of the CA's Secret, and sign in under the first. \
                 If you supply it, renew it"
            ),
            Self::ControlPlane { left } => write!(f, "control-plane machines left to replace: {left}"),
            Self::PodsTrust => write!(f, "the ConfigMap kube-root-ca.crt does not have each of the CAs yet"),
            Self::Workers { left, unrollable, .. } if unrollable.is_empty() => {
                write!(f, "workers left to replace: {left}")
            }
            Self::Workers { left, unrollable, word } => write!(
                f,
                "workers left to replace: {left}. These are yours to replace: {}. If you renew one by hand, annotate \
                 its Node with {ROTATED}={word}",
                some_of(unrollable)
            ),
            Self::User(Stage::Trust) => write!(
                f,
                "every Node trusts both sets of keys. Hand out the kubeconfig again, and give the new CA and \
                 service-account key to whatever trusts the old ones. Then set the phase Sign"
            ),
            Self::User(_) => write!(
                f,
                "every Node signs with the new keys. Hand out the kubeconfig again, issue other client certificates \
                 anew, and renew legacy tokens: make each Secret of type kubernetes.io/service-account-token again. \
                 Then set the phase Drop, after which the old ones are refused"
            ),
        }
    }
}

impl fmt::Display for RotationStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Idle => write!(f, "rest"),
            Self::Read(Topic::Pins) => write!(f, "read what machines are made from"),
            Self::Read(Topic::Published) => write!(f, "read the cluster's records of its CAs"),
            Self::Read(Topic::Fleet) => write!(f, "read the workers"),
            Self::Begin(_) => write!(f, "get the new keys"),
            Self::Record(_) => write!(f, "record the progress"),
            Self::WriteKeys => write!(f, "write the keys"),
            Self::WriteClusterInfo => write!(f, "update cluster-info"),
            Self::WriteAggregation => write!(f, "update extension-apiserver-authentication"),
            Self::ListControlPlane => write!(f, "list the control-plane machines"),
            Self::RollDeployment { name, .. } => write!(f, "roll MachineDeployment {name}"),
            Self::MarkWorkers(machines) => write!(f, "have their pools replace {}", some_of(machines)),
            Self::DeleteWorker(machine) => write!(f, "delete {machine}"),
            Self::DeleteNode(node) => write!(f, "delete Node {node}"),
            Self::End(_) => write!(f, "finish"),
            Self::Wait(wait) => write!(f, "wait: {wait}"),
        }
    }
}

fn some_of(names: &[String]) -> String {
    match names.split_at_checked(MOST_NAMED) {
        Some((first, rest)) if !rest.is_empty() => format!("{}; and {} more", first.join("; "), rest.len()),
        _ => names.join("; "),
    }
}
