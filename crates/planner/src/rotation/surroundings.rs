//! What only a rotation reads.

use jiff::Timestamp;

use super::{Record, Stage};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Surroundings {
    pub request: Option<Request>,
    /// The name of the last rotation that has ended.
    pub ended: Option<String>,
    pub record: Option<Record>,
    /// The cluster's Secrets hold the keys of the record's stage.
    pub are_keys_written: bool,
    pub kubeconfig_lags: bool,
    /// This and the rest are read when the plan asks for them.
    pub pins: Option<Vec<Pin>>,
    pub published: Option<Published>,
    pub fleet: Option<Fleet>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub name: String,
    pub goal: Stage,
}

/// Something that machines will be made from, and that knows only one of the two cluster CAs.
#[derive(Clone, Debug, PartialEq)]
pub struct Pin {
    /// Its kind and name.
    pub object: String,
    pub knows_new: bool,
    /// A hash needs only to be among the trusted CAs, where a certificate must be that of the signer.
    pub is_hash: bool,
}

/// Which of the cluster's own records of its CAs disagree with the stage.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Published {
    /// What a joining machine will trust.
    pub cluster_info_lags: bool,
    /// What a new pod will.
    pub pods_lag: bool,
    /// What extension API servers do. It keeps every CA that it has ever had.
    pub aggregation_lags: bool,
}

/// The workers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fleet {
    /// All but those of the control plane's Machines.
    pub nodes: Vec<Node>,
    pub workers: Vec<Worker>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    /// The Machine that core has noted on it.
    pub machine: Option<String>,
    /// The `NAME/PHASE` that its owner says it has been brought into.
    pub vouched_for: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Worker {
    pub name: String,
    pub created: Timestamp,
    pub node: Option<String>,
    pub group: Group,
    pub is_available: bool,
    pub is_deleting: bool,
    /// Its pool has been asked to replace it.
    pub is_marked: bool,
}

/// What would replace a worker.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Group {
    #[default]
    Nothing,
    /// `is_held` if it is paused, or replaces only what is deleted.
    Deployment { name: String, rolled_at: Option<Timestamp>, is_held: bool },
    /// A pool that makes a successor before it takes a marked machine away.
    SurgingPool,
    /// A pool that only makes up for what is deleted.
    Pool { name: String, replicas: usize },
}

impl Surroundings {
    /// One that has neither begun nor ended, and asks for something.
    pub fn new_request(&self) -> Option<&Request> {
        self.request.as_ref().filter(|request| Some(&request.name) != self.ended.as_ref() && request.goal != Stage::Old)
    }

    /// `None` if the spec no longer speaks of the rotation that is under way, which then stays in its stage.
    pub(super) fn goal(&self) -> Option<Stage> {
        let (request, record) = self.request.as_ref().zip(self.record.as_ref())?;
        (request.name == record.name).then_some(request.goal)
    }
}

impl Pin {
    pub(super) fn allows(&self, stage: Stage) -> bool {
        self.knows_new == stage.signs_with_new() || (self.is_hash && stage.trusts_both())
    }
}
