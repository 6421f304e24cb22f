//! Upstream's Go programs, built from the modules in `e2e/upstream`.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::{conda, on_path, repository};
use crate::command::Run;
use crate::{cache, cmd, netns};

const MINOR: u32 = 26;

/// The `go` command: the machine's if it is recent enough, or else one from conda-forge.
pub fn go() -> Result<Command> {
    let is_recent = |go: &PathBuf| {
        let version = cmd!(go, "env", "GOVERSION").env("GOTOOLCHAIN", "local").text().unwrap_or_default();
        version.trim().split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok()).is_some_and(|minor| minor >= MINOR)
    };
    let program = match on_path("go").filter(is_recent) {
        Some(program) => program,
        None => conda::environment(&format!("go-1.{MINOR}"), &[format!("go-nocgo=1.{MINOR}")])?.join("go"),
    };
    let mut go = cmd!(program);
    go.env("CGO_ENABLED", "0").env("GOWORK", "off");
    // Both spare the compiler's time; the programs are stripped anyway.
    go.env("GOGC", "400").env("GOFLAGS", "-buildvcs=false -gcflags=all=-dwarf=false");
    Ok(go)
}

fn folder_of(module: &str) -> PathBuf {
    repository().join("e2e/upstream").join(module)
}

pub fn build(module: &str, package: &str, program: &str, link_flags: &str) -> Result<PathBuf> {
    let source = folder_of(module);
    let name = format!("{program}-{}", cache::fingerprint(&source)?);
    let folder = cache::entry(&name, &format!("{program} from its Go source"), |folder| {
        let mut go = go()?;
        go.current_dir(&source).args(["build", "-tags=e2e", &format!("-ldflags=-s -w {link_flags}"), "-o"]);
        netns::on_host(|| go.arg(folder.join(program)).arg(package).run())
    })?;
    Ok(folder.join(program))
}

/// The folder that holds `dependency`, at the version that `module` requires.
pub fn source(module: &str, dependency: &str) -> Result<PathBuf> {
    let mut go = go()?;
    let found =
        netns::on_host(|| go.current_dir(folder_of(module)).args(["mod", "download", "-json", dependency]).json())?;
    Ok(found["Dir"].as_str().with_context(|| format!("Go names no folder for {dependency}"))?.into())
}
