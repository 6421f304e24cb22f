//! Results go to standard output and messages to standard error. Unlike `println!`, neither panics on a closed pipe.

use std::fmt::{self, Display};
use std::io::{self, Write};

use anyhow::{Context, Result};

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

pub fn warn(message: impl Display) {
    let _ = writeln!(io::stderr(), "warning: {message}");
}

pub fn error(message: impl Display) {
    let _ = writeln!(io::stderr(), "error: {message}");
}
