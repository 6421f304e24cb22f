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

impl Tags {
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
        resource.tags().get(label::CLUSTER_ID) == Some(&self.id)
    }

    pub(super) fn is_another_clusters(&self, resource: &impl Resource) -> bool {
        resource.tags().has(label::CLUSTER_ID) && !self.owns(resource)
    }

    pub(super) fn serves(&self, resource: &impl Resource, purpose: &str) -> bool {
        self.owns(resource) && resource.tags().get(PURPOSE) == Some(purpose)
    }

    pub(super) fn own_filter(&self) -> Value {
        json!({"Tags": [format!("{}={}", label::CLUSTER_ID, self.id)]})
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
