//! Keeps the reads of instances' logs few, since each is a call to the backend and may cause a write.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use capstan_runtime::Key;
use parking_lot::Mutex;

use crate::problem::{Problem, Reason};

/// Between two looks at the log of a control-plane machine that is booting.
const INTERVAL: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct LogReads {
    last_turns: Mutex<HashMap<Key, Instant>>,
    /// Each failed machine's problem, with the end of its log.
    failures: Mutex<HashMap<Key, Problem>>,
}

impl LogReads {
    pub fn take_turn(&self, machine: Key) -> bool {
        let mut last_turns = self.last_turns.lock();
        let last = last_turns.entry(machine).or_insert_with(Instant::now);
        let is_due = last.elapsed() >= INTERVAL;
        if is_due {
            *last = Instant::now();
        }
        is_due
    }

    /// The failure as it was last told, if its log has been read.
    pub fn known_failure(&self, machine: &Key, reason: Reason) -> Option<Problem> {
        self.failures.lock().get(machine).filter(|failure| failure.reason == reason).cloned()
    }

    pub fn note_failure(&self, machine: Key, failure: Problem) {
        self.failures.lock().insert(machine, failure);
    }

    pub fn forget(&self, machine: &Key) {
        self.last_turns.lock().remove(machine);
        self.failures.lock().remove(machine);
    }
}
