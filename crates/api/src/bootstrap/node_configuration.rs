//! kubeadm's settings for one machine.

use k8s_openapi::api::core::v1::Taint;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::arguments::{Arg, argument_list};
use super::{Discovery, is_unset};

/// Settings for the one machine that runs `kubeadm init`.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InitConfiguration {
    /// Tokens that `kubeadm init` creates. Joining machines do not need these: each gets its own.
    #[schemars(length(max = 100))]
    pub bootstrap_tokens: Vec<BootstrapToken>,
    /// How the machine becomes a Node.
    pub node_registration: NodeRegistrationOptions,
    /// Where this machine's own API server listens.
    #[serde(rename = "localAPIEndpoint")]
    pub local_api_endpoint: ApiEndpoint,
    /// Phases of `kubeadm init` to leave out, such as `addon/kube-proxy`.
    #[schemars(length(max = 50), inner(length(min = 1, max = 256)))]
    pub skip_phases: Vec<String>,
    /// Patches for the manifests that kubeadm writes.
    pub patches: Patches,
    /// How long kubeadm waits for each step.
    pub timeouts: Timeouts,
}

/// Settings for a machine that runs `kubeadm join`.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JoinConfiguration {
    /// How the machine becomes a Node.
    pub node_registration: NodeRegistrationOptions,
    /// Where kubeadm keeps the cluster's CA certificate. The default is `/etc/kubernetes/pki/ca.crt`.
    #[schemars(length(min = 1, max = 512))]
    pub ca_cert_path: Option<String>,
    /// How the machine finds and trusts the cluster. The default is a fresh token, the Cluster's endpoint and a pin
    /// of its CA.
    pub discovery: Discovery,
    /// Settings for a machine that joins the control plane. A worker must not have them.
    pub control_plane: Option<JoinControlPlane>,
    /// Phases of `kubeadm join` to leave out.
    #[schemars(length(max = 50), inner(length(min = 1, max = 256)))]
    pub skip_phases: Vec<String>,
    /// Patches for the manifests that kubeadm writes.
    pub patches: Patches,
    /// How long kubeadm waits for each step.
    pub timeouts: Timeouts,
}

/// Settings for a machine that joins the control plane.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JoinControlPlane {
    /// Where this machine's own API server listens.
    #[serde(rename = "localAPIEndpoint")]
    pub local_api_endpoint: ApiEndpoint,
}

/// The address of one machine's API server.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApiEndpoint {
    /// The IP address that it announces. The default is that of the interface with the default route.
    #[schemars(length(min = 1, max = 39))]
    pub advertise_address: Option<String>,
    /// Its port. The default is 6443.
    #[schemars(range(min = 1))]
    pub bind_port: Option<i32>,
}

/// How a machine becomes a Node.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeRegistrationOptions {
    /// The Node's name. The default is the host name.
    #[schemars(length(min = 1, max = 253))]
    pub name: Option<String>,
    /// The container runtime's socket. By default kubeadm looks for one.
    #[schemars(length(min = 1, max = 512))]
    pub cri_socket: Option<String>,
    /// The Node's first taints. If absent, a control-plane machine gets kubeadm's usual one; `[]` means none.
    #[schemars(length(max = 100))]
    pub taints: Option<Vec<Taint>>,
    /// Flags for the kubelet.
    #[schemars(transform = argument_list)]
    pub kubelet_extra_args: Vec<Arg>,
    /// kubeadm's preflight checks that may fail, or `all`.
    #[schemars(length(max = 50), inner(length(min = 1, max = 512)))]
    pub ignore_preflight_errors: Vec<String>,
    /// When kubeadm pulls the images that it needs. The default is `IfNotPresent`.
    pub image_pull_policy: Option<PullPolicy>,
    /// Whether kubeadm pulls one image at a time. The default is true.
    pub image_pull_serial: Option<bool>,
}

/// When to pull an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PullPolicy {
    Always,
    IfNotPresent,
    Never,
}

/// A token that `kubeadm init` creates.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BootstrapToken {
    /// The token: 6 lower-case letters or digits, a dot, and 16 more.
    #[serde_with(skip_apply)]
    #[schemars(length(min = 1, max = 23))]
    pub token: String,
    /// A note on what it is for.
    #[schemars(length(min = 1, max = 512))]
    pub description: Option<String>,
    /// How long it lasts, where 0 is for ever. The default is a day. Set this or `expires`.
    #[schemars(range(min = 0))]
    pub ttl_seconds: Option<i32>,
    /// When it stops working.
    pub expires: Option<Time>,
    /// What it may be used for: `signing`, `authentication`, or by default both.
    #[schemars(length(max = 100), inner(length(min = 1, max = 256)))]
    pub usages: Vec<String>,
    /// More groups that its bearer belongs to.
    #[schemars(length(max = 100), inner(length(min = 1, max = 256)))]
    pub groups: Vec<String>,
}

/// Patches for the manifests that kubeadm writes.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Patches {
    /// A directory on the machine with files named `target[suffix][+patchtype].extension`. Write them with `files`.
    #[schemars(length(min = 1, max = 512))]
    pub directory: Option<String>,
}

/// How long kubeadm waits, in seconds. An absent field keeps kubeadm's default.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timeouts {
    /// For a control-plane component to become healthy.
    #[schemars(range(min = 0))]
    pub control_plane_component_health_check_seconds: Option<i32>,
    /// For the kubelet to become healthy.
    #[schemars(range(min = 0))]
    pub kubelet_health_check_seconds: Option<i32>,
    /// For a request to the API server, with its retries.
    #[serde(rename = "kubernetesAPICallSeconds")]
    #[schemars(range(min = 0))]
    pub kubernetes_api_call_seconds: Option<i32>,
    /// For a request to etcd, with its retries.
    #[serde(rename = "etcdAPICallSeconds")]
    #[schemars(range(min = 0))]
    pub etcd_api_call_seconds: Option<i32>,
    /// For the kubelet to obtain its client certificate.
    #[schemars(range(min = 0))]
    pub tls_bootstrap_seconds: Option<i32>,
    /// For the cluster's identity to be confirmed.
    #[schemars(range(min = 0))]
    pub discovery_seconds: Option<i32>,
}
