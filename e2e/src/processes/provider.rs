//! The providers, and their installation with webhooks pointed at processes.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::api::{Api, condition};
use crate::command::Run;
use crate::tools::{self, Profile};
use crate::{cache, cmd, kubectl, wait};

const ONLY_FOR_PODS: [&str; 4] = ["Deployment", "Service", "Issuer", "Certificate"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    /// Cluster API's core.
    Core,
    /// Upstream's kubeadm bootstrap provider.
    KubeadmBootstrap,
    /// Upstream's kubeadm control-plane provider.
    KubeadmControlPlane,
    Bootstrap,
    ControlPlane,
    Infrastructure,
    /// Upstream's infrastructure provider that only pretends to run machines.
    InMemory,
    /// Our bootstrap provider, serving upstream's kinds.
    BootstrapForKubeadm,
    ControlPlaneForKubeadm,
    /// Upstream's, in v1.11.
    OlderKubeadmBootstrap,
    OlderKubeadmControlPlane,
    /// Ours, in the last release.
    ReleasedBootstrap,
    ReleasedControlPlane,
}

impl Provider {
    pub const CAPSTAN: [Self; 3] = [Self::Bootstrap, Self::ControlPlane, Self::Infrastructure];
    pub const FOR_KUBEADM: [Self; 2] = [Self::BootstrapForKubeadm, Self::ControlPlaneForKubeadm];
    pub const KUBEADM: [Self; 2] = [Self::KubeadmBootstrap, Self::KubeadmControlPlane];
    pub const OLDER_KUBEADM: [Self; 2] = [Self::OlderKubeadmBootstrap, Self::OlderKubeadmControlPlane];
    /// All that a cluster needs.
    pub const ALL: [Self; 4] = [Self::Core, Self::Bootstrap, Self::ControlPlane, Self::Infrastructure];

    pub fn name(self) -> &'static str {
        match self {
            Self::Core => "capi",
            Self::KubeadmBootstrap | Self::OlderKubeadmBootstrap => "capi-kubeadm-bootstrap",
            Self::KubeadmControlPlane | Self::OlderKubeadmControlPlane => "capi-kubeadm-control-plane",
            Self::InMemory => "capd",
            Self::Bootstrap | Self::ReleasedBootstrap => "capstan-bootstrap",
            Self::ControlPlane | Self::ReleasedControlPlane => "capstan-control-plane",
            Self::Infrastructure => "capstan-infrastructure",
            Self::BootstrapForKubeadm => "capstan-kubeadm-bootstrap",
            Self::ControlPlaneForKubeadm => "capstan-kubeadm-control-plane",
        }
    }

    pub fn namespace(self) -> String {
        format!("{}-system", self.name())
    }

    /// The name that the API server knows its ServiceAccount by.
    pub fn user(self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace(), self.account())
    }

    /// What its kustomize tree builds.
    pub fn components(self) -> Result<Vec<Value>> {
        let source = if self.is_released() { tools::last_release()? } else { tools::repository().to_owned() };
        let deploy = source.join("deploy");
        let version = if self.is_capstan() { cache::fingerprint(&deploy)? } else { tools::CLUSTER_API_VERSION.into() };
        let what = format!("the manifests of {}", self.name());
        let folder = cache::entry(&format!("{self:?}-manifests-{version}"), &what, |folder| {
            let tree = match self {
                Self::Core => tools::cluster_api_source()?.join("core/config/default"),
                Self::KubeadmBootstrap => tools::cluster_api_source()?.join("bootstrap/kubeadm/config/default"),
                Self::KubeadmControlPlane => tools::cluster_api_source()?.join("controlplane/kubeadm/config/default"),
                Self::OlderKubeadmBootstrap => {
                    tools::older_cluster_api_source()?.join("bootstrap/kubeadm/config/default")
                }
                Self::OlderKubeadmControlPlane => {
                    tools::older_cluster_api_source()?.join("controlplane/kubeadm/config/default")
                }
                Self::InMemory => tools::cluster_api_test_source()?.join("infrastructure/docker/config/default"),
                _ => deploy.join(self.name().trim_start_matches("capstan-")),
            };
            let objects = kubectl::parse(&cmd!(tools::kustomize()?, "build", tree).text()?)?;
            Ok(fs::write(folder.join("objects.json"), serde_json::to_vec(&objects)?)?)
        })?;
        Ok(serde_json::from_slice(&fs::read(folder.join("objects.json"))?)?)
    }

    pub(super) fn is_capstan(self) -> bool {
        Self::CAPSTAN.contains(&self) || Self::FOR_KUBEADM.contains(&self) || self.is_released()
    }

    fn is_released(self) -> bool {
        matches!(self, Self::ReleasedBootstrap | Self::ReleasedControlPlane)
    }

    pub(super) fn account(self) -> String {
        if self.is_capstan() { self.name().to_owned() } else { format!("{}-manager", self.name()) }
    }

    pub(super) fn program(self, profile: Profile) -> Result<PathBuf> {
        match self {
            Self::Core => tools::cluster_api_core(),
            Self::KubeadmBootstrap => tools::kubeadm_bootstrap(),
            Self::KubeadmControlPlane => tools::kubeadm_control_plane(),
            Self::OlderKubeadmBootstrap => tools::older_kubeadm_provider("bootstrap/kubeadm"),
            Self::OlderKubeadmControlPlane => tools::older_kubeadm_provider("controlplane/kubeadm"),
            Self::InMemory => tools::in_memory_infrastructure(),
            Self::ReleasedBootstrap | Self::ReleasedControlPlane => Ok(tools::last_release()?.join(self.name())),
            _ => tools::workspace_binary_in(profile, &self.name().replace("-kubeadm", "")),
        }
    }

    pub(super) fn webhook_port(self) -> u16 {
        19443 + self as u16
    }

    /// Creates all its components but those that only a pod needs. Like clusterctl, it merges them into any that exist.
    pub(super) fn install(self, api: &Api, ca: &str) -> Result<()> {
        let mut crds = Vec::new();
        for mut object in self.components()? {
            if ONLY_FOR_PODS.iter().any(|kind| object["kind"] == *kind) {
                continue;
            }
            for webhook in object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
                self.point_at_process(webhook, ca)?;
                // The most that is allowed. Tests share their cores with builds and with booting nodes.
                webhook["timeoutSeconds"] = json!(30);
            }
            if let Some(webhook) = object.pointer_mut("/spec/conversion/webhook") {
                self.point_at_process(webhook, ca)?;
            }
            api.create_or_merge(&object)?;
            if object["kind"] == "CustomResourceDefinition" {
                crds.extend(object["metadata"]["name"].as_str().map(str::to_owned));
            }
        }
        crds.iter().try_for_each(|name| {
            wait::until(name, 120, || {
                let crd = api.get("CustomResourceDefinition", name)?;
                ensure!(condition(&crd, "Established")["status"] == "True", "it is not established");
                Ok(())
            })
        })
    }

    /// Of what `clusterctl delete` takes away, removes all that would act without its process.
    pub(super) fn remove_admission(self, api: &Api) -> Result<()> {
        for object in self.components()?.iter().filter(|object| object["webhooks"].is_array()) {
            let kind = format!("admissionregistration.k8s.io/v1/{}", kubectl::text(&object["kind"]));
            api.delete(&kind, kubectl::name(object))?;
        }
        Ok(())
    }

    fn point_at_process(self, webhook: &mut Value, ca: &str) -> Result<()> {
        let path = webhook["clientConfig"]["service"]["path"].as_str().context("a webhook has no path")?;
        let url = format!("https://127.0.0.1:{}{path}", self.webhook_port());
        webhook["clientConfig"] = json!({"url": url, "caBundle": STANDARD.encode(ca)});
        Ok(())
    }
}
