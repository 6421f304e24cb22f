//! The last release, built from this repository's history.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::repository;
use super::workspace::{artifacts_of, cargo, executable};
use crate::command::Run;
use crate::{cache, cmd, user};

const COMMIT: &str = "1f6766e";
const PROGRAMS: [&str; 2] = ["capstan-bootstrap", "capstan-control-plane"];

/// A folder with its source tree, and with development builds of its two kubeadm providers under their names.
pub fn last_release() -> Result<PathBuf> {
    cache::entry(&format!("capstan-{COMMIT}"), "Capstan's last release", |folder| {
        user::give_to_owner(folder)?;
        let archive = folder.join("source.tar");
        let mut git = user::as_owner("git");
        git.current_dir(repository()).args(["archive", "--output"]).arg(&archive).arg(COMMIT);
        git.run().context("the last release is not in this checkout's history; a shallow clone lacks it")?;
        cmd!("tar", "--extract", "--file", &archive, "--directory", folder).run()?;
        user::give_to_owner(folder)?;

        let target = folder.join("target");
        let mut cargo = cargo()?;
        cargo.current_dir(folder).env("CARGO_TARGET_DIR", &target).args(["build", "--locked"]);
        let records = artifacts_of(cargo.args(PROGRAMS.map(|name| format!("--package={name}"))))?;
        for name in PROGRAMS {
            fs::copy(executable(&records, name)?, folder.join(name))?;
        }
        cache::remove(&target)
    })
}
