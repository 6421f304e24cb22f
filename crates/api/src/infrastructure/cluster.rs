use std::collections::BTreeSet;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{CloudResource, HAS_RESOURCES, Initialization, NO_BACKEND, PodmanCluster};
use crate::admission::{Admit, Change, Findings, Path};
use crate::capi::{ApiEndpoint, FailureDomain};
use crate::conditions::Condition;
use crate::contract::annotation;
use crate::meta::{Meta, is_dns_subdomain, is_label_value};

pub const CLUSTER_ID_LIMIT: usize = 40;

/// What a cluster's machines share: a network and the API server's endpoint.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta2", kind = "CapstanCluster", namespaced)]
#[kube(status = "CapstanClusterStatus", category = "cluster-api", derive = "PartialEq", derive = "Default")]
#[kube(doc = "The network and API endpoint of one Cluster.")]
#[kube(
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".metadata.labels['cluster\\.x-k8s\\.io/cluster-name']"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Endpoint","type":"string","jsonPath":".spec.controlPlaneEndpoint.host"}"#,
    printcolumn = r#"{"name":"Cluster ID","type":"string","priority":1,"jsonPath":".spec.clusterID"}"#,
    printcolumn = r#"{"name":"Paused","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Paused\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct CapstanClusterSpec {
    /// The Secret that holds the backend's address and credentials. It stays yours, and clusters may share it.
    /// The name is fixed once anything has been created; rotate credentials by editing the Secret.
    pub identity_ref: IdentityRef,
    /// Names and labels everything created for this cluster. The operator sets it once. Give it yourself only
    /// to take over what an earlier copy of this object created, or when the cluster is externally managed.
    #[serde(rename = "clusterID")]
    pub cluster_id: Option<String>,
    /// Where the API server is reached. The operator sets it to the load balancer's address.
    pub control_plane_endpoint: Option<ApiEndpoint>,
    /// The failure domains offered to Machines. A Node gets its domain's name as its zone label.
    /// Control-plane machines may use a domain unless its `controlPlane` is false.
    #[schemars(length(max = 100))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub failure_domains: Option<Vec<FailureDomain>>,
    /// Which cloud controllers the operator runs for this cluster, from the management cluster.
    pub cloud_controllers: Option<CloudControllers>,
    /// Runs the cluster in containers on a Podman host. Fixed once anything has been created.
    pub podman: Option<PodmanCluster>,
}

/// A Secret in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IdentityRef {
    /// The Secret's name.
    pub name: String,
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CloudControllers {
    /// Gives each Node its provider ID, addresses and zone. Left unset, it runs unless a
    /// cloud-controller-manager inside the cluster holds its Lease.
    pub node: Option<bool>,
    /// Routes each Node's pod range to that Node, so that pods need no overlay network. Off by default.
    pub route: Option<bool>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CapstanClusterStatus {
    /// Ready says whether the network and endpoint work, or what is awaited. Paused says whether work has stopped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// How far the first set-up has come.
    pub initialization: Option<Initialization>,
    /// The failure domains that Machines may choose.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failure_domains: Vec<FailureDomain>,
    /// What was created for the cluster, machines aside. This is a record only.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<CloudResource>,
}

impl CapstanCluster {
    pub fn is_externally_managed(&self) -> bool {
        self.annotation(annotation::MANAGED_BY).is_some()
    }

    /// False only if it is certain that nothing was created for this cluster.
    pub fn may_have_resources(&self) -> bool {
        self.annotation(HAS_RESOURCES).is_some() || self.spec.control_plane_endpoint.is_some()
    }
}

impl CapstanClusterSpec {
    pub(super) fn validate(&self, path: &Path, findings: &mut Findings) {
        if !is_dns_subdomain(&self.identity_ref.name) {
            findings.error(path.field("identityRef.name"), "must be the name of a Secret");
        }
        let is_id = |id: &str| id.len() <= CLUSTER_ID_LIMIT && is_dns_subdomain(id) && !id.contains('.');
        if !self.cluster_id.as_deref().is_none_or(is_id) {
            let rule = format!("must be up to {CLUSTER_ID_LIMIT} lower-case letters and digits, with '-' between them");
            findings.error(path.field("clusterID"), rule);
        }
        if self.control_plane_endpoint.as_ref().is_some_and(|endpoint| !endpoint.is_complete()) {
            findings.error(path.field("controlPlaneEndpoint"), "needs both a host and a port");
        }
        let mut names = BTreeSet::new();
        for (index, domain) in self.failure_domains.iter().flatten().enumerate() {
            let path = path.field("failureDomains").at(index).field("name");
            if domain.name.is_empty() || !is_label_value(&domain.name) {
                findings.error(path, "becomes a Node label, so it must be a label value of 1 to 63 characters");
            } else if !names.insert(&domain.name) {
                findings.error(path, "is listed twice");
            }
        }
        match &self.podman {
            Some(podman) => podman.validate(&path.field("podman"), findings),
            None => findings.error(path.field("podman"), NO_BACKEND),
        }
    }
}

impl Admit for CapstanCluster {
    /// A `kubectl replace` of the original manifest must not cut the object off from its resources.
    fn apply_defaults(&mut self, old: Option<&Self>) {
        let Some(old) = old else { return };
        if self.spec.cluster_id.is_none() {
            self.spec.cluster_id.clone_from(&old.spec.cluster_id);
        }
        if self.spec.control_plane_endpoint.is_none() {
            self.spec.control_plane_endpoint.clone_from(&old.spec.control_plane_endpoint);
        }
        if let Some(mark) = old.annotation(HAS_RESOURCES) {
            self.metadata.annotations.get_or_insert_default().insert(HAS_RESOURCES.to_owned(), mark.to_owned());
        }
    }

    fn validate(&self, change: Change<'_, Self>, findings: &mut Findings) {
        let (path, spec) = (Path::new("spec"), &self.spec);
        spec.validate(&path, findings);
        if spec.control_plane_endpoint.is_some() && spec.cluster_id.is_none() && !self.is_externally_managed() {
            let rule = "is set by the operator, unless the cluster is externally managed";
            findings.error(path.field("controlPlaneEndpoint"), rule);
        }
        let Some(old) = change.old else { return };
        if old.spec.cluster_id.is_some() {
            findings.immutable(path.field("clusterID"), &old.spec.cluster_id, &spec.cluster_id);
        }
        if old.spec.control_plane_endpoint.is_some() {
            let path = path.field("controlPlaneEndpoint");
            findings.immutable(path, &old.spec.control_plane_endpoint, &spec.control_plane_endpoint);
        }
        if old.may_have_resources() {
            findings.immutable(path.field("identityRef"), &old.spec.identity_ref, &spec.identity_ref);
            findings.immutable(path.field("podman"), &old.spec.podman, &spec.podman);
        }
    }
}
