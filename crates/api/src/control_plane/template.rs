use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Extensions, MachineNaming, Remediation, Rollout, is_default};
use crate::bootstrap::ConfigSpec;
use crate::capi::{MachineDeletion, MachineTaint};
use crate::meta::TemplateMeta;

/// The template's content.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "controlplane.cluster.x-k8s.io", version = "v1beta2", kind = "CapstanControlPlaneTemplate", namespaced)]
#[kube(doc = "What a ClusterClass makes each cluster's CapstanControlPlane from.")]
#[kube(derive = "PartialEq", derive = "Default", category = "cluster-api")]
#[kube(attr = "cfg_attr(true, serde(default))")]
#[kube(
    printcolumn = r#"{"name":"ClusterClass","type":"string","jsonPath":".metadata.ownerReferences[?(@.kind==\"ClusterClass\")].name"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct CapstanControlPlaneTemplateSpec {
    /// The CapstanControlPlane to make.
    pub template: TemplateResource,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TemplateResource {
    /// Labels and annotations for the CapstanControlPlane.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: TemplateMeta,
    /// Its spec, without what the Cluster and its class supply: the replicas, the version, the infrastructure
    /// template and the readiness gates. It cannot be changed; make a new template.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spec: TemplateResourceSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TemplateResourceSpec {
    /// What each machine is made from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub machine_template: PartialMachineTemplate,
    /// How kubeadm sets each machine up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kubeadm_config_spec: ConfigSpec,
    /// When and how machines are replaced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: Rollout,
    /// Limits on replacing machines that a MachineHealthCheck finds unhealthy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remediation: Remediation,
    /// How new machines are named.
    #[serde(default, skip_serializing_if = "is_default")]
    pub machine_naming: MachineNaming,
    /// Settings that only Capstan has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub capstan: Extensions,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PartialMachineTemplate {
    /// Labels and annotations for each Machine, its infrastructure machine and its config.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: TemplateMeta,
    /// The settings of each Machine.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spec: PartialMachineTemplateSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PartialMachineTemplateSpec {
    /// Time limits for deleting a Machine.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletion: MachineDeletion,
    /// Taints for each Node. They need Cluster API's MachineTaintPropagation feature gate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["key", "effect"]))]
    pub taints: Vec<MachineTaint>,
}
