//! What runs in the management cluster: cert-manager, Cluster API's core and Capstan's three providers.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::{Lab, management};
use crate::command::Run;
use crate::images::{self, Archive, Image};
use crate::kubectl::{self, Kubectl};
use crate::release::{self, PROVIDERS};
use crate::tools::{self, CLUSTER_API_VERSION, Profile};
use crate::{cache, cmd, progress, wait};

const CORE_IMAGE: &str = "localhost/cluster-api-controller:lab";
const CERT_MANAGER_IMAGE: &str = "localhost/cert-manager:lab";

/// Writes a development release, and a configuration under which clusterctl finds every provider on disk.
pub fn package(lab: &Lab) -> Result<()> {
    let release = lab.file("release");
    release::write(&release, Profile::Dev)?;
    let mut providers = vec![json!({"name": "cluster-api", "type": "CoreProvider", "url": core_repository(lab)?})];
    providers.extend(PROVIDERS.map(|provider| provider.clusterctl_entry(&release)));
    let config = json!({"providers": providers, "cert-manager": {"externallyProvisioned": "true"}, "EXP_MACHINE_TAINT_PROPAGATION": "true"});
    fs::create_dir_all(lab.file("config/cluster-api"))?;
    fs::write(lab.file("config/cluster-api/clusterctl.yaml"), serde_yaml::to_string(&config)?)?;
    upstream_images().map(drop)
}

pub fn install(lab: &Lab) -> Result<()> {
    progress!("Installing cert-manager");
    let kubectl = lab.kubectl()?;
    management::load_images(lab, &upstream_images()?)?;
    load_release(lab)?;
    let crds = tools::cert_manager_source()?.join("deploy/crds");
    kubectl.command(&["create", "--filename"]).arg(crds).run()?;
    kubectl.apply(&kubectl::parse(include_str!("../../management/cert-manager.yaml"))?)?;

    let mut init = vec!["init".into(), format!("--core=cluster-api:{CLUSTER_API_VERSION}")];
    init.extend(PROVIDERS.map(|provider| format!("--{}=capstan:{}", provider.role, release::VERSION)));
    progress!("clusterctl {}", init.join(" "));
    lab.clusterctl(&[]).args(init).run()?;
    wait_until_serving(&kubectl)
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

fn load_release(lab: &Lab) -> Result<()> {
    let release = lab.file("release");
    PROVIDERS.iter().try_for_each(|provider| management::load_images(lab, &provider.image_archive(&release)))
}

/// A ready pod is not enough: its Service and its CA bundle come separately. So this asks the webhooks themselves.
fn wait_until_serving(kubectl: &Kubectl) -> Result<()> {
    let probes = kubectl::parse(include_str!("../../management/webhook-probes.yaml"))?;
    wait::until("the providers to serve", 300, || {
        let pods = kubectl.command(&["get", "pods", "--all-namespaces", "--output=json"]).json()?;
        kubectl::items(&pods["items"]).iter().try_for_each(|pod| kubectl::require(pod, "Ready"))?;
        kubectl.send(&["create", "--dry-run=server"], &probes).map(drop)
    })
}

/// Writes core's clusterctl repository, and returns its components file.
fn core_repository(lab: &Lab) -> Result<PathBuf> {
    let (source, folder) = (tools::cluster_api_source()?, lab.file("core/cluster-api").join(CLUSTER_API_VERSION));
    let mut objects = kubectl::parse(&cmd!(tools::kustomize()?, "build", source.join("core/config/default")).text()?)?;
    let mut components = String::new();
    for object in &mut objects {
        if let Some(container) = object.pointer_mut("/spec/template/spec/containers/0") {
            container["image"] = CORE_IMAGE.into();
            container["imagePullPolicy"] = "Never".into();
            // Upstream's one-second probe and lack of a request get core killed when nodes boot beside it.
            container["livenessProbe"]["timeoutSeconds"] = 10.into();
            container["readinessProbe"]["timeoutSeconds"] = 10.into();
            container["resources"] = json!({"requests": {"cpu": "100m"}});
        }
        // JSON is YAML that every parser reads alike.
        components += &format!("---\n{object}\n");
    }
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("metadata.yaml"), fs::read(source.join("metadata.yaml"))?)?;
    fs::write(folder.join("core-components.yaml"), components)?;
    Ok(folder.join("core-components.yaml"))
}

fn upstream_images() -> Result<PathBuf> {
    let programs = [(CORE_IMAGE, tools::cluster_api_core()?), (CERT_MANAGER_IMAGE, tools::cert_manager()?)];
    let name = format!("management-images-{}", cache::short_digest(&format!("{programs:?}")));
    let folder = cache::entry(&name, "the images of Cluster API's core and cert-manager", |folder| {
        let mut archive = Archive::new(folder)?;
        for (name, program) in &programs {
            let root = tempfile::tempdir_in(folder)?;
            images::empty_root(root.path())?;
            images::place(program, root.path(), "/manager")?;
            let image = Image::new(vec![archive.layer(root.path())?]).entrypoint("/manager");
            archive.add(&image, &[name])?;
        }
        archive.write(&folder.join("images.tar"))
    })?;
    Ok(folder.join("images.tar"))
}
