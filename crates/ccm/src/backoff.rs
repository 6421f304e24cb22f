use std::time::Duration;

use capstan_client::Backoff;
use capstan_cloud::{Error, ErrorKind};
use tokio::time::Instant;

/// As in Kubernetes' service controller.
const AFTER_FAILURE: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(300));
const WHILE_AT_WORK: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(30));

/// A call's failures in a row.
#[derive(Clone, Copy, Debug, Default)]
pub struct Failures(u32);

impl Failures {
    /// Counts one more, and says when to repeat the call.
    pub fn after(&mut self, error: &Error, now: Instant) -> Instant {
        let backoff = if is_passing(error) { WHILE_AT_WORK } else { AFTER_FAILURE };
        let due = now + backoff.after(self.0);
        self.0 = self.0.saturating_add(1);
        due
    }

    /// When to repeat a call that never returns.
    pub fn after_silence(self, now: Instant) -> Instant {
        now + AFTER_FAILURE.after(self.0)
    }
}

/// Nothing is wrong, so nobody needs a warning.
pub fn is_passing(error: &Error) -> bool {
    matches!(error.kind, ErrorKind::Pending | ErrorKind::Busy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_a_limit() {
        let waits = |kind: ErrorKind| {
            let mut failures = Failures::default();
            let now = Instant::now();
            Vec::from_iter((0..100).map(|_| (failures.after(&kind.with(""), now) - now).as_secs()))
        };
        assert_eq!(waits(ErrorKind::Refused)[..8], [5, 10, 20, 40, 80, 160, 300, 300]);
        assert_eq!(waits(ErrorKind::Pending)[..6], [2, 4, 8, 16, 30, 30]);
        assert_eq!(waits(ErrorKind::Refused)[99], 300);
    }
}
