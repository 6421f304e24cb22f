//! The top of a config's spec, and Capstan's own settings.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    CapstanConfigStatus, ClusterConfiguration, DiskSetup, File, InitConfiguration, JoinConfiguration, Ntp, PullPolicy,
    Restore, SecretKey, User, is_unset,
};
use crate::schema::free_form;

/// What a machine does on its first boot to become a Node.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[allow(clippy::duplicated_attributes, reason = "printer columns share their keys")]
#[kube(
    group = "bootstrap.cluster.x-k8s.io",
    version = "v1beta2",
    kind = "CapstanConfig",
    doc = "The bootstrap data of one Machine or MachinePool, which runs kubeadm on the first boot.",
    namespaced,
    category = "cluster-api",
    status = "CapstanConfigStatus",
    derive = "Default",
    derive = "PartialEq",
    // The spec may be absent. The derive takes no plain serde attribute for the root.
    attr = "cfg_attr(true, serde(default))",
    printcolumn(
        name = "Cluster",
        type_ = "string",
        json_path = r".metadata.labels['cluster\.x-k8s\.io/cluster-name']"
    ),
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(name = "Reason", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].reason"#),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Paused",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Paused")].status"#,
        priority = 1
    ),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].message"#,
        priority = 1
    )
)]
pub struct ConfigSpec {
    /// kubeadm's settings for the whole cluster.
    pub cluster_configuration: ClusterConfiguration,
    /// kubeadm's settings for the first control-plane machine.
    pub init_configuration: InitConfiguration,
    /// kubeadm's settings for every other machine.
    pub join_configuration: JoinConfiguration,
    /// Files to write.
    #[schemars(length(max = 200))]
    pub files: Vec<File>,
    /// Disks to partition and format.
    pub disk_setup: DiskSetup,
    /// File systems to mount, each as the fields of a line in `/etc/fstab`.
    #[schemars(length(max = 100), inner(length(min = 1, max = 100)))]
    pub mounts: Vec<Vec<String>>,
    /// Shell commands to run early in every boot. Not for Ignition.
    #[schemars(length(max = 1000), inner(length(min = 1, max = 10240)))]
    pub boot_commands: Vec<String>,
    /// Shell commands to run before kubeadm.
    #[schemars(length(max = 1000), inner(length(min = 1, max = 10240)))]
    pub pre_kubeadm_commands: Vec<String>,
    /// Shell commands to run after kubeadm.
    #[schemars(length(max = 1000), inner(length(min = 1, max = 10240)))]
    pub post_kubeadm_commands: Vec<String>,
    /// Accounts to create.
    #[schemars(length(max = 100))]
    pub users: Vec<User>,
    /// Time synchronisation.
    pub ntp: Ntp,
    /// The format that the machine's image reads. The default is `cloud-config`.
    pub format: Option<Format>,
    /// kubeadm's log level.
    pub verbosity: Option<i32>,
    /// Settings for `format: ignition`.
    pub ignition: IgnitionSpec,
    /// Settings that only Capstan has.
    pub capstan: Extensions,
}

impl ConfigSpec {
    /// Spells out what upstream's webhooks stored by default up to v1.10. Older objects still have it.
    pub fn apply_former_defaults(&mut self) {
        self.format.get_or_insert_default();
        let registrations =
            [&mut self.init_configuration.node_registration, &mut self.join_configuration.node_registration];
        for registration in registrations {
            registration.image_pull_policy.get_or_insert(PullPolicy::IfNotPresent);
        }
        let kubeconfig = self.join_configuration.discovery.file.as_mut().and_then(|file| file.kube_config.as_mut());
        if let Some(exec) = kubeconfig.and_then(|kubeconfig| kubeconfig.user.exec.as_mut()) {
            exec.api_version.get_or_insert_with(|| "client.authentication.k8s.io/v1".into());
        }
    }

    /// Whether the machine proves itself with anything but a token that the bootstrap provider makes.
    pub fn has_own_discovery(&self) -> bool {
        let discovery = &self.join_configuration.discovery;
        discovery.file.is_some() || discovery.bootstrap_token.token.is_some() || discovery.tls_bootstrap_token.is_some()
    }

    /// Every Secret entry that the spec refers to, with the path of the field that does.
    pub fn secret_references(&self) -> impl Iterator<Item = (String, &SecretKey)> {
        let files = self.files.iter().enumerate().filter_map(|(index, file)| {
            Some((format!("files[{index}].contentFrom"), &file.content_from.as_ref()?.secret))
        });
        let users = self.users.iter().enumerate().filter_map(|(index, user)| {
            Some((format!("users[{index}].passwdFrom"), &user.passwd_from.as_ref()?.secret))
        });
        let links = self.capstan.restore.iter().flat_map(Restore::sources);
        let links = links.map(|(field, link)| (format!("capstan.restore.{field}"), &link.secret));
        files.chain(users).chain(links)
    }

    /// The Secret entries whose content stays on the machine: those of files and passwords.
    pub fn content_sources(&self) -> impl Iterator<Item = &SecretKey> {
        let files = self.files.iter().filter_map(|file| file.content_from.as_ref());
        let users = self.users.iter().filter_map(|user| user.passwd_from.as_ref());
        files.chain(users).map(|source| &source.secret)
    }

    /// As [`Self::content_sources`], to change them.
    pub fn content_sources_mut(&mut self) -> impl Iterator<Item = &mut SecretKey> {
        let files = self.files.iter_mut().filter_map(|file| file.content_from.as_mut());
        let users = self.users.iter_mut().filter_map(|user| user.passwd_from.as_mut());
        files.chain(users).map(|source| &mut source.secret)
    }
}

/// A format of bootstrap data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    #[default]
    CloudConfig,
    Ignition,
}

impl Format {
    /// The name that specs and data Secrets use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::CloudConfig => "cloud-config",
            Self::Ignition => "ignition",
        }
    }
}

/// Settings for Ignition.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IgnitionSpec {
    /// More configuration, in the Container Linux Config language.
    pub container_linux_config: ContainerLinuxConfig,
}

/// Configuration to merge with the generated one.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerLinuxConfig {
    /// The YAML to merge.
    #[schemars(length(min = 1, max = 32768))]
    pub additional_config: Option<String>,
    /// Whether a warning about `additionalConfig` is an error.
    pub strict: Option<bool>,
}

/// Settings that only Capstan has.
#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Extensions {
    /// Stops the boot at the first command that fails, and prints the step and its exit code.
    pub strict: Option<bool>,
    /// Writes every `{{ }}` and `{% %}` as it stands, for an infrastructure provider that runs Go templates over user
    /// data. Nothing then checks the tags, or escapes what they print. Not for Ignition.
    pub templated_by_provider: Option<bool>,
    /// Fields of a KubeletConfiguration (`kubelet.config.k8s.io/v1beta1`) for the machines that use this config.
    #[schemars(schema_with = "free_form")]
    pub kubelet_configuration: Option<Map<String, Value>>,
    /// Fields of the cluster's KubeProxyConfiguration (`kubeproxy.config.k8s.io/v1alpha1`), which `kubeadm init`
    /// stores.
    #[schemars(schema_with = "free_form")]
    pub kube_proxy_configuration: Option<Map<String, Value>>,
    /// The Ignition specification to write: `v2.3`, the default, or `v3`, which Fedora CoreOS needs.
    pub ignition_version: Option<IgnitionVersion>,
    /// Makes this control-plane machine run `kubeadm init` over a snapshot of etcd, with the cluster's existing
    /// certificate authorities. Without `startUrlFrom`, it waits until the cluster has no other control-plane machine.
    /// Not for templates.
    pub restore: Option<Restore>,
}

/// A version of the Ignition specification.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum IgnitionVersion {
    // The `v` keeps YAML from reading these as numbers.
    #[default]
    #[serde(rename = "v2.3")]
    V2_3,
    #[serde(rename = "v3")]
    V3,
}
