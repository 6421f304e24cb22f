//! The `capstan` command as a cluster's operator runs it, and the `age` keys that they hold.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::Cluster;
use crate::command::Run;
use crate::tools::apt;
use crate::{cmd, kubectl};

impl Cluster {
    /// Against this cluster's management cluster and namespace.
    pub fn capstan(&self, arguments: &[&str]) -> Command {
        let mut capstan = self.lab.command(self.lab.file("bin/capstan"));
        capstan.args(arguments).args(["--namespace", &self.namespace]).env("KUBECONFIG", self.management.kubeconfig());
        capstan
    }

    /// `capstan logs` must show kubeadm's run on one of the machines.
    pub fn require_boot_log(&self) -> Result<()> {
        let machines = self.management.list("machines")?;
        let machine = machines.first().context("there is no Machine")?;
        let log = self.capstan(&["logs", kubectl::name(machine)]).text()?;
        ensure!(log.contains("kubeadm"), "the boot log is {log}");
        Ok(())
    }
}

/// Fails unless the command does, with these words.
pub fn require_refusal(outcome: Result<impl std::fmt::Debug>, words: &str) -> Result<()> {
    match outcome {
        Ok(result) => anyhow::bail!("it did not refuse with {words:?}, but gave {result:?}"),
        Err(error) if format!("{error:#}").contains(words) => Ok(()),
        Err(error) => Err(error.context(format!("it did not refuse with {words:?}"))),
    }
}

/// A key pair from the stock `age-keygen`.
pub struct Identity {
    pub file: PathBuf,
    pub recipient: String,
    _folder: TempDir,
}

impl Identity {
    pub fn generate() -> Result<Self> {
        apt::ensure(&[apt::AGE])?;
        let folder = tempfile::tempdir()?;
        let file = folder.path().join("key.txt");
        cmd!("age-keygen", "--output", file).run()?;
        let recipient = cmd!("age-keygen", "-y", file).text()?.trim().to_owned();
        Ok(Self { file, recipient, _folder: folder })
    }

    /// With the stock `age`.
    pub fn decrypt(&self, sealed: &[u8], to: &Path) -> Result<Vec<u8>> {
        cmd!("age", "--decrypt", "--identity", self.file, "--output", to).feed(sealed)?;
        std::fs::read(to).context("age wrote nothing")
    }

    pub fn secret_key(&self) -> Result<String> {
        let text = std::fs::read_to_string(&self.file)?;
        Ok(text.lines().find(|line| !line.starts_with('#')).context("the file has no key")?.to_owned())
    }
}
