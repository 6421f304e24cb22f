//! Waiting for a cloud to finish something.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::sleep;

use crate::{ErrorKind, Result};

/// A longer wait is left to the next pass, so that it holds no worker.
const PATIENCE: Duration = Duration::from_secs(20);

/// Calls `look`, less and less often, until it gives a value. If that takes long, the error is `Pending`.
pub async fn until<T, F: Future<Output = Result<Option<T>>>>(what: &str, mut look: impl FnMut() -> F) -> Result<T> {
    let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(200)).with_jitter();
    let mut delays =
        backoff.with_max_delay(Duration::from_secs(4)).without_max_times().with_total_delay(Some(PATIENCE)).build();
    loop {
        if let Some(value) = look().await? {
            return Ok(value);
        }
        sleep(delays.next().ok_or_else(|| ErrorKind::Pending.with(format!("Waiting for {what}")))?).await;
    }
}
