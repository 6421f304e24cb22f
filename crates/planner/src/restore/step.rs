//! What a restore's planner can ask for, and the reasons for which it waits.

use std::fmt;

use super::{Phase, Stage};
use crate::Blocker;

#[derive(Clone, Debug, PartialEq)]
pub enum RestoreStep {
    Enter(Phase),
    /// If it is `held`, it unpacks the snapshot and then waits for [`RestoreStep::GiveWord`].
    CreateFirst {
        failure_domain: Option<String>,
        held: bool,
    },
    /// Enter `DeletingMachines`, which spares `held`. There is no way back from here.
    Commit {
        held: Option<String>,
    },
    /// End the request as refused, which calls the restore off.
    Refuse(Wait),
    /// Drop the record of a restore that has touched no old machine.
    CallOff,
    /// Delete this control-plane Machine with no drain and without our hook.
    Destroy {
        machine: String,
    },
    /// Tell the held machine to start.
    GiveWord {
        machine: String,
    },
    /// Put the cluster's endpoint in the place of this one, wherever the cluster holds it.
    Readdress {
        from: String,
    },
    DeleteNode {
        node: String,
    },
    /// Delete this worker with no drain.
    ReplaceWorker {
        machine: String,
    },
    Wait(Wait),
    /// The ordinary planner takes the next step.
    Grow,
    Finish,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    Blocked(Blocker),
    /// For the first machine to show that it has unpacked the snapshot, or to serve.
    FirstMachine {
        machine: String,
        held: bool,
        failed: Option<Stage>,
        problem: Option<String>,
    },
    /// The store does not say whether the first machine has reported.
    Store(String),
    LastSnapshot,
    Infrastructure(String),
    /// This step has failed, and is tried again.
    Retry(Box<RestoreStep>),
}

impl From<Blocker> for RestoreStep {
    fn from(blocker: Blocker) -> Self {
        Self::Wait(Wait::Blocked(blocker))
    }
}

impl fmt::Display for RestoreStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Enter(phase) => write!(f, "enter {phase}"),
            Self::CreateFirst { held: true, .. } => write!(f, "create the first machine beside the old ones"),
            Self::CreateFirst { .. } => write!(f, "create the first machine"),
            Self::Commit { .. } => write!(f, "give the old machines up"),
            Self::Refuse(why) => write!(f, "refuse: {why}"),
            Self::CallOff => write!(f, "call the restore off"),
            Self::Destroy { machine } => write!(f, "destroy {machine}"),
            Self::GiveWord { machine } => write!(f, "tell {machine} to start"),
            Self::Readdress { from } => write!(f, "replace the address {from}"),
            Self::DeleteNode { node } => write!(f, "delete Node {node}"),
            Self::ReplaceWorker { machine } => write!(f, "replace {machine}"),
            Self::Wait(why) => write!(f, "wait: {why}"),
            Self::Grow => write!(f, "grow"),
            Self::Finish => write!(f, "finish"),
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blocked(blocker) => blocker.fmt(f),
            Self::FirstMachine { machine, failed: Some(stage), .. } => write!(f, "Machine {machine} {stage}"),
            Self::FirstMachine { machine, held, problem, .. } => {
                match held {
                    true => write!(f, "Machine {machine} has not reported through the store that it has the snapshot")?,
                    false => Blocker::Initialization.fmt(f)?,
                }
                problem.iter().try_for_each(|problem| write!(f, ": {problem}"))
            }
            Self::Store(problem) => write!(f, "the first machine's report cannot be read: {problem}"),
            Self::LastSnapshot => write!(f, "a last snapshot of the old etcd is taken"),
            Self::Infrastructure(name) => write!(f, "the infrastructure machine {name} still exists"),
            Self::Retry(step) => write!(f, "about to {step}"),
        }
    }
}
