//! What runs in the management cluster: cert-manager, Cluster API's core and Capstan's three providers.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::json;

use super::upstream::{self, CORE, KUBEADM_BOOTSTRAP, KUBEADM_CONTROL_PLANE, Upstream};
use super::{Lab, RELEASE_VARIABLE, management};
use crate::command::Run;
use crate::kubectl::{self, Kubectl};
use crate::release::{self, FOR_KUBEADM, NEXT_VERSION, PROVIDERS, Provider, Stamp};
use crate::tools::{self, Profile};
use crate::{cache, cmd, progress, wait};

const CERT_MANAGER_IMAGE: &str = "localhost/cert-manager:lab";
const PROBES: &str = include_str!("../../management/webhook-probes.yaml");

/// Writes a development release or takes a finished one, and has clusterctl find every provider on disk.
pub fn package(lab: &Lab) -> Result<()> {
    match std::env::var_os(RELEASE_VARIABLE) {
        Some(built) => take_release(lab, Path::new(&built))?,
        None => release::write(&lab.file("release"), Profile::Dev, &Stamp::default())?,
    }
    write_config(lab, &[CORE])?;
    upstream_images().map(drop)
}

fn take_release(lab: &Lab, built: &Path) -> Result<()> {
    let version = release::VERSION;
    ensure!(release::assets(built, version).is_dir(), "{} holds no release of {version}", built.display());
    progress!("Taking the release in {}", built.display());
    offer_assets(lab, built, version)?;
    cmd!("cp", "--recursive", built.join("images"), lab.file("release")).run()
}

/// As on GitHub, each provider finds the same files.
fn offer_assets(lab: &Lab, built: &Path, version: &str) -> Result<()> {
    for provider in release::published() {
        let folder = provider.folder(&lab.file("release"), version);
        fs::create_dir_all(&folder)?;
        cmd!("cp", "--recursive", "--no-target-directory", release::assets(built, version), folder).run()?;
    }
    Ok(())
}

/// clusterctl looks on GitHub for any provider that is installed and not listed here.
fn write_config(lab: &Lab, upstream: &[Upstream]) -> Result<()> {
    let path = &lab.file("config/cluster-api/clusterctl.yaml");
    let mut providers = upstream.iter().map(|provider| provider.repository(lab)).collect::<Result<Vec<_>>>()?;
    providers
        .extend(release::published().map(|provider| provider.clusterctl_entry(&lab.file("release"), release::VERSION)));
    let config = json!({
        "providers": providers,
        "cert-manager": {"externallyProvisioned": "true"},
        "CLUSTER_TOPOLOGY": "true",
        "EXP_MACHINE_TAINT_PROPAGATION": "true",
    });
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    Ok(fs::write(path, serde_yaml::to_string(&config)?)?)
}

pub fn install(lab: &Lab) -> Result<()> {
    progress!("Installing cert-manager");
    let kubectl = lab.kubectl()?;
    management::load_images(lab, &upstream_images()?)?;
    load_release(lab)?;
    let crds = tools::cert_manager_source()?.join("deploy/crds");
    kubectl.command(&["create", "--filename"]).arg(crds).run()?;
    kubectl.apply(&kubectl::parse(include_str!("../../management/cert-manager.yaml"))?)?;

    init(lab, &[CORE.flag()], release::VERSION)
}

/// Removes the providers but for their CRDs, and installs them anew.
pub fn reinstall(lab: &Lab, version: &str) -> Result<()> {
    lab.clusterctl(&["delete"]).args(PROVIDERS.map(|provider| format!("--{}=capstan", provider.role))).run()?;
    init(lab, &[], version)
}

fn init(lab: &Lab, others: &[String], version: &str) -> Result<()> {
    let flags = [others, &PROVIDERS.map(|provider| format!("--{}=capstan:{version}", provider.role))].concat();
    progress!("clusterctl init {}", flags.join(" "));
    lab.clusterctl(&["init"]).args(flags).run()?;
    wait_until_serving(&lab.kubectl()?)
}

pub fn replace(lab: &Lab) -> Result<()> {
    let kubectl = lab.kubectl()?;
    load_release(lab)?;
    for provider in PROVIDERS {
        let choice = format!("--{}=capstan:{}", provider.role, release::VERSION);
        kubectl.apply(&kubectl::parse(&lab.clusterctl(&["generate", "provider", &choice]).text()?)?)?;
        kubectl.in_namespace(&provider.namespace()).command(&["delete", "pods", "--all"]).run()?;
    }
    wait_until_serving(&kubectl)
}

pub fn with_kubeadm(lab: &Lab, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let programs = [
        (KUBEADM_BOOTSTRAP.image, tools::kubeadm_bootstrap()?),
        (KUBEADM_CONTROL_PLANE.image, tools::kubeadm_control_plane()?),
    ];
    management::load_images(lab, &upstream::image_archive("the kubeadm providers", &programs)?)?;
    write_config(lab, &[CORE, KUBEADM_BOOTSTRAP, KUBEADM_CONTROL_PLANE])?;
    let flags = [KUBEADM_BOOTSTRAP.flag(), KUBEADM_CONTROL_PLANE.flag()];
    with_kubeadm_kinds(lab, &flags, work)
}

pub fn with_capstan_kubeadm(lab: &Lab, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let flags = FOR_KUBEADM.map(|it| format!("--{}={}:{}", it.role, it.brand, release::VERSION));
    with_kubeadm_kinds(lab, &flags, work)
}

/// `flags` name the two providers that are to serve them.
fn with_kubeadm_kinds(lab: &Lab, flags: &[String], work: impl FnOnce() -> Result<()>) -> Result<()> {
    progress!("clusterctl init {}", flags.join(" "));
    let probes = kubectl::parse(&PROBES.replace("CapstanCon", "KubeadmCon"))?;
    let probe = || lab.kubectl()?.send(&["create", "--dry-run=server"], &probes);
    let installed = lab.clusterctl(&["init", "--wait-providers"]).args(flags).run();
    let outcome = installed.and_then(|()| wait::until("their webhooks", 120, probe)).and_then(|_| work());
    outcome.and(remove_kubeadm(lab))
}

/// Removes whichever providers serve the Kubeadm kinds, and the kinds too.
fn remove_kubeadm(lab: &Lab) -> Result<()> {
    let kubectl = lab.kubectl()?;
    let inventory = kubectl.command(&["get", "providers", "--all-namespaces", "--output=json"]).json()?;
    for entry in kubectl::items(&inventory["items"]) {
        let name = kubectl::text(&entry["providerName"]);
        if name.ends_with("kubeadm") {
            let role = if entry["type"] == "BootstrapProvider" { "bootstrap" } else { "control-plane" };
            lab.clusterctl(&["delete", &format!("--{role}={name}")]).run()?;
        }
    }
    // Not by `--include-crd`, which would take the CRD that `capstan-kubeadm` shares with `capstan`.
    for kind in ["crd", "namespace"] {
        let names = kubectl.command(&["get", kind, "--output=name"]).text()?;
        let names = names.lines().filter(|name| name.contains("/kubeadm") || name.contains("-kubeadm-"));
        kubectl.command(&["delete", "--timeout=180s"]).args(names).run()?;
    }
    // Core's watches of those kinds would back off, and be slow to see them if they came back.
    kubectl.in_namespace("capi-system").command(&["delete", "pods", "--all"]).run()?;
    wait_until_serving(&kubectl)?;
    write_config(lab, &[CORE])
}

pub fn with_next_release(lab: &Lab, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let built = tempfile::tempdir_in(cache::root()?)?;
    release::write_next(built.path())?;
    with_release(lab, built.path(), NEXT_VERSION, work)
}

pub fn with_release(lab: &Lab, built: &Path, version: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let release = lab.file("release");
    for provider in PROVIDERS {
        management::load_images(lab, &provider.image_archive(built))?;
    }
    offer_assets(lab, built, version)?;
    let outcome = work();
    let restored = upgrade(lab, &PROVIDERS, release::VERSION)
        .and_then(|()| release::published().try_for_each(|it| cache::remove(&it.folder(&release, version))));
    outcome.and(restored)
}

pub fn upgrade(lab: &Lab, providers: &[Provider], version: &str) -> Result<()> {
    let flags: Vec<_> = providers.iter().map(|provider| format!("--{}=capstan:{version}", provider.role)).collect();
    progress!("clusterctl upgrade apply {}", flags.join(" "));
    lab.clusterctl(&["upgrade", "apply", "--wait-providers"]).args(flags).run()?;
    wait_until_serving(&lab.kubectl()?)
}

fn load_release(lab: &Lab) -> Result<()> {
    let release = lab.file("release");
    PROVIDERS.iter().try_for_each(|provider| management::load_images(lab, &provider.image_archive(&release)))
}

/// A ready pod is not enough: its Service and its CA bundle come separately. So this asks the webhooks themselves.
fn wait_until_serving(kubectl: &Kubectl) -> Result<()> {
    let probes = kubectl::parse(PROBES)?;
    wait::until("the providers to serve", 300, || {
        let listing = ["get", "pods", "--all-namespaces", "--selector=cluster.x-k8s.io/provider", "--output=json"];
        let pods = kubectl.command(&listing).json()?;
        kubectl::items(&pods["items"]).iter().try_for_each(|pod| kubectl::require(pod, "Ready"))?;
        kubectl.send(&["create", "--dry-run=server"], &probes).map(drop)
    })
}

fn upstream_images() -> Result<PathBuf> {
    let programs = [(CORE.image, tools::cluster_api_core()?), (CERT_MANAGER_IMAGE, tools::cert_manager()?)];
    upstream::image_archive("Cluster API's core and cert-manager", &programs)
}
