//! The names that Cluster API gives a meaning to.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

pub const CORE_GROUP: &str = "cluster.x-k8s.io";
pub const BOOTSTRAP_GROUP: &str = "bootstrap.cluster.x-k8s.io";
pub const CONTROL_PLANE_GROUP: &str = "controlplane.cluster.x-k8s.io";
pub const INFRASTRUCTURE_GROUP: &str = "infrastructure.cluster.x-k8s.io";

/// The type of the Secrets that providers generate. Any other type marks a Secret as the user's.
pub const SECRET_TYPE: &str = "cluster.x-k8s.io/secret";
/// The file that bootstrap data creates on a machine once kubeadm has succeeded.
pub const BOOTSTRAP_SENTINEL: &str = "/run/cluster-api/bootstrap-success.complete";
/// Begins a line of a boot log that goes on `COMPONENT: LAST WORDS`, for a static pod that keeps exiting.
pub const CRASH_MARKER: &str = "capstan: keeps exiting: ";

pub mod label {
    pub const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
    pub const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";
    pub const CONTROL_PLANE_NAME: &str = "cluster.x-k8s.io/control-plane-name";
    pub const DEPLOYMENT_NAME: &str = "cluster.x-k8s.io/deployment-name";
    /// On a pod: `skip` or `wait-completed`.
    pub const DRAIN: &str = "cluster.x-k8s.io/drain";
    pub const POOL_NAME: &str = "cluster.x-k8s.io/pool-name";
    pub const WATCH_FILTER: &str = "cluster.x-k8s.io/watch-filter";
    /// On all that clusterctl installs, as in `control-plane-kubeadm`.
    pub const PROVIDER: &str = "cluster.x-k8s.io/provider";
    pub const MOVE: &str = "clusterctl.cluster.x-k8s.io/move";
    /// On a CRD: the versions that keep each contract, joined by `_`.
    pub const CONTRACT_V1BETA2: &str = "cluster.x-k8s.io/v1beta2";
    pub const CONTRACT_V1BETA1: &str = "cluster.x-k8s.io/v1beta1";
}

pub mod annotation {
    pub const PAUSED: &str = "cluster.x-k8s.io/paused";
    pub const MANAGED_BY: &str = "cluster.x-k8s.io/managed-by";
    pub const CLONED_FROM_NAME: &str = "cluster.x-k8s.io/cloned-from-name";
    pub const CLONED_FROM_GROUP_KIND: &str = "cluster.x-k8s.io/cloned-from-groupkind";
    pub const DELETE_MACHINE: &str = "cluster.x-k8s.io/delete-machine";
    pub const REMEDIATE_MACHINE: &str = "cluster.x-k8s.io/remediate-machine";
    pub const SKIP_REMEDIATION: &str = "cluster.x-k8s.io/skip-remediation";
    pub const CERTIFICATES_EXPIRY: &str = "machine.cluster.x-k8s.io/certificates-expiry";
    pub const PRE_TERMINATE_HOOK_PREFIX: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io";
    pub const PRE_DRAIN_HOOK_PREFIX: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io";
    pub const SKIP_DRAIN: &str = "machine.cluster.x-k8s.io/exclude-node-draining";
    pub const SKIP_VOLUMES: &str = "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach";
    pub const TOPOLOGY_DRY_RUN: &str = "topology.cluster.x-k8s.io/dry-run";
    pub const TOPOLOGY_UPGRADE_STEP: &str = "topology.internal.cluster.x-k8s.io/upgrade-step";
}

/// An object's name as a label value: itself if it fits, else the hash that core computes for it.
pub fn label_value(name: &str) -> String {
    if crate::meta::is_label_value(name) {
        return name.to_owned();
    }
    let fnv1a = name.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    format!("hash_{}_z", URL_SAFE_NO_PAD.encode(fnv1a.to_be_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_cannot_be_a_label_is_hashed() {
        assert_eq!(label_value("prod-1"), "prod-1");
        assert_eq!(label_value(&"a".repeat(64)), "hash_2W8PhQ_z");
    }
}
