//! What the host's Nodes offer a machine. The credentials need not be allowed to list them.

use capstan_api::infrastructure::{PodsMachine, scaled_quantity};
use k8s_openapi::api::core::v1::{Node, PodSpec};

use super::Pods;
use super::manifest::{node_container, template_spec};
use crate::{Capacity, ErrorKind, Result};

const ARCHITECTURE: &str = "kubernetes.io/arch";
/// A kubelet reports no more images than this, so a list this long may lack some.
const REPORTED_IMAGES: usize = 50;

impl Pods {
    pub(super) async fn capacity_of(&self, settings: &PodsMachine) -> Result<Capacity> {
        let spec = template_spec(settings)?;
        capacity(&spec, &self.candidates(&spec).await?)
    }

    /// Whether an image can be pulled shows only once a pod tries. One that may not be pulled has to be there.
    pub(super) async fn require_image(&self, spec: &PodSpec) -> Result<()> {
        let node = node_container(spec).filter(|node| node.image_pull_policy.as_deref() == Some("Never"));
        match node.and_then(|node| node.image.as_deref()) {
            Some(image) if is_on_none(image, &self.candidates(spec).await?) => Err(ErrorKind::ImageUnavailable
                .with(format!("image {image} is on none of the host cluster's Nodes, and imagePullPolicy is Never"))),
            _ => Ok(()),
        }
    }

    pub(super) async fn candidates(&self, spec: &PodSpec) -> Result<Vec<Node>> {
        let terms: Vec<_> = spec.node_selector.iter().flatten().map(|(key, value)| format!("{key}={value}")).collect();
        self.host.nodes(&terms.join(",")).await
    }
}

/// The node container's limit, or else its request, or else what the smallest of the `hosts` has.
fn capacity(spec: &PodSpec, hosts: &[Node]) -> Result<Capacity> {
    let resources = node_container(spec).and_then(|node| node.resources.clone()).unwrap_or_default();
    let statuses = || hosts.iter().filter_map(|host| host.status.as_ref());
    let stated = |name: &str, scale| {
        let mut lists = resources.limits.iter().chain(&resources.requests);
        lists.find_map(|list| scaled_quantity(list.get(name)?, scale))
    };
    let amount = |name: &str, scale| {
        let offered = statuses().filter_map(|status| scaled_quantity(status.capacity.as_ref()?.get(name)?, scale));
        stated(name, scale).or(offered.min()).ok_or_else(|| {
            ErrorKind::Unsupported.with(format!("the container `node` asks for no {name}, and no host Node is seen"))
        })
    };
    let selected = spec.node_selector.as_ref().and_then(|selector| selector.get(ARCHITECTURE));
    let architecture =
        selected.or_else(|| statuses().find_map(|status| Some(&status.node_info.as_ref()?.architecture)));
    Ok(Capacity {
        cpu_millis: amount("cpu", 1000)?,
        memory_bytes: amount("memory", 1)?,
        disk_bytes: stated("ephemeral-storage", 1),
        architecture: architecture.map_or("amd64", String::as_str).to_owned(),
    })
}

/// False wherever there is doubt.
fn is_on_none(image: &str, hosts: &[Node]) -> bool {
    let lacks = |host: &Node| {
        let images = host.status.as_ref().and_then(|status| status.images.as_deref()).unwrap_or_default();
        // The runtime reports a short name with its default registry in front.
        let mut names = images.iter().flat_map(|image| image.names.iter().flatten());
        (1..REPORTED_IMAGES).contains(&images.len()) && names.all(|name| !name.ends_with(image))
    };
    !image.contains('@') && !hosts.is_empty() && hosts.iter().all(lacks)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn host(status: Value) -> Node {
        from_value(json!({"status": status})).unwrap()
    }

    #[test]
    fn a_limit_counts_before_a_request_and_that_before_the_smallest_host() {
        let hosts = ["16Gi", "8Gi"].map(|memory| host(json!({"capacity": {"cpu": "4", "memory": memory}})));
        let size = |resources, hosts| {
            let spec = from_value(json!({"containers": [{"name": "node", "resources": resources}]})).unwrap();
            capacity(&spec, hosts).ok().map(|it| (it.cpu_millis, it.memory_bytes >> 30))
        };
        assert_eq!(size(json!({"limits": {"cpu": 2}, "requests": {"cpu": 1, "memory": "1Gi"}}), &[]), Some((2000, 1)));
        assert_eq!(size(json!({"requests": {"cpu": "500m"}}), &hosts), Some((500, 8)));
        assert_eq!(size(json!({}), &[]), None);
    }

    #[test]
    fn an_image_is_missing_only_if_every_host_lists_all_that_it_has() {
        let with = |count| host(json!({"images": vec![json!({"names": ["docker.io/library/a:1"]}); count]}));
        assert!(is_on_none("b:1", &[with(1)]));
        assert!(!is_on_none("a:1", &[with(1)]));
        for hosts in [vec![], vec![with(0)], vec![with(1), with(REPORTED_IMAGES)]] {
            assert!(!is_on_none("b:1", &hosts));
        }
    }
}
