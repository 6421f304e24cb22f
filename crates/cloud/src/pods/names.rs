//! What things are called in the host cluster. Everything derives from the cluster's ID, so it can be found again.

use std::collections::BTreeMap;

use capstan_api::meta::{Meta, is_dns_subdomain};
use serde::de::DeserializeOwned;

use super::Pods;
use crate::names::{digest, host_name};
use crate::{ErrorKind, Result};

pub mod label {
    pub use crate::names::label::*;
    /// The name of the pod that an object belongs to. A machine's own name can be too long for a label.
    pub const INSTANCE: &str = "capstan.cluster.x-k8s.io/instance";
}

const SCHEME: &str = "pods:///";

pub type Labels = BTreeMap<String, String>;

pub struct Names {
    cluster_id: String,
}

impl Names {
    pub fn new(cluster_id: &str) -> Self {
        Self { cluster_id: cluster_id.to_owned() }
    }

    pub fn endpoint(&self) -> String {
        format!("capstan-{}-api", self.cluster_id)
    }

    pub fn balancer(&self, service_uid: &str) -> String {
        format!("capstan-{}-{:.12}", self.cluster_id, digest(service_uid))
    }

    /// The name of a machine's pod, of its Secret and of its Node.
    pub fn machine(&self, machine: &str) -> String {
        host_name(&self.cluster_id, machine)
    }

    /// The cluster's label, and `more`.
    pub fn labels(&self, more: &[(&str, &str)]) -> Labels {
        let all = more.iter().copied().chain([(label::CLUSTER_ID, self.cluster_id.as_str())]);
        all.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    pub fn selector(&self) -> String {
        format!("{}={}", label::CLUSTER_ID, self.cluster_id)
    }

    pub fn machine_selector(&self, machine: &str) -> String {
        format!("{},{}={}", self.selector(), label::INSTANCE, self.machine(machine))
    }
}

impl Pods {
    /// An error if the object is not this cluster's.
    pub(super) async fn own<K: Meta + DeserializeOwned>(&self, kind: &str, name: &str) -> Result<Option<K>> {
        match self.host.find::<K>(kind, name).await? {
            Some(object) if object.label(label::CLUSTER_ID) != Some(&self.names.cluster_id) => {
                Err(ErrorKind::NameTaken.with(format!("the host cluster's {kind}/{name} is not this cluster's")))
            }
            found => Ok(found),
        }
    }
}

pub fn claim(pod: &str, volume: &str) -> String {
    format!("{pod}-{volume}")
}

pub fn provider_id(namespace: &str, pod: &str) -> String {
    format!("{SCHEME}{namespace}/{pod}")
}

/// The namespace and the pod.
pub fn split_provider_id(id: &str) -> Option<(&str, &str)> {
    let parts = id.strip_prefix(SCHEME)?.split_once('/');
    parts.filter(|(namespace, pod)| is_dns_subdomain(namespace) && is_dns_subdomain(pod))
}

#[cfg(test)]
mod tests {
    use capstan_api::infrastructure::CLUSTER_ID_LIMIT;

    use super::*;

    #[test]
    fn the_longest_cluster_id_still_gives_valid_service_names() {
        let names = Names::new(&"a".repeat(CLUSTER_ID_LIMIT));
        assert!(names.endpoint().len() <= 63 && names.balancer("any text").len() <= 63);
    }

    #[test]
    fn a_provider_id_names_one_pod_and_nothing_else() {
        assert_eq!(split_provider_id(&provider_id("team", "a-1")), Some(("team", "a-1")));
        for id in ["podman:///a", "pods:///a", "pods:///a/", "pods:///a/b/log", "pods:///a/..", "pods:///a/b?c"] {
            assert_eq!(split_provider_id(id), None, "{id}");
        }
    }
}
