//! Why a test failed, picked from all that it printed.

const MOST_CAUSES: usize = 2;
const MOST_LINES: usize = 8;
const MOST_CHARACTERS: usize = 400;

/// The start of each of the last errors and panics, without their backtraces.
pub fn last_in(output: &str) -> Vec<String> {
    let mut lines = output.lines().peekable();
    let mut causes = Vec::new();
    while let Some(first) = lines.find(|line| begins_cause(line)) {
        let rest = std::iter::from_fn(|| lines.next_if(|line| !ends_cause(line)));
        let cause = std::iter::once(first).chain(rest).filter(|line| !line.is_empty()).take(MOST_LINES);
        causes.push(cause.map(shorten).collect::<Vec<_>>().join("\n"));
    }
    causes.split_off(causes.len().saturating_sub(MOST_CAUSES))
}

/// With `--nocapture`, an error can share its line with the test's name.
fn begins_cause(line: &str) -> bool {
    line.starts_with("Error: ") || line.contains(" ... Error: ") || line.contains(" panicked at ")
}

fn ends_cause(line: &str) -> bool {
    ["Stack backtrace:", "stack backtrace:", "note: ", "---- ", "failures:"].iter().any(|start| line.starts_with(start))
}

fn shorten(line: &str) -> String {
    line.chars().take(MOST_CHARACTERS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO_FAILURES: &str = "\
test a ... FAILED
test b ... FAILED

failures:

---- a stdout ----
Error: cannot list Nodes

Caused by:
    connection refused

Stack backtrace:
   0: anyhow::error

---- b stdout ----

thread 'b' (7) panicked at tests/b.rs:3:5:
assertion `left == right` failed
  left: 4
 right: 5
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace

failures:
    a
    b
";

    #[test]
    fn an_error_and_a_panic_are_found_without_what_surrounds_them() {
        let error = "Error: cannot list Nodes\nCaused by:\n    connection refused";
        let panic =
            "thread 'b' (7) panicked at tests/b.rs:3:5:\nassertion `left == right` failed\n  left: 4\n right: 5";
        assert_eq!(last_in(TWO_FAILURES), [error, panic]);
    }

    #[test]
    fn a_long_message_is_cut() {
        let output = format!("test a ... Error: {}", format!("{}\n", "é".repeat(1000)).repeat(50));
        let widths: Vec<_> = last_in(&output).concat().lines().map(|line| line.chars().count()).collect();
        assert_eq!(widths, [MOST_CHARACTERS; MOST_LINES]);
    }
}
