//! Starting a control plane from a snapshot of etcd.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CapstanConfigSpec, SecretSource, is_unset};
use crate::admission::{Findings, Path};

/// A snapshot, and how a machine gets it.
#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Restore {
    /// The HTTP or HTTPS link that downloads it. The link is copied into the user data, so keep it short-lived.
    pub url_from: SecretSource,
    /// Its SHA-256, in hexadecimal. A download that differs stops the boot.
    #[schemars(regex(pattern = r"^[0-9a-f]{64}$"))]
    pub sha256: String,
    /// The certificate, in PEM, of the authority that vouches for the link's server. By default the machine's own.
    #[schemars(length(min = 1, max = 20000))]
    pub ca_certificate: Option<String>,
    /// Added to etcd's revision, so that every client lists afresh. It must exceed the number of writes since the
    /// snapshot. The default is 1000000000.
    #[schemars(range(min = 1))]
    pub revision_bump: Option<i64>,
}

impl CapstanConfigSpec {
    /// Why no machine with this spec could start from a snapshot.
    pub fn restore_obstacle(&self) -> Option<&'static str> {
        let socket = self.init_configuration.node_registration.cri_socket.as_deref();
        if self.cluster_configuration.etcd.external.is_some() {
            Some("etcd is external")
        } else if socket.is_some_and(|socket| !socket.is_empty() && !socket.contains("containerd")) {
            Some("initConfiguration.nodeRegistration.criSocket is not containerd's, and a restore needs containerd")
        } else {
            None
        }
    }

    /// For a spec that several machines share.
    pub(crate) fn forbid_restore(&self, path: &Path, findings: &mut Findings) {
        if self.capstan.restore.is_some() {
            findings
                .error(path.field("capstan.restore"), "belongs in one machine's CapstanConfig; use a CapstanRestore");
        }
    }
}
