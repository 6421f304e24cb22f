//! When to try a failed watch again.

use std::time::Duration;

use capstan_client::{Backoff, shortened};
use kube::core::Status;
use kube::runtime::watcher;
use tokio::time::Instant;

use crate::errors::retry_after;

/// A watch that goes this long without failing works. Events prove nothing: a server may give one and then fail.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);
const FIRST_DELAY: Duration = Duration::from_millis(100);
const RELISTS: Backoff = Backoff::new(FIRST_DELAY, Duration::from_secs(30)).growing_by(4.0);

/// A run of failures.
#[derive(Default)]
pub struct Retries {
    /// Whether something waits for the watch, so that it is tried every second.
    is_awaited: bool,
    failures: u32,
    /// Those after which everything is listed again.
    costly: u32,
    last_retry: Option<Instant>,
}

impl Retries {
    pub(super) fn new(is_awaited: bool) -> Self {
        Self { is_awaited, ..Self::default() }
    }

    /// The rest that this failure calls for.
    pub fn after(&mut self, error: &watcher::Error) -> Duration {
        let status = status_of(error);
        self.add(status.is_some_and(|status| status.code == 410), retry_after(status))
    }

    pub(super) fn after_breach(&mut self) -> Duration {
        self.add(true, Duration::from_secs(10))
    }

    /// Whether the last failure is more than a blip.
    pub fn is_lasting(&self) -> bool {
        self.failures > 1
    }

    /// The deepest cause, which is the one that says something and stays the same from try to try.
    pub fn describe(error: &watcher::Error) -> String {
        let mut cause: &dyn std::error::Error = error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        shortened(cause.to_string())
    }

    fn add(&mut self, is_costly: bool, least: Duration) -> Duration {
        let now = Instant::now();
        if self.last_retry.is_some_and(|last| now - last > FORGOTTEN_AFTER) {
            *self = Self::new(self.is_awaited);
        }
        self.failures = self.failures.saturating_add(1);
        self.costly = self.costly.saturating_add(is_costly.into());
        // Quick at first, since a new cluster's API server is awaited with it, and gentle on one that stays down.
        let delay = match self.failures {
            _ if is_costly => RELISTS.after(self.costly - 1),
            1 => FIRST_DELAY,
            2..=300 if self.is_awaited => Duration::from_secs(1),
            _ => Duration::from_secs(10),
        };
        let delay = delay.max(least);
        self.last_retry = Some(now + delay);
        delay
    }
}

fn status_of(error: &watcher::Error) -> Option<&Status> {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        WatchError(status)
        | InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status)) => Some(status),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rest_after(retries: &mut Retries, code: u16, seconds_asked: u32) -> u128 {
        let status = json!({"code": code, "details": {"retryAfterSeconds": seconds_asked}});
        retries.after(&watcher::Error::WatchError(serde_json::from_value(status).unwrap())).as_millis()
    }

    #[tokio::test(start_paused = true)]
    async fn repeated_410s_back_off_until_the_watch_has_lasted() {
        let mut retries = Retries::new(true);
        assert_eq!([(); 6].map(|()| rest_after(&mut retries, 410, 0)), [100, 400, 1600, 6400, 25_600, 30_000]);
        tokio::time::advance(Duration::from_secs(91)).await;
        assert_eq!(rest_after(&mut retries, 410, 0), 100);
    }

    #[tokio::test(start_paused = true)]
    async fn an_awaited_server_is_asked_every_second_unless_it_wants_a_rest() {
        let mut retries = Retries::new(true);
        assert_eq!(
            [0, 0, 30, u32::MAX].map(|asked| rest_after(&mut retries, 429, asked)),
            [100, 1000, 30_000, 300_000]
        );
    }
}
