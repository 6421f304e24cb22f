//! The configs that a cluster's next workers will be made from.

use anyhow::Result;
use capstan_api::capi::{Cluster, MachineSpec};
use capstan_api::contract::{CORE_GROUP, label};
use capstan_api::family::Family;
use capstan_api::meta::Meta;
use capstan_client::References;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::json;

use crate::manifest::Object;

/// Those of upstream's kinds, each with its workers' Kubernetes version.
pub async fn configs(client: &Client, references: &References, cluster: &Cluster) -> Result<Vec<(Object, String)>> {
    let of_cluster = ListParams::default().labels(&format!("{}={}", label::CLUSTER_NAME, cluster.name()));
    let mut configs = Vec::new();
    for kind in ["MachineDeployment", "MachineSet", "MachinePool"] {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(CORE_GROUP, "v1beta2", kind));
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), cluster.ns(), &resource);
        let groups = match api.list(&of_cluster).await {
            // The pools' CRD is optional.
            Err(kube::Error::Api(status)) if status.code == 404 => continue,
            list => list?,
        };
        for group in groups.iter().filter(|group| group.owner(CORE_GROUP, "MachineDeployment").is_none()) {
            let machine = MachineSpec::deserialize(&group.data["spec"]["template"]["spec"])?;
            let reference = machine.bootstrap.config_ref;
            let Some(reference) = reference.filter(|it| Family::of_kind(&it.kind) == Some(Family::Kubeadm)) else {
                continue;
            };
            if let Some(config) = references.get(cluster.ns(), &reference).await? {
                let object = Object { value: json!(config), place: String::new() };
                configs.push((object, machine.version.unwrap_or_default()));
            }
        }
    }
    Ok(configs)
}
