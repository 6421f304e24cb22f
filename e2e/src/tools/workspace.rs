//! Capstan's own programs.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use serde_json::Value;

use super::{apt, repository};
use crate::command::Run;
use crate::{netns, progress, user};

/// Names a folder of ready-built workspace binaries, which tests then use without calling cargo.
const BINARIES_VARIABLE: &str = "CAPSTAN_BINARIES";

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
pub fn cargo_artifacts(arguments: &[&str]) -> Result<Vec<Value>> {
    let mut cargo = cargo()?;
    cargo.args(arguments).arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit());
    let messages = netns::on_host(|| cargo.text()).ok().context("cargo could not build the workspace")?;
    let records = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    Ok(records.filter(|record| record["executable"].is_string()).collect())
}

/// Builds every binary of the workspace, and returns their paths by name.
pub fn build_workspace(profile: Profile) -> Result<BTreeMap<String, PathBuf>> {
    progress!("Building the workspace");
    let selection = match profile {
        Profile::Dev => ["build", "--workspace", "--bins"].as_slice(),
        Profile::Release => &["build", "--workspace", "--bins", "--release", "--exclude=capstan-lab"],
    };
    let entry =
        |record: &Value| Some((record["target"]["name"].as_str()?.into(), record["executable"].as_str()?.into()));
    Ok(cargo_artifacts(selection)?.iter().filter_map(entry).collect())
}

/// A development build of one of the workspace's binaries, such as `capstan-bootstrap` or `capstan`.
pub fn workspace_binary(name: &str) -> Result<PathBuf> {
    static BUILT: OnceLock<BTreeMap<String, PathBuf>> = OnceLock::new();
    if let Some(folder) = std::env::var_os(BINARIES_VARIABLE) {
        return Ok(PathBuf::from(folder).join(name));
    }
    if BUILT.get().is_none() {
        let _ = BUILT.set(build_workspace(Profile::Dev)?);
    }
    BUILT
        .get()
        .and_then(|built| built.get(name))
        .cloned()
        .with_context(|| format!("the workspace has no binary {name}"))
}
