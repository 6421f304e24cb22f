//! A control plane's objects, read once, with no cache and no write.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use capstan_api::capi::{Cluster, Machine};
use capstan_api::family::{Config, ControlPlane};
use capstan_api::meta::Meta;
use capstan_client::References;
use capstan_planner::observe::{self, Management, Opaque, Replica};
use capstan_planner::{Desired, Observed, recall_health};
use kube::api::{DynamicObject, ListParams};
use kube::{Api, Client};

pub struct Surroundings {
    pub cluster: Cluster,
    pub replicas: Vec<Replica>,
}

impl Surroundings {
    pub async fn read(client: &Client, references: &References, control_plane: &ControlPlane) -> Result<Self> {
        let namespace = control_plane.ns();
        let cluster_name = observe::cluster_name(control_plane);
        let cluster_name =
            cluster_name.with_context(|| format!("no Cluster has taken up {} yet", control_plane.name()))?;
        let cluster = Api::<Cluster>::namespaced(client.clone(), namespace).get(cluster_name).await?;

        let of_control_plane = ListParams::default().labels(&observe::selector(cluster_name));
        let configs = Api::<Config>::namespaced_with(client.clone(), namespace, &control_plane.family);
        let mut replicas = Vec::new();
        for machine in Api::<Machine>::namespaced(client.clone(), namespace).list(&of_control_plane).await? {
            let config = match observe::config_name(&machine, control_plane.family) {
                Some(name) => {
                    let config = configs.get_opt(name).await;
                    config.with_context(|| format!("the config of Machine {} cannot be read", machine.name()))?
                }
                None => None,
            };
            let infrastructure = references.get(namespace, &machine.spec.infrastructure_ref).await?.map(metadata_only);
            replicas.push(Replica { machine: Arc::new(machine), config: config.map(Arc::new), infrastructure });
        }
        Ok(Self { cluster, replicas })
    }

    /// What the planner is given, with the workload cluster as its provider last reported it.
    pub fn snapshot(&self, control_plane: &ControlPlane) -> Result<(Desired, Observed)> {
        let Self { cluster, replicas } = self;
        let desired = Desired::new(control_plane).map_err(|problem| anyhow!(problem))?;
        let mut seen = Management { control_plane, cluster, replicas }.observed();
        let machines = replicas.iter().map(|replica| (replica.machine.name(), replica.machine.conditions()));
        recall_health(&desired, &mut seen, control_plane.conditions(), machines);
        Ok((desired, seen))
    }
}

fn metadata_only(object: DynamicObject) -> Arc<Opaque> {
    Arc::new(Opaque { types: None, metadata: object.metadata, _phantom: Default::default() })
}
