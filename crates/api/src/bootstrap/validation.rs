//! The rules that a schema cannot state. Messages never quote a value that could be secret.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::{
    CapstanConfig, CapstanConfigTemplate, ConfigSpec, Encoding, Format, KUBE_PROXY, KUBELET, Partition, TableType,
    is_unset,
};
use crate::admission::{Admit, Change, Findings, Path};

const PARTITION_TYPES: [&str; 7] = ["Linux", "LinuxSwap", "LinuxRAID", "LVM", "Fat32", "NTFS", "LinuxExtended"];

static GUID: LazyLock<Regex> = LazyLock::new(|| pattern("^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$"));
static TOKEN: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[a-z0-9]{6}\.[a-z0-9]{16}$"));

#[expect(clippy::expect_used, reason = "the patterns are constants")]
pub(super) fn pattern(source: &'static str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

impl Admit for CapstanConfig {
    fn validate(&self, change: Change<'_, Self>, findings: &mut Findings) {
        // A rule added by a later release must not keep a stored object from being labelled or owned.
        if change.old.is_some_and(|old| old.spec == self.spec) {
            return;
        }
        self.spec.validate(&Path::new("spec"), findings);
        if let Some(obstacle) = self.spec.restore_obstacle().filter(|_| self.spec.capstan.restore.is_some()) {
            findings.error("spec.capstan.restore", format!("cannot be used: {obstacle}"));
        }
    }
}

impl Admit for CapstanConfigTemplate {
    fn validate(&self, change: Change<'_, Self>, findings: &mut Findings) {
        if change.old.is_some_and(|old| old.spec == self.spec) {
            return;
        }
        let path = Path::new("spec.template");
        self.spec.template.metadata.validate(&path.field("metadata"), findings);
        self.spec.template.spec.validate(&path.field("spec"), findings);
        self.spec.template.spec.forbid_restore(&path.field("spec"), findings);
    }
}

impl ConfigSpec {
    /// Checks a spec that sits at `path` in its object.
    pub fn validate(&self, path: &Path, findings: &mut Findings) {
        self.validate_host(path, findings);
        self.validate_kubeadm(path, findings);
        for (index, partition) in self.disk_setup.partitions.iter().enumerate() {
            validate_partition(partition, &path.field("diskSetup.partitions").at(index), findings);
        }
        if self.format == Some(Format::Ignition) {
            self.validate_for_ignition(path, findings);
        } else if !is_unset(&self.ignition) {
            findings.error(path.field("format"), "must be ignition when the ignition block is set");
        } else if self.capstan.ignition_version.is_some() {
            findings.error(path.field("format"), "must be ignition when capstan.ignitionVersion is set");
        }
        let components =
            [(KUBELET, &self.capstan.kubelet_configuration), (KUBE_PROXY, &self.capstan.kube_proxy_configuration)];
        for (component, settings) in components {
            settings.iter().for_each(|settings| component.validate(settings, path, findings));
        }
    }

    fn validate_host(&self, path: &Path, findings: &mut Findings) {
        let mut paths = BTreeSet::new();
        for (index, file) in self.files.iter().enumerate() {
            let path = path.field("files").at(index);
            if file.content.is_some() && file.content_from.is_some() {
                findings.error(&path, "set content or contentFrom, not both");
            }
            if !paths.insert(&file.path) {
                findings.error(path.field("path"), format!("an earlier file is also written to {}", file.path));
            }
        }
        for (index, user) in self.users.iter().enumerate() {
            if user.passwd.is_some() && user.passwd_from.is_some() {
                findings.error(path.field("users").at(index), "set passwd or passwdFrom, not both");
            }
        }
        for (field, secret) in self.secret_references() {
            for (part, value) in [("secret.name", &secret.name), ("secret.key", &secret.key)] {
                if value.is_empty() {
                    findings.error(path.field(&field).field(part), "must not be empty");
                }
            }
        }
        for (index, mount) in self.mounts.iter().enumerate() {
            if mount.iter().any(String::is_empty) {
                findings.error(path.field("mounts").at(index), "must not have an empty field");
            }
        }
    }

    fn validate_kubeadm(&self, path: &Path, findings: &mut Findings) {
        for (index, token) in self.init_configuration.bootstrap_tokens.iter().enumerate() {
            if !TOKEN.is_match(&token.token) {
                let path = path.field("initConfiguration.bootstrapTokens").at(index).field("token");
                findings.error(path, "must be 6 lower-case letters or digits, a dot, and 16 more");
            }
        }
        let discovery = &self.join_configuration.discovery;
        let discovery_path = path.field("joinConfiguration.discovery");
        if let Some(kube_config) = discovery.file.as_ref().and_then(|file| file.kube_config.as_ref())
            && kube_config.user.auth_provider.is_some()
            && kube_config.user.exec.is_some()
        {
            findings.error(discovery_path.field("file.kubeConfig.user"), "set authProvider or exec, not both");
        }

        // Only warnings, since a KubeadmConfig may have these too and must stay acceptable.
        if discovery.file.is_some() && !is_unset(&discovery.bootstrap_token) {
            findings.warn(discovery_path, "kubeadm refuses file and bootstrapToken together");
        }
        let etcd = &self.cluster_configuration.etcd;
        if etcd.external.is_some() && !is_unset(&etcd.local) {
            findings.warn(path.field("clusterConfiguration.etcd"), "kubeadm refuses local and external together");
        }
    }

    fn validate_for_ignition(&self, path: &Path, findings: &mut Findings) {
        let mut refuse_if = |used: bool, path: Path, what: &str| {
            if used {
                findings.error(path, format!("Ignition has no {what}"));
            }
        };
        refuse_if(!self.boot_commands.is_empty(), path.field("bootCommands"), "boot commands");
        let is_templated = self.capstan.templated_by_provider == Some(true);
        refuse_if(is_templated, path.field("capstan.templatedByProvider"), "text that a provider could fill in");
        for (index, user) in self.users.iter().enumerate() {
            refuse_if(user.inactive == Some(true), path.field("users").at(index).field("inactive"), "inactive users");
        }
        for (index, file) in self.files.iter().enumerate() {
            let compressed = matches!(file.encoding, Some(Encoding::Gzip | Encoding::GzipBase64));
            refuse_if(compressed, path.field("files").at(index).field("encoding"), "gzip encoding");
        }
        for (index, partition) in self.disk_setup.partitions.iter().enumerate() {
            let path = path.field("diskSetup.partitions").at(index).field("tableType");
            refuse_if(partition.table_type == Some(TableType::Mbr), path, "table type but gpt");
        }
        for (index, filesystem) in self.disk_setup.filesystems.iter().enumerate() {
            let path = path.field("diskSetup.filesystems").at(index);
            refuse_if(filesystem.partition.is_some(), path.field("partition"), "such setting; name it in device");
            refuse_if(filesystem.replace_fs.is_some(), path.field("replaceFS"), "such setting; use overwrite");
        }
    }
}

fn validate_partition(partition: &Partition, path: &Path, findings: &mut Findings) {
    if partition.layout.is_none() == partition.disk_layout.is_empty() {
        findings.error(path, "set exactly one of layout and diskLayout");
    }
    let path = path.field("diskLayout");
    let total: i64 = partition.disk_layout.iter().map(|part| i64::from(part.percentage)).sum();
    if total > 100 {
        findings.error(&path, format!("the percentages add up to {total}, which is over 100"));
    }
    for (index, part) in partition.disk_layout.iter().enumerate() {
        if part.partition_type.as_deref().is_some_and(|name| !PARTITION_TYPES.contains(&name) && !GUID.is_match(name)) {
            let message = format!("must be a GUID or one of {}", PARTITION_TYPES.join(", "));
            findings.error(path.at(index).field("partitionType"), message);
        }
    }
}

#[cfg(test)]
mod tests;
