//! How resources say whose they are. Changing a name or tag here would orphan users' resources.

use serde_json::{Value, json};

use super::Outscale;
use super::model::{Resource, Tags};
use crate::Result;
use crate::names::label;

/// What a resource is to its cluster, such as `net` or `nat-eu-west-2a`.
pub const PURPOSE: &str = "capstan.cluster.x-k8s.io/purpose";
/// The vendor's cloud-controller-manager finds a cluster's resources by these, so it can stand in for ours.
pub const VENDOR_CLUSTER: &str = "OscK8sClusterID/";
pub const VENDOR_ROLE: &str = "OscK8sRole/";
pub const VENDOR_MAIN_GROUP: &str = "OscK8sMainSG/";
/// Makes the cloud link this public IP whenever the VM starts.
pub const AUTO_ATTACH: &str = "osc.fcu.eip.auto-attach";
/// On a Net, makes security groups filter within a subnet too.
pub const LAN_GROUPS: &str = "osc.fcu.enable_lan_security_groups";
/// On the bastion: a digest of the settings that it was made from.
pub const SETTINGS: &str = "capstan.cluster.x-k8s.io/settings";
/// A VM gets its first tags from its user data, where only plain words are known to work. These stand in for the
/// tags by which it must be found, until it has those.
const STAND_INS: [(&str, &str); 3] =
    [(label::CLUSTER_ID, "capstancluster"), (PURPOSE, "capstanpurpose"), (SETTINGS, "capstansettings")];

fn stand_in(key: &str) -> Option<&'static str> {
    STAND_INS.into_iter().find(|(proper, _)| *proper == key).map(|(_, stand_in)| stand_in)
}

/// Finds what has this tag or its stand-in: several tags in a filter mean any.
pub fn filter(key: &str, value: &str) -> Value {
    let keys = [key].into_iter().chain(stand_in(key));
    json!({"Tags": Vec::from_iter(keys.map(|key| format!("{key}={value}")))})
}

impl Tags {
    /// A tag's value, or else its stand-in's.
    pub fn mark(&self, key: &str) -> Option<&str> {
        self.get(key).or_else(|| self.get(stand_in(key)?))
    }

    /// Those that a VM needs from its first moment, as its user data gives them.
    pub fn at_launch(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|(key, value)| {
            let key = if key.starts_with("osc.fcu.") { key.as_str() } else { stand_in(key)? };
            Some((key, value.as_str()))
        })
    }

    pub fn roles(&self) -> impl Iterator<Item = &str> {
        self.0.keys().filter_map(|key| key.strip_prefix(VENDOR_ROLE))
    }

    pub fn with_role(self, role: &str) -> Self {
        self.with(format!("{VENDOR_ROLE}{role}"), "")
    }

    pub fn has_role(&self, role: &str) -> bool {
        self.has(&format!("{VENDOR_ROLE}{role}"))
    }
}

impl Outscale {
    pub(super) fn tags_for(&self, purpose: &str) -> Tags {
        let name = format!("{}-{purpose:.200}", self.id);
        Tags::default().with(label::CLUSTER_ID, &self.id).with(PURPOSE, purpose).with("Name", name)
    }

    pub(super) fn vendor_tag(&self) -> String {
        format!("{VENDOR_CLUSTER}{}", self.id)
    }

    pub(super) fn owns(&self, resource: &impl Resource) -> bool {
        resource.tags().mark(label::CLUSTER_ID) == Some(&self.id)
    }

    pub(super) fn is_another_clusters(&self, resource: &impl Resource) -> bool {
        resource.tags().has(label::CLUSTER_ID) && !self.owns(resource)
    }

    pub(super) fn serves(&self, resource: &impl Resource, purpose: &str) -> bool {
        self.owns(resource) && resource.tags().mark(PURPOSE) == Some(purpose)
    }

    pub(super) fn own_filter(&self) -> Value {
        filter(label::CLUSTER_ID, &self.id)
    }

    /// The cluster's resources of a kind.
    pub(super) async fn owned<T: Resource>(&self) -> Result<Vec<T>> {
        let mut found = self.client.list::<T>(self.own_filter()).await?;
        found.retain(|resource| self.owns(resource));
        Ok(found)
    }

    pub(super) async fn in_net<T: Resource>(&self, net: &str) -> Result<Vec<T>> {
        self.client.list(json!({"NetIds": [net]})).await
    }

    /// Adds whichever of `tags` the resource lacks. Its name is the user's to change.
    pub(super) async fn ensure_tags(&self, resource: &impl Resource, mut tags: Tags) -> Result<()> {
        tags.0.retain(|key, value| resource.tags().get(key).is_none_or(|old| old != value && key != "Name"));
        if !tags.is_empty() {
            self.client.call("CreateTags", json!({"ResourceIds": [resource.id()], "Tags": tags})).await?;
        }
        Ok(())
    }
}
