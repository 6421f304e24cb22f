//! What things are called on the host. Everything derives from the cluster's ID, so it can always be found again.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::json;

use super::client::escape;

pub mod label {
    pub const CLUSTER_ID: &str = "capstan.cluster.x-k8s.io/cluster-id";
    pub const MACHINE: &str = "capstan.cluster.x-k8s.io/machine";
    pub const CONTROL_PLANE: &str = "capstan.cluster.x-k8s.io/control-plane";
    pub const FAILURE_DOMAIN: &str = "capstan.cluster.x-k8s.io/failure-domain";
    /// Podman reports no address for a container that is stopped.
    pub const ADDRESS: &str = "capstan.cluster.x-k8s.io/address";
}

pub type Labels = BTreeMap<String, String>;

pub struct Names {
    cluster_id: String,
}

impl Names {
    pub fn new(cluster_id: &str) -> Self {
        Self { cluster_id: cluster_id.to_owned() }
    }

    pub fn network(&self) -> String {
        format!("capstan-{}", self.cluster_id)
    }

    pub fn balancer(&self) -> String {
        format!("{}-lb", self.network())
    }

    /// A container and host name. The hash keeps apart machines of one name in different namespaces.
    pub fn machine(&self, machine: &str) -> String {
        let readable = machine.chars().take(56).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' });
        format!("{}-{:06x}", readable.collect::<String>(), self.hash(machine) >> 8)
    }

    /// The volume for one of a machine's directories.
    pub fn volume(&self, address: Ipv4Addr, directory: &str) -> String {
        format!("{}-{address}-{}", self.network(), directory.rsplit('/').next().unwrap_or_default())
    }

    pub fn hash(&self, machine: &str) -> u32 {
        let hash = digest(&SHA256, format!("{}/{machine}", self.cluster_id).as_bytes());
        hash.as_ref().first_chunk().copied().map_or(0, u32::from_be_bytes)
    }

    /// The cluster's label, and `more`.
    pub fn labels(&self, more: &[(&str, &str)]) -> Labels {
        let all = more.iter().copied().chain([(label::CLUSTER_ID, self.cluster_id.as_str())]);
        all.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    pub fn owns(&self, labels: &Labels) -> bool {
        labels.get(label::CLUSTER_ID) == Some(&self.cluster_id)
    }

    /// The query that narrows a list to this cluster.
    pub fn filter(&self) -> String {
        let filters = json!({"label": [format!("{}={}", label::CLUSTER_ID, self.cluster_id)]});
        format!("filters={}", escape(&filters.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machines_name_never_changes_between_releases() {
        assert_eq!(Names::new("prod-1").machine("cp.a"), "cp-a-6a1453");
    }

    #[test]
    fn machine_names_are_distinct_host_names() {
        let long = "a".repeat(200);
        let names = [("a", long.clone()), ("b", long.clone()), ("a", long + "b")];
        let names = names.map(|(id, machine)| Names::new(id).machine(&machine));
        assert!(names.iter().all(|name| name.len() == 63));
        assert_eq!(std::collections::BTreeSet::from(names).len(), 3);
    }
}
