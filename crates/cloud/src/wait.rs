//! Waiting for a cloud to finish something.

use std::time::Duration;

use capstan_client::Backoff;
use tokio::time::sleep;

use crate::{ErrorKind, Result};

/// A longer wait is left to the next pass, so that it holds no worker.
const PATIENCE: Duration = Duration::from_secs(20);
const LOOKS: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(4)).jittered();

/// Calls `look`, less and less often, until it gives a value. If that takes long, the error is `Pending`.
pub async fn until<T, F: Future<Output = Result<Option<T>>>>(what: &str, mut look: impl FnMut() -> F) -> Result<T> {
    let mut delays = LOOKS.within(PATIENCE);
    loop {
        if let Some(value) = look().await? {
            return Ok(value);
        }
        sleep(delays.next().ok_or_else(|| ErrorKind::Pending.with(format!("Waiting for {what}")))?).await;
    }
}
