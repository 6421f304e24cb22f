//! Property tests over damaged copies of real input, on stable Rust.
//!
//! A test whose name starts with `fuzz_` runs one round from a fixed seed. Under `hack/fuzz` it runs rounds from
//! random seeds until its time is up. A failure shows its seed and the smallest input that was found.

mod damage;
mod json;

use std::time::{Duration, Instant};

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestRunner};

pub use self::damage::{bytes, text};
pub use self::json::{damaged_json, json};

const CASES_A_ROUND: u32 = 256;

/// `property` fails by panicking.
#[expect(clippy::panic, reason = "this is how a test fails")]
pub fn check<S: Strategy>(inputs: S, property: impl Fn(S::Value)) {
    let mut cases = 0;
    for seed in seeds() {
        let rng_seed = RngSeed::Fixed(seed);
        let config = Config { cases: CASES_A_ROUND, rng_seed, failure_persistence: None, ..Config::default() };
        let outcome = TestRunner::new(config).run(&inputs, |input| {
            property(input);
            Ok(())
        });
        if let Err(failure) = outcome {
            panic!("with CAPSTAN_FUZZ_SEED={seed}: {failure}");
        }
        cases += CASES_A_ROUND;
    }
    println!("{cases} inputs held");
}

/// One for each round.
pub fn seeds() -> impl Iterator<Item = u64> {
    let setting = |name| std::env::var(name).ok()?.parse().ok();
    let end = Instant::now() + Duration::from_secs(setting("CAPSTAN_FUZZ_SECONDS").unwrap_or(0));
    let later = std::iter::repeat_with(rand::random).take_while(move |_| Instant::now() < end);
    std::iter::once(setting("CAPSTAN_FUZZ_SEED").unwrap_or(0)).chain(later)
}
