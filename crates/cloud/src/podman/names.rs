//! What things are called on the host. Everything derives from the cluster's ID, so it can always be found again.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::json;

use super::client::escape;

pub mod label {
    pub use crate::names::label::*;
    /// Podman reports no address for a container that is stopped.
    pub const ADDRESS: &str = "capstan.cluster.x-k8s.io/address";
    /// On the volume that reserves the endpoint's address in a network of the user's.
    pub const ENDPOINT: &str = "capstan.cluster.x-k8s.io/endpoint";
}

pub const PROVIDER_ID_PREFIX: &str = "podman:///";

pub type Labels = BTreeMap<String, String>;

pub struct Names {
    cluster_id: String,
    network: String,
}

impl Names {
    pub fn new(cluster_id: &str, existing_network: Option<&str>) -> Self {
        let network = existing_network.map_or_else(|| format!("capstan-{cluster_id}"), String::from);
        Self { cluster_id: cluster_id.to_owned(), network }
    }

    pub fn network(&self) -> &str {
        &self.network
    }

    pub fn balancer(&self) -> String {
        format!("capstan-{}-lb", self.cluster_id)
    }

    pub fn service_balancer(&self, service_uid: &str) -> String {
        format!("{}-{:.12}", self.balancer(), crate::names::digest(service_uid))
    }

    /// A container and host name.
    pub fn machine(&self, machine: &str) -> String {
        crate::names::host_name(&self.cluster_id, machine)
    }

    /// The volume for one of a machine's directories. Clusters that share a network contend for the same names.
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
        filter("label", &format!("{}={}", label::CLUSTER_ID, self.cluster_id))
    }
}

pub fn filter(key: &str, value: &str) -> String {
    format!("filters={}", escape(&json!({key: [value]}).to_string()))
}

/// The container that a provider ID names.
pub fn container_of(provider_id: &str) -> Option<&str> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    let name = provider_id.strip_prefix(PROVIDER_ID_PREFIX)?;
    (name.starts_with(char::is_alphanumeric) && name.chars().all(is_allowed)).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machines_name_never_changes_between_releases() {
        assert_eq!(Names::new("prod-1", None).machine("cp.a"), "cp-a-6a1453");
    }

    #[test]
    fn a_provider_id_names_one_container_and_nothing_else() {
        assert_eq!(container_of("podman:///a-1"), Some("a-1"));
        for id in ["docker:////a", "podman:///", "podman:///../info", "podman:///a/logs", "podman:///a?b"] {
            assert_eq!(container_of(id), None, "{id}");
        }
    }

    #[test]
    fn machine_names_are_distinct_host_names() {
        let long = "a".repeat(200);
        let names = [("a", long.clone()), ("b", long.clone()), ("a", long + "b")];
        let names = names.map(|(id, machine)| Names::new(id, None).machine(&machine));
        assert!(names.iter().all(|name| name.len() == 63));
        assert_eq!(std::collections::BTreeSet::from(names).len(), 3);
    }
}
