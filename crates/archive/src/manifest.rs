//! What is stored beside a snapshot, and whether that snapshot suits a cluster.

use capstan_api::version::Version;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Owner;

/// The database as etcd gave it.
pub const PLAIN: u32 = 1;
/// The database and a keyring, both encrypted.
pub const SEALED: u32 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub format: u32,
    pub cluster: String,
    /// Of the cluster CA's public key, as kubeadm pins it.
    pub ca_hash: String,
    /// The newest that any control-plane machine ran.
    pub kubernetes_version: String,
    pub time: Timestamp,
    /// Of the plain text, as is the checksum.
    pub size_bytes: u64,
    pub sha256: String,
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Self, String> {
        let damaged = |error: serde_json::Error| format!("its manifest is damaged at line {}", error.line());
        let value: Value = serde_json::from_str(text).map_err(damaged)?;
        match value["format"].as_u64() {
            Some(format) if format > SEALED.into() => Err(format!("its format, {format}, needs a later Capstan")),
            _ => serde_json::from_str(text).map_err(damaged),
        }
    }

    pub fn is_encrypted(&self) -> bool {
        self.format == SEALED
    }

    /// `version` is that of the machine which would start from it.
    pub fn check_suits(&self, owner: &Owner, version: &Version) -> Result<(), String> {
        if !owner.known_hashes.contains(&self.ca_hash) {
            return Err(format!("it is of another cluster: its CA is {}", self.ca_hash));
        }
        if self.cluster != owner.cluster {
            return Err(format!("it is of another cluster, {}, which has the same CA", self.cluster));
        }
        let taken = self.kubernetes_version.parse::<Version>().map_err(|_| "its manifest has no version")?;
        let (major, minor) = taken.release();
        if ![(major, minor), (major, minor.saturating_add(1))].contains(&version.release()) {
            return Err(format!(
                "it was taken under Kubernetes {taken}, so spec.version must be of that minor version or the next"
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stores hold manifests in this form. Never edit it.
    const FORMAT_1: &str = r#"{"format": 1, "cluster": "prod", "caHash": "sha256:aa", "kubernetesVersion": "v1.33.4",
        "time": "2027-01-01T10:00:00.25Z", "sizeBytes": 4128, "sha256": "bb"}"#;

    #[test]
    fn a_snapshot_suits_its_own_cluster_at_its_version_or_the_next() {
        let check = |cluster: &str, ca: &str, version: &str| {
            let owner = Owner {
                namespace: "n".into(),
                cluster: cluster.into(),
                ca_hash: "sha256:ff".into(),
                known_hashes: vec![ca.into()],
            };
            Manifest::parse(FORMAT_1).unwrap().check_suits(&owner, &version.parse().unwrap()).err().unwrap_or_default()
        };
        assert_eq!(check("prod", "sha256:aa", "v1.33.1") + &check("prod", "sha256:aa", "v1.34.3"), "");
        assert_eq!(check("prod", "sha256:cc", "v1.33.4"), "it is of another cluster: its CA is sha256:aa");
        assert_eq!(check("test", "sha256:aa", "v1.33.4"), "it is of another cluster, prod, which has the same CA");
        for version in ["v1.32.9", "v1.35.0"] {
            assert!(check("prod", "sha256:aa", version).starts_with("it was taken under Kubernetes v1.33.4"));
        }
    }

    #[test]
    fn a_later_or_damaged_manifest_is_told_apart() {
        assert_eq!(Manifest::parse(r#"{"format": 3}"#).unwrap_err(), "its format, 3, needs a later Capstan");
        assert_eq!(Manifest::parse(&FORMAT_1[..30]).unwrap_err(), "its manifest is damaged at line 1");
    }
}
