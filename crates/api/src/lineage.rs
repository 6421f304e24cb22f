//! What a cluster remembers of its keys. It stands on the CA's Secret, so it changes with them and travels with them.

use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

const HISTORY: &str = "capstan.cluster.x-k8s.io/ca-history";
const LAST_ROTATION: &str = "capstan.cluster.x-k8s.io/last-rotation";
/// These keys are those of a cluster that has run, so no `kubeadm init` may found another with them.
pub const AWAITS_RESTORE: &str = "capstan.cluster.x-k8s.io/awaits-restore";

/// After the Cluster's name, it names the Secret with the old keys, the new ones and the progress of a rotation.
pub const ROTATION_SUFFIX: &str = "-capstan-rotation";
/// On a control-plane Machine that is made during a rotation. Its keys must not come from a cache.
pub const MADE_IN_ROTATION: &str = "capstan.cluster.x-k8s.io/made-in-rotation";
/// On a pool's Machine that a rotation wants replaced.
pub const HAS_EARLIER_KEYS: &str = "capstan.cluster.x-k8s.io/has-earlier-keys";
/// On a MachineDeployment: the `rollout.after` that a rotation last gave it.
pub const ROLLED_AT: &str = "capstan.cluster.x-k8s.io/rolled-at";
/// On a Node that its owner has brought into a phase by hand, as `NAME/PHASE`.
pub const ROTATED: &str = "capstan.cluster.x-k8s.io/rotated";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lineage {
    /// The hash of each CA that the cluster has had, oldest first. Empty until its first rotation.
    pub history: Vec<String>,
    pub last_rotation: Option<Ended>,
    pub awaits_restore: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ended {
    pub name: String,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Completed,
    TurnedBack,
    /// A restore has brought other keys back.
    Undone,
}

impl Lineage {
    pub fn of(metadata: &ObjectMeta) -> Self {
        let annotation = |key| metadata.annotations.as_ref()?.get(key).map(String::as_str);
        let history = annotation(HISTORY).unwrap_or_default().split(',').filter(|hash| is_ca_hash(hash));
        Self {
            history: history.map(str::to_owned).collect(),
            last_rotation: annotation(LAST_ROTATION).and_then(|text| serde_json::from_str(text).ok()),
            awaits_restore: annotation(AWAITS_RESTORE).is_some(),
        }
    }

    pub fn write(&self, metadata: &mut ObjectMeta) {
        let annotations = metadata.annotations.get_or_insert_default();
        for (key, value) in [
            (HISTORY, self.has_rotated().then(|| self.history.join(","))),
            (LAST_ROTATION, self.last_rotation.as_ref().map(|ended| serde_json::json!(ended).to_string())),
            (AWAITS_RESTORE, self.awaits_restore.then(String::new)),
        ] {
            match value {
                Some(value) => annotations.insert(key.to_owned(), value),
                None => annotations.remove(key),
            };
        }
        metadata.annotations.take_if(|annotations| annotations.is_empty());
    }

    pub fn has_rotated(&self) -> bool {
        !self.history.is_empty()
    }

    pub fn remember(&mut self, ca_hash: String) {
        if !self.history.contains(&ca_hash) {
            self.history.push(ca_hash);
        }
    }
}

pub fn rotation_secret(cluster: &str) -> String {
    format!("{cluster}{ROTATION_SUFFIX}")
}

pub fn is_ca_hash(text: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_hexdigit() && !c.is_ascii_uppercase();
    text.strip_prefix("sha256:").is_some_and(|digits| digits.len() == 64 && digits.chars().all(is_digit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_read_as_it_was_written_and_leaves_nothing_behind() {
        let mut lineage = Lineage { awaits_restore: true, ..Lineage::default() };
        lineage.last_rotation = Some(Ended { name: "a".into(), outcome: Outcome::Undone });
        for digit in ["b", "a", "b"] {
            lineage.remember(format!("sha256:{}", digit.repeat(64)));
        }
        let mut metadata = ObjectMeta::default();
        lineage.write(&mut metadata);
        assert_eq!(Lineage::of(&metadata), lineage);
        assert!(lineage.history.len() == 2 && lineage.history[0].ends_with('b'));

        metadata.annotations.as_mut().unwrap().insert(HISTORY.into(), "sha256:../other".into());
        assert!(!Lineage::of(&metadata).has_rotated());
        Lineage::default().write(&mut metadata);
        assert_eq!(metadata, ObjectMeta::default());
    }
}
