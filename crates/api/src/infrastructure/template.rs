use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::settings::NOT_IN_TEMPLATES;
use super::{CapstanClusterSpec, CapstanMachineSpec};
use crate::admission::{Admit, Change, Findings, Path};
use crate::meta::TemplateMeta;

/// The CapstanCluster that a ClusterClass gives each of its Clusters.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta2", kind = "CapstanClusterTemplate", namespaced)]
#[kube(category = "cluster-api", derive = "PartialEq", derive = "Default")]
#[kube(doc = "A template for CapstanClusters.")]
#[kube(
    printcolumn = r#"{"name":"Credentials","type":"string","jsonPath":".spec.template.spec.identityRef.name"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct CapstanClusterTemplateSpec {
    /// What each CapstanCluster starts as.
    pub template: ClusterTemplate,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterTemplate {
    /// Labels and annotations for each CapstanCluster.
    pub metadata: Option<TemplateMeta>,
    /// The spec of each CapstanCluster. It cannot be changed: make a new template.
    pub spec: CapstanClusterSpec,
}

/// The CapstanMachine that a control plane or MachineDeployment gives each of its Machines.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta2", kind = "CapstanMachineTemplate", namespaced)]
#[kube(category = "cluster-api", derive = "PartialEq", derive = "Default")]
#[kube(status = "CapstanMachineTemplateStatus", doc = "A template for CapstanMachines.")]
#[kube(
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".metadata.ownerReferences[?(@.kind==\"Cluster\")].name"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct CapstanMachineTemplateSpec {
    /// What each CapstanMachine starts as.
    pub template: MachineTemplate,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MachineTemplate {
    /// Labels and annotations for each CapstanMachine.
    pub metadata: Option<TemplateMeta>,
    /// The spec of each CapstanMachine. It cannot be changed: make a new template and refer to that, which
    /// starts a rollout.
    pub spec: CapstanMachineSpec,
}

/// What the cluster autoscaler needs to know in order to scale up from zero.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CapstanMachineTemplateStatus {
    /// What a Node made from this template has, such as `cpu` and `memory`. It is read from the backend, once a
    /// Cluster uses the template.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity: BTreeMap<String, Quantity>,
    /// What kind of Node it is.
    pub node_info: Option<NodeInfo>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeInfo {
    /// As Kubernetes names it, such as amd64 or arm64.
    pub architecture: String,
    /// Always linux.
    pub operating_system: String,
}

impl Admit for CapstanClusterTemplate {
    fn validate(&self, change: Change<'_, Self>, findings: &mut Findings) {
        let ClusterTemplate { metadata, spec } = &self.spec.template;
        let old = change.old.filter(|_| !change.topology_dry_run).map(|old| &old.spec.template.spec);
        let path = validate_template(metadata.as_ref(), old.is_some_and(|old| old != spec), findings);
        spec.validate(&path, findings);
        if spec.cluster_id.is_some() {
            findings.error(path.field("clusterID"), NOT_IN_TEMPLATES);
        }
        if spec.control_plane_endpoint.is_some() {
            findings.error(path.field("controlPlaneEndpoint"), NOT_IN_TEMPLATES);
        }
    }
}

impl Admit for CapstanMachineTemplate {
    fn validate(&self, change: Change<'_, Self>, findings: &mut Findings) {
        let MachineTemplate { metadata, spec } = &self.spec.template;
        let old = change.old.filter(|_| !change.topology_dry_run).map(|old| &old.spec.template.spec);
        let path = validate_template(metadata.as_ref(), old.is_some_and(|old| old != spec), findings);
        spec.validate_for_template(&path, findings);
    }
}

/// Applies the rules that both templates share, and returns the inner spec's path.
pub(super) fn validate_template(metadata: Option<&TemplateMeta>, spec_changed: bool, findings: &mut Findings) -> Path {
    let path = Path::new("spec.template");
    if let Some(metadata) = metadata {
        metadata.validate(&path.field("metadata"), findings);
    }
    if spec_changed {
        findings.error(path.field("spec"), "cannot be changed; make a new template and refer to that");
    }
    path.field("spec")
}
