//! Turning a signal into an error, so that an interrupted test run still removes its lab.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::pipe;
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Once one of these exists, the usual signals no longer end this process.
pub struct Supervisor {
    runtime: Runtime,
    signals: [Signal; 3],
}

pub struct Ending {
    pub succeeded: bool,
    /// Both streams, as they were shown.
    pub output: String,
}

impl Supervisor {
    pub fn new() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let context = runtime.enter();
        let signals =
            [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?];
        drop(context);
        Ok(Self { runtime, signals })
    }

    /// Runs a command and shows its output. A signal kills the command and is an error.
    pub fn run(&mut self, command: Command) -> Result<Ending> {
        let [interrupt, terminate, hangup] = &mut self.signals;
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                _ = hangup.recv() => {}
                ending = run_to_end(command.into()) => return ending,
            }
            bail!("interrupted")
        })
    }
}

/// The pipe's end is not awaited, since a process that the command leaves behind may hold it open.
async fn run_to_end(mut command: tokio::process::Command) -> Result<Ending> {
    let (sender, mut receiver) = pipe()?;
    let sender = sender.into_blocking_fd()?;
    command.stdin(Stdio::null()).stdout(sender.try_clone()?).stderr(sender);
    let mut child = command.kill_on_drop(true).spawn().context("cannot start a test")?;
    let mut output = Vec::new();
    loop {
        let shown = output.len();
        tokio::select! {
            biased;
            Ok(1..) = receiver.read_buf(&mut output) => {
                std::io::stdout().write_all(&output[shown..])?;
                std::io::stdout().flush()?;
            }
            status = child.wait() => {
                return Ok(Ending { succeeded: status?.success(), output: String::from_utf8_lossy(&output).into() });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use capstan_lab::cmd;

    use super::*;

    #[test]
    fn both_streams_are_kept_to_their_end() {
        let command = cmd!("sh", "-c", "printf 'one '; printf 'two\\n' >&2; exit 1");
        let runtime = Runtime::new().unwrap();
        let ending = runtime.block_on(run_to_end(command.into())).unwrap();
        assert!(!ending.succeeded);
        assert_eq!(ending.output, "one two\n");
    }
}
