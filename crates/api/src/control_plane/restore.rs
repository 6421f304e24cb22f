use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::etcd::{STORE_PATH_RULE, is_store_path};
use crate::admission::{Admit, Change, Findings, Path};
use crate::conditions::Condition;
use crate::family::Family;
use crate::meta::{Meta, is_dns_subdomain};

/// On a CapstanRestore that has ended and never runs again. Status would not survive a backup tool.
pub const RESTORE_OUTCOME: &str = "capstan.cluster.x-k8s.io/outcome";
/// The type of its one condition, and the phase at its end.
pub const RESTORE_COMPLETED: &str = "Completed";
pub const RESTORE_REFUSED: &str = "Refused";
/// On the Machine that starts from a snapshot: the UID of its CapstanRestore.
pub const FIRST_MACHINE_OF: &str = "capstan.cluster.x-k8s.io/first-machine-of";

/// The entry of a CapstanRestore's Secret that holds the identity.
pub const IDENTITY_KEY: &str = "identity";

/// What to restore. It cannot be changed.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "controlplane.cluster.x-k8s.io", version = "v1beta2", kind = "CapstanRestore", namespaced)]
#[kube(doc = "Replaces a control plane's machines with ones that start from a snapshot. Later changes are lost.")]
#[kube(status = "CapstanRestoreStatus", derive = "PartialEq", derive = "Default", category = "cluster-api")]
#[kube(
    printcolumn = r#"{"name":"Control plane","type":"string","jsonPath":".spec.controlPlane.name"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.conditions[?(@.type==\"Completed\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.conditions[?(@.type==\"Completed\")].message"}"#,
    printcolumn = r#"{"name":"Snapshot","type":"string","priority":1,"jsonPath":".spec.snapshot"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct CapstanRestoreSpec {
    /// The control plane, in this namespace.
    pub control_plane: ControlPlaneIdentity,
    /// The snapshot's name in the control plane's store, as `status.capstan.lastSnapshot.name` gives it, or the key of
    /// one of its objects.
    #[schemars(length(min = 1, max = 512))]
    pub snapshot: String,
    /// For an encrypted snapshot: a Secret whose key `identity` holds an age identity file. It is read only while the
    /// snapshot is verified. If this object owns it, it is deleted after that.
    pub identity_secret_name: Option<String>,
    /// How long the link works by which the first machine downloads the snapshot; 900 by default. The link is in
    /// that machine's user data. Raise this for machines that take longer to boot.
    #[schemars(range(min = 60, max = 86400))]
    pub link_lifetime_seconds: Option<i32>,
    /// The image whose `etcdutl` unpacks the snapshot, such as registry.k8s.io/etcd:3.6.5-0. By default the cluster's
    /// own etcd image, whose `etcdctl` serves too up to 3.5.
    #[schemars(length(min = 1, max = 512))]
    pub tool_image: Option<String>,
    /// Deletes the old machines before the new one has shown that it can unpack the snapshot. It is for a site with
    /// no spare host, or a store that takes no writes. False by default.
    pub delete_machines_first: Option<bool>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ControlPlaneIdentity {
    /// CapstanControlPlane, the default, or KubeadmControlPlane where the provider `capstan-kubeadm` serves that.
    #[schemars(extend("enum" = ["CapstanControlPlane", "KubeadmControlPlane"]))]
    pub kind: Option<String>,
    /// Its name.
    pub name: String,
    /// Its `metadata.uid`. A move or a backup tool changes that, so a copy of this object does nothing.
    #[schemars(length(min = 1, max = 128))]
    pub uid: String,
}

/// How far the restore has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CapstanRestoreStatus {
    /// Completed, whose reason is the phase: Verifying, PreparingFirstMachine, TakingLastSnapshot, DeletingMachines,
    /// StartingFirstMachine, RemovingStaleNodes, Growing, and at the end Completed or Refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl CapstanRestore {
    /// That of its control plane.
    pub fn family(&self) -> Family {
        self.spec.control_plane.kind.as_deref().and_then(Family::of_kind).unwrap_or_default()
    }

    /// Its reason is the phase.
    pub fn progress(&self) -> Option<&Condition> {
        crate::conditions::find(&self.status.as_ref()?.conditions, RESTORE_COMPLETED)
    }

    pub fn has_ended(&self) -> bool {
        self.annotation(RESTORE_OUTCOME).is_some()
    }

    pub fn link_lifetime(&self) -> std::time::Duration {
        std::time::Duration::from_secs(self.spec.link_lifetime_seconds.unwrap_or(900).unsigned_abs().into())
    }
}

impl Admit for CapstanRestore {
    /// A `kubectl replace` of the original manifest must not run it again.
    fn apply_defaults(&mut self, old: Option<&Self>) {
        if let Some(outcome) = old.and_then(|old| old.annotation(RESTORE_OUTCOME)) {
            self.metadata.annotations.get_or_insert_default().insert(RESTORE_OUTCOME.to_owned(), outcome.to_owned());
        }
    }

    fn validate(&self, change: Change<'_, Self>, findings: &mut Findings) {
        let path = Path::new("spec");
        if let Some(old) = change.old {
            return findings.immutable(path, &old.spec, &self.spec);
        }
        if !is_dns_subdomain(&self.spec.control_plane.name) {
            findings.error(path.field("controlPlane.name"), "must be the name of a control plane");
        }
        if !is_store_path(&self.spec.snapshot) {
            findings.error(path.field("snapshot"), STORE_PATH_RULE);
        }
        if !self.spec.identity_secret_name.as_deref().is_none_or(is_dns_subdomain) {
            findings.error(path.field("identitySecretName"), "must be the name of a Secret");
        }
        if !self.spec.tool_image.as_deref().is_none_or(is_image) {
            findings.error(path.field("toolImage"), "must be an image's name, such as registry.k8s.io/etcd:3.6.5-0");
        }
    }
}

fn is_image(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admission::check;

    fn restore(snapshot: &str) -> CapstanRestore {
        let control_plane = ControlPlaneIdentity { kind: None, name: "main".into(), uid: "1".into() };
        CapstanRestore::new("a", CapstanRestoreSpec { control_plane, snapshot: snapshot.into(), ..Default::default() })
    }

    #[test]
    fn it_names_one_snapshot_within_the_store_for_good() {
        assert_eq!(check(&restore("prod-1/2027"), Change::create()).refusal(), None);
        assert!(check(&restore("../other/2027"), Change::create()).refusal().unwrap().starts_with("spec.snapshot"));
        assert_eq!(check(&restore("b"), Change::update(&restore("a"))).refusal().unwrap(), "spec: cannot be changed");
    }

    #[test]
    fn a_replace_does_not_run_it_again() {
        let (mut old, mut new) = (restore("a"), restore("a"));
        old.metadata.annotations = Some([(RESTORE_OUTCOME.into(), "Completed".into())].into());
        new.apply_defaults(Some(&old));
        assert!(new.has_ended());
    }
}
