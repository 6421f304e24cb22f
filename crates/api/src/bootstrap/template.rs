//! The template that configs are cloned from.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ConfigSpec, is_unset};
use crate::meta::TemplateMeta;

/// The makings of a CapstanConfig.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[allow(clippy::duplicated_attributes, reason = "printer columns share their keys")]
#[kube(
    group = "bootstrap.cluster.x-k8s.io",
    version = "v1beta2",
    kind = "CapstanConfigTemplate",
    doc = "The template from which a MachineSet makes each Machine's CapstanConfig.",
    namespaced,
    category = "cluster-api",
    derive = "Default",
    derive = "PartialEq",
    // The spec may be absent. The derive takes no plain serde attribute for the root.
    attr = "cfg_attr(true, serde(default))",
    printcolumn(
        name = "ClusterClass",
        type_ = "string",
        json_path = r#".metadata.ownerReferences[?(@.kind=="ClusterClass")].name"#
    ),
    printcolumn(
        name = "Cluster",
        type_ = "string",
        json_path = r#".metadata.ownerReferences[?(@.kind=="Cluster")].name"#
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct CapstanConfigTemplateSpec {
    /// What each CapstanConfig gets. A change reaches only those made later.
    pub template: CapstanConfigTemplateResource,
}

/// What each CapstanConfig gets.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CapstanConfigTemplateResource {
    /// Its labels and annotations.
    pub metadata: TemplateMeta,
    /// Its spec.
    pub spec: ConfigSpec,
}
