//! How the cluster's resources are known again. Changing any of this would orphan users' resources.
//!
//! CloudStack takes no tags at creation. So whatever has a free-text field gets the cluster's ID in it from the
//! start, and a tag afterwards, which survives a rename. What has none is announced first, in a tag on its parent.

use super::CloudStack;
use super::call::Call;
use super::model::{Named, Network, Tags, Vm};
use crate::Result;
use crate::names::{self, label};

const PREFIX: &str = "capstan.cluster.x-k8s.io";

/// Who in the cluster needs an address or a rule: this, or else a Service's UID.
pub const CLUSTER: &str = "cluster";

/// Something that takes tags.
#[derive(Clone, Copy)]
pub struct Holder<'a> {
    pub kind: &'static str,
    pub id: &'a str,
    pub tags: &'a Tags,
}

pub struct Marks {
    pub cluster_id: String,
}

impl Marks {
    /// The name of the cluster's networks, VPCs and access lists.
    pub fn name(&self) -> String {
        format!("capstan-{}", self.cluster_id)
    }

    pub fn description(&self) -> String {
        format!("Made by Capstan for the cluster {}", self.cluster_id)
    }

    /// CloudStack wants a letter first. No machine has an underscore in its name, so the hash stays distinct.
    pub fn host_name(&self, machine: &str) -> String {
        match machine.starts_with(|c: char| c.is_ascii_alphabetic()) {
            true => names::host_name(&self.cluster_id, machine),
            false => names::host_name(&self.cluster_id, &format!("m_{machine}")),
        }
    }

    /// The host name for the VM that follows this many failed ones, which keep theirs until they are expunged.
    pub fn host_name_after(&self, machine: &str, failures: usize) -> String {
        match failures {
            0 => self.host_name(machine),
            _ => self.host_name(&format!("{machine}_{}", failures + 1)),
        }
    }

    pub fn display_name(&self, host_name: &str) -> String {
        format!("{host_name} ({})", self.name())
    }

    pub fn listener_description(&self, owner: &str) -> String {
        format!("{}/{owner}", self.name())
    }

    pub fn listener_owner<'a>(&self, description: &'a str) -> Option<&'a str> {
        description.strip_prefix(&self.listener_description(""))
    }

    /// What the keys of the cluster's notes on `subject` begin with.
    pub fn notes(&self, subject: &str) -> String {
        format!("{}{}/", Self::anyones_notes(subject), self.cluster_id)
    }

    pub fn anyones_notes(subject: &str) -> String {
        format!("{PREFIX}/{subject}/")
    }

    pub fn tag(&self) -> (&str, &str) {
        (label::CLUSTER_ID, &self.cluster_id)
    }

    pub fn is_tagged(&self, tags: &Tags) -> bool {
        tags.get(label::CLUSTER_ID) == Some(&self.cluster_id)
    }

    pub fn describes(&self, named: &Named) -> bool {
        named.displaytext == self.description()
    }

    pub fn owns_network(&self, network: &Network) -> bool {
        self.is_tagged(&network.tags) || self.describes(&network.named) && network.named.name == self.name()
    }

    pub fn owns_vm(&self, vm: &Vm) -> bool {
        self.is_tagged(&vm.tags) || vm.displayname == self.display_name(&vm.name)
    }
}

impl Network {
    pub fn holder(&self) -> Holder<'_> {
        Holder { kind: "Network", id: self.id(), tags: &self.tags }
    }
}

impl super::model::Address {
    pub fn holder(&self) -> Holder<'_> {
        Holder { kind: "PublicIpAddress", id: &self.id, tags: &self.tags }
    }
}

impl Vm {
    pub fn holder(&self) -> Holder<'_> {
        Holder { kind: "UserVm", id: &self.id, tags: &self.tags }
    }
}

impl CloudStack {
    /// Adds those of `tags` whose keys are missing: CloudStack refuses a key twice.
    pub(super) async fn tag(&self, holder: Holder<'_>, tags: &[(&str, &str)]) -> Result<()> {
        let missing: Vec<_> = tags.iter().copied().filter(|(key, _)| holder.tags.get(key).is_none()).collect();
        self.retag("createTags", holder, missing).await
    }

    pub(super) async fn untag(&self, holder: Holder<'_>, keys: &[&str]) -> Result<()> {
        self.retag("deleteTags", holder, holder.tags.iter().filter(|(key, _)| keys.contains(key)).collect()).await
    }

    /// With no tags named, `deleteTags` would remove them all.
    pub(super) async fn retag(&self, command: &'static str, holder: Holder<'_>, tags: Vec<(&str, &str)>) -> Result<()> {
        if tags.is_empty() {
            return Ok(());
        }
        let call = Call::new(command).with("resourcetype", holder.kind).with("resourceids", holder.id).with_tags(tags);
        self.client.run(call).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_never_change_between_releases() {
        let marks = Marks { cluster_id: "prod-1".into() };
        assert_eq!(marks.display_name(&marks.host_name("cp.a")), "cp-a-6a1453 (capstan-prod-1)");
        assert_eq!(marks.description(), "Made by Capstan for the cluster prod-1");
        assert_eq!(marks.notes("rule"), "capstan.cluster.x-k8s.io/rule/prod-1/");
        assert_eq!(marks.listener_owner("capstan-prod-1/cluster"), Some(CLUSTER));
        assert_eq!(marks.listener_owner("capstan-prod-12/cluster"), None);
    }

    #[test]
    fn a_host_name_begins_with_a_letter() {
        let marks = Marks { cluster_id: "a".into() };
        assert!(marks.host_name("1").starts_with("m-1-"));
        assert_ne!(marks.host_name("1"), marks.host_name("m-1"));
    }
}
