//! Where a cluster keeps its own record of its CAs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use capstan_api::kubeadm::to_yaml;
use capstan_pki::{KeySet, Purpose, ca_pins, kubeconfig};
use capstan_planner::rotation::Published;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, Patch, PatchParams};
use kube::{Api, Client};
use serde::Serialize;

use super::SYSTEM_NAMESPACE;

const PUBLIC_NAMESPACE: &str = "kube-public";
const CLUSTER_INFO: &str = "cluster-info";
const KUBECONFIG: &str = "kubeconfig";
const SIGNATURE_PREFIX: &str = "jws-kubeconfig-";
const PODS_TRUST: &str = "kube-root-ca.crt";
const AGGREGATION: &str = "extension-apiserver-authentication";
const AGGREGATION_KEYS: [(&str, Purpose); 2] =
    [("client-ca-file", Purpose::ClusterCa), ("requestheader-client-ca-file", Purpose::FrontProxyCa)];

/// For one version of a ConfigMap. A null removes.
#[derive(Debug, Serialize)]
struct DataPatch {
    metadata: ObjectMeta,
    data: BTreeMap<String, Option<String>>,
}

/// `known` has every CA of the rotation. A record that the cluster does not keep cannot lag.
pub async fn read(client: &Client, wanted: &KeySet, known: &KeySet) -> Result<Published> {
    let cluster_cas = pins(wanted.bundle(Purpose::ClusterCa));
    let mut published = Published::default();
    if let Some(info) = get(client, PUBLIC_NAMESPACE, CLUSTER_INFO).await? {
        published.cluster_info_lags = trusted_by(&info) != cluster_cas;
    }
    if let Some(root) = get(client, SYSTEM_NAMESPACE, PODS_TRUST).await? {
        published.pods_lag = !cluster_cas.is_subset(&pins(entry(&root, "ca.crt")));
    }
    if let Some(aggregation) = get(client, SYSTEM_NAMESPACE, AGGREGATION).await? {
        published.aggregation_lags = AGGREGATION_KEYS.iter().any(|(key, purpose)| {
            let dropped = &pins(known.bundle(*purpose)) - &pins(wanted.bundle(*purpose));
            !dropped.is_disjoint(&pins(entry(&aggregation, key)))
        });
    }
    Ok(published)
}

pub async fn write_cluster_info(client: &Client, wanted: &KeySet) -> Result<()> {
    let bundle = wanted.bundle(Purpose::ClusterCa);
    let info = get(client, PUBLIC_NAMESPACE, CLUSTER_INFO).await?;
    let Some(info) = info.filter(|info| trusted_by(info) != pins(bundle)) else { return Ok(()) };
    let config = kubeconfig::with_authorities(entry(&info, KUBECONFIG).as_bytes(), bundle).context(CLUSTER_INFO)?;
    // A joining machine waits for a signature that is missing, and gives up on one that is wrong.
    let signatures = info.data.iter().flat_map(BTreeMap::keys).filter(|key| key.starts_with(SIGNATURE_PREFIX));
    let mut data: BTreeMap<_, _> = signatures.map(|key| (key.clone(), None)).collect();
    data.insert(KUBECONFIG.into(), Some(to_yaml(&config)));
    patch(client, PUBLIC_NAMESPACE, CLUSTER_INFO, &info, data).await
}

/// Each API server at once adds what else it trusts.
pub async fn write_aggregation(client: &Client, wanted: &KeySet) -> Result<()> {
    let Some(aggregation) = get(client, SYSTEM_NAMESPACE, AGGREGATION).await? else { return Ok(()) };
    let kept = AGGREGATION_KEYS.into_iter().filter(|(key, _)| !entry(&aggregation, key).is_empty());
    let data = kept.map(|(key, purpose)| (key.to_owned(), Some(wanted.bundle(purpose).to_owned()))).collect();
    patch(client, SYSTEM_NAMESPACE, AGGREGATION, &aggregation, data).await
}

fn trusted_by(cluster_info: &ConfigMap) -> BTreeSet<String> {
    kubeconfig::trusted(entry(cluster_info, KUBECONFIG).as_bytes()).into_iter().flatten().collect()
}

fn pins(bundle: &str) -> BTreeSet<String> {
    ca_pins(bundle).into_iter().flatten().collect()
}

fn entry<'a>(map: &'a ConfigMap, key: &str) -> &'a str {
    map.data.as_ref().and_then(|data| data.get(key)).map_or("", String::as_str)
}

async fn get(client: &Client, namespace: &str, name: &str) -> Result<Option<ConfigMap>> {
    let map = Api::<ConfigMap>::namespaced(client.clone(), namespace).get_opt(name).await;
    map.with_context(|| format!("cannot read {namespace}/{name}"))
}

async fn patch(
    client: &Client,
    namespace: &str,
    name: &str,
    read: &ConfigMap,
    data: BTreeMap<String, Option<String>>,
) -> Result<()> {
    let metadata = ObjectMeta { resource_version: read.metadata.resource_version.clone(), ..ObjectMeta::default() };
    let api = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    let written = api.patch(name, &PatchParams::default(), &Patch::Merge(DataPatch { metadata, data })).await;
    written.map(drop).with_context(|| format!("cannot update {namespace}/{name}"))
}
