//! Why an object is not ready, and how that is told.

use capstan_api::conditions::{self, Condition, READY};
use capstan_api::infrastructure::{ABANDON_RESOURCES, CloudResource};
use capstan_cloud::ErrorKind;
use capstan_runtime::{Events, Key};
use jiff::Timestamp;
use kube::Resource;

/// A cause that belongs in the Ready condition. Any other error is the management cluster's, and is just retried.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Backend(ErrorKind),
    WaitingForCluster,
    WaitingForBootstrapData,
    CredentialsNotFound,
    DuplicateClusterId,
    UnknownFailureDomain,
    Booting,
    ComponentCrashing,
    BootstrapFailed,
    NodeMissing,
    InstanceStopped,
    InstanceGone,
    Deleting,
    DeletionBlocked,
}

impl Reason {
    pub const INVALID_SPEC: Self = Self::Backend(ErrorKind::InvalidSpec);

    /// As a condition gives it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Backend(kind) => kind.reason(),
            Self::WaitingForCluster => "WaitingForCluster",
            Self::WaitingForBootstrapData => "WaitingForBootstrapData",
            Self::CredentialsNotFound => "CredentialsNotFound",
            Self::DuplicateClusterId => "DuplicateClusterID",
            Self::UnknownFailureDomain => "UnknownFailureDomain",
            Self::Booting => capstan_api::infrastructure::BOOTING,
            Self::ComponentCrashing => "ComponentCrashing",
            Self::BootstrapFailed => "BootstrapFailed",
            Self::NodeMissing => "NodeMissing",
            Self::InstanceStopped => "InstanceStopped",
            Self::InstanceGone => "InstanceGone",
            Self::Deleting => "Deleting",
            Self::DeletionBlocked => "DeletionBlocked",
        }
    }

    /// Nothing is wrong.
    pub fn is_ordinary_wait(self) -> bool {
        matches!(
            self,
            Self::Backend(ErrorKind::Busy | ErrorKind::Pending)
                | Self::WaitingForCluster
                | Self::WaitingForBootstrapData
                | Self::Booting
                | Self::Deleting
        )
    }
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    pub fn duplicate_of(original: &Key) -> Self {
        Self::new(Reason::DuplicateClusterId, format!("spec.clusterID belongs to CapstanCluster {original}"))
    }

    pub fn from_error(error: anyhow::Error) -> anyhow::Result<Self> {
        match error.downcast::<capstan_cloud::Error>() {
            Ok(error) => Ok(Self::new(Reason::Backend(error.kind), error.message)),
            Err(error) => error.downcast(),
        }
    }

    /// This problem as the reason why a deletion waits.
    pub fn blocking_deletion(&self, leftovers: &str) -> Self {
        if matches!(self.reason, Reason::Backend(ErrorKind::Busy | ErrorKind::Pending)) {
            return Self::new(Reason::Deleting, &self.message);
        }
        let way_out = format!("To delete it anyway and leave {leftovers} behind, annotate it with {ABANDON_RESOURCES}");
        Self::new(Reason::DeletionBlocked, format!("{self}. {way_out}"))
    }
}

/// Names what a deletion would leak. Status is empty after a move, or if creation stopped half-way.
pub fn leftovers(resources: &[CloudResource], otherwise: &str) -> String {
    let names: Vec<_> = resources.iter().map(|resource| format!("{} {}", resource.kind, resource.id)).collect();
    if names.is_empty() { otherwise.to_owned() } else { names.join(", ") }
}

/// Sets Paused, and Ready unless `ready` is `None`. A new reason is also an event.
pub fn set_conditions(
    events: &Events,
    object: &impl Resource<DynamicType = ()>,
    all: &mut Vec<Condition>,
    paused: bool,
    ready: Option<&Result<(), Problem>>,
) {
    let generation = object.meta().generation;
    let now = Timestamp::now();
    if let Some(ready) = ready {
        let condition = match ready {
            Ok(()) => Condition::new(READY, true, READY, ""),
            Err(problem) => Condition::new(READY, false, problem.reason.name(), &problem.message),
        };
        if conditions::find(all, READY).is_none_or(|old| old.reason != condition.reason) {
            announce(events, object, ready);
        }
        conditions::set(all, condition, generation, now);
    }
    conditions::set(all, Condition::paused(paused), generation, now);
}

fn announce(events: &Events, object: &impl Resource<DynamicType = ()>, ready: &Result<(), Problem>) {
    match ready {
        Ok(()) => events.normal(object, READY, "The infrastructure is ready"),
        Err(Problem { reason, message }) if reason.is_ordinary_wait() => {
            tracing::info!(reason = reason.name(), "{message}");
        }
        Err(Problem { reason, message }) => events.warning(object, reason.name(), message),
    }
}
