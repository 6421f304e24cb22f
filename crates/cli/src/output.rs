//! Results go to standard output and messages to standard error. Unlike `println!`, neither panics on a closed pipe.

use std::fmt::{self, Display};
use std::io::{self, Write};

use anyhow::{Context, Result};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Form {
    /// For people
    Text,
    /// One document, with no secret in it
    Json,
}

impl Form {
    pub fn print(self, value: &impl serde::Serialize, text: impl FnOnce() -> String) -> Result<()> {
        match self {
            Self::Text => print(text()),
            Self::Json => print(serde_json::to_string_pretty(value)? + "\n"),
        }
    }
}

/// The reader has all that it wants, as `head` does. This ends the command, but is no failure.
#[derive(Debug)]
pub struct Closed;

impl Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output is closed")
    }
}

impl std::error::Error for Closed {}

pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// Progress, and what leads up to a question.
pub fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "{message}");
}

/// Whether the user types the cluster's name. The end of the input is a no.
pub fn confirm(cluster: &str) -> Result<bool> {
    note(format_args!("To go on, type the cluster's name, {cluster}:"));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).context("cannot read the answer")?;
    Ok(answer.trim() == cluster)
}

pub fn warn(message: impl Display) {
    let _ = writeln!(io::stderr(), "warning: {message}");
}

pub fn error(message: impl Display) {
    let _ = writeln!(io::stderr(), "error: {message}");
}
