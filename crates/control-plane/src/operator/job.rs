//! Work that may outlast a pass. Dropping a job stops it.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::pass::Pass;
use crate::workload::within;

const DEADLINE: Duration = Duration::from_secs(3600);
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Job<T> {
    outcome: oneshot::Receiver<Result<T>>,
    _task: AbortOnDropHandle<()>,
}

impl Pass<'_> {
    /// Its end starts another pass.
    pub fn start_job<T: Send + 'static>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Job<T> {
        let (waker, cluster) = (self.reconciler.stores.waker.clone(), self.cluster_key());
        let (sender, outcome) = oneshot::channel();
        let task = async move {
            let _ = sender.send(within(DEADLINE, work).await);
            waker.wake(&cluster);
        };
        Job { outcome, _task: AbortOnDropHandle::new(tokio::spawn(task.in_current_span())) }
    }
}

impl<T> Job<T> {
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
#[derive(Clone)]
pub struct Setback {
    pub message: String,
    pub retry_at: jiff::Timestamp,
    delay: Duration,
}

impl Setback {
    /// Each one in a row doubles the pause.
    pub fn after(previous: Option<Self>, error: &anyhow::Error) -> Self {
        let delay = previous.map_or(SHORTEST_PAUSE, |it| (it.delay * 2).min(Duration::from_secs(300)));
        let message = capstan_runtime::explain(error);
        tracing::warn!("{message}");
        Self { message, retry_at: jiff::Timestamp::now() + delay, delay }
    }

    /// Ends the pause, and makes the next one the shortest.
    pub fn cut_short(self) -> Self {
        Self { retry_at: jiff::Timestamp::now(), delay: SHORTEST_PAUSE / 2, ..self }
    }

    pub fn is_over(&self) -> bool {
        self.retry_at <= jiff::Timestamp::now()
    }
}
