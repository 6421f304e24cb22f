//! A control plane's objects, read once, with no cache and no write.

use std::sync::Arc;

use anyhow::{Context, Result};
use capstan_api::bootstrap::CapstanConfig;
use capstan_api::capi::{Cluster, Machine};
use capstan_api::control_plane::CapstanControlPlane;
use capstan_api::meta::Meta;
use capstan_client::References;
use capstan_planner::observe::{self, Opaque, Replica};
use kube::api::{DynamicObject, ListParams};
use kube::{Api, Client};

pub struct Surroundings {
    pub cluster: Cluster,
    pub replicas: Vec<Replica<CapstanConfig>>,
}

pub async fn read(client: &Client, control_plane: &CapstanControlPlane) -> Result<Surroundings> {
    let namespace = control_plane.ns();
    let cluster_name = observe::cluster_name(control_plane);
    let cluster_name = cluster_name.with_context(|| format!("no Cluster has taken up {} yet", control_plane.name()))?;
    let cluster = Api::<Cluster>::namespaced(client.clone(), namespace).get(cluster_name).await?;

    let of_control_plane = ListParams::default().labels(&observe::selector(cluster_name));
    let configs = Api::<CapstanConfig>::namespaced(client.clone(), namespace);
    let references = References::new(client.clone());
    let mut replicas = Vec::new();
    for machine in Api::<Machine>::namespaced(client.clone(), namespace).list(&of_control_plane).await? {
        let config = match observe::config_name::<CapstanConfig>(&machine) {
            Some(name) => configs.get_opt(name).await?.map(Arc::new),
            None => None,
        };
        let infrastructure = references.get(namespace, &machine.spec.infrastructure_ref).await?.map(metadata_only);
        replicas.push(Replica { machine: Arc::new(machine), config, infrastructure });
    }
    Ok(Surroundings { cluster, replicas })
}

fn metadata_only(object: DynamicObject) -> Arc<Opaque> {
    Arc::new(Opaque { types: None, metadata: object.metadata, _phantom: Default::default() })
}
