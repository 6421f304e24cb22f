//! Python programs that others wrote, such as a vendor's own client.

use anyhow::{Context, Result};
use capstan_lab::command::Run;
use capstan_lab::{cache, cmd, netns, tools};

use crate::Strings;

/// Runs `script` with pinned `packages` installed, and returns what it prints. Its only variables are `environment`,
/// and it has an empty home, so it can find no real cloud's credentials.
pub fn run(packages: &[&str], script: &str, environment: &Strings) -> Result<String> {
    // A client whose endpoint is misspelt falls back to the real cloud.
    netns::require_isolated()?;
    feed(packages, script, environment, b"")
}

pub(crate) fn feed(packages: &[&str], script: &str, environment: &Strings, input: &[u8]) -> Result<String> {
    let listing = packages.join(" ");
    let installed = cache::entry(&format!("python-{}", cache::short_digest(&listing)), &listing, |folder| {
        tools::apt::ensure(&[tools::apt::PYTHON])?;
        cmd!("python3", "-m", "venv", folder).run()?;
        netns::on_host(|| cmd!(folder.join("bin/pip"), "install", "--quiet").args(packages).run())
    })?;
    let home = tempfile::tempdir()?;
    let path = home.path().join("script.py");
    std::fs::write(&path, script)?;
    let mut python = cmd!(installed.join("bin/python"), "-I", path);
    python.env_clear().env("HOME", home.path()).envs(environment).current_dir(home.path());
    python.feed(input).with_context(|| format!("a script that uses {listing} failed"))
}
