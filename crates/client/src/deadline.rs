use std::time::Duration;

use anyhow::{Result, anyhow};

pub async fn within<T>(deadline: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(deadline, work).await.map_err(|_| anyhow!("no answer in {} s", deadline.as_secs()))?
}
