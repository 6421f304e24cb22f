//! Upstream's Go programs, built from the modules in `e2e/upstream`.

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};

use super::{conda, on_path, repository};
use crate::command::Run;
use crate::{cache, cmd, netns};

const MINOR: u32 = 26;

static INLINES: AtomicBool = AtomicBool::new(false);

/// From now on, builds the programs as their makers do. Otherwise they compile sooner and run a little slower.
pub fn optimise_go_programs() {
    INLINES.store(true, Ordering::Relaxed);
}

/// The programs are stripped, so debugging data would be wasted. Go's own library is small, and always optimised.
fn compiler_flags() -> &'static str {
    if INLINES.load(Ordering::Relaxed) {
        "-gcflags=all=-dwarf=false"
    } else {
        "'-gcflags=all=-dwarf=false -l' -gcflags=std=-dwarf=false"
    }
}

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
    go.env("GOFLAGS", format!("-buildvcs=false {}", compiler_flags()));
    // The compiler's processes are short, so collecting their garbage is mostly wasted.
    go.env("GOGC", "800").env("GOMEMLIMIT", "2GiB");
    Ok(go)
}

fn folder_of(module: &str) -> PathBuf {
    repository().join("e2e/upstream").join(module)
}

pub fn build(module: &str, package: &str, program: &str, link_flags: &str) -> Result<PathBuf> {
    let source = folder_of(module);
    let inputs = format!("{} {}", cache::fingerprint(&source)?, compiler_flags());
    let name = format!("{program}-{}", cache::short_digest(&inputs));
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
