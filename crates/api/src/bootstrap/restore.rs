//! Starting a control plane from a snapshot of etcd.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ConfigSpec, SecretSource, is_unset};
use crate::admission::{Findings, Path};

/// A snapshot, and how a machine gets it.
#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Restore {
    /// The HTTP or HTTPS link that downloads it. The link is copied into the user data, so keep it short-lived.
    pub url_from: SecretSource,
    /// If the download is encrypted: its key, in hexadecimal, for `openssl enc -aes-256-ctr` with an IV of zeros.
    pub key_from: Option<SecretSource>,
    /// A Secret with the keys that the machine gets in place of the cluster's: `restore-ca.crt` and `restore-ca.key`,
    /// and the same for `etcd`, `proxy` and `sa`.
    #[schemars(length(min = 1, max = 253))]
    pub certificates_secret_name: Option<String>,
    /// The snapshot's SHA-256, in hexadecimal. A download that differs stops the boot.
    #[schemars(regex(pattern = r"^[0-9a-f]{64}$"))]
    pub sha256: String,
    /// The certificate, in PEM, of the authority that vouches for the link's server. By default the machine's own.
    #[schemars(length(min = 1, max = 20000))]
    pub ca_certificate: Option<String>,
    /// Added to etcd's revision, so that every client lists afresh. It must exceed the number of writes since the
    /// snapshot. The default is 1000000000.
    #[schemars(range(min = 1))]
    pub revision_bump: Option<i64>,
    /// The image whose `etcdutl` unpacks the snapshot, or else whose `etcdctl` does. By default the cluster's etcd image.
    #[schemars(length(min = 1, max = 512))]
    pub tool_image: Option<String>,
    /// A link to which the machine PUTs `unpacked SHA256`, again and again while it waits, or else `failed STAGE`.
    pub report_url_from: Option<SecretSource>,
    /// A link that the machine reads once it has unpacked the snapshot. It starts no kubelet until that gives
    /// `start SHA256`, so it may boot beside the old control plane. It waits for two days.
    pub start_url_from: Option<SecretSource>,
}

impl Restore {
    /// What the names of the entries in `certificates_secret_name` begin with.
    pub const KEYS_PREFIX: &str = "restore";

    /// Each Secret's entry that is given, with the name of its field.
    pub fn sources(&self) -> impl Iterator<Item = (&'static str, &SecretSource)> {
        let sources = [
            ("urlFrom", Some(&self.url_from)),
            ("keyFrom", self.key_from.as_ref()),
            ("reportUrlFrom", self.report_url_from.as_ref()),
            ("startUrlFrom", self.start_url_from.as_ref()),
        ];
        sources.into_iter().filter_map(|(field, source)| Some((field, source?)))
    }
}

impl ConfigSpec {
    /// Why no machine with this spec could start from a snapshot.
    pub fn restore_obstacle(&self) -> Option<&'static str> {
        self.cluster_configuration.etcd.external.as_ref().map(|_| "etcd is external")
    }

    /// For a spec that several machines share.
    pub(crate) fn forbid_restore(&self, path: &Path, findings: &mut Findings) {
        if self.capstan.restore.is_some() {
            findings
                .error(path.field("capstan.restore"), "belongs in one machine's CapstanConfig; use a CapstanRestore");
        }
    }
}
