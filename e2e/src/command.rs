//! Running programs, with errors that say which one failed and what it printed.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, bail};
use serde_json::Value;

/// Builds a [`Command`] from a program and arguments of mixed types (`&str`, `String`, paths).
#[macro_export]
macro_rules! cmd {
    ($program:expr $(, $argument:expr)* $(,)?) => {{
        #[allow(unused_mut)]
        let mut command = ::std::process::Command::new(&$program);
        $(command.arg(&$argument);)*
        command
    }};
}

/// Prints a line of progress. It bypasses the test harness's capture, so a long build never looks like a hang.
#[macro_export]
macro_rules! progress {
    ($($text:tt)*) => { $crate::command::report(&format!($($text)*)) };
}

#[doc(hidden)]
pub fn report(text: &str) {
    let _ = std::io::stderr().write_all(format!("==> {text}\n").as_bytes());
}

/// Ways to run a command to its end. Each fails unless the command succeeds.
pub trait Run {
    /// Returns standard output, untrimmed.
    fn text(&mut self) -> Result<String>;
    /// Writes `input` to standard input and returns standard output.
    fn feed(&mut self, input: &[u8]) -> Result<String>;
    /// Leaves the output on the terminal.
    fn show(&mut self) -> Result<()>;

    /// Discards the output, unless the command fails.
    fn run(&mut self) -> Result<()> {
        self.text().map(drop)
    }

    /// Parses standard output.
    fn json(&mut self) -> Result<Value> {
        serde_json::from_str(&self.text()?).context("the output is not JSON")
    }
}

impl Run for Command {
    fn text(&mut self) -> Result<String> {
        let output = self.stdin(Stdio::null()).output().with_context(|| format!("cannot start {}", describe(self)))?;
        stdout(self, output)
    }

    fn feed(&mut self, input: &[u8]) -> Result<String> {
        self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.spawn().with_context(|| format!("cannot start {}", describe(self)))?;
        let mut stdin = child.stdin.take().context("the child has no standard input")?;
        let output = std::thread::scope(|scope| {
            // A child that stops reading early explains itself through its exit status.
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output()
        })?;
        stdout(self, output)
    }

    fn show(&mut self) -> Result<()> {
        let status = self.stdin(Stdio::null()).status().with_context(|| format!("cannot start {}", describe(self)))?;
        if !status.success() {
            bail!("{} failed ({status})", describe(self));
        }
        Ok(())
    }
}

fn stdout(command: &Command, output: Output) -> Result<String> {
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let said = format!("{}\n{}", tail(&stdout, 20), tail(&stderr, 40));
        bail!("{} failed ({}): {}", describe(command), output.status, said.trim());
    }
    Ok(stdout)
}

fn describe(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    format!("`{}`", words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" "))
}

/// The last `count` lines of `text`.
pub fn tail(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_names_the_command_and_its_last_words() {
        let error = cmd!("sh", "-c", "echo $((6 * 7)) >&2; exit 3").run().unwrap_err().to_string();
        assert_eq!(error, "`sh -c echo $((6 * 7)) >&2; exit 3` failed (exit status: 3): 42");
    }

    #[test]
    fn input_larger_than_a_pipe_does_not_deadlock() {
        let input = "x".repeat(1 << 20);
        assert_eq!(cmd!("cat").feed(input.as_bytes()).unwrap(), input);
    }
}
