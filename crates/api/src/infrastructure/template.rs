use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{CapstanClusterSpec, CapstanMachineSpec};
use crate::admission::{Admit, Change, Findings, Path};
use crate::meta::TemplateMeta;

const NOT_IN_TEMPLATES: &str = "belongs to one object, so a template cannot hold it";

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
#[kube(doc = "A template for CapstanMachines.")]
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
        spec.validate(&path, findings);
        if spec.provider_id.is_some() {
            findings.error(path.field("providerID"), NOT_IN_TEMPLATES);
        }
    }
}

/// Applies the rules that both templates share, and returns the inner spec's path.
fn validate_template(metadata: Option<&TemplateMeta>, spec_changed: bool, findings: &mut Findings) -> Path {
    let path = Path::new("spec.template");
    if let Some(metadata) = metadata {
        metadata.validate(&path.field("metadata"), findings);
    }
    if spec_changed {
        findings.error(path.field("spec"), "cannot be changed; make a new template and refer to that");
    }
    path.field("spec")
}
