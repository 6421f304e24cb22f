use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{AuthoritiesStatus, CapstanControlPlane, RotationStatus, SnapshotStatus, is_default};
use crate::conditions::Condition;
use crate::deprecated::V1Beta1Condition;

/// What was last seen of the control plane.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ControlPlaneStatus {
    /// Available, Initialized, CertificatesAvailable, CertificatesExpiring, AuthoritiesExpiring, EtcdClusterHealthy,
    /// ControlPlaneComponentsHealthy, MachinesReady, MachinesUpToDate, SecretsUpToDate, RollingOut, ScalingUp,
    /// ScalingDown, Remediating, Deleting and Paused. With snapshots, also SnapshotsHealthy and SnapshotsEncrypted.
    /// Once a rotation has been asked for, also Rotating.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// How far the first start has come.
    #[serde(default, skip_serializing_if = "is_default")]
    pub initialization: Initialization,
    /// A label selector that matches the control plane's Machines.
    pub selector: Option<String>,
    /// How many Machines exist, with those being deleted.
    pub replicas: Option<i32>,
    /// How many Machines are Ready.
    pub ready_replicas: Option<i32>,
    /// How many Machines are Available.
    pub available_replicas: Option<i32>,
    /// How many Machines match the spec.
    pub up_to_date_replicas: Option<i32>,
    /// The Kubernetes versions that the Machines run, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["version"]))]
    pub versions: Vec<StatusVersion>,
    /// The oldest Kubernetes version that a Machine runs.
    pub version: Option<String>,
    /// The generation of the spec that this status describes.
    pub observed_generation: Option<i64>,
    /// The latest replacement of an unhealthy Machine.
    pub last_remediation: Option<LastRemediation>,
    /// The fields that only `v1beta1` has. The provider writes them only on upstream's kind.
    pub deprecated: Option<DeprecatedControlPlaneStatus>,
    /// What only Capstan reports.
    #[serde(default, skip_serializing_if = "is_default")]
    pub capstan: StatusExtensions,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Initialization {
    /// True from the moment that kubeadm has set up the first API server. It never turns false again.
    pub control_plane_initialized: Option<bool>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StatusVersion {
    /// A Kubernetes version.
    pub version: String,
    /// How many Machines run it.
    pub replicas: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LastRemediation {
    /// The Machine that was deleted.
    pub machine: String,
    /// When it was deleted.
    pub time: Time,
    /// How many replacements in a row had failed before; 0 for a first attempt.
    #[schemars(range(min = 0))]
    pub retry_count: i32,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StatusExtensions {
    /// What the provider is doing or waiting for, in a line for people. Absent when there is nothing to do.
    pub activity: Option<String>,
    /// The newest snapshot of etcd.
    pub last_snapshot: Option<SnapshotStatus>,
    /// The newest Kubernetes version among the Machines that have joined.
    pub newest_joined_version: Option<String>,
    /// The cluster's certificate authorities.
    pub authorities: Option<AuthoritiesStatus>,
    /// Their rotation.
    pub rotation: Option<RotationStatus>,
}

/// Status fields of older API versions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeprecatedControlPlaneStatus {
    /// Those of `v1beta1`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub v1beta1: V1Beta1ControlPlaneStatus,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct V1Beta1ControlPlaneStatus {
    /// Conditions in the older form.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<V1Beta1Condition>,
    /// A word for a lasting failure. Capstan never sets it.
    pub failure_reason: Option<String>,
    /// A description of a lasting failure. Capstan never sets it.
    pub failure_message: Option<String>,
    /// How many Machines match the spec.
    pub updated_replicas: Option<i32>,
    /// How many Machines have a Node that is Ready.
    pub ready_replicas: Option<i32>,
    /// How many have none.
    pub unavailable_replicas: Option<i32>,
}

impl CapstanControlPlane {
    pub fn is_initialized(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.initialization.control_plane_initialized == Some(true))
    }
}
