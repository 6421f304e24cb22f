//! The proxy protocol and connection time-outs, which only the ELB-compatible API can set.
//!
//! The main API does not show them either, so a tag records what was set. The second API is then called only when a
//! Service's annotations change.

use std::collections::BTreeSet;

use serde_json::json;

use super::Outscale;
use super::model::{LoadBalancer, Tags};
use crate::names::digest;
use crate::{ErrorKind, Result};

/// The name that the vendor's controller gives it.
const POLICY: &str = "k8s-proxyprotocol-enabled";
const DEFAULTS: [(&str, &str); 3] = [
    ("ConnectionSettings.IdleTimeout", "60"),
    ("ConnectionDraining.Enabled", "false"),
    ("ConnectionDraining.Timeout", "300"),
];

pub fn record_key(uid: &str) -> String {
    format!("capstan.cluster.x-k8s.io/connections/{uid}")
}

impl Outscale {
    /// `ports` are all of the Service's node ports. `attributes` is `None` where they are not the Service's to set.
    pub(super) async fn sync_connections(
        &self,
        balancer: &LoadBalancer,
        uid: &str,
        ports: &BTreeSet<u16>,
        proxied: &BTreeSet<u16>,
        attributes: Option<&[(&str, String)]>,
    ) -> Result<()> {
        let (key, name) = (record_key(uid), &balancer.id);
        let is_default = proxied.is_empty() && attributes.is_none_or(<[_]>::is_empty);
        let record = format!("{:.16}", digest(&json!([ports, proxied, attributes]).to_string()));
        if balancer.tags.get(&key).map_or(is_default, |applied| applied == record) {
            return Ok(());
        }
        if !self.client.has_elb() {
            let problem = "the proxy protocol and connection time-outs need `lbu-url` in a Secret that has `url`";
            return Err(ErrorKind::Unsupported.with(problem));
        }
        // First, so that half a change is noticed even if the annotations are then taken back.
        self.tag_balancer(name, Tags::default().with(&key, "changing")).await?;
        if !proxied.is_empty() {
            let policy = [
                ("PolicyName", POLICY),
                ("PolicyTypeName", "ProxyProtocolPolicyType"),
                ("PolicyAttributes.member.1.AttributeName", "ProxyProtocol"),
                ("PolicyAttributes.member.1.AttributeValue", "true"),
            ];
            let outcome = self.client.elb("CreateLoadBalancerPolicy", name, &policy).await;
            outcome.or_else(|error| if error.has_code("DuplicatePolicyName") { Ok(()) } else { Err(error) })?;
        }
        for port in ports {
            let policies = if proxied.contains(port) { ("PolicyNames.member.1", POLICY) } else { ("PolicyNames", "") };
            let fields = [("InstancePort", &*port.to_string()), policies];
            self.client.elb("SetLoadBalancerPoliciesForBackendServer", name, &fields).await?;
        }
        if let Some(attributes) = attributes {
            let value = |key| attributes.iter().find(|(given, _)| *given == key).map(|(_, value)| value.as_str());
            let fields =
                DEFAULTS.map(|(key, default)| (format!("LoadBalancerAttributes.{key}"), value(key).unwrap_or(default)));
            let fields = fields.each_ref().map(|(key, value)| (key.as_str(), *value));
            self.client.elb("ModifyLoadBalancerAttributes", name, &fields).await?;
        }
        self.tag_balancer(name, Tags::default().with(key, record)).await
    }

    pub(super) async fn tag_balancer(&self, name: &str, tags: Tags) -> Result<()> {
        self.client.call("CreateLoadBalancerTags", json!({"LoadBalancerNames": [name], "Tags": tags})).await.map(drop)
    }
}
