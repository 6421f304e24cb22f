use std::time::Duration;

use capstan_cloud::{Error, ErrorKind};
use tokio::time::Instant;

/// When to repeat a call that has failed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// From 5 s to 5 min, as in Kubernetes' service controller, and sooner if the cloud is only still at work.
    pub fn after(&mut self, error: &Error, now: Instant) -> Instant {
        let (first, longest) = if is_passing(error) { (2, 30) } else { (5, 300) };
        let seconds = 2_u64.saturating_pow(self.failures).saturating_mul(first).min(longest);
        self.failures = self.failures.saturating_add(1);
        now + Duration::from_secs(seconds)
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
            let (mut backoff, now) = (Backoff::default(), Instant::now());
            Vec::from_iter((0..100).map(|_| (backoff.after(&kind.with(""), now) - now).as_secs()))
        };
        assert_eq!(waits(ErrorKind::Refused)[..8], [5, 10, 20, 40, 80, 160, 300, 300]);
        assert_eq!(waits(ErrorKind::Pending)[..6], [2, 4, 8, 16, 30, 30]);
        assert_eq!(waits(ErrorKind::Refused)[99], 300);
    }
}
