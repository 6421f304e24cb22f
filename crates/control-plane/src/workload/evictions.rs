//! The calls that drain a Node.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use capstan_api::meta::Meta;
use capstan_planner::drain::{Load, Rules, Tenant};
use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use kube::api::{EvictParams, ListParams, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

use super::pages::Pages;
use super::{DEADLINE, within};

/// Many times what a kubelet runs.
const MOST_PODS: usize = 2000;

pub enum Eviction {
    Accepted,
    NoSuchPod,
    /// With the API server's words, as for a disruption budget.
    Refused(String),
}

pub async fn cordon(client: &Client, node: &str) -> Result<()> {
    let patch = Patch::Merge(json!({"spec": {"unschedulable": true}}));
    let patched = Api::<Node>::all(client.clone()).patch(node, &PatchParams::default(), &patch).await;
    patched.map(drop).with_context(|| format!("cannot cordon Node {node}"))
}

pub async fn load(client: &Client, node: &str, rules: &Rules) -> Result<Load> {
    let read = async {
        let status = Api::<Node>::all(client.clone()).get(node).await?.status;
        let has_volumes = status.and_then(|status| status.volumes_attached).is_some_and(|all| !all.is_empty());
        Ok(Load { pods: pods(client, node, rules).await?, has_volumes })
    };
    within(DEADLINE, read).await.with_context(|| format!("cannot read what is on Node {node}"))
}

pub async fn evict(client: &Client, pod: &Tenant) -> Result<Eviction> {
    match Api::<Pod>::namespaced(client.clone(), &pod.namespace).evict(&pod.name, &EvictParams::default()).await {
        Ok(_) => Ok(Eviction::Accepted),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Eviction::NoSuchPod),
        Err(kube::Error::Api(status)) => {
            let cause = status.details.iter().flat_map(|details| &details.causes).next();
            Ok(Eviction::Refused(cause.map_or(&status.message, |cause| &cause.message).clone()))
        }
        Err(error) => Err(error).with_context(|| format!("cannot evict pod {pod}")),
    }
}

async fn pods(client: &Client, node: &str, rules: &Rules) -> Result<Vec<Tenant>> {
    let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
    let mut pages = Pages::selected(Api::<Pod>::all(client.clone()), on_node);
    let mut namespaces = BTreeMap::<String, BTreeMap<String, String>>::new();
    let mut pods = Vec::new();
    while let Some(page) = pages.next().await? {
        for pod in page {
            if rules.need_namespaces() && !namespaces.contains_key(pod.ns()) {
                let namespace = Api::<Namespace>::all(client.clone()).get_metadata(pod.ns()).await?;
                namespaces.insert(pod.ns().to_owned(), namespace.metadata.labels.unwrap_or_default());
            }
            pods.push(rules.judge(&pod, namespaces.get(pod.ns()).unwrap_or(&BTreeMap::new())));
        }
        ensure!(pods.len() <= MOST_PODS, "it has more than {MOST_PODS} pods");
    }
    Ok(pods)
}
