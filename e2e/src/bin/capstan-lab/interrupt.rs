//! Turning a signal into an error, so that an interrupted test run still removes its lab.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Once one of these exists, the usual signals no longer end this process.
pub struct Supervisor {
    runtime: Runtime,
    signals: [Signal; 3],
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

    /// Runs a command and says whether it succeeded. A signal kills the command and is an error.
    pub fn run(&mut self, command: Command) -> Result<bool> {
        let [interrupt, terminate, hangup] = &mut self.signals;
        self.runtime.block_on(async {
            let mut command = tokio::process::Command::from(command);
            let mut child = command.stdin(Stdio::null()).kill_on_drop(true).spawn().context("cannot start a test")?;
            tokio::select! {
                biased;
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                _ = hangup.recv() => {}
                status = child.wait() => return Ok(status?.success()),
            }
            bail!("interrupted")
        })
    }
}
