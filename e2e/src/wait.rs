//! Bounded waiting.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// Calls `check` until it succeeds. After `seconds`, fails with the last error, which says what was still wrong.
///
/// Most checks start a process on a busy machine. So the pause between calls grows from 50 ms to 2 s, and on to 8 s
/// where the check itself is slow.
pub fn until<T>(what: &str, seconds: u64, mut check: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    let mut pause = Duration::from_millis(50);
    loop {
        let began = Instant::now();
        let outcome = check();
        let longest = (began.elapsed() * 5).clamp(Duration::from_secs(2), Duration::from_secs(8));
        match outcome {
            Ok(value) => return Ok(value),
            Err(error) if Instant::now() >= deadline => {
                return Err(error).with_context(|| format!("waited {seconds} s for {what}"));
            }
            Err(_) => std::thread::sleep(pause),
        }
        pause = (pause * 3 / 2).min(longest);
    }
}

#[cfg(test)]
mod tests {
    use anyhow::{bail, ensure};

    use super::*;

    #[test]
    fn returns_the_first_success() {
        let mut calls = 0;
        let result = until("three calls", 60, || {
            calls += 1;
            ensure!(calls >= 3);
            Ok(calls)
        });
        assert_eq!(result.unwrap(), 3);
    }

    #[test]
    fn a_timeout_keeps_the_last_reason() {
        let error = until::<()>("the node", 0, || bail!("it is not ready")).unwrap_err();
        assert_eq!(format!("{error:#}"), "waited 0 s for the node: it is not ready");
    }
}
