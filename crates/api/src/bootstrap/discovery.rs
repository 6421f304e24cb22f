//! How a joining machine finds and trusts its cluster.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_unset;

/// How a joining machine finds and trusts its cluster. Set `bootstrapToken`, `file` or neither.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Discovery {
    /// Discovery by token. Whatever is left out is filled in, in the bootstrap data only.
    pub bootstrap_token: BootstrapTokenDiscovery,
    /// Discovery by kubeconfig. No token is made for such a machine.
    pub file: Option<FileDiscovery>,
    /// The token with which the kubelet asks for its certificate. The default is the discovery token.
    #[schemars(length(min = 1, max = 512))]
    pub tls_bootstrap_token: Option<String>,
}

/// Discovery by token.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BootstrapTokenDiscovery {
    /// A token that you create and keep alive. By default one is made, and kept alive until the machine has joined.
    #[schemars(length(min = 1, max = 512))]
    pub token: Option<String>,
    /// The API server's `host:port`. The default is the Cluster's endpoint.
    #[schemars(length(min = 1, max = 512))]
    pub api_server_endpoint: Option<String>,
    /// Pins of the CA's public key, as `sha256:<hex>`. The default pins the cluster's CA.
    #[schemars(length(max = 100), inner(length(min = 1, max = 512)))]
    pub ca_cert_hashes: Vec<String>,
    /// Lets kubeadm join without a pin, so that anyone who has the token can pose as the cluster.
    #[serde(rename = "unsafeSkipCAVerification")]
    pub unsafe_skip_ca_verification: Option<bool>,
}

/// Discovery by kubeconfig.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileDiscovery {
    /// The kubeconfig's path on the machine, or its HTTPS URL.
    #[serde_with(skip_apply)]
    #[schemars(length(min = 1, max = 512))]
    pub kube_config_path: String,
    /// If set, a kubeconfig is made from this and written to `kubeConfigPath`.
    pub kube_config: Option<FileDiscoveryKubeConfig>,
}

/// The makings of a discovery kubeconfig.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileDiscoveryKubeConfig {
    /// The server to reach. The defaults are the Cluster's endpoint and CA.
    pub cluster: KubeConfigCluster,
    /// How the machine proves who it is.
    #[serde_with(skip_apply)]
    pub user: KubeConfigUser,
}

/// The server in a kubeconfig.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KubeConfigCluster {
    /// Its URL.
    #[schemars(length(min = 1, max = 512))]
    pub server: Option<String>,
    /// The name to expect in its certificate, if not the URL's host.
    #[schemars(length(min = 1, max = 512))]
    pub tls_server_name: Option<String>,
    /// Accepts any certificate, so that anyone on the path can pose as the server.
    #[serde(rename = "insecureSkipTLSVerify")]
    pub insecure_skip_tls_verify: Option<bool>,
    /// The PEM certificates to trust, in base64.
    #[schemars(length(min = 1, max = 51200), extend("format" = "byte"))]
    pub certificate_authority_data: Option<String>,
    /// An HTTP, HTTPS or SOCKS5 proxy to go through.
    #[serde(rename = "proxyURL")]
    #[schemars(length(min = 1, max = 512))]
    pub proxy_url: Option<String>,
}

/// The credentials in a kubeconfig. Set one field.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KubeConfigUser {
    /// An authentication plugin that is built into the client.
    pub auth_provider: Option<KubeConfigAuthProvider>,
    /// A program on the machine that prints credentials.
    pub exec: Option<KubeConfigAuthExec>,
}

/// A built-in authentication plugin.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KubeConfigAuthProvider {
    /// The plugin's name.
    #[serde_with(skip_apply)]
    #[schemars(length(min = 1, max = 256))]
    pub name: String,
    /// Its settings.
    pub config: BTreeMap<String, String>,
}

/// A program that prints credentials.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KubeConfigAuthExec {
    /// The program.
    #[serde_with(skip_apply)]
    #[schemars(length(min = 1, max = 1024))]
    pub command: String,
    /// Its arguments.
    #[schemars(length(max = 100), inner(length(min = 1, max = 512)))]
    pub args: Vec<String>,
    /// Variables to add to its environment.
    #[schemars(length(max = 100))]
    pub env: Vec<KubeConfigAuthExecEnv>,
    /// The version of ExecCredential that it speaks. The default is `client.authentication.k8s.io/v1`.
    #[schemars(length(min = 1, max = 512))]
    pub api_version: Option<String>,
    /// Whether it is told the server's address and CA, in `KUBERNETES_EXEC_INFO`.
    pub provide_cluster_info: Option<bool>,
}

/// An environment variable of a credentials program.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KubeConfigAuthExecEnv {
    /// The variable's name.
    #[schemars(length(min = 1, max = 512))]
    pub name: String,
    /// Its value.
    #[schemars(length(min = 1, max = 512))]
    pub value: String,
}
