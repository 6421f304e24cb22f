use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_with::skip_serializing_none;

use super::{MachineAddress, MachineDeletion, MachineTaint, ObjectRef, ReadinessGate};
use crate::bootstrap::DeprecatedStatus;
use crate::conditions::{self, Condition};
use crate::contract::label;
use crate::meta::Meta;

#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "cluster.x-k8s.io", version = "v1beta2", kind = "Machine", namespaced, schema = "disabled")]
#[kube(status = "MachineStatus", derive = "PartialEq", derive = "Default")]
#[serde(rename_all = "camelCase", default)]
pub struct MachineSpec {
    pub cluster_name: String,
    pub bootstrap: Bootstrap,
    pub infrastructure_ref: ObjectRef,
    pub version: Option<String>,
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    pub failure_domain: Option<String>,
    pub min_ready_seconds: Option<i32>,
    pub readiness_gates: Option<Vec<ReadinessGate>>,
    pub deletion: Option<MachineDeletion>,
    pub taints: Option<Vec<MachineTaint>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bootstrap {
    pub config_ref: Option<ObjectRef>,
    pub data_secret_name: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MachineStatus {
    pub conditions: Vec<Condition>,
    pub initialization: Option<MachineInitialization>,
    pub node_ref: Option<NodeRef>,
    pub node_info: Option<NodeInfo>,
    pub addresses: Option<Vec<MachineAddress>>,
    /// When its phase last changed.
    pub last_updated: Option<Time>,
    #[serde(deserialize_with = "expiry")]
    pub certificates_expiry_date: Option<Time>,
    pub deprecated: Option<DeprecatedStatus>,
}

/// X.509 writes "never" as the last second of 9999, a little past what a Timestamp holds.
fn expiry<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Time>, D::Error> {
    let Some(text) = Option::<String>::deserialize(deserializer)? else { return Ok(None) };
    match text.parse() {
        Ok(time) => Ok(Some(Time(time))),
        Err(_) if text.starts_with("9999-12-3") => Ok(Some(Time(Timestamp::MAX))),
        Err(error) => Err(D::Error::custom(error)),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MachineInitialization {
    pub infrastructure_provisioned: bool,
    pub bootstrap_data_secret_created: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeRef {
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeInfo {
    pub kubelet_version: String,
}

impl Machine {
    pub fn is_control_plane(&self) -> bool {
        self.label(label::CONTROL_PLANE).is_some()
    }

    pub fn node_name(&self) -> Option<&str> {
        Some(&self.status.as_ref()?.node_ref.as_ref()?.name)
    }

    pub fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }

    /// For a cache whose readers have no use for it.
    pub fn drop_deprecated_status(&mut self) {
        self.status.iter_mut().for_each(|status| status.deprecated = None);
    }

    /// Whether core has drained this Machine and now waits only for pre-terminate hooks.
    pub fn awaits_pre_terminate_hooks(&self) -> bool {
        self.is_deleting_with("WaitingForPreTerminateHook")
    }

    /// Whether core means to drain this Machine, once its pre-drain hooks have gone.
    pub fn awaits_pre_drain_hooks(&self) -> bool {
        self.is_deleting_with("WaitingForPreDrainHook")
    }

    /// The names of its hooks of one kind, but for the annotation `ours`.
    pub fn other_hooks(&self, prefix: &str, ours: &str) -> Vec<String> {
        let keys = self.metadata.annotations.iter().flat_map(|annotations| annotations.keys());
        let name = |key: &String| key.split_once('/').map_or(key.as_str(), |(_, name)| name).to_owned();
        keys.filter(|key| key.starts_with(prefix) && *key != ours).map(name).collect()
    }

    fn is_deleting_with(&self, reason: &str) -> bool {
        self.is_deleting() && conditions::find(self.conditions(), "Deleting").is_some_and(|it| it.reason == reason)
    }
}

#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "cluster.x-k8s.io", version = "v1beta2", kind = "MachinePool", namespaced, schema = "disabled")]
#[kube(status = "MachinePoolStatus", derive = "PartialEq", derive = "Default")]
#[serde(rename_all = "camelCase", default)]
pub struct MachinePoolSpec {
    pub cluster_name: String,
    pub replicas: Option<i32>,
    pub template: MachineTemplate,
    pub failure_domains: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MachineTemplate {
    pub spec: MachineSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MachinePoolStatus {
    pub node_refs: Vec<NodeRef>,
}
