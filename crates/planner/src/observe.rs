//! From the management cluster's objects to the planner's snapshot.

mod obstacles;
mod replica;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use capstan_api::capi::Cluster;
use capstan_api::contract::{CORE_GROUP, annotation, label};
use capstan_api::control_plane::annotation as ours;
use capstan_api::family::ControlPlane;
use capstan_api::meta::Meta;
use jiff::Timestamp;
use kube::Resource;
use serde::{Deserialize, Serialize};

pub use self::obstacles::Obstacle;
pub use self::replica::{Opaque, Replica, bears_on_plan, cloned_from, config_name, controller};
use crate::{Observed, Remediation};

/// On a control plane whose cluster has run. Status would not survive a move or a restore.
pub const INITIALIZED: &str = "capstan.cluster.x-k8s.io/initialized";
/// On a control plane whose rollout has started, and so no longer waits for a maintenance window.
pub const ROLLOUT_IN_PROGRESS: &str = "capstan.cluster.x-k8s.io/rollout-in-progress";
/// On a control plane that was repaired with a machine of a new version, although the snapshot for it had failed.
pub const SNAPSHOT_OWED: &str = "capstan.cluster.x-k8s.io/snapshot-owed";
/// On a control plane: its [`FailedDomains`].
pub const FAILED_DOMAINS: &str = "capstan.cluster.x-k8s.io/failed-domains";
/// On a Machine that got an etcd member without finishing its join, and has lost it again.
pub const MEMBER_REMOVED: &str = "capstan.cluster.x-k8s.io/member-removed";
/// On a control plane, for as long as it is being restored.
pub const RESTORE_RECORD: &str = "capstan.cluster.x-k8s.io/restore";

/// When a machine last failed to come up in each failure domain.
#[derive(Serialize, Deserialize)]
pub struct FailedDomains {
    /// The spec may have been at fault, so an edit gives every domain another chance.
    pub generation: Option<i64>,
    pub failures: BTreeMap<String, Timestamp>,
}

/// One control plane's objects in the management cluster.
pub struct Management<'a> {
    pub control_plane: &'a ControlPlane,
    pub cluster: &'a Cluster,
    pub replicas: &'a [Replica],
}

impl Management<'_> {
    /// The snapshot, without what Secrets, worker Machines and the workload cluster add to it.
    pub fn observed(&self) -> Observed {
        let Self { control_plane, cluster, .. } = *self;
        let domains = cluster.failure_domains().iter().filter(|domain| domain.control_plane == Some(true));
        Observed {
            deleting: control_plane.is_deleting(),
            initialized: self.has_run(),
            marked_initialized: control_plane.annotation(INITIALIZED).is_some(),
            rollout_started: control_plane.annotation(ROLLOUT_IN_PROGRESS).is_some(),
            remediation: remediation(control_plane, ours::REMEDIATION_IN_PROGRESS),
            snapshot_owed: control_plane.annotation(SNAPSHOT_OWED).is_some(),
            failed_domains: failed_domains(control_plane).unwrap_or_default(),
            infrastructure_provisioned: cluster.infrastructure_provisioned(),
            naming_problem: control_plane.spec.machine_naming.name(cluster.name(), control_plane.name(), "x7k2q").err(),
            obstacles: self.obstacles(),
            cluster_created: cluster.metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default(),
            has_endpoint: cluster.endpoint().is_some(),
            pending_version: self.pending_version(),
            failure_domains: domains.map(|domain| domain.name.clone()).collect(),
            machines: self.replicas.iter().map(|replica| replica.observed(control_plane)).collect(),
            ..Observed::default()
        }
    }

    pub fn obstacles(&self) -> Vec<Obstacle> {
        let of_replicas = self.replicas.iter().filter_map(|it| Obstacle::of_replica(it, self.control_plane));
        Obstacle::of_control_plane(self.control_plane).into_iter().chain(of_replicas).collect()
    }

    pub fn has_run(&self) -> bool {
        let status = self.control_plane.status.as_ref();
        self.control_plane.annotation(INITIALIZED).is_some()
            || status.is_some_and(|status| status.initialization.control_plane_initialized == Some(true))
            || self.cluster.control_plane_initialized()
            || self.has_expiry_date()
    }

    /// We read that date from a running API server, unless the template supplies it. So it speaks for restored
    /// Machines whose control plane was made anew from its manifest.
    fn has_expiry_date(&self) -> bool {
        const KEY: &str = annotation::CERTIFICATES_EXPIRY;
        let template = &self.control_plane.spec.machine_template.metadata;
        let mut configs = self.replicas.iter().filter_map(|replica| replica.config.as_ref());
        template.annotations.as_ref().is_none_or(|annotations| !annotations.contains_key(KEY))
            && configs.any(|config| config.annotation(KEY).is_some())
    }

    fn pending_version(&self) -> Option<String> {
        let version = self.control_plane.spec.version.as_str();
        let wanted = &self.cluster.spec.topology.as_ref()?.version;
        let is_current =
            wanted == version || self.cluster.annotation(annotation::TOPOLOGY_UPGRADE_STEP) == Some(version);
        (!is_current).then(|| wanted.clone())
    }
}

/// The Cluster that core has made the control plane's owner, or whose label a restore has left on it.
pub fn cluster_name(control_plane: &impl Resource) -> Option<&str> {
    control_plane.owner(CORE_GROUP, "Cluster").map(|owner| owner.name.as_str()).or(control_plane.cluster_name())
}

/// Selects a Cluster's control-plane Machines.
pub fn selector(cluster: &str) -> String {
    format!("{}={cluster},{}", label::CLUSTER_NAME, label::CONTROL_PLANE)
}

fn failed_domains(control_plane: &impl Resource) -> Option<BTreeMap<String, Timestamp>> {
    let record: FailedDomains = serde_json::from_str(control_plane.annotation(FAILED_DOMAINS)?).ok()?;
    (record.generation == control_plane.meta().generation).then_some(record.failures)
}

/// A record that cannot be read only costs its retry count, where an error would stop all repair.
fn remediation(object: &impl Resource, annotation: &str) -> Option<Remediation> {
    serde_json::from_str(object.annotation(annotation)?).ok()
}
