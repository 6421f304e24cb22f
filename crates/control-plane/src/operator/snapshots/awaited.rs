//! A snapshot that an upgrade or a restore waits for.

use std::time::{Duration, Instant};

use crate::plan::UpgradeSnapshot;

/// How long a snapshot counts as taken just before.
const FRESH: Duration = Duration::from_secs(3600);
/// An etcd that answers and gives no snapshot may be the very reason for the restore.
const TRIES_BEFORE_RESTORE: u32 = 3;

#[derive(Clone, Debug, PartialEq)]
pub enum Occasion {
    /// To this version.
    Upgrade(String),
    /// By the CapstanRestore with this UID.
    Restore(String),
}

/// What has come of the latest occasion.
#[derive(Default)]
pub struct Awaited {
    occasion: Option<Occasion>,
    taken: Option<Instant>,
    failures: u32,
}

impl Awaited {
    /// Says whether the occasion is new.
    pub fn begin(&mut self, occasion: &Occasion) -> bool {
        let is_new = !self.is_for(occasion);
        if is_new {
            *self = Self { occasion: Some(occasion.clone()), ..Self::default() };
        }
        is_new
    }

    pub fn note_taken(&mut self, occasion: &Occasion) {
        if self.is_for(occasion) {
            self.taken = Some(Instant::now());
            self.failures = 0;
        }
    }

    pub fn note_failure(&mut self, occasion: &Occasion) {
        self.failures += u32::from(self.is_for(occasion));
    }

    pub fn is_taken(&self, occasion: &Occasion) -> bool {
        self.is_for(occasion) && self.taken.is_some_and(|at| at.elapsed() < FRESH)
    }

    pub fn before_upgrade(&self, version: &str) -> UpgradeSnapshot {
        let occasion = Occasion::Upgrade(version.to_owned());
        if self.is_taken(&occasion) {
            UpgradeSnapshot::NotNeeded
        } else if self.is_for(&occasion) && self.failures > 0 {
            UpgradeSnapshot::Failed
        } else {
            UpgradeSnapshot::Untried
        }
    }

    pub fn holds_restore(&self, request: &str) -> bool {
        let occasion = Occasion::Restore(request.to_owned());
        let is_given_up = self.is_for(&occasion) && self.failures >= TRIES_BEFORE_RESTORE;
        !self.is_taken(&occasion) && !is_given_up
    }

    fn is_for(&self, occasion: &Occasion) -> bool {
        self.occasion.as_ref() == Some(occasion)
    }
}
