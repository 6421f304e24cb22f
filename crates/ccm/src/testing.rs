//! The objects that plans are tested on.

use std::sync::Arc;

use capstan_cloud::Instance;
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

/// `a` at 10.89.0.3 and 192.0.2.3, and `b` at 10.89.0.4 and 192.0.2.4.
pub fn instances() -> Vec<Instance> {
    let instance = |(name, host): (&str, u8)| Instance {
        machine: name.into(),
        provider_id: format!("cloud:///{name}"),
        hostname: name.into(),
        internal_ip: Some([10, 89, 0, host].into()),
        external_ips: vec![[192, 0, 2, host].into()],
        ..Instance::default()
    };
    [("a", 3), ("b", 4)].map(instance).into()
}

/// A cloud with two spellings of its provider IDs.
pub fn parse(id: &str) -> Option<String> {
    id.strip_prefix("cloud:///").or(id.strip_prefix("old-cloud://")).map(|name| format!("cloud:///{name}"))
}

pub fn node(name: &str, mut fields: Value) -> Arc<Node> {
    fields["metadata"]["name"] = json!(name);
    fields["metadata"]["uid"] = json!(format!("uid-{name}"));
    Arc::new(serde_json::from_value(fields).unwrap())
}
