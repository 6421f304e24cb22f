//! Names and tags that every backend derives from the cluster's ID. Changing one would orphan users' resources.

use aws_lc_rs::digest::SHA256;

pub mod label {
    pub const CLUSTER_ID: &str = "capstan.cluster.x-k8s.io/cluster-id";
    pub const MACHINE: &str = "capstan.cluster.x-k8s.io/machine";
    pub const CONTROL_PLANE: &str = "capstan.cluster.x-k8s.io/control-plane";
    pub const FAILURE_DOMAIN: &str = "capstan.cluster.x-k8s.io/failure-domain";
    pub const SERVICE_UID: &str = "capstan.cluster.x-k8s.io/service-uid";
}

/// Begins the annotations that a Service can give the backends which have no vendor's.
pub const SERVICE_ANNOTATIONS: &str = "load-balancer.capstan.cluster.x-k8s.io/";

/// An instance's name, which is a valid host name. The hash keeps apart machines of one name in different namespaces.
pub fn host_name(cluster_id: &str, machine: &str) -> String {
    let readable = machine.chars().take(56).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' });
    format!("{}-{:.6}", readable.collect::<String>(), digest(&format!("{cluster_id}/{machine}")))
}

/// SHA-256, in 64 hexadecimal digits.
pub fn digest(text: &str) -> String {
    aws_lc_rs::digest::digest(&SHA256, text.as_bytes()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
