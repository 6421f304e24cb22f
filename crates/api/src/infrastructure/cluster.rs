use std::collections::BTreeSet;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::settings::{ClusterSettings, validate_choice};
use super::{
    BackendKind, CloudControllers, CloudResource, CloudStackCluster, HAS_RESOURCES, HetznerCluster, Initialization,
    OutscaleCluster, PodmanCluster, PodsCluster,
};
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
    /// Where the API server is reached. The operator sets it to the load balancer's address. With the backend's
    /// `loadBalancer.enabled: false`, you give it, here or on the Cluster.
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
    /// Runs the cluster in pods of another Kubernetes cluster.
    pub pods: Option<PodsCluster>,
    /// Runs the cluster on OUTSCALE. Its failure domains are subregions.
    pub outscale: Option<OutscaleCluster>,
    /// Runs the cluster on Apache CloudStack. Its failure domains are zones.
    pub cloudstack: Option<CloudStackCluster>,
    /// Runs the cluster on Hetzner Cloud. Its failure domains are locations.
    pub hetzner: Option<HetznerCluster>,
}

/// A Secret in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IdentityRef {
    /// The Secret's name.
    pub name: String,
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
        self.annotation(HAS_RESOURCES).is_some() || self.spec.has_published_endpoint()
    }
}

impl CapstanClusterSpec {
    pub fn backend(&self) -> Option<BackendKind> {
        self.settings().next().map(|(kind, _)| kind)
    }

    /// False if the user supplies the endpoint.
    pub fn has_load_balancer(&self) -> bool {
        self.settings().all(|(_, settings)| settings.has_load_balancer())
    }

    /// False if it is certain that machines get no IPv6 address.
    pub fn may_have_ipv6(&self) -> bool {
        self.settings().all(|(_, settings)| settings.may_have_ipv6())
    }

    pub fn is_routed(&self) -> bool {
        self.cloud_controllers.as_ref().is_some_and(|controllers| controllers.route == Some(true))
    }

    fn has_published_endpoint(&self) -> bool {
        self.control_plane_endpoint.is_some() && self.has_load_balancer()
    }

    fn settings(&self) -> impl Iterator<Item = (BackendKind, &dyn ClusterSettings)> {
        let all: [(_, Option<&dyn ClusterSettings>); 5] = [
            (BackendKind::Podman, self.podman.as_ref().map(|it| it as _)),
            (BackendKind::Pods, self.pods.as_ref().map(|it| it as _)),
            (BackendKind::Outscale, self.outscale.as_ref().map(|it| it as _)),
            (BackendKind::CloudStack, self.cloudstack.as_ref().map(|it| it as _)),
            (BackendKind::Hetzner, self.hetzner.as_ref().map(|it| it as _)),
        ];
        all.into_iter().filter_map(|(kind, settings)| Some((kind, settings?)))
    }

    /// Refuses the changes that cannot be made once something has been created.
    fn validate_change(&self, old: &Self, path: &Path, findings: &mut Findings) {
        fn compare<S: ClusterSettings>(new: &Option<S>, old: &Option<S>, path: Path, findings: &mut Findings) {
            if let Some((new, old)) = new.as_ref().zip(old.as_ref()) {
                new.validate_change(old, &path, findings);
            }
        }
        findings.immutable(path.field("identityRef"), &old.identity_ref, &self.identity_ref);
        compare(&self.podman, &old.podman, path.field("podman"), findings);
        compare(&self.pods, &old.pods, path.field("pods"), findings);
        compare(&self.outscale, &old.outscale, path.field("outscale"), findings);
        compare(&self.cloudstack, &old.cloudstack, path.field("cloudstack"), findings);
        compare(&self.hetzner, &old.hetzner, path.field("hetzner"), findings);
        if self.has_load_balancer() != old.has_load_balancer()
            && let Some(backend) = self.backend().filter(|_| findings.errors.is_empty())
        {
            findings.error(path.field(backend.field()).field("loadBalancer.enabled"), "cannot be changed");
        }
    }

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
        let domains: Vec<_> = self.failure_domains.iter().flatten().map(|domain| domain.name.as_str()).collect();
        validate_choice(&self.settings().map(|(kind, _)| kind).collect::<Vec<_>>(), path, findings);
        for (kind, settings) in self.settings() {
            settings.validate(&path.field(kind.field()), findings);
            settings.validate_domains(&domains, &path.field("failureDomains"), findings);
            if self.is_routed() && !kind.has_routes() {
                findings.error(path.field("cloudControllers.route"), format!("{kind} has no routes; use an overlay"));
            }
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
        if spec.has_published_endpoint() && spec.cluster_id.is_none() && !self.is_externally_managed() {
            let rule =
                "is set by the operator, unless loadBalancer.enabled is false or the cluster is externally managed";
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
        if let Some(backend) = old.spec.backend().filter(|old| spec.backend() != Some(*old)) {
            findings.error(path.field(backend.field()), "cannot be removed: a cluster stays on its backend");
        }
        if old.may_have_resources() {
            spec.validate_change(&old.spec, &path, findings);
        }
    }
}
