//! Replacing a cluster's certificate authorities and its service-account key.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::is_default;
use crate::admission::{Findings, Path};
use crate::meta::is_dns_subdomain;

pub const ROTATING: &str = "Rotating";
pub const AUTHORITIES_EXPIRING: &str = "AuthoritiesExpiring";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rotation {
    /// Any name, such as the date. One that differs from the last rotation's starts another.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// How far to go. `Trust` has every machine trust the old keys and the new. `Sign` then signs with the new. `Drop`
    /// then ends all trust in the old, and cannot be undone. `TurnBack` returns to the old keys alone.
    pub phase: RotationPhase,
    /// Secrets with new key pairs of your own. They are read once, at the start. The others are generated.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_names: NewKeys,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RotationPhase {
    Trust,
    Sign,
    Drop,
    TurnBack,
}

/// Each names a Secret in this namespace, with `tls.crt` and `tls.key`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NewKeys {
    /// The cluster's CA.
    pub cluster: Option<String>,
    /// The CA of stacked etcd.
    pub etcd: Option<String>,
    /// The front proxy's CA.
    pub front_proxy: Option<String>,
    /// The key that signs service accounts' tokens, with its public key as `tls.crt`.
    pub service_account: Option<String>,
}

/// The CAs that sign now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuthoritiesStatus {
    /// Of the cluster CA's public key, as kubeadm pins it. `capstan recover` asks for it.
    pub ca_hash: String,
    /// When the first of them expires.
    pub expires: Time,
}

/// The rotation that is under way, or else the last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RotationStatus {
    /// Its name.
    pub name: String,
    /// The phase that it is in.
    pub phase: RotationPhase,
    /// Whether every Node has been seen to be in that phase.
    pub complete: bool,
}

impl RotationStatus {
    pub fn has_ended(&self) -> bool {
        self.complete && matches!(self.phase, RotationPhase::Drop | RotationPhase::TurnBack)
    }
}

impl Rotation {
    pub(super) fn validate(&self, has_stacked_etcd: bool, path: &Path, findings: &mut Findings) {
        if !is_dns_subdomain(&self.name) {
            findings.error(path.field("name"), "must be lower-case letters and digits, with '-' or '.' between");
        }
        let NewKeys { cluster, etcd, front_proxy, service_account } = &self.secret_names;
        let names =
            [("cluster", cluster), ("etcd", etcd), ("frontProxy", front_proxy), ("serviceAccount", service_account)];
        for (field, name) in names {
            if !name.as_deref().is_none_or(is_dns_subdomain) {
                findings.error(path.field("secretNames").field(field), "must be the name of a Secret");
            }
        }
        if etcd.is_some() && !has_stacked_etcd {
            findings.error(path.field("secretNames.etcd"), "an external etcd's CA is not rotated here");
        }
    }

    /// Against the `last` that status shows.
    pub(super) fn validate_change(&self, last: &RotationStatus, path: &Path, findings: &mut Findings) {
        if self.name != last.name {
            if !last.has_ended() {
                findings.error(path.field("name"), format!("rotation {} is under way; finish it first", last.name));
            }
        } else if self.phase != last.phase && (last.has_ended() || last.phase == RotationPhase::Drop) {
            let problem = format!("rotation {} cannot leave {:?}; a new name starts another", last.name, last.phase);
            findings.error(path.field("phase"), problem);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::RotationPhase::{Drop, Sign, Trust, TurnBack};
    use super::*;

    #[test]
    fn one_runs_at_a_time_and_the_drop_is_final() {
        for (name, phase, last_phase, complete, refused) in [
            ("a", TurnBack, Sign, true, None),
            ("a", Sign, TurnBack, false, None),
            ("b", Trust, Drop, true, None),
            ("b", Trust, Sign, true, Some("r.name")),
            ("a", TurnBack, Drop, false, Some("r.phase")),
            ("a", Trust, TurnBack, true, Some("r.phase")),
        ] {
            let wanted = Rotation { name: name.into(), phase, secret_names: NewKeys::default() };
            let last = RotationStatus { name: "a".into(), phase: last_phase, complete };
            let mut findings = Findings::default();
            wanted.validate_change(&last, &Path::new("r"), &mut findings);
            assert_eq!(findings.errors.first().map(|it| it.path.as_str()), refused, "{wanted:?} after {last:?}");
        }
    }
}
