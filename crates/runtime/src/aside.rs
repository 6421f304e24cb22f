//! Work that would hold up the one thread that serves the Lease, the probes and the webhooks.

use anyhow::Result;
use tokio::sync::Semaphore;

/// Runs `work` on another thread. Taking turns bounds the threads, and the memory that such work holds at once.
pub async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    static TURNS: Semaphore = Semaphore::const_new(2);
    let turn = TURNS.acquire().await?;
    let task = tokio::task::spawn_blocking(move || {
        // A pass that is given up leaves its work running.
        let _turn = turn;
        work()
    });
    Ok(task.await?)
}
