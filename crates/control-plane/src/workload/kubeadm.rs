//! What `kubeadm join` reads from the cluster.

use anyhow::{Context, Result};
use capstan_api::bootstrap::CapstanConfigSpec;
use capstan_api::kubeadm::{self, ClusterFacts};
use capstan_api::version::Version;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::{Map, Value, json};

use super::SYSTEM_NAMESPACE;

const CONFIG_MAP: &str = "kubeadm-config";
const KEY: &str = "ClusterConfiguration";

/// The fields that follow the spec, and go when it drops them. The rest stay as `kubeadm init` left them.
const FOLLOWED: [&str; 10] = [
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

/// Makes the next machine that joins take `config` and `version`.
pub async fn prepare_join(client: &Client, config: &CapstanConfigSpec, version: &Version) -> Result<()> {
    ensure_role_bindings(client, version).await.context("cannot create kubeadm's role bindings")?;
    let wanted = kubeadm::cluster_configuration(config, &version.to_string(), &ClusterFacts::default())?.document;
    edit(client, |document| follow(document, &wanted)).await
}

/// Keeps a later `kubeadm upgrade`, and the images that a join pulls, in step with the running CoreDNS.
pub async fn record_dns(client: &Client, config: &CapstanConfigSpec) -> Result<()> {
    let dns = serde_json::to_value(&config.cluster_configuration.dns)?;
    edit(client, |document| {
        let disabled = document.get("dns").and_then(|dns| dns.get("disabled")).cloned();
        let mut dns = dns.as_object().cloned().unwrap_or_default();
        dns.extend(disabled.map(|disabled| ("disabled".to_owned(), disabled)));
        document.insert("dns".into(), dns.into());
    })
    .await
}

fn follow(document: &mut Map<String, Value>, wanted: &Value) {
    for field in FOLLOWED {
        match wanted.get(field) {
            Some(value) => document.insert(field.into(), value.clone()),
            None => document.remove(field),
        };
    }
    // Without one in the spec, the repository is whichever the first machine's kubeadm defaulted to.
    if let Some(repository) = wanted.get("imageRepository") {
        document.insert("imageRepository".into(), repository.clone());
    }
}

async fn edit(client: &Client, change: impl FnOnce(&mut Map<String, Value>)) -> Result<()> {
    let api = config_maps(client);
    let stored = api.get(CONFIG_MAP).await.context("cannot read kube-system/kubeadm-config")?;
    let text = stored.data.as_ref().and_then(|data| data.get(KEY)).map_or("", String::as_str);
    let before: Option<Map<String, Value>> =
        serde_yaml::from_str(text).context("kube-system/kubeadm-config holds no valid ClusterConfiguration")?;
    let mut document = before.clone().unwrap_or_default();
    change(&mut document);
    if before.as_ref() != Some(&document) {
        let metadata = json!({"resourceVersion": stored.metadata.resource_version});
        let patch = Patch::Merge(json!({"metadata": metadata, "data": {KEY: kubeadm::to_yaml(&document.into())}}));
        let written = api.patch(CONFIG_MAP, &PatchParams::default(), &patch).await;
        written.context("cannot update kube-system/kubeadm-config")?;
    }
    Ok(())
}

fn config_maps(client: &Client) -> Api<ConfigMap> {
    Api::namespaced(client.clone(), SYSTEM_NAMESPACE)
}

/// Newer kubeadm releases issue certificates that rely on these, but create them only in `init` and `upgrade`.
async fn ensure_role_bindings(client: &Client, version: &Version) -> Result<()> {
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
        let binding = serde_json::from_value(json!({
            "metadata": {"name": name},
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
            "subjects": [{"apiGroup": RBAC, "kind": kind, "name": subject}],
        }))?;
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
        follow(document.as_object_mut().unwrap(), &wanted);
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
}
