//! Work beside a pass's steps: jobs that may outlast it, and failures that must not stop it.

use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use capstan_client::Backoff;
use jiff::Timestamp;
use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::subject::Subject;
use crate::workload::within;

const DEADLINE: Duration = Duration::from_secs(3600);
const RETRIES: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(300));

/// Dropping it stops it.
pub struct Job<T> {
    outcome: oneshot::Receiver<Result<T>>,
    _task: AbortOnDropHandle<()>,
}

impl<T: Send + 'static> Job<T> {
    /// Its end starts another pass.
    pub fn start(subject: &Subject, work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        let waker = subject.stores.waker.clone();
        let cluster = subject.cluster_key();
        let (sender, outcome) = oneshot::channel();
        let task = async move {
            // Fails only if the job has been dropped.
            let _ = sender.send(within(DEADLINE, work).await);
            waker.wake(&cluster);
        };
        Self { outcome, _task: AbortOnDropHandle::new(tokio::spawn(task.in_current_span())) }
    }

    /// `None` while it runs. Drop the job once this has given its outcome.
    pub fn outcome(&mut self) -> Option<Result<T>> {
        match self.outcome.try_recv() {
            Ok(outcome) => Some(outcome),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Closed) => Some(Err(anyhow!("the job panicked, which is a bug in Capstan"))),
        }
    }
}

/// Why a job failed, and when to try again.
pub struct Setback {
    pub message: String,
    pub retry_at: Timestamp,
    failures: u32,
}

impl Setback {
    pub fn after(previous: Option<Self>, error: &Error) -> Self {
        let earlier = previous.map_or(0, |setback| setback.failures);
        let message = capstan_runtime::explain(error);
        tracing::warn!("{message}");
        Self { message, retry_at: Timestamp::now() + RETRIES.after(earlier), failures: earlier.saturating_add(1) }
    }

    /// Ends the pause, and makes the next one the shortest.
    pub fn cut_short(&mut self, now: Timestamp) {
        self.retry_at = now;
        self.failures = 0;
    }

    pub fn is_over(&self) -> bool {
        self.retry_at <= Timestamp::now()
    }
}

/// The first failure of a pass's upkeep. It is reported, but must not hold up repair.
#[derive(Default)]
pub struct Tolerated(Option<Error>);

impl Tolerated {
    pub fn note<T>(&mut self, outcome: Result<T>) -> Option<T> {
        match outcome {
            Ok(value) => Some(value),
            Err(error) => {
                self.0.get_or_insert(error);
                None
            }
        }
    }

    pub fn take(&mut self) -> Option<Error> {
        self.0.take()
    }
}
