//! Whether a workload cluster's cache can be trusted.

use super::{Cache, Object};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Trouble {
    pub kind: TroubleKind,
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TroubleKind {
    /// The cluster took a request and never answered. Another request would most likely wait as long.
    Silent,
    PastLimit,
    /// The cache lacks an object that exists.
    UnreadableObject,
    Other,
}

impl Trouble {
    pub(super) fn connecting() -> Self {
        Self { kind: TroubleKind::Other, cause: "connecting".into() }
    }
}

impl<K: Object> Cache<K> {
    /// For a workload cluster: `Ok` while the cache is complete and its watch works, else why not.
    pub fn health(&self) -> Result<(), Trouble> {
        self.0.trouble.read().clone().map_or(Ok(()), Err)
    }

    /// Calls `listener` when [`Self::health`] turns good, or bad in another way.
    pub fn on_health_change(&self, listener: impl Fn() + Send + Sync + 'static) {
        self.0.health_listeners.write().push(Box::new(listener));
    }

    pub(super) fn set_trouble(&self, trouble: Option<Trouble>) {
        let kind = trouble.as_ref().map(|trouble| trouble.kind);
        let before = std::mem::replace(&mut *self.0.trouble.write(), trouble);
        if before.map(|trouble| trouble.kind) != kind {
            self.0.health_listeners.read().iter().for_each(|listener| listener());
        }
    }
}
