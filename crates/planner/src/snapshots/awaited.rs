//! A snapshot that an upgrade or a restore waits for.

use jiff::{SignedDuration, Timestamp};

use crate::{Blocker, Step, UpgradeSnapshot, restore};

/// How long a snapshot counts as taken just before.
const FRESH: SignedDuration = SignedDuration::from_hours(1);
/// An etcd that answers and gives no snapshot may be the very reason for the restore.
const TRIES_BEFORE_RESTORE: u32 = 3;

#[derive(Clone, Debug, PartialEq)]
pub enum Occasion {
    /// To this version.
    Upgrade(String),
    /// By the request with this UID.
    Restore(String),
}

impl Occasion {
    /// What `step` waits for a snapshot of, given the spec's version and the running restore's request.
    pub fn of(step: &Step, version: &str, request: Option<&str>) -> Option<Self> {
        match step {
            Step::Wait(Blocker::Snapshot) => Some(Self::Upgrade(version.to_owned())),
            Step::Wait(Blocker::Restore(wait)) if **wait == restore::Wait::LastSnapshot => {
                Some(Self::Restore(request?.to_owned()))
            }
            _ => None,
        }
    }
}

/// What has come of the latest occasion.
#[derive(Default)]
pub struct Awaited {
    occasion: Option<Occasion>,
    taken: Option<Timestamp>,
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

    pub fn note_taken(&mut self, occasion: &Occasion, now: Timestamp) {
        if self.is_for(occasion) {
            self.taken = Some(now);
            self.failures = 0;
        }
    }

    pub fn note_failure(&mut self, occasion: &Occasion) {
        self.failures += u32::from(self.is_for(occasion));
    }

    pub fn is_taken(&self, occasion: &Occasion, now: Timestamp) -> bool {
        self.is_for(occasion) && self.taken.is_some_and(|at| now.duration_since(at) < FRESH)
    }

    pub fn before_upgrade(&self, version: &str, now: Timestamp) -> UpgradeSnapshot {
        let occasion = Occasion::Upgrade(version.to_owned());
        if self.is_taken(&occasion, now) {
            UpgradeSnapshot::NotNeeded
        } else if self.is_for(&occasion) && self.failures > 0 {
            UpgradeSnapshot::Failed
        } else {
            UpgradeSnapshot::Untried
        }
    }

    pub fn holds_restore(&self, request: &str, now: Timestamp) -> bool {
        let occasion = Occasion::Restore(request.to_owned());
        let is_given_up = self.is_for(&occasion) && self.failures >= TRIES_BEFORE_RESTORE;
        !self.is_taken(&occasion, now) && !is_given_up
    }

    fn is_for(&self, occasion: &Occasion) -> bool {
        self.occasion.as_ref() == Some(occasion)
    }
}
