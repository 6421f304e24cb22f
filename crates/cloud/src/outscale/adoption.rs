//! A Service as a guest on a load balancer that was not made for it.
//!
//! Listeners and members carry no tags, so the load balancer's own tags record, before each change, which ports are a
//! guest's and which members it came with.

use std::collections::BTreeSet;

use serde_json::json;

use super::Outscale;
use super::elb::record_key;
use super::model::{Listener, LoadBalancer, Tags, Vm};
use crate::Result;
use crate::names::label;

/// A tag's value has 255 characters.
const IDS_IN_A_TAG: usize = 12;

impl Outscale {
    fn guest_prefix(&self) -> String {
        format!("capstan.cluster.x-k8s.io/guest/{}/", self.id)
    }

    fn members_prefix(&self) -> String {
        format!("capstan.cluster.x-k8s.io/members/{}/", self.id)
    }

    /// The UIDs of the cluster's Services that are guests here.
    pub(super) fn guests(&self, balancer: &LoadBalancer) -> Vec<String> {
        let prefix = self.guest_prefix();
        balancer.tags.0.keys().filter_map(|key| Some(key.strip_prefix(&prefix)?.to_owned())).collect()
    }

    pub(super) fn guest_ports(&self, balancer: &LoadBalancer, uid: &str) -> BTreeSet<u16> {
        let record = balancer.tags.get(&format!("{}{uid}", self.guest_prefix())).unwrap_or_default();
        record.split(' ').filter_map(|port| port.parse().ok()).collect()
    }

    /// Whether a guest may unlink a VM: one of the cluster's, which the load balancer does not have for its own sake.
    pub(super) fn is_guests_member(&self, balancer: &LoadBalancer, vms: &[Vm], id: &str) -> bool {
        let prefix = self.members_prefix();
        let mut records = balancer.tags.0.iter().filter(|(key, _)| key.starts_with(&prefix));
        let came_with = records.any(|(_, ids)| ids.split(' ').any(|member| member == id));
        let serves_api = |vm: &Vm| balancer.id == self.endpoint_name() && vm.tags.has(label::CONTROL_PLANE);
        !came_with && vms.iter().any(|vm| vm.id == id && !serves_api(vm))
    }

    /// Makes the guest's listeners those that are `wanted`, none of which may be on another's port.
    pub(super) async fn sync_guest(&self, balancer: &mut LoadBalancer, uid: &str, wanted: &[Listener]) -> Result<()> {
        let (key, old) = (format!("{}{uid}", self.guest_prefix()), self.guest_ports(balancer, uid));
        let new: BTreeSet<_> = wanted.iter().map(|listener| listener.load_balancer_port).collect();
        let record = |ports: &BTreeSet<u16>| {
            Tags::default().with(&key, Vec::from_iter(ports.iter().map(u16::to_string)).join(" "))
        };
        if !balancer.tags.has(&key) || !new.is_subset(&old) {
            let mut tags = record(&(&old | &new));
            let is_first = self.guests(balancer).is_empty();
            for (index, ids) in balancer.backend_vm_ids.chunks(IDS_IN_A_TAG).enumerate().filter(|_| is_first) {
                tags = tags.with(format!("{}{index}", self.members_prefix()), ids.join(" "));
            }
            self.tag_balancer(&balancer.id, tags.clone()).await?;
            balancer.tags.0.extend(tags.0);
        }
        self.sync_listeners(balancer, wanted, |port| old.contains(&port)).await?;
        if !old.is_subset(&new) {
            self.tag_balancer(&balancer.id, record(&new)).await?;
        }
        Ok(())
    }

    /// Leaves the load balancer as it was before the guest came.
    pub(super) async fn remove_guest(&self, balancer: &LoadBalancer, uid: &str, group: Option<&str>) -> Result<()> {
        let ports = self.guest_ports(balancer, uid);
        let ours = balancer.listeners.iter().filter(|listener| ports.contains(&listener.load_balancer_port));
        let node_ports = ours.map(|listener| listener.backend_port).collect();
        self.sync_connections(balancer, uid, &node_ports, &BTreeSet::new(), None).await?;
        self.sync_listeners(balancer, &[], |port| ports.contains(&port)).await?;
        self.sync_groups(balancer, &[], |id| Some(id) == group).await?;
        let mut keys = vec![format!("{}{uid}", self.guest_prefix()), record_key(uid)];
        if self.guests(balancer) == [uid] {
            let vms = self.node_vms().await?;
            self.sync_members(balancer, &[], |id| self.is_guests_member(balancer, &vms, id)).await?;
            keys.extend(balancer.tags.0.keys().filter(|key| key.starts_with(&self.members_prefix())).cloned());
        }
        let tags: Vec<_> = keys.iter().map(|key| json!({"Key": key})).collect();
        self.client.remove("DeleteLoadBalancerTags", json!({"LoadBalancerNames": [balancer.id], "Tags": tags})).await
    }
}
