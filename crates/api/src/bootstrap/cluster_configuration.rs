//! kubeadm's settings for the whole cluster.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::arguments::{Arg, EnvVar, argument_list};
use super::is_unset;

/// Settings shared by every control-plane machine. Only the machine that runs `kubeadm init` receives them; the
/// others read them from the cluster.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterConfiguration {
    /// Where the cluster keeps its data. The default is one etcd member on each control-plane machine.
    pub etcd: Etcd,
    /// The API server's stable `host` or `host:port`. The default is the Cluster's endpoint.
    #[schemars(length(min = 1, max = 512))]
    pub control_plane_endpoint: Option<String>,
    /// Changes to kube-apiserver's static pod.
    pub api_server: ApiServer,
    /// Changes to kube-controller-manager's static pod.
    pub controller_manager: Component,
    /// Changes to kube-scheduler's static pod.
    pub scheduler: Component,
    /// Which CoreDNS image to run.
    pub dns: Dns,
    /// The directory that holds certificates and keys. The default is `/etc/kubernetes/pki`.
    #[schemars(length(min = 1, max = 512))]
    pub certificates_dir: Option<String>,
    /// The registry and path that Kubernetes' own images come from.
    #[schemars(length(min = 1, max = 512))]
    pub image_repository: Option<String>,
    /// kubeadm's own feature gates. Those of Kubernetes components go in their `extraArgs`.
    pub feature_gates: BTreeMap<String, bool>,
    /// How many days the certificates that kubeadm issues last. The default is 365.
    #[schemars(range(min = 1, max = 1095))]
    pub certificate_validity_period_days: Option<i32>,
    /// How many days a generated certificate authority lasts. The default is 3650.
    #[schemars(range(min = 1, max = 36500))]
    pub ca_certificate_validity_period_days: Option<i32>,
    /// The type and size of generated keys. The default is `RSA-2048`.
    pub encryption_algorithm: Option<EncryptionAlgorithm>,
}

/// A key type and size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EncryptionAlgorithm {
    #[serde(rename = "ECDSA-P256")]
    EcdsaP256,
    #[serde(rename = "ECDSA-P384")]
    EcdsaP384,
    #[default]
    #[serde(rename = "RSA-2048")]
    Rsa2048,
    #[serde(rename = "RSA-3072")]
    Rsa3072,
    #[serde(rename = "RSA-4096")]
    Rsa4096,
}

impl EncryptionAlgorithm {
    /// The name that specs use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::EcdsaP256 => "ECDSA-P256",
            Self::EcdsaP384 => "ECDSA-P384",
            Self::Rsa2048 => "RSA-2048",
            Self::Rsa3072 => "RSA-3072",
            Self::Rsa4096 => "RSA-4096",
        }
    }
}

/// Changes to kube-apiserver's static pod.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApiServer {
    /// Flags to add or override.
    #[schemars(transform = argument_list)]
    pub extra_args: Vec<Arg>,
    /// Host paths to mount in the pod.
    #[schemars(length(max = 100))]
    pub extra_volumes: Vec<HostPathMount>,
    /// Environment variables to add or override.
    #[schemars(length(max = 100))]
    pub extra_envs: Vec<EnvVar>,
    /// More DNS names and addresses for the serving certificate.
    #[serde(rename = "certSANs")]
    #[schemars(length(max = 100), inner(length(min = 1, max = 253)))]
    pub cert_sans: Vec<String>,
}

/// Changes to a control-plane component's static pod.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Component {
    /// Flags to add or override.
    #[schemars(transform = argument_list)]
    pub extra_args: Vec<Arg>,
    /// Host paths to mount in the pod.
    #[schemars(length(max = 100))]
    pub extra_volumes: Vec<HostPathMount>,
    /// Environment variables to add or override.
    #[schemars(length(max = 100))]
    pub extra_envs: Vec<EnvVar>,
}

/// A path on the machine that a static pod mounts.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostPathMount {
    /// The volume's name in the pod.
    #[serde_with(skip_apply)]
    #[schemars(length(min = 1, max = 512))]
    pub name: String,
    /// The path on the machine.
    #[serde_with(skip_apply)]
    #[schemars(length(min = 1, max = 512))]
    pub host_path: String,
    /// The path in the container.
    #[serde_with(skip_apply)]
    #[schemars(length(min = 1, max = 512))]
    pub mount_path: String,
    /// Whether to mount it without write access.
    pub read_only: Option<bool>,
    /// What the kubelet expects at the path, such as `File` or `DirectoryOrCreate`.
    pub path_type: Option<String>,
}

/// The CoreDNS image.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Dns {
    /// The registry and path, if they differ from the cluster's `imageRepository`.
    #[schemars(length(min = 1, max = 512))]
    pub image_repository: Option<String>,
    /// The tag. The default is kubeadm's choice.
    #[schemars(length(min = 1, max = 256))]
    pub image_tag: Option<String>,
}

/// The cluster's etcd. Set `local` or `external`.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Etcd {
    /// Settings for the members that run on the control-plane machines.
    pub local: LocalEtcd,
    /// An etcd that is run elsewhere. Its CA comes from the Secret `<cluster>-etcd`, and the API server's client
    /// certificate from `<cluster>-apiserver-etcd-client`.
    pub external: Option<ExternalEtcd>,
}

/// Settings for etcd's static pod.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LocalEtcd {
    /// The image's registry and path, if they differ from the cluster's `imageRepository`.
    #[schemars(length(min = 1, max = 512))]
    pub image_repository: Option<String>,
    /// The image's tag. The default is kubeadm's choice.
    #[schemars(length(min = 1, max = 256))]
    pub image_tag: Option<String>,
    /// The directory for etcd's data. The default is `/var/lib/etcd`.
    #[schemars(length(min = 1, max = 512))]
    pub data_dir: Option<String>,
    /// Flags to add or override.
    #[schemars(transform = argument_list)]
    pub extra_args: Vec<Arg>,
    /// Environment variables to add or override.
    #[schemars(length(max = 100))]
    pub extra_envs: Vec<EnvVar>,
    /// More DNS names and addresses for the certificate that clients see.
    #[serde(rename = "serverCertSANs")]
    #[schemars(length(max = 100), inner(length(min = 1, max = 253)))]
    pub server_cert_sans: Vec<String>,
    /// More DNS names and addresses for the certificate that other members see.
    #[serde(rename = "peerCertSANs")]
    #[schemars(length(max = 100), inner(length(min = 1, max = 253)))]
    pub peer_cert_sans: Vec<String>,
}

/// How the API server reaches an etcd outside the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExternalEtcd {
    /// The members' client URLs.
    #[schemars(length(min = 1, max = 50), inner(length(min = 1, max = 512)))]
    pub endpoints: Vec<String>,
    /// Where etcd's CA certificate is written on the machine.
    #[schemars(length(min = 1, max = 512))]
    pub ca_file: String,
    /// Where the client certificate is written on the machine.
    #[schemars(length(min = 1, max = 512))]
    pub cert_file: String,
    /// Where the client key is written on the machine.
    #[schemars(length(min = 1, max = 512))]
    pub key_file: String,
}
