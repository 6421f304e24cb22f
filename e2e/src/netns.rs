//! Network namespaces with no uplink, so that a wrong address goes nowhere.
//!
//! A namespace is a property of a thread. Threads and processes inherit it from the thread that starts them, so
//! enter one before building an async runtime.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, getpid, kill_process};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::command::Run;
use crate::{cmd, tools, wait};

/// Tells a process started inside a lab where the machine's own namespace is, so it can still install tools.
pub const HOST_VARIABLE: &str = "CAPSTAN_HOST_NETNS";

/// Names a file that lists the namespaces a test run has made, so that they go even if it is killed.
pub const LEDGER_VARIABLE: &str = "CAPSTAN_NAMESPACE_LEDGER";

/// A named network namespace. It outlives the process until it is deleted.
#[derive(Clone, Debug)]
pub struct Namespace {
    name: String,
}

impl Namespace {
    /// Refers to the namespace `capstan-<name>`, whether or not it exists.
    pub fn named(name: &str) -> Result<Self> {
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        ensure!(
            (1..=32).contains(&name.len()) && name.chars().all(allowed),
            "{name:?} cannot name a lab: use up to 32 lower-case letters, digits and hyphens"
        );
        Ok(Self { name: format!("capstan-{name}") })
    }

    /// Creates the namespace unless it exists.
    pub fn create(name: &str) -> Result<Self> {
        tools::apt::ensure(&[tools::apt::IPROUTE])?;
        let namespace = Self::named(name)?;
        if !namespace.exists() {
            if let Some(ledger) = std::env::var_os(LEDGER_VARIABLE) {
                File::options().create(true).append(true).open(ledger)?.write_all(format!("{name}\n").as_bytes())?;
            }
            cmd!("ip", "netns", "add", namespace.name).run()?;
        }
        cmd!("ip", "-n", namespace.name, "link", "set", "lo", "up").run()?;
        Ok(namespace)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn path(&self) -> PathBuf {
        Path::new("/run/netns").join(&self.name)
    }

    pub fn exists(&self) -> bool {
        self.path().exists()
    }

    /// A command that runs in the namespace, from any thread.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        // `ip netns exec` would mount another /sys, which hides the cgroups.
        let mut command = cmd!("nsenter", format!("--net={}", self.path().display()), "--", program);
        command.env(HOST_VARIABLE, host());
        // A proxy that the machine uses is out of reach in here.
        let exempt = std::env::var("NO_PROXY").or_else(|_| std::env::var("no_proxy")).unwrap_or_default();
        command.env("NO_PROXY", format!("10.0.0.0/8,{exempt}"));
        command
    }

    /// Moves the calling thread into the namespace for good.
    pub fn enter(&self) -> Result<()> {
        enter(&self.path())
    }

    /// Runs `work` on a thread inside the namespace.
    pub fn within<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        within(&self.path(), work)
    }

    /// Kills the other processes in the namespace whose command line `is_ours`.
    pub fn kill(&self, is_ours: impl Fn(&str) -> bool) -> Result<()> {
        wait::until("the lab's processes to end", 30, || {
            let mut remaining = 0;
            for id in cmd!("ip", "netns", "pids", self.name).text()?.lines() {
                let command_line = std::fs::read_to_string(format!("/proc/{id}/cmdline")).unwrap_or_default();
                let process = id.parse().ok().and_then(Pid::from_raw).filter(|process| *process != getpid());
                if let Some(process) = process.filter(|_| is_ours(&command_line)) {
                    remaining += usize::from(kill_process(process, Signal::KILL).is_ok());
                }
            }
            ensure!(remaining == 0, "{remaining} are left");
            Ok(())
        })
    }

    /// Drops the name. The kernel frees the namespace once its last process has gone.
    pub fn delete(&self) -> Result<()> {
        if self.exists() { cmd!("ip", "netns", "delete", self.name).run() } else { Ok(()) }
    }
}

/// Fails unless the calling thread has no route off the machine. Call it before starting any server or client.
pub fn require_isolated() -> Result<()> {
    let routes = std::fs::read_to_string("/proc/thread-self/net/route")?;
    let has_default = routes.lines().any(|route| route.split_whitespace().nth(1) == Some("00000000"));
    ensure!(!has_default, "this test must run in a lab's network namespace; run it with hack/test");
    Ok(())
}

/// The namespace that the lab was started from.
pub fn host() -> PathBuf {
    // Without the variable this is the main thread's namespace.
    std::env::var_os(HOST_VARIABLE).map_or_else(|| format!("/proc/{}/ns/net", std::process::id()).into(), Into::into)
}

/// Runs `work` outside any lab. This is for package managers and for listening on the machine's loopback.
pub fn on_host<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let inode = |path: &Path| path.metadata().map(|metadata| metadata.ino()).ok();
    if inode(&host()) == inode(Path::new("/proc/thread-self/ns/net")) { work() } else { within(&host(), work) }
}

fn enter(path: &Path) -> Result<()> {
    let file = File::open(path).with_context(|| format!("cannot open the network namespace {}", path.display()))?;
    move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network))
        .with_context(|| format!("cannot enter {}, which takes root", path.display()))
}

fn within<T: Send>(path: &Path, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| scope.spawn(|| enter(path).and_then(|()| work())).join())
        .map_err(|_| anyhow!("a thread panicked in {}", path.display()))?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_escape_its_folder() {
        assert_eq!(Namespace::named("demo-2").unwrap().path(), Path::new("/run/netns/capstan-demo-2"));
        for name in ["", "../x", "a b", "A", &"x".repeat(33)] {
            assert!(Namespace::named(name).is_err(), "{name:?}");
        }
    }
}
