//! Becoming root, and doing as the original user what should stay theirs.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::Run;
use crate::{cache, cmd, progress};

/// `uid:gid` of the user who started the lab, set when it restarts itself under sudo.
const OWNER: &str = "CAPSTAN_OWNER";
const OWNER_HOME: &str = "CAPSTAN_OWNER_HOME";

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// A path to this program that stays good even if cargo replaces the file.
pub fn this_program() -> PathBuf {
    format!("/proc/{}/exe", std::process::id()).into()
}

/// Restarts this program under sudo, unless it is root already.
pub fn become_root() -> Result<()> {
    if is_root() {
        return Ok(());
    }
    progress!("Using sudo: the lab makes network namespaces and runs Kubernetes nodes as privileged containers");
    let (uid, gid) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    let mut sudo = cmd!("sudo", "--set-home", "env", format!("{OWNER}={uid}:{gid}"));
    let mut pass = |name: &str, value: OsString| sudo.arg([name.into(), value].join("=".as_ref())).get_args().len();
    for (name, value) in std::env::vars_os() {
        if let Some(name) = name.to_str().filter(|name| is_passed_to_root(name)) {
            pass(name, value);
        }
    }
    let mut path = std::env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin:/sbin");
    pass("PATH", path);
    pass(cache::VARIABLE, cache::root()?.into());
    pass(OWNER_HOME, std::env::home_dir().unwrap_or_default().into());
    let error = sudo.arg(std::env::current_exe()?).args(std::env::args_os().skip(1)).exec();
    Err(error).context("cannot start sudo; run this command as root")
}

fn is_passed_to_root(name: &str) -> bool {
    let is_secret = name.ends_with("_TOKEN");
    let is_setting = ["CAPSTAN_", "CARGO_", "RUST"].iter().any(|prefix| name.starts_with(prefix));
    !is_secret && (is_setting || name.to_ascii_uppercase().ends_with("PROXY") || name == "KUBECONFIG")
}

/// A command that runs as root, through sudo if need be.
pub fn as_root(program: &str) -> Command {
    if is_root() { cmd!(program) } else { cmd!("sudo", program) }
}

/// A command that runs as the user who started the lab, so that root leaves no files in their checkout.
pub fn as_owner(program: impl AsRef<OsStr>) -> Command {
    let mut command = cmd!(program);
    if let Some((uid, gid)) = owner() {
        command.uid(uid).gid(gid).env("HOME", std::env::var_os(OWNER_HOME).unwrap_or_default());
    }
    command
}

/// Creates a folder with its parents, as the user who started the lab.
pub fn create_folder(path: &Path) -> Result<()> {
    as_owner("mkdir").args(["-p", "--"]).arg(path).run()
}

/// Hands `path` and everything below it to the user who started the lab.
pub fn give_to_owner(path: &Path) -> Result<()> {
    owner().map_or(Ok(()), |(uid, gid)| cmd!("chown", "-R", format!("{uid}:{gid}"), path).run())
}

fn owner() -> Option<(u32, u32)> {
    let owner = std::env::var(OWNER).ok()?;
    let (uid, gid) = owner.split_once(':')?;
    Some((uid.parse().ok()?, gid.parse().ok()?))
}
