//! Who serves the Kubeadm kinds in a management cluster, and whether we know all that they may do.

use std::fmt;

use anyhow::{Context, Result, bail};
use capstan_api::contract::label;
use capstan_api::family::{Config, ControlPlane, Family};
use capstan_api::meta::Meta;
use capstan_api::version::Version;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Container;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client};
use serde::Serialize;

pub const ROLES: [&str; 2] = ["bootstrap", "control-plane"];
/// The release of upstream's whose stored state we know.
const KNOWN_RELEASE: (u64, u64) = (1, 14);
/// Those that we have built in, or that change nothing which is stored.
const KNOWN_GATES: [&str; 7] = [
    "ClusterTopology",
    "KubeadmBootstrapFormatIgnition",
    "MachinePool",
    "MachineTaintPropagation",
    "PriorityQueue",
    "ReconcilerRateLimiting",
    "RuntimeSDK",
];

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Side {
    Upstream,
    Capstan,
}

#[derive(Serialize)]
pub struct Installation {
    /// The side whose CRD and webhooks KubeadmControlPlanes have.
    pub side: Side,
    /// That of upstream's providers. While they are away it is core's, with which they are released.
    #[serde(rename = "upstreamVersion")]
    pub upstreams_version: Option<String>,
    pub problems: Vec<String>,
}

impl Side {
    /// Its name in clusterctl.
    pub fn provider(self) -> &'static str {
        match self {
            Self::Upstream => "kubeadm",
            Self::Capstan => Family::Kubeadm.conventions().provider,
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::Upstream => Self::Capstan,
            Self::Capstan => Self::Upstream,
        }
    }

    /// The label on all that clusterctl has installed for it in a role.
    pub fn label(self, role: &str) -> String {
        format!("{role}-{}", self.provider())
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Upstream => "upstream",
            Self::Capstan => "Capstan",
        })
    }
}

impl Installation {
    pub async fn read(client: &Client) -> Result<Self> {
        let side = server_of(client, &ControlPlane::crd_name(Family::Kubeadm), "control-plane").await?;
        let mut installation = Self { side, upstreams_version: None, problems: Vec::new() };
        if server_of(client, &Config::crd_name(Family::Kubeadm), "bootstrap").await? != side {
            installation
                .problems
                .push("one provider has been replaced and the other has not; run the steps again".into());
        }
        for role in ROLES {
            let label = Side::Upstream.label(role);
            let manager = manager_of(client, &label).await?;
            if side == Side::Upstream {
                installation.judge_version(&label, version_of(client, &label, manager.as_ref()).await?);
                installation.judge_gates(&label, manager.as_ref());
            } else if manager.is_some() {
                installation
                    .problems
                    .push(format!("{label} is still installed, and Capstan does nothing while it runs"));
            }
        }
        if side == Side::Capstan {
            let core = "cluster-api";
            installation.judge_version(core, version_of(client, core, manager_of(client, core).await?.as_ref()).await?);
        }
        Ok(installation)
    }

    fn judge_version(&mut self, provider: &str, version: Option<String>) {
        let (major, minor) = KNOWN_RELEASE;
        match version {
            Some(known) if known.parse::<Version>().is_ok_and(|it| it.release() == KNOWN_RELEASE) => {
                self.upstreams_version = Some(known);
            }
            Some(other) => {
                self.problems.push(format!("{provider} is {other}, and this release knows only v{major}.{minor}"))
            }
            None => {
                self.problems.push(format!("neither clusterctl's inventory nor an image gives {provider}'s version"))
            }
        }
    }

    fn judge_gates(&mut self, provider: &str, manager: Option<&Container>) {
        let words = manager.into_iter().flat_map(|it| it.command.iter().chain(&it.args).flatten());
        for gate in unknown_gates(words.map(String::as_str)) {
            self.problems.push(format!("{provider} has the feature gate {gate} on, which Capstan does not have"));
        }
    }
}

async fn server_of(client: &Client, crd: &str, role: &str) -> Result<Side> {
    let found = Api::<CustomResourceDefinition>::all(client.clone()).get_metadata_opt(crd).await;
    let found = found.context("cannot read the management cluster")?;
    let found = found.with_context(|| format!("there is no CRD {crd}, so there is nothing to take over"))?;
    let label = found.label(label::PROVIDER).unwrap_or_default();
    match [Side::Upstream, Side::Capstan].into_iter().find(|side| side.label(role) == label) {
        Some(side) => Ok(side),
        None => bail!("the CRD {crd} belongs to an unknown provider: its label {} is {label:?}", label::PROVIDER),
    }
}

fn of_provider(label: &str) -> ListParams {
    ListParams::default().labels(&format!("{}={label}", label::PROVIDER))
}

async fn manager_of(client: &Client, label: &str) -> Result<Option<Container>> {
    let deployments = Api::<Deployment>::all(client.clone()).list(&of_provider(label)).await?;
    let pods = deployments.into_iter().filter_map(|deployment| deployment.spec?.template.spec);
    Ok(pods.flat_map(|pod| pod.containers).find(|container| container.name == "manager"))
}

/// A provider that was installed from plain manifests is in no inventory.
async fn version_of(client: &Client, label: &str, manager: Option<&Container>) -> Result<Option<String>> {
    let kind = GroupVersionKind::gvk("clusterctl.cluster.x-k8s.io", "v1alpha3", "Provider");
    let inventory = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::from_gvk(&kind));
    let entries = match inventory.list(&of_provider(label)).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
        list => list?.items,
    };
    let listed = entries.iter().find_map(|entry| entry.data["version"].as_str());
    Ok(listed.or_else(|| tag(manager?.image.as_deref()?)).map(str::to_owned))
}

fn tag(image: &str) -> Option<&str> {
    let (_, tag) = image.split('@').next()?.rsplit('/').next()?.split_once(':')?;
    Some(tag)
}

fn unknown_gates<'a>(words: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut words = words;
    let mut lists = Vec::new();
    while let Some(word) = words.next() {
        lists.extend(if word == "--feature-gates" { words.next() } else { word.strip_prefix("--feature-gates=") });
    }
    let settings = lists.into_iter().flat_map(|list| list.split(',')).filter_map(|setting| setting.split_once('='));
    let on = settings.filter(|(_, value)| ["true", "t", "1"].contains(&&*value.trim().to_lowercase()));
    on.map(|(gate, _)| gate.trim()).filter(|gate| !KNOWN_GATES.contains(gate)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gate_is_found_in_either_form_of_the_flag() {
        let flags =
            "--feature-gates=MachinePool=true,InPlaceUpdates=True,Newer=false --feature-gates AllAlpha=1 --x=Y=true";
        assert_eq!(unknown_gates(flags.split(' ')), ["InPlaceUpdates", "AllAlpha"]);
    }

    #[test]
    fn a_tag_is_told_from_a_port_and_a_digest() {
        assert_eq!(tag("mirror.example:5000/capi/controller:v1.14.2@sha256:00"), Some("v1.14.2"));
        assert_eq!(tag("mirror.example:5000/capi/controller@sha256:00"), None);
    }
}
