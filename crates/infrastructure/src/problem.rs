//! Why an object is not ready, and how that is told.

use std::borrow::Cow;
use std::sync::LazyLock;

use capstan_api::conditions::{self, Condition, READY};
use capstan_api::infrastructure::{ABANDON_RESOURCES, CloudResource};
use capstan_cloud::ErrorKind;
use capstan_runtime::{Events, Key};
use jiff::Timestamp;
use kube::Resource;
use regex::Regex;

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
        if self.reason == ErrorKind::Pending.reason() {
            return Self::new("Deleting", &self.message);
        }
        let way_out = format!("To delete it anyway and leave {leftovers} behind, annotate it with {ABANDON_RESOURCES}");
        Self::new("DeletionBlocked", format!("{self}. {way_out}"))
    }

    pub fn is_ordinary_wait(&self) -> bool {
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
        let mut condition = match ready {
            Ok(()) => Condition::new(READY, true, READY, ""),
            Err(problem) => Condition::new(READY, false, problem.reason, &problem.message),
        };
        if let Some(old) = conditions::find(all, READY).filter(|old| old.reason == condition.reason) {
            // Our own write starts the next pass, so a message that differs at each try would never wait to retry.
            if gist(&old.message) == gist(&condition.message) {
                condition.message.clone_from(&old.message);
            }
        } else {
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

/// A message without its source ports and generated IDs.
fn gist(message: &str) -> Cow<'_, str> {
    static NOISE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new("[0-9]+->|[0-9a-fA-F-]{16,}|[0-9]{6,}").ok());
    NOISE.as_ref().map_or(message.into(), |noise| noise.replace_all(message, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_try_of_the_same_failure_is_no_news() {
        let failure = |port| format!("read udp 10.0.0.2:{port}->10.0.0.1:53: connection refused");
        assert_eq!(gist(&failure(41234)), gist(&failure(50001)));
        assert_eq!(gist("container 3f71e259099799a56b0d failed"), gist("container bd464fcbf334d58d23b2 failed"));
        assert_ne!(gist("no image node:v1.33.4"), gist("no image node:v1.34.3"));
    }
}
