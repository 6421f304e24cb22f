use kube::{CustomResource, Resource};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{ApiEndpoint, FailureDomain, ObjectRef};
use crate::conditions::{self, Condition};
use crate::contract::annotation;
use crate::control_plane::StatusVersion;
use crate::meta::Meta;

#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "cluster.x-k8s.io", version = "v1beta2", kind = "Cluster", namespaced, schema = "disabled")]
#[kube(status = "ClusterStatus", derive = "PartialEq", derive = "Default")]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterSpec {
    pub paused: bool,
    pub cluster_network: ClusterNetwork,
    pub control_plane_endpoint: Option<ApiEndpoint>,
    pub control_plane_ref: Option<ObjectRef>,
    pub infrastructure_ref: Option<ObjectRef>,
    pub topology: Option<Topology>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterNetwork {
    pub api_server_port: Option<i32>,
    pub services: NetworkRanges,
    pub pods: NetworkRanges,
    pub service_domain: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NetworkRanges {
    pub cidr_blocks: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Topology {
    pub version: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterStatus {
    pub conditions: Vec<Condition>,
    pub initialization: ClusterInitialization,
    pub failure_domains: Vec<FailureDomain>,
    pub control_plane: ControlPlaneSummary,
    pub workers: WorkersSummary,
}

/// What core last read from the control plane.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ControlPlaneSummary {
    pub desired_replicas: Option<i32>,
    pub replicas: Option<i32>,
    pub ready_replicas: Option<i32>,
    pub available_replicas: Option<i32>,
    pub up_to_date_replicas: Option<i32>,
    pub versions: Vec<StatusVersion>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkersSummary {
    pub desired_replicas: Option<i32>,
    pub replicas: Option<i32>,
    pub ready_replicas: Option<i32>,
    pub up_to_date_replicas: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterInitialization {
    pub infrastructure_provisioned: bool,
    pub control_plane_initialized: bool,
}

impl Cluster {
    /// Whether work on `object`, which belongs to this Cluster, has to stop.
    pub fn pauses(&self, object: &impl Resource) -> bool {
        self.spec.paused || object.annotation(annotation::PAUSED).is_some()
    }

    pub fn infrastructure_provisioned(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.initialization.infrastructure_provisioned)
    }

    /// Core sets the field only under a control-plane object, and the condition for bare Machines too.
    pub fn control_plane_initialized(&self) -> bool {
        self.status.as_ref().is_some_and(|status| {
            status.initialization.control_plane_initialized
                || conditions::is_true(&status.conditions, "ControlPlaneInitialized")
        })
    }

    /// The control plane's endpoint, once it has both a host and a port.
    pub fn endpoint(&self) -> Option<&ApiEndpoint> {
        self.spec.control_plane_endpoint.as_ref().filter(|endpoint| endpoint.is_complete())
    }

    pub fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }

    pub fn failure_domains(&self) -> &[FailureDomain] {
        self.status.as_ref().map_or(&[], |status| &status.failure_domains)
    }
}
