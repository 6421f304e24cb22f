//! Fails calls at once while their endpoint is known not to answer, so that they hold no worker.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

/// While an endpoint is silent, one call this often goes out to see whether it is back.
const PROBE_INTERVAL: Duration = Duration::from_secs(3);

/// Shared by every account at one endpoint. An answer to any of them ends the silence.
#[derive(Default)]
pub struct Line(Mutex<State>);

#[derive(Default)]
struct State {
    last_outcome: Option<Instant>,
    /// Set while it is silent.
    next_probe: Option<Instant>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("timed out after {} s", .0.as_secs())]
pub struct Silence(Duration);

impl Line {
    pub fn to(endpoint: String) -> Arc<Self> {
        static LINES: LazyLock<Mutex<HashMap<String, Arc<Line>>>> = LazyLock::new(Mutex::default);
        let mut lines = LINES.lock();
        lines.retain(|_, line| Arc::strong_count(line) > 1);
        lines.entry(endpoint).or_default().clone()
    }

    /// Whether a call with this deadline is worth making.
    pub fn admit(&self, deadline: Duration) -> Result<(), Silence> {
        let now = Instant::now();
        match &mut self.0.lock().next_probe {
            Some(next) if now < *next => return Err(Silence(deadline)),
            Some(next) => *next = now + PROBE_INTERVAL,
            None => {}
        }
        Ok(())
    }

    /// Makes an admitted call.
    pub async fn within<T>(&self, deadline: Duration, call: impl Future<Output = T>) -> Result<T, Silence> {
        let outcome = self.prepare(deadline, call).await?;
        *self.0.lock() = State { last_outcome: Some(Instant::now()), next_probe: None };
        Ok(outcome)
    }

    /// As [`Self::within`], for a step such as connecting, whose success is no answer yet.
    pub async fn prepare<T>(&self, deadline: Duration, step: impl Future<Output = T>) -> Result<T, Silence> {
        let began = Instant::now();
        timeout(deadline, step).await.map_err(|_| {
            let mut state = self.0.lock();
            // One slow call among others that end says nothing of the endpoint.
            if state.last_outcome.is_none_or(|last| last <= began) {
                // Calls that queued behind this one must not each become the next probe.
                state.next_probe = Some(Instant::now() + PROBE_INTERVAL);
            }
            Silence(deadline)
        })
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    const DEADLINE: Duration = Duration::from_secs(20);

    async fn call(line: &Line, seconds: u64) -> bool {
        line.admit(DEADLINE).is_ok() && line.within(DEADLINE, sleep(Duration::from_secs(seconds))).await.is_ok()
    }

    #[tokio::test(start_paused = true)]
    async fn only_probes_go_to_a_silent_endpoint_until_one_is_answered() {
        let line = Line::default();
        assert!(!call(&line, 99).await);
        assert!(!call(&line, 1).await);
        sleep(PROBE_INTERVAL).await;
        assert_eq!(tokio::join!(biased; call(&line, 1), call(&line, 1)), (true, false));
        assert_eq!(tokio::join!(call(&line, 1), call(&line, 1)), (true, true));
    }

    #[tokio::test(start_paused = true)]
    async fn one_slow_call_among_answered_ones_is_no_silence() {
        let line = Line::default();
        assert_eq!(tokio::join!(call(&line, 99), call(&line, 1)), (false, true));
        assert_eq!(tokio::join!(call(&line, 1), call(&line, 1)), (true, true));
    }
}
