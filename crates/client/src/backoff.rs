//! Pauses that grow with each failure in a row.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Every pause has reached its limit by then.
const MOST_STEPS: u32 = 64;

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    growth: ExponentialBuilder,
    is_jittered: bool,
}

impl Backoff {
    /// Doubles from `first` to `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        let growth = ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times();
        Self { growth, is_jittered: false }
    }

    pub const fn growing_by(self, factor: f32) -> Self {
        Self { growth: self.growth.with_factor(factor), ..self }
    }

    /// Takes up to a fifth off each pause, so that a fleet that failed together does not retry together.
    pub const fn jittered(self) -> Self {
        Self { is_jittered: true, ..self }
    }

    /// The pause after a failure that follows so many others.
    pub fn after(self, earlier_failures: u32) -> Duration {
        let pause = self.growth.build().nth(earlier_failures.min(MOST_STEPS) as usize).unwrap_or_default();
        // The library multiplies in single precision, which leaves stray nanoseconds.
        let pause = Duration::from_millis((pause.as_secs_f64() * 1000.0).round() as u64);
        // The library's own jitter would add to a pause, and so exceed the longest.
        if self.is_jittered { pause.mul_f64(rand::random_range(0.8..1.0)) } else { pause }
    }

    /// The pauses in turn, for as long as they add up to no more than `total`.
    pub fn within(self, total: Duration) -> impl Iterator<Item = Duration> + Send {
        (0..).map(move |failures| self.after(failures)).scan(total, |left, pause| {
            *left = left.checked_sub(pause)?;
            Some(pause)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));

    #[test]
    fn pauses_grow_to_their_limit_and_stay_there() {
        assert_eq!(
            [0, 1, 3, 4, u32::MAX].map(|failures| BACKOFF.after(failures).as_millis()),
            [100, 200, 800, 1000, 1000]
        );
        assert_eq!(BACKOFF.growing_by(1.5).after(2).as_millis(), 225);
    }

    #[test]
    fn jitter_never_exceeds_the_longest() {
        assert!((0..100).all(|_| (800..=1000).contains(&BACKOFF.jittered().after(9).as_millis())));
    }

    #[test]
    fn a_series_ends_at_its_total() {
        let pauses: Vec<_> = BACKOFF.within(Duration::from_secs(1)).map(|pause| pause.as_millis()).collect();
        assert_eq!(pauses, [100, 200, 400]);
    }
}
