//! A whole lab: a network namespace, a Podman, and a management cluster with the providers as pods.

mod daemon;
mod management;
mod providers;
mod upstream;

use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub use self::daemon::Endpoint;
pub use self::management::{AUDIT_LOG, NODE as MANAGEMENT_NODE, SUBNET as MANAGEMENT_NETWORK};
use crate::kubectl::Kubectl;
use crate::netns::{self, Namespace};
use crate::podman::Podman;
use crate::release::Provider;
use crate::{cache, images, progress, tools, user};

/// Names the lab that tests run against.
pub const VARIABLE: &str = "CAPSTAN_LAB";
/// Names a folder that `hack/release` wrote, for a new lab to install in place of a development build.
pub const RELEASE_VARIABLE: &str = "CAPSTAN_RELEASE";
/// The Secret that the cluster template's `identityRef` names by default.
pub const CREDENTIALS: &str = "podman-credentials";

#[derive(Clone, Debug)]
pub struct Lab {
    name: String,
    network: Namespace,
    podman: Podman,
    folder: PathBuf,
}

impl Lab {
    /// Refers to a lab, whether or not it is up.
    pub fn named(name: &str) -> Result<Self> {
        let network = Namespace::named(name)?;
        let folder = cache::root()?.join("labs").join(name);
        Ok(Self { name: name.into(), podman: Podman::of(&network)?, network, folder })
    }

    /// The lab that `hack/test` started for this test.
    pub fn current() -> Result<Self> {
        netns::require_isolated()?;
        let name = std::env::var(VARIABLE).context("this test needs a lab; run it with hack/test")?;
        Self::named(&name)?.running()
    }

    /// The names of the labs that have left anything in the cache.
    pub fn names() -> Result<Vec<String>> {
        let entries = fs::read_dir(cache::root()?.join("labs")).into_iter().flatten().flatten();
        Ok(entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect())
    }

    pub fn running(self) -> Result<Self> {
        ensure!(self.is_up(), "the lab {:?} is not up", self.name);
        ensure!(self.kubeconfig().exists(), "the lab {:?} did not finish starting; take it down first", self.name);
        Ok(self)
    }

    pub fn is_up(&self) -> bool {
        self.network.exists()
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn podman(&self) -> &Podman {
        &self.podman
    }

    pub fn network(&self) -> &Namespace {
        &self.network
    }

    /// A path in the lab's own folder, which goes when the lab does.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Makes the namespace and the folder, and nothing in them.
    pub fn create(&self) -> Result<()> {
        Namespace::create(&self.name)?;
        fs::create_dir_all(cache::root()?.join("labs"))?;
        // The folder holds keys to privileged containers.
        DirBuilder::new().mode(0o700).recursive(true).create(&self.folder)?;
        user::give_to_owner(&self.folder)
    }

    /// Starts Podman and the management cluster, and installs the providers. Clusters can then have
    /// any of the Kubernetes `versions`. `online` adds a way out.
    pub fn up(&self, versions: &[&str], online: bool) -> Result<()> {
        ensure!(!self.is_up(), "the lab {:?} is up already, wholly or in part; take it down first", self.name);
        // A reboot takes the namespace and leaves the files.
        self.down()?;
        let image = images::node(tools::NEW_KUBERNETES)?;
        for version in versions {
            images::node(version)?;
        }
        images::haproxy()?;
        self.create()?;
        providers::package(self)?;
        self.link_programs()?;

        progress!("Starting Podman and the management cluster");
        daemon::start(self, online)?;
        management::start(self, &image)?;
        providers::install(self)?;
        self.kubectl()?.apply(&[self.credentials()?])
    }

    /// Builds the providers again and restarts them, with their current manifests.
    pub fn redeploy(&self) -> Result<()> {
        providers::package(self)?;
        providers::replace(self)
    }

    /// Runs `work` with upstream's kubeadm bootstrap and control-plane providers installed beside ours.
    pub fn with_kubeadm_providers(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        providers::with_kubeadm(self, work)
    }

    /// Runs `work` with our providers of upstream's kinds installed beside the others.
    pub fn with_capstan_kubeadm(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        providers::with_capstan_kubeadm(self, work)
    }

    /// Runs `work` with a later release on offer to [`Self::upgrade`], and then puts the lab's own version back.
    pub fn with_next_release(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        providers::with_next_release(self, work)
    }

    /// Likewise with the flat assets and images that `hack/release` wrote into `built`.
    pub fn with_release(&self, built: &Path, version: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
        providers::with_release(self, built, version, work)
    }

    /// Has clusterctl delete the three providers and install this version of them.
    pub fn reinstall(&self, version: &str) -> Result<()> {
        providers::reinstall(self, version)
    }

    /// Has clusterctl take some of the providers to a version, and waits until they serve.
    pub fn upgrade(&self, providers: &[Provider], version: &str) -> Result<()> {
        providers::upgrade(self, providers, version)
    }

    /// Removes all that the lab made, however far it got, and the namespaces that its tests made.
    pub fn down(&self) -> Result<()> {
        let inner = fs::read_to_string(self.ledger()).unwrap_or_default();
        for name in inner.lines().chain([self.name.as_str()]) {
            let network = Namespace::named(name)?;
            let podman = Podman::of(&network)?;
            if network.exists() {
                // Podman needs its containers' monitors alive in order to remove them cleanly.
                network.kill(|command_line| !podman.is_own_process(command_line))?;
            }
            podman.destroy()?;
            network.delete()?;
        }
        cache::remove(&self.folder)
    }

    /// A command inside the lab, where `kubectl`, `clusterctl` and `podman` address the lab's own.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.network.command(program);
        self.podman.select(&mut command);
        let mut path = self.file("bin").into_os_string();
        path.extend([":".into(), std::env::var_os("PATH").unwrap_or_default()]);
        command
            .env("PATH", path)
            .env("KUBECONFIG", self.kubeconfig())
            .env("KUBECACHEDIR", self.file("management.cache"));
        command.env("XDG_CONFIG_HOME", self.file("config")).env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true");
        command.env(VARIABLE, &self.name).env(netns::LEDGER_VARIABLE, self.ledger());
        command
    }

    /// A client of the management cluster.
    pub fn kubectl(&self) -> Result<Kubectl> {
        Kubectl::new(&self.network, &self.kubeconfig())
    }

    pub fn clusterctl(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(self.file("bin/clusterctl"));
        command.args(arguments);
        command
    }

    /// The Secret that lets a CapstanCluster use the lab's Podman.
    pub fn credentials(&self) -> Result<serde_json::Value> {
        Ok(serde_json::from_slice(&fs::read(self.file(daemon::CREDENTIALS_FILE))?)?)
    }

    fn kubeconfig(&self) -> PathBuf {
        self.file("management.kubeconfig")
    }

    fn ledger(&self) -> PathBuf {
        self.file("namespaces")
    }

    fn link_programs(&self) -> Result<()> {
        fs::create_dir_all(self.file("bin"))?;
        for program in [tools::kubectl()?, tools::clusterctl()?, tools::workspace_binary("capstan")?] {
            symlink(&program, self.file("bin").join(program.file_name().unwrap_or_default()))?;
        }
        Ok(())
    }
}
