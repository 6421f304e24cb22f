use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(group = "cluster.x-k8s.io", version = "v1beta2", kind = "MachineDrainRule", namespaced, schema = "disabled")]
pub struct MachineDrainRuleSpec {
    pub drain: DrainSettings,
    /// Any one selects. With none, the rule is for every Machine.
    #[serde(default)]
    pub machines: Vec<MachineSelector>,
    /// Likewise.
    #[serde(default)]
    pub pods: Vec<PodSelector>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DrainSettings {
    pub behavior: DrainBehavior,
    #[serde(default)]
    pub order: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DrainBehavior {
    Drain,
    Skip,
    WaitCompleted,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MachineSelector {
    pub selector: LabelSelector,
    pub cluster_selector: LabelSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodSelector {
    pub selector: LabelSelector,
    pub namespace_selector: LabelSelector,
}
