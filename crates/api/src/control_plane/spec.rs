use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{ControlPlaneStatus, EtcdCare, MachineNaming, MaintenanceWindow, Rotation, is_default};
use crate::bootstrap::ConfigSpec;
use crate::capi::{MachineDeletion, MachineTaint, ObjectRef, ReadinessGate};
use crate::meta::TemplateMeta;

/// The control plane that is wanted.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "controlplane.cluster.x-k8s.io", version = "v1beta2", kind = "CapstanControlPlane", namespaced)]
#[kube(
    doc = "A cluster's control plane: machines set up by kubeadm, and replaced one at a time when they must change."
)]
#[kube(status = "ControlPlaneStatus", derive = "PartialEq", derive = "Default")]
#[kube(shortname = "ccp", category = "cluster-api")]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.selector"
))]
#[kube(
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".metadata.labels['cluster\\.x-k8s\\.io/cluster-name']"}"#,
    printcolumn = r#"{"name":"Available","type":"string","jsonPath":".status.conditions[?(@.type==\"Available\")].status"}"#,
    printcolumn = r#"{"name":"Desired","type":"integer","jsonPath":".spec.replicas"}"#,
    printcolumn = r#"{"name":"Current","type":"integer","jsonPath":".status.replicas"}"#,
    printcolumn = r#"{"name":"Ready","type":"integer","jsonPath":".status.readyReplicas"}"#,
    printcolumn = r#"{"name":"Up-to-date","type":"integer","jsonPath":".status.upToDateReplicas"}"#,
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".spec.version"}"#,
    printcolumn = r#"{"name":"Running","type":"string","jsonPath":".status.version"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Activity","type":"string","jsonPath":".status.capstan.activity"}"#,
    printcolumn = r#"{"name":"Initialized","type":"boolean","priority":10,"jsonPath":".status.initialization.controlPlaneInitialized"}"#,
    printcolumn = r#"{"name":"Paused","type":"string","priority":10,"jsonPath":".status.conditions[?(@.type==\"Paused\")].status"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ControlPlaneSpec {
    /// How many machines to run; 1 by default. It must be odd unless etcd is external.
    pub replicas: Option<i32>,
    /// The Kubernetes version, such as v1.34.3. It may rise by one minor version at a time, and not fall below the
    /// minor version of a machine that has joined.
    #[schemars(length(min = 1, max = 256))]
    pub version: String,
    /// What each machine is made from.
    pub machine_template: MachineTemplate,
    /// How kubeadm sets each machine up. A change replaces the machines, except to `dns`, `discovery` and
    /// `controlPlaneComponentHealthCheckSeconds`.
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
pub struct MachineTemplate {
    /// Labels and annotations for each Machine, its infrastructure machine and its config. They change in place.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: TemplateMeta,
    /// The settings of each Machine.
    pub spec: MachineTemplateSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineTemplateSpec {
    /// The infrastructure provider's machine template. Naming another one replaces the machines.
    pub infrastructure_ref: ObjectRef,
    /// Conditions that a Machine needs to be ready, besides healthy control-plane components. They change in place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["conditionType"]))]
    pub readiness_gates: Vec<ReadinessGate>,
    /// Time limits for deleting a Machine. They change in place, also on a Machine that is being deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletion: MachineDeletion,
    /// Taints for each Node. They change in place, and need Cluster API's MachineTaintPropagation feature gate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["key", "effect"]))]
    pub taints: Vec<MachineTaint>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rollout {
    /// Replaces machines ahead of a deadline.
    #[serde(default, skip_serializing_if = "is_default")]
    pub before: RolloutBefore,
    /// Once this time has passed, machines created before it are replaced even if nothing has changed.
    pub after: Option<Time>,
    /// How machines are replaced.
    pub strategy: Option<RolloutStrategy>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutBefore {
    /// Replaces a machine when its certificates have this many days left. By default that is 7 days, or a third of
    /// their life if that is less.
    #[schemars(range(min = 7))]
    pub certificates_expiry_days: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStrategy {
    /// `RollingUpdate`, which is the only strategy.
    // Required in the schema, yet the defaulting webhook sees objects before the schema is checked.
    #[serde(rename = "type")]
    #[schemars(required)]
    pub type_: Option<RolloutStrategyType>,
    /// The settings of a rolling update.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rolling_update: RollingUpdate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutStrategyType {
    RollingUpdate,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RollingUpdate {
    /// 1, the default, adds a machine before it removes one. 0 removes first, and needs at least 3 replicas. More than
    /// 1 boots that many side by side, and they join one at a time.
    pub max_surge: Option<IntOrString>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Remediation {
    /// How many times in a row a replacement that also fails is replaced. There is no limit by default.
    pub max_retry: Option<i32>,
    /// Seconds between one replacement and a retry. By default there is no wait.
    #[schemars(range(min = 0))]
    pub retry_period_seconds: Option<i32>,
    /// A replacement that fails within this many seconds counts as a retry, and a later failure as a new one.
    /// The default is 3600.
    #[schemars(range(min = 0))]
    pub min_healthy_period_seconds: Option<i32>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Extensions {
    /// Rollouts start only inside this window. One that has started goes on to its end, and repair and scaling
    /// never wait. By default a rollout starts at once.
    pub maintenance_window: Option<MaintenanceWindow>,
    /// Snapshots and defragmentation. Not for external etcd.
    #[serde(default, skip_serializing_if = "is_default")]
    pub etcd: EtcdCare,
    /// Keeps the cluster's private keys out of joining machines' user data. It is on by default, but not on upstream's
    /// kinds. A change replaces no machine.
    pub keyless_joins: Option<bool>,
    /// Boots machines side by side, each to wait for its turn to join. It is on by default, but not on upstream's kinds,
    /// nor on infrastructure that gives up on a slow bootstrap. A change replaces no machine.
    pub staged_joins: Option<bool>,
    /// Has the control plane drain the Nodes that it removes, which Cluster API would do in steps of 20 seconds. It is
    /// on by default, but not on upstream's kinds.
    pub drain_nodes: Option<bool>,
    /// Replaces the cluster's CAs and its service-account key. Each phase replaces every machine, workers too.
    pub rotation: Option<Rotation>,
    /// How long a rollout, scaling or repair may go with no machine turning Ready, before `capstan status` and the
    /// metrics call it stuck. The default is 1800. The work goes on all the same.
    #[schemars(range(min = 1))]
    pub progress_deadline_seconds: Option<i32>,
}

impl Extensions {
    pub fn progress_deadline(&self) -> jiff::SignedDuration {
        jiff::SignedDuration::from_secs(self.progress_deadline_seconds.unwrap_or(1800).into())
    }
}

impl Rollout {
    /// `maxSurge` as a number, or `None` if it is other text.
    pub(super) fn surge(&self) -> Option<i32> {
        match self.strategy.as_ref().and_then(|strategy| strategy.rolling_update.max_surge.as_ref()) {
            None => Some(1),
            Some(IntOrString::Int(surge)) => Some(*surge),
            Some(IntOrString::String(text)) => text.parse().ok(),
        }
    }
}

impl ControlPlaneSpec {
    pub fn desired_replicas(&self) -> usize {
        usize::try_from(self.replicas.unwrap_or(1)).unwrap_or_default().max(1)
    }

    pub fn max_surge(&self) -> usize {
        self.rollout.surge().and_then(|surge| usize::try_from(surge).ok()).unwrap_or(1)
    }
}
