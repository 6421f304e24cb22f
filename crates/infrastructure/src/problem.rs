//! Why an object is not ready, and how that is told.

use capstan_api::conditions::{self, Condition, READY};
use capstan_api::infrastructure::{ABANDON_RESOURCES, CloudResource};
use capstan_runtime::{Events, Key};
use jiff::Timestamp;
use kube::Resource;

/// A cause that belongs in the Ready condition. Any other error is the management cluster's, and is just retried.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub reason: &'static str,
    pub message: String,
}

impl Problem {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    pub fn duplicate_of(original: &Key) -> Self {
        let Key { namespace, name } = original;
        Self::new("DuplicateClusterID", format!("spec.clusterID belongs to CapstanCluster {namespace}/{name}"))
    }

    pub fn from_error(error: anyhow::Error) -> anyhow::Result<Self> {
        match error.downcast::<capstan_cloud::Error>() {
            Ok(error) => Ok(Self::new(error.kind.reason(), error.message)),
            Err(error) => error.downcast(),
        }
    }

    /// This problem as the reason why a deletion waits.
    pub fn blocking_deletion(&self, leftovers: &str) -> Self {
        let way_out = format!("To delete it anyway and leave {leftovers} behind, annotate it with {ABANDON_RESOURCES}");
        Self::new("DeletionBlocked", format!("{self}. {way_out}"))
    }

    fn is_ordinary_wait(&self) -> bool {
        self.reason.starts_with("WaitingFor") || matches!(self.reason, "Booting" | "Deleting")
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
    let (generation, now) = (object.meta().generation, Timestamp::now());
    if let Some(ready) = ready {
        let condition = match ready {
            Ok(()) => Condition::new(READY, true, READY, ""),
            Err(problem) => Condition::new(READY, false, problem.reason, &problem.message),
        };
        if conditions::find(all, READY).is_none_or(|old| old.reason != condition.reason) {
            match ready {
                Ok(()) => events.normal(object, READY, "The infrastructure is ready"),
                Err(problem) if problem.is_ordinary_wait() => tracing::info!(problem.reason, "{problem}"),
                Err(problem) => events.warning(object, problem.reason, &problem.message),
            }
        }
        conditions::set(all, condition, generation, now);
    }
    conditions::set(all, Condition::paused(paused), generation, now);
}
