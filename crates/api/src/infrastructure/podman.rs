use std::collections::BTreeSet;
use std::sync::LazyLock;

use ipnet::Ipv4Net;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::quantity;
use super::settings::{ClusterSettings, MachineSettings};
use crate::admission::{Findings, Path};
use crate::version::Version;

pub(super) const NODE_IMAGE: &str = "localhost/capstan-node";
const LOAD_BALANCER_IMAGE: &str = "localhost/capstan-haproxy:latest";
/// A machine keeps these on volumes, since an overlay file system cannot sit on another.
pub const NODE_VOLUMES: [&str; 2] = ["/var/lib/containerd", "/var/lib/kubelet"];

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodmanCluster {
    /// The bridge network that the machines are on.
    pub network: Option<PodmanNetwork>,
    /// The HAProxy container in front of the API servers.
    pub load_balancer: Option<PodmanLoadBalancer>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodmanNetwork {
    /// A bridge network of yours to use. It is never changed or deleted, and clusters may share it. By default
    /// the cluster gets one of its own.
    pub name: Option<String>,
    /// An IPv4 range between /16 and /28, such as 10.89.7.0/24. By default Podman picks a free one.
    pub cidr: Option<String>,
    /// Blocks traffic to and from other isolated networks on the host. True by default. Turn it off for a
    /// cluster that will manage other clusters on the same host.
    pub isolated: Option<bool>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodmanLoadBalancer {
    /// True by default. If false, the API servers get no load balancer, and you supply `spec.controlPlaneEndpoint`.
    pub enabled: Option<bool>,
    /// An image with `haproxy` and `socat` on its path, which Services' load balancers use too. The default is
    /// localhost/capstan-haproxy:latest.
    pub image: Option<String>,
    /// `Never`, the default, needs the image on the host already. `IfNotPresent` lets Podman pull it.
    pub image_pull_policy: Option<PullPolicy>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PullPolicy {
    #[default]
    Never,
    IfNotPresent,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodmanMachine {
    /// The node image. With no tag or digest, its tag is the Machine's version, so an upgrade needs no new
    /// template. The default is localhost/capstan-node.
    pub image: Option<String>,
    /// `Never`, the default, needs the image on the host already. `IfNotPresent` lets Podman pull it.
    pub image_pull_policy: Option<PullPolicy>,
    /// Images of the Podman host that the machine's containerd gets before kubeadm runs. Name each with its registry
    /// and tag. `imagePullPolicy` covers them too.
    #[schemars(length(max = 100))]
    pub preload_images: Option<Vec<String>>,
    /// Files and directories of the Podman host to mount into the machine.
    #[schemars(length(max = 100))]
    pub extra_mounts: Option<Vec<Mount>>,
    /// Caps on what the machine may use. By default there are none.
    pub limits: Option<Limits>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Mount {
    /// An absolute path that exists on the Podman host.
    pub host_path: String,
    /// The absolute path at which the machine sees it.
    pub container_path: String,
    /// Forbids writes from the machine. False by default.
    pub read_only: Option<bool>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Limits {
    /// Processor time in cores, such as 2 or 1500m. At least 100m.
    pub cpu: Option<Quantity>,
    /// Memory, such as 4Gi. At least 128Mi.
    pub memory: Option<Quantity>,
}

impl PodmanCluster {
    pub fn has_load_balancer(&self) -> bool {
        self.load_balancer.as_ref().and_then(|balancer| balancer.enabled).unwrap_or(true)
    }

    /// The network that the user brought.
    pub fn existing_network(&self) -> Option<&str> {
        self.network.as_ref()?.name.as_deref()
    }

    pub fn cidr(&self) -> Option<Ipv4Net> {
        self.network.as_ref()?.cidr.as_ref()?.parse().ok()
    }

    pub fn is_isolated(&self) -> bool {
        self.network.as_ref().and_then(|network| network.isolated).unwrap_or(true)
    }

    pub fn load_balancer_image(&self) -> (&str, PullPolicy) {
        let balancer = self.load_balancer.as_ref();
        let image = balancer.and_then(|balancer| balancer.image.as_deref()).unwrap_or(LOAD_BALANCER_IMAGE);
        (image, balancer.and_then(|balancer| balancer.image_pull_policy).unwrap_or_default())
    }
}

impl ClusterSettings for PodmanCluster {
    fn validate_change(&self, old: &Self, path: &Path, findings: &mut Findings) {
        findings.immutable(path, old, self);
    }

    fn has_load_balancer(&self) -> bool {
        Self::has_load_balancer(self)
    }

    fn may_have_ipv6(&self) -> bool {
        self.existing_network().is_some()
    }

    fn validate(&self, path: &Path, findings: &mut Findings) {
        let is_usable = |subnet: Ipv4Net| subnet == subnet.trunc() && (16..=28).contains(&subnet.prefix_len());
        let has_cidr = self.network.as_ref().is_some_and(|network| network.cidr.is_some());
        if has_cidr && !self.cidr().is_some_and(is_usable) {
            let rule = "must be an IPv4 range between /16 and /28, such as 10.89.7.0/24";
            findings.error(path.field("network.cidr"), rule);
        }
        if let Some(PodmanNetwork { name: Some(name), cidr, isolated }) = &self.network {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
            if name.len() > 128 || !name.starts_with(char::is_alphanumeric) || !name.chars().all(is_allowed) {
                findings.error(path.field("network.name"), "must be the name of a Podman network");
            }
            if cidr.is_some() || isolated.is_some() {
                findings.error(path.field("network"), "names an existing network, so it takes no other field");
            }
        }
        validate_image(self.load_balancer_image().0, &path.field("loadBalancer.image"), findings);
    }
}

impl PodmanMachine {
    /// The full image name, or `None` if it follows a version and there is none.
    pub fn image_for(&self, version: Option<&Version>) -> Option<String> {
        versioned_image(self.image.as_deref().unwrap_or(NODE_IMAGE), version)
    }

    pub fn preloaded_images(&self) -> &[String] {
        self.preload_images.as_deref().unwrap_or_default()
    }

    pub fn cpu_limit_millis(&self) -> Option<u64> {
        quantity::scaled(self.limits.as_ref()?.cpu.as_ref()?, 1000)
    }

    pub fn memory_limit_bytes(&self) -> Option<u64> {
        quantity::scaled(self.limits.as_ref()?.memory.as_ref()?, 1)
    }
}

impl MachineSettings for PodmanMachine {
    fn validate(&self, path: &Path, findings: &mut Findings) {
        if let Some(image) = &self.image {
            validate_image(image, &path.field("image"), findings);
        }
        for (index, image) in self.preloaded_images().iter().enumerate() {
            let path = path.field("preloadImages").at(index);
            validate_image(image, &path, findings);
            if image.contains('@') {
                findings.error(path, "must have a tag and no digest, since a copy has another digest");
            }
        }
        let limits = self.limits.clone().unwrap_or_default();
        if limits.cpu.is_some() && !self.cpu_limit_millis().is_some_and(|millis| (100..=4_096_000).contains(&millis)) {
            findings.error(path.field("limits.cpu"), "must be a number of cores from 100m to 4096, such as 2 or 1500m");
        }
        if limits.memory.is_some() && self.memory_limit_bytes().is_none_or(|bytes| bytes < 128 << 20) {
            findings.error(path.field("limits.memory"), "must be a quantity of at least 128Mi, such as 4Gi");
        }
        let mut taken = BTreeSet::from(NODE_VOLUMES.map(std::path::Path::new));
        taken.insert(std::path::Path::new("/"));
        for (index, mount) in self.extra_mounts.iter().flatten().enumerate() {
            let path = path.field("extraMounts").at(index);
            for (field, value) in [("hostPath", &mount.host_path), ("containerPath", &mount.container_path)] {
                if !value.starts_with('/') || value.contains('\0') || value.split('/').any(|part| part == "..") {
                    findings.error(path.field(field), "must be an absolute path without '..'");
                }
            }
            if !taken.insert(std::path::Path::new(&mount.container_path)) {
                findings.error(path.field("containerPath"), "already has something mounted on it");
            }
        }
    }
}

/// An image with no tag or digest gets the version as its tag.
pub(super) fn versioned_image(image: &str, version: Option<&Version>) -> Option<String> {
    // A colon before the last slash belongs to the registry's port.
    let is_pinned = image.rsplit('/').next().is_some_and(|name| name.contains(':'));
    if is_pinned { Some(image.to_owned()) } else { Some(format!("{image}:{}", version?.image_tag())) }
}

/// A short name is refused because Podman would choose the registry.
fn validate_image(image: &str, path: &Path, findings: &mut Findings) {
    static REFERENCE: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let registry = r"(localhost|[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)+|[A-Za-z0-9-]+:[0-9]+)(:[0-9]+)?";
        let repository = r"(/[a-z0-9]+([._-]+[a-z0-9]+)*)+";
        Regex::new(&format!("^{registry}{repository}(:[A-Za-z0-9_][A-Za-z0-9_.-]*)?(@sha256:[0-9a-f]{{64}})?$")).ok()
    });
    if image.len() > 512 || !REFERENCE.as_ref().is_some_and(|reference| reference.is_match(image)) {
        findings.error(path, "must be an image name with its registry, such as localhost/node or example.com/node:v1");
    }
}
