//! Capstan's own programs.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Architecture, apt, repository, static_binary};
use crate::command::Run;
use crate::{netns, progress, user};

/// Names a folder of ready-built workspace binaries, which tests then use without calling cargo.
pub const BINARIES_VARIABLE: &str = "CAPSTAN_BINARIES";
/// Built in one go, which keeps every core busy.
const IN_EVERY_LAB: [&str; 4] = ["capstan", "capstan-bootstrap", "capstan-control-plane", "capstan-infrastructure"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Profile {
    Dev,
    Release,
}

/// Cargo in the checkout, with what the workspace needs to compile installed.
pub fn cargo() -> Result<Command> {
    apt::ensure(apt::WORKSPACE)?;
    let mut cargo = user::as_owner("cargo");
    cargo.current_dir(repository());
    // Under `cargo test` these describe the calling package, and build scripts that read them would run again.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    Ok(cargo)
}

/// Runs a cargo command that compiles, and returns its record of each executable.
pub fn artifacts_of(cargo: &mut Command) -> Result<Vec<Value>> {
    cargo.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit());
    let messages = netns::on_host(|| cargo.text()).ok().context("cargo could not build the workspace")?;
    let records = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    Ok(records.filter(|record| record["executable"].is_string()).collect())
}

/// A development build of one of the workspace's binaries, such as `capstan-bootstrap` or `capstan`.
pub fn workspace_binary(name: &str) -> Result<PathBuf> {
    workspace_binary_in(Profile::Dev, name)
}

pub fn workspace_binary_in(profile: Profile, name: &str) -> Result<PathBuf> {
    static BUILT: Mutex<Vec<(Profile, String, PathBuf)>> = Mutex::new(Vec::new());
    if let (Profile::Dev, Some(folder)) = (profile, std::env::var_os(BINARIES_VARIABLE)) {
        return Ok(PathBuf::from(folder).join(name));
    }
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    if !built.iter().any(|(of, program, _)| *of == profile && program == name) {
        let names = if profile == Profile::Dev && IN_EVERY_LAB.contains(&name) { &IN_EVERY_LAB[..] } else { &[name] };
        let paths = match profile {
            Profile::Dev => development_binaries(names)?,
            Profile::Release => vec![static_binary(name, Architecture::of_this_machine()?, None)?],
        };
        built.extend(names.iter().zip(paths).map(|(name, path)| (profile, name.to_string(), path)));
    }
    let found = built.iter().find(|(of, program, _)| *of == profile && program == name);
    found.map(|(.., path)| path.clone()).with_context(|| format!("{name} was not built"))
}

fn development_binaries(names: &[&str]) -> Result<Vec<PathBuf>> {
    progress!("Building {}", names.join(", "));
    let mut cargo = cargo()?;
    cargo.args(["build", "--workspace"]).args(names.iter().map(|name| format!("--bin={name}")));
    let records = artifacts_of(&mut cargo)?;
    names.iter().map(|name| executable(&records, name)).collect()
}

pub(super) fn executable(records: &[Value], name: &str) -> Result<PathBuf> {
    let record = records.iter().find(|record| record["target"]["name"] == name);
    let path = record.and_then(|record| record["executable"].as_str());
    path.map(PathBuf::from).with_context(|| format!("the workspace has no binary {name}"))
}
