//! Machines as pods of a host cluster.

mod embedded;
#[cfg(test)]
mod tests;
mod validation;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodSpec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use super::podman::{NODE_IMAGE, versioned_image};
pub use super::quantity::scaled as scaled_quantity;
use crate::meta::TemplateMeta;
use crate::schema::free_form;
use crate::version::Version;

/// The container of a machine's pod that is the node.
pub const NODE_CONTAINER: &str = "node";
/// The volume that holds a machine's user data, and where the node sees it.
pub const SEED_VOLUME: (&str, &str) = ("capstan-seed", "/etc/capstan");

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodsCluster {
    /// The host cluster's namespace for everything that is made. It must exist and allow privileged pods, and it
    /// is never deleted. The default is the one that the credentials name.
    pub namespace: Option<String>,
    /// The host's Service in front of the API servers.
    pub load_balancer: Option<PodsLoadBalancer>,
    /// The ranges that may reach the API, which takes `loadBalancer.type: LoadBalancer`. Include the management
    /// cluster and the machines. By default anyone may.
    #[serde(rename = "allowedAPIRanges")]
    #[schemars(length(max = 100))]
    pub allowed_api_ranges: Option<Vec<String>>,
    /// The host's Services that stand for this cluster's own Services of type LoadBalancer.
    pub service_load_balancers: Option<PodsServiceLoadBalancers>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodsLoadBalancer {
    /// True by default. If false, no Service is made, and you supply `spec.controlPlaneEndpoint`.
    pub enabled: Option<bool>,
    /// `ClusterIP`, the default, is reached only from within the host cluster. `LoadBalancer` takes an address from
    /// the host's own load balancers.
    #[serde(rename = "type")]
    pub type_: Option<HostServiceType>,
    /// Annotations for the Service, such as those that the host's load balancers need. They can be changed.
    pub annotations: Option<BTreeMap<String, String>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodsServiceLoadBalancers {
    /// `ClusterIP` or `LoadBalancer`. The default is `loadBalancer.type`.
    #[serde(rename = "type")]
    pub type_: Option<HostServiceType>,
    /// Annotations for each of them. Those of the cluster's own Services are never passed to the host.
    pub annotations: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum HostServiceType {
    #[default]
    ClusterIP,
    LoadBalancer,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodsMachine {
    /// The node image. With no tag or digest, its tag is the Machine's version, so an upgrade needs no new
    /// template. The default is localhost/capstan-node.
    pub image: Option<String>,
    /// What the machine's pod starts from.
    pub pod_template: Option<PodTemplate>,
    /// PersistentVolumeClaims that are made for the machine and deleted with it. Each is a volume of the pod.
    #[schemars(length(max = 20))]
    pub volume_claims: Option<Vec<VolumeClaim>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodTemplate {
    /// The pod's labels and annotations.
    pub metadata: Option<TemplateMeta>,
    /// A Pod's spec. The container named `node` is the machine: give it resources, mounts or a pull policy, and the
    /// operator adds the rest. Other containers run beside it.
    #[serde(default)]
    #[schemars(schema_with = "free_form")]
    pub spec: Option<Value>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VolumeClaim {
    /// The volume's name in the pod. `containerd`, `kubelet`, `etcd` and `logs` take the place of the node's own
    /// temporary volumes; any other needs a mount in `podTemplate`.
    pub name: String,
    /// The claim's labels and annotations.
    pub metadata: Option<TemplateMeta>,
    /// A PersistentVolumeClaim's spec. `accessModes` defaults to ReadWriteOnce.
    #[schemars(schema_with = "free_form")]
    pub spec: Value,
}

/// A volume that every machine has, unless its pod template or a claim has one of that name or at that path.
pub struct NodeVolume {
    pub name: &'static str,
    pub path: &'static str,
    pub backing: Backing,
}

pub enum Backing {
    Disk,
    Memory,
    /// The same path of the host node, read-only.
    Host,
}

/// An overlay file system cannot sit on another, and is slow for what is written often.
pub const POD_VOLUMES: [NodeVolume; 6] = [
    NodeVolume { name: "containerd", path: "/var/lib/containerd", backing: Backing::Disk },
    NodeVolume { name: "kubelet", path: "/var/lib/kubelet", backing: Backing::Disk },
    NodeVolume { name: "etcd", path: "/var/lib/etcd", backing: Backing::Disk },
    NodeVolume { name: "logs", path: "/var/log", backing: Backing::Disk },
    NodeVolume { name: "run", path: "/run", backing: Backing::Memory },
    NodeVolume { name: "modules", path: "/lib/modules", backing: Backing::Host },
];

impl PodsCluster {
    pub fn has_load_balancer(&self) -> bool {
        self.load_balancer.as_ref().and_then(|balancer| balancer.enabled).unwrap_or(true)
    }

    pub fn endpoint_type(&self) -> HostServiceType {
        self.load_balancer.as_ref().and_then(|balancer| balancer.type_).unwrap_or_default()
    }

    pub fn service_type(&self) -> HostServiceType {
        self.service_load_balancers.as_ref().and_then(|services| services.type_).unwrap_or(self.endpoint_type())
    }
}

impl PodsMachine {
    /// The full image name, or `None` if it follows a version and there is none.
    pub fn image_for(&self, version: Option<&Version>) -> Option<String> {
        versioned_image(self.image.as_deref().unwrap_or(NODE_IMAGE), version)
    }

    /// The template's spec as the user wrote it.
    pub fn pod_spec(&self) -> Result<PodSpec, String> {
        let spec = self.pod_template.as_ref().and_then(|template| template.spec.as_ref());
        spec.map_or_else(|| Ok(PodSpec::default()), |spec| PodSpec::deserialize(spec).map_err(|it| it.to_string()))
    }
}
