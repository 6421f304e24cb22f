use kube::CustomResource;
use serde::{Deserialize, Serialize};

use super::MachineTemplate;

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "cluster.x-k8s.io", version = "v1beta2", kind = "MachineDeployment", namespaced, schema = "disabled")]
#[kube(derive = "PartialEq", derive = "Default")]
#[serde(rename_all = "camelCase", default)]
pub struct MachineDeploymentSpec {
    pub template: MachineTemplate,
    pub paused: bool,
    pub rollout: DeploymentRollout,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeploymentRollout {
    pub strategy: DeploymentStrategy,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeploymentStrategy {
    #[serde(rename = "type")]
    pub type_: String,
}
