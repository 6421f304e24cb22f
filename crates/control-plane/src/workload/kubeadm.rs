//! What `kubeadm join` reads from the cluster.
//!
//! The first machine stored its ClusterConfiguration after cloud-init's Jinja and the user's commands had been at it.
//! The spec has neither, so a field is written only when the spec's value has changed since it was last followed.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::*;
use capstan_api::bootstrap::ConfigSpec;
use capstan_api::kubeadm::{self, ClusterFacts};
use capstan_api::meta::Meta;
use capstan_api::version::Version;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::rbac::v1::{ClusterRoleBinding, RoleRef, Subject};
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::{Map, Value, json};

use super::SYSTEM_NAMESPACE;

pub const CONFIG_MAP: &str = "kubeadm-config";
const KEY: &str = "ClusterConfiguration";
/// On the ConfigMap: its [`Followed`]. There it travels with the snapshots.
const RECORD: &str = "capstan.cluster.x-k8s.io/followed";
const OUR_FIELD_MANAGER: &str = "capstan-control-plane";
const ENDPOINT: &str = "controlPlaneEndpoint";
/// Without one in the spec, the repository is whichever the first machine's kubeadm defaulted to.
const REPOSITORY: &str = "imageRepository";

type Document = Map<String, Value>;
/// By field, the digest of the spec's value that was last followed.
type Followed = BTreeMap<String, String>;

/// The fields that follow the spec, and go when it drops them. The rest stay as `kubeadm init` left them.
const FOLLOWED: [&str; 11] = [
    REPOSITORY,
    "apiVersion",
    "kind",
    "kubernetesVersion",
    "featureGates",
    "apiServer",
    "controllerManager",
    "scheduler",
    "etcd",
    "certificateValidityPeriod",
    "encryptionAlgorithm",
];

/// Whether `kubeadm init` has uploaded its configuration.
pub async fn has_config(client: &Client) -> Result<bool> {
    Ok(config_maps(client).get_opt(CONFIG_MAP).await?.is_some())
}

/// Makes the next machine that joins take `config` and `version`. `machines` are the configs and versions of those that
/// exist, from one of which `kubeadm init` stored it. If it `is_shared`, another provider may have written since we did.
pub async fn follow_spec(
    client: &Client,
    config: &ConfigSpec,
    version: &str,
    machines: &[(&ConfigSpec, &str)],
    is_shared: bool,
) -> Result<()> {
    let document = |config, version| kubeadm::cluster_configuration(config, version, &ClusterFacts::default());
    let wanted = document(config, version)?.document;
    let machines: Vec<_> =
        machines.iter().filter_map(|(config, version)| Some(document(config, version).ok()?.document)).collect();
    let stored = read(client).await?;
    let mut followed = last_followed(&stored, &machines);
    if is_shared {
        followed = machines.iter().map(digests).fold(followed, agreed);
    }
    let record = json!(digests(&wanted)).to_string();
    write(client, &stored, Some(&record), |document| follow(document, &wanted, &followed)).await
}

/// For a cluster that was restored from a snapshot with no record. Its machines say nothing of what was stored then.
pub async fn distrust_machines(client: &Client) -> Result<()> {
    let stored = read(client).await?;
    write(client, &stored, Some(stored.annotation(RECORD).unwrap_or("{}")), |_| ()).await
}

pub async fn endpoint(client: &Client) -> Result<Option<String>> {
    let document = parse(&read(client).await?)?;
    Ok(document.get(ENDPOINT).and_then(Value::as_str).filter(|text| !text.is_empty()).map(str::to_owned))
}

pub async fn set_endpoint(client: &Client, endpoint: &str) -> Result<()> {
    write(client, &read(client).await?, None, |document| drop(document.insert(ENDPOINT.into(), endpoint.into()))).await
}

/// Keeps a later `kubeadm upgrade`, and the images that a join pulls, in step with the running CoreDNS.
pub async fn record_dns(client: &Client, config: &ConfigSpec) -> Result<()> {
    let dns = serde_json::to_value(&config.cluster_configuration.dns)?;
    write(client, &read(client).await?, None, |document| {
        let disabled = document.get("dns").and_then(|dns| dns.get("disabled")).cloned();
        let mut dns = dns.as_object().cloned().unwrap_or_default();
        dns.extend(disabled.map(|disabled| ("disabled".to_owned(), disabled)));
        document.insert("dns".into(), dns.into());
    })
    .await
}

fn last_followed(stored: &ConfigMap, machines: &[Value]) -> Followed {
    if let Some(record) = stored.annotation(RECORD) {
        return serde_json::from_str(record).unwrap_or_default();
    }
    // If we wrote it and left no record, that may have been for a spec of which no machine is left.
    let mut writers = stored.metadata.managed_fields.iter().flatten();
    if writers.any(|writer| writer.manager.as_deref() == Some(OUR_FIELD_MANAGER)) {
        return Followed::new();
    }
    machines.iter().map(digests).reduce(agreed).unwrap_or_default()
}

fn agreed(mut all: Followed, other: Followed) -> Followed {
    all.retain(|field, digest| other.get(field) == Some(digest));
    all
}

fn digests(document: &Value) -> Followed {
    // A new API version changes the form of the fields, and drops some that the spec never had.
    let of = |field: &str| digest(&SHA256, json!([document["apiVersion"], document[field]]).to_string().as_bytes());
    FOLLOWED.iter().map(|field| ((*field).to_owned(), BASE64_STANDARD.encode(&of(field).as_ref()[..9]))).collect()
}

fn follow(document: &mut Document, wanted: &Value, followed: &Followed) {
    for (field, digest) in digests(wanted) {
        match wanted.get(&field) {
            _ if followed.get(&field) == Some(&digest) => None,
            Some(value) => document.insert(field, value.clone()),
            None if field == REPOSITORY => None,
            None => document.remove(&field),
        };
    }
}

async fn read(client: &Client) -> Result<ConfigMap> {
    config_maps(client).get(CONFIG_MAP).await.context("cannot read kube-system/kubeadm-config")
}

fn parse(stored: &ConfigMap) -> Result<Document> {
    let text = stored.data.as_ref().and_then(|data| data.get(KEY)).map_or("", String::as_str);
    let document: Option<Document> =
        capstan_budget::yaml::read(text).context("kube-system/kubeadm-config holds no valid ClusterConfiguration")?;
    Ok(document.unwrap_or_default())
}

async fn write(
    client: &Client,
    stored: &ConfigMap,
    record: Option<&str>,
    change: impl FnOnce(&mut Document),
) -> Result<()> {
    let before = parse(stored)?;
    let mut document = before.clone();
    change(&mut document);
    let is_changed = document != before;
    let record = record.filter(|record| stored.annotation(RECORD) != Some(record));
    if !is_changed && record.is_none() {
        return Ok(());
    }
    let mut patch = json!({"metadata": {"resourceVersion": stored.metadata.resource_version}});
    if is_changed {
        patch["data"] = json!({KEY: kubeadm::to_yaml(&document.into())});
    }
    if let Some(record) = record {
        patch["metadata"]["annotations"] = json!({RECORD: record});
    }
    let written = config_maps(client).patch(CONFIG_MAP, &PatchParams::default(), &Patch::Merge(patch)).await;
    written.map(drop).context("cannot update kube-system/kubeadm-config")
}

fn config_maps(client: &Client) -> Api<ConfigMap> {
    Api::namespaced(client.clone(), SYSTEM_NAMESPACE)
}

/// Newer kubeadm releases issue certificates that rely on these, but create them only in `init` and `upgrade`.
pub async fn ensure_role_bindings(client: &Client, version: &Version) -> Result<()> {
    // No cluster that can reach this version lacks them.
    if version.release() >= (1, 38) {
        return Ok(());
    }
    const RBAC: &str = "rbac.authorization.k8s.io";
    let api = Api::<ClusterRoleBinding>::all(client.clone());
    for (name, role, kind, subject) in [
        ("kubeadm:cluster-admins", "cluster-admin", "Group", "kubeadm:cluster-admins"),
        ("kubeadm:apiserver-kubelet-client", "system:kubelet-api-admin", "User", "kube-apiserver-kubelet-client"),
    ] {
        if api.get_opt(name).await?.is_some() {
            continue;
        }
        let subject =
            Subject { api_group: Some(RBAC.into()), kind: kind.into(), name: subject.into(), namespace: None };
        let binding = ClusterRoleBinding {
            metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() },
            role_ref: RoleRef { api_group: RBAC.into(), kind: "ClusterRole".into(), name: role.into() },
            subjects: Some(vec![subject]),
        };
        match api.create(&PostParams::default(), &binding).await {
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            created => drop(created?),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spec_wins_but_what_init_decided_stays() {
        let mut document = json!({
            "apiVersion": "kubeadm.k8s.io/v1beta3",
            "kubernetesVersion": "v1.30.9",
            "clusterName": "prod",
            "imageRepository": "vendor.example",
            "networking": {"podSubnet": "10.244.0.0/16"},
            "apiServer": {"extraArgs": {"v": "2"}, "timeoutForControlPlane": "4m0s"},
            "scheduler": {"extraArgs": {"v": "9"}},
        });
        let api_server = json!({"extraArgs": [{"name": "v", "value": "4"}]});
        let config = serde_json::from_value(json!({"clusterConfiguration": {"apiServer": api_server}})).unwrap();
        let wanted = kubeadm::cluster_configuration(&config, "v1.31.2", &ClusterFacts::default()).unwrap().document;
        follow(document.as_object_mut().unwrap(), &wanted, &Followed::new());
        let expected = json!({
            "apiVersion": "kubeadm.k8s.io/v1beta4",
            "kind": "ClusterConfiguration",
            "kubernetesVersion": "v1.31.2",
            "clusterName": "prod",
            "imageRepository": "vendor.example",
            "networking": {"podSubnet": "10.244.0.0/16"},
            "apiServer": api_server,
        });
        assert_eq!(document, expected);
    }

    /// What the stored `certSANs` and version become, for a spec whose Jinja gave `first` on the first machine.
    fn after_join(metadata: Value, machines: &[&str], version: &str) -> (Value, Value) {
        let config = json!({"clusterConfiguration": {"apiServer": {"certSANs": ["{{ name }}"]}}});
        let config = serde_json::from_value(config).unwrap();
        let of = |version: &&str| {
            kubeadm::cluster_configuration(&config, version, &ClusterFacts::default()).unwrap().document
        };
        let stored = serde_json::from_value(json!({"metadata": metadata})).unwrap();
        let followed = last_followed(&stored, &machines.iter().map(of).collect::<Vec<_>>());
        let mut document = json!({"apiServer": {"certSANs": ["first"]}, "kubernetesVersion": "stored"});
        follow(document.as_object_mut().unwrap(), &of(&version), &followed);
        (document["apiServer"]["certSANs"][0].take(), document["kubernetesVersion"].take())
    }

    #[test]
    fn only_a_field_that_the_spec_has_changed_is_written() {
        assert_eq!(after_join(json!({}), &["v1.33.4"], "v1.33.4"), (json!("first"), json!("stored")));
        assert_eq!(after_join(json!({}), &["v1.33.4"], "v1.34.3"), (json!("first"), json!("v1.34.3")));
        assert_eq!(after_join(json!({}), &["v1.33.4", "v1.34.3"], "v1.33.4"), (json!("first"), json!("v1.33.4")));
    }

    #[test]
    fn all_is_written_where_the_last_write_is_unknown() {
        let everything = (json!("{{ name }}"), json!("v1.33.4"));
        for metadata in
            [json!({"managedFields": [{"manager": OUR_FIELD_MANAGER}]}), json!({"annotations": {RECORD: "{}"}})]
        {
            assert_eq!(after_join(metadata, &["v1.33.4"], "v1.33.4"), everything);
        }
    }
}
