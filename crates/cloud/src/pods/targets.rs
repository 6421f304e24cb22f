//! A Service of the host's, and the pods behind it. Each Service selects a label of its own, so that it never sends
//! traffic to whoever gets a dead pod's address.

use std::collections::{BTreeMap, BTreeSet};

use capstan_api::infrastructure::{HostServiceType, Protocol};
use capstan_api::meta::Meta;
use k8s_openapi::api::core::v1::{Pod, Service};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::Pods;
use super::host::{PODS, SERVICES, is_absent};
use super::names::Labels;
use crate::{Ingress, Result, ServicePort};

/// The keys of the annotations that the spec gave, so that one which leaves the spec leaves the Service too.
const GIVEN_ANNOTATIONS: &str = "capstan.cluster.x-k8s.io/given-annotations";

pub struct HostService<'a> {
    pub name: String,
    pub labels: Labels,
    pub annotations: Option<&'a BTreeMap<String, String>>,
    pub type_: HostServiceType,
    /// Each leads to its `node_port` on the pods.
    pub ports: &'a [ServicePort],
    pub source_ranges: Vec<String>,
    pub client_affinity: bool,
}

impl HostService<'_> {
    pub fn manifest(&self) -> Value {
        let ports = self.ports.iter().map(|ServicePort { protocol, port, node_port }| {
            let name = format!("{}-{port}", Protocol::name(*protocol));
            json!({"name": name, "protocol": protocol, "port": port, "targetPort": node_port})
        });
        let mut annotations = self.annotations.cloned().unwrap_or_default();
        let keys = Vec::from_iter(annotations.keys().map(String::as_str)).join(",");
        annotations.extend((!keys.is_empty()).then(|| (GIVEN_ANNOTATIONS.to_owned(), keys)));
        json!({
            "metadata": {"name": self.name, "labels": self.labels, "annotations": annotations},
            "spec": {
                "type": self.type_,
                "selector": {target_label(&self.name): "true"},
                "ports": Vec::from_iter(ports),
                "sessionAffinity": if self.client_affinity { "ClientIP" } else { "None" },
                "loadBalancerSourceRanges": (!self.source_ranges.is_empty()).then_some(&self.source_ranges),
            },
        })
    }

    /// The merge patch that makes `live` as wanted, if it is not. What the host has added stays.
    fn repair(&self, live: &Service) -> Option<Value> {
        let (mut patch, mut seen) = (self.manifest(), json!(live));
        for port in seen["spec"]["ports"].as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
            port.remove("nodePort");
        }
        let selected = live.spec.iter().flat_map(|spec| spec.selector.iter().flat_map(BTreeMap::keys));
        let given = live.annotation(GIVEN_ANNOTATIONS).into_iter();
        let given = given.flat_map(|keys| keys.split(',').chain([GIVEN_ANNOTATIONS]));
        remove_unless_set(&mut patch["spec"]["selector"], selected.map(String::as_str));
        remove_unless_set(&mut patch["metadata"]["annotations"], given);
        changes(&patch, &seen).then_some(patch)
    }
}

fn remove_unless_set<'a>(patch: &mut Value, keys: impl Iterator<Item = &'a str>) {
    let Some(entries) = patch.as_object_mut() else { return };
    for key in keys {
        entries.entry(key).or_insert(Value::Null);
    }
}

fn changes(patch: &Value, live: &Value) -> bool {
    match patch.as_object() {
        Some(fields) => fields.iter().any(|(key, value)| changes(value, &live[key])),
        None => patch != live,
    }
}

fn target_label(service: &str) -> String {
    format!("target.capstan.cluster.x-k8s.io/{service}")
}

pub fn is_target(pod: &Pod, service: &str) -> bool {
    pod.label(&target_label(service)) == Some("true")
}

/// Where the Service is reached. Empty until the host has given it an address.
pub fn ingress(service: &Service) -> Vec<Ingress> {
    let spec = service.spec.clone().unwrap_or_default();
    if spec.type_.as_deref() != Some("LoadBalancer") {
        return Vec::from_iter(spec.cluster_ip.and_then(|address| address.parse().ok()).map(Ingress::Address));
    }
    let points = service.status.clone().and_then(|status| status.load_balancer?.ingress);
    let points = points.into_iter().flatten().filter_map(|point| match point.ip.and_then(|ip| ip.parse().ok()) {
        Some(address) if point.ip_mode.as_deref() == Some("Proxy") => Some(Ingress::ProxiedAddress(address)),
        Some(address) => Some(Ingress::Address(address)),
        None => point.hostname.map(Ingress::Hostname),
    });
    points.collect()
}

impl Pods {
    /// Creates the Service, or repairs the `live` one.
    pub(super) async fn apply(&self, wanted: &HostService<'_>, live: Option<Service>) -> Result<Service> {
        let Some(live) = live else { return self.host.create(SERVICES, &wanted.manifest()).await };
        match wanted.repair(&live) {
            Some(patch) => self.host.patch(SERVICES, &live.metadata, patch).await,
            None => Ok(live),
        }
    }

    /// Puts just the `wanted` of the `pods` behind a Service. Newcomers go first.
    pub(super) async fn set_targets(&self, service: &str, pods: &[Pod], wanted: &BTreeSet<&str>) -> Result<()> {
        for joins in [true, false] {
            for pod in
                pods.iter().filter(|pod| wanted.contains(pod.name()) == joins && is_target(pod, service) != joins)
            {
                let patch = json!({"metadata": {"labels": {target_label(service): joins.then_some("true")}}});
                match self.host.patch::<IgnoredAny>(PODS, &pod.metadata, patch).await {
                    Err(error) if !is_absent(&error, PODS) => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wanted(annotations: Option<&BTreeMap<String, String>>) -> HostService<'_> {
        HostService {
            name: "a".into(),
            labels: Labels::new(),
            annotations,
            type_: HostServiceType::LoadBalancer,
            ports: &[ServicePort { protocol: Protocol::Tcp, port: 80, node_port: 30080 }],
            source_ranges: Vec::new(),
            client_affinity: false,
        }
    }

    #[test]
    fn a_repair_removes_what_is_not_wanted_and_leaves_what_the_host_added() {
        let annotations = BTreeMap::from([("size".to_owned(), "big".to_owned())]);
        let mut live = wanted(Some(&annotations)).manifest();
        live["spec"]["ports"][0]["nodePort"] = json!(31000);
        live["metadata"]["annotations"]["hosts"] = json!("own");
        let service = |live: &Value| serde_json::from_value(live.clone()).unwrap();
        assert_eq!(wanted(Some(&annotations)).repair(&service(&live)), None);

        live["spec"]["selector"]["stray"] = json!("true");
        let patch = wanted(None).repair(&service(&live)).unwrap();
        assert_eq!(patch["metadata"]["annotations"], json!({"size": null, GIVEN_ANNOTATIONS: null}));
        assert_eq!(patch["spec"]["selector"], json!({target_label("a"): "true", "stray": null}));
    }
}
