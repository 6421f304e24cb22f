//! What one object's templates and YAML may cost an operator that serves a whole fleet.
//!
//! The budget counts bytes and steps, never time, so an object gets the same answer on every machine.

pub mod go_template;
mod weigh;
pub mod yaml;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Everything that is read or made, with each use of a Secret or an alias counted in full.
pub const MOST_BYTES: usize = 4 << 20;
pub const MOST_STEPS: usize = 1_000_000;
pub const MOST_DEPTH: usize = 64;
/// What a thread needs for the deepest template. A main thread has it.
pub const STACK_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Exceeded {
    #[error("it exceeds the budget of {} MiB, counting each use of a Secret or an alias", MOST_BYTES >> 20)]
    Size,
    #[error("it exceeds the budget of {0} steps of work")]
    Work(usize),
    #[error("it is nested more than {MOST_DEPTH} deep")]
    Depth,
}

/// Clones draw on the same budget. Once it is overdrawn, every later call fails too.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Spent>);

#[derive(Debug)]
struct Spent {
    bytes: AtomicUsize,
    steps: AtomicUsize,
    most_steps: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self::with_steps(MOST_STEPS)
    }
}

impl Budget {
    /// A name is made while a webhook waits, so it gets a hundredth of the work.
    pub fn for_a_name() -> Self {
        Self::with_steps(MOST_STEPS / 100)
    }

    fn with_steps(most_steps: usize) -> Self {
        Self(Arc::new(Spent { bytes: AtomicUsize::new(0), steps: AtomicUsize::new(0), most_steps }))
    }

    pub fn spend_bytes(&self, bytes: usize) -> Result<(), Exceeded> {
        self.0.bytes.fetch_add(bytes, Ordering::Relaxed);
        self.check()
    }

    pub fn spend_steps(&self, steps: usize) -> Result<(), Exceeded> {
        self.0.steps.fetch_add(steps, Ordering::Relaxed);
        self.check()
    }

    pub fn check(&self) -> Result<(), Exceeded> {
        if self.0.bytes.load(Ordering::Relaxed) > MOST_BYTES {
            return Err(Exceeded::Size);
        }
        if self.0.steps.load(Ordering::Relaxed) > self.0.most_steps {
            return Err(Exceeded::Work(self.0.most_steps));
        }
        Ok(())
    }
}
