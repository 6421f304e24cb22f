//! The workers, which only a rotation reads and rolls. They are not watched.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use capstan_api::capi::{Machine, MachineDeployment, MachinePool};
use capstan_api::conditions;
use capstan_api::contract::{CORE_GROUP, annotation, label};
use capstan_api::infrastructure::CapstanMachinePool;
use capstan_api::lineage::{HAS_EARLIER_KEYS, ROLLED_AT, ROTATED};
use capstan_api::meta::Meta;
use capstan_planner::rotation::{Fleet, Group, Node, Worker};
use capstan_runtime::Object;
use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1 as core;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, Client, Resource};

use crate::patch::MergePatch;
use crate::stores::worker_selector;
use crate::subject::Subject;
use crate::workload::nodes;

pub struct Groups {
    pub deployments: Vec<MachineDeployment>,
    pub pools: Vec<MachinePool>,
}

impl Groups {
    pub async fn read(subject: &Subject<'_>) -> Result<Self> {
        Ok(Self { deployments: list(subject).await?, pools: list(subject).await? })
    }

    fn of(&self, machine: &Machine) -> Group {
        let has_set = machine.owner(CORE_GROUP, "MachineSet").is_some();
        let deployment = machine.label(label::DEPLOYMENT_NAME).filter(|_| has_set);
        if let Some(deployment) = self.deployments.iter().find(|it| Some(it.name()) == deployment) {
            let is_paused = deployment.spec.paused || deployment.annotation(annotation::PAUSED).is_some();
            return Group::Deployment {
                name: deployment.name().to_owned(),
                rolled_at: deployment.annotation(ROLLED_AT).and_then(|time| time.parse().ok()),
                is_held: is_paused || deployment.spec.rollout.strategy.type_ == "OnDelete",
            };
        }
        let owner = machine.owner(CORE_GROUP, "MachinePool").map(|owner| owner.name.as_str());
        match self.pools.iter().find(|pool| Some(pool.name()) == owner) {
            None => Group::Nothing,
            Some(pool) if pool.spec.template.spec.infrastructure_ref.name_if::<CapstanMachinePool>().is_some() => {
                Group::SurgingPool
            }
            Some(pool) => {
                let replicas = usize::try_from(pool.spec.replicas.unwrap_or(1)).unwrap_or_default();
                Group::Pool { name: pool.name().to_owned(), replicas }
            }
        }
    }
}

pub async fn fleet(subject: &Subject<'_>, workload: &Client) -> Result<Fleet> {
    let of_control_plane: BTreeSet<_> =
        subject.replicas.iter().filter_map(|replica| replica.machine.spec.provider_id.clone()).collect();
    let view = |node: core::Node| {
        let provider_id = node.spec.as_ref().and_then(|spec| spec.provider_id.as_ref());
        provider_id.is_none_or(|id| !of_control_plane.contains(id)).then(|| Node {
            name: node.name().to_owned(),
            uid: node.metadata.uid.clone().unwrap_or_default(),
            machine: node.annotation(nodes::MACHINE_ANNOTATION).map(str::to_owned),
            vouched_for: node.annotation(ROTATED).map(str::to_owned),
        })
    };
    let nodes = nodes::list_as(workload, view).await?.into_iter().flatten().collect();

    let cluster = &subject.cluster;
    let machines = subject.stores.machines.list_live(cluster.ns(), &worker_selector(cluster)).await?;
    let groups = Groups::read(subject).await?;
    let worker = |machine: &Machine| Worker {
        name: machine.name().to_owned(),
        created: machine.metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default(),
        node: machine.node_name().map(str::to_owned),
        group: groups.of(machine),
        is_available: conditions::is_true(machine.conditions(), "Available"),
        is_deleting: machine.is_deleting(),
        is_marked: machine.annotation(HAS_EARLIER_KEYS).is_some(),
    };
    Ok(Fleet { nodes, workers: machines.iter().map(worker).collect() })
}

/// On the MachineDeployment itself, even in a topology: there the Cluster's field would discard the class's strategy.
pub async fn roll(subject: &Subject<'_>, deployment: &str, after: Timestamp) -> Result<()> {
    let patch = MergePatch::default().with_value(ROLLED_AT, Some(after.to_string())).with_rollout_after(after);
    api::<MachineDeployment>(subject).patch(deployment, &PatchParams::default(), &Patch::Merge(patch)).await?;
    subject.tell("WorkersRolled", format!("Started a rollout of MachineDeployment {deployment}"));
    Ok(())
}

pub async fn mark(subject: &Subject<'_>, machines: &[String]) -> Result<()> {
    let patch = Patch::Merge(MergePatch::default().with_annotation(HAS_EARLIER_KEYS));
    for machine in machines {
        api::<Machine>(subject).patch(machine, &PatchParams::default(), &patch).await?;
    }
    Ok(())
}

pub async fn delete(subject: &Subject<'_>, machine: &str) -> Result<()> {
    api::<Machine>(subject).delete(machine, &DeleteParams::background()).await?;
    subject.tell("MachineDeleted", format!("Deleted Machine {machine}, for its pool to replace"));
    Ok(())
}

/// Not through the cache, which holds no workers.
fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(subject: &Subject) -> Api<K> {
    Api::namespaced(subject.stores.operator.client.clone(), subject.cluster.ns())
}

async fn list<K: Object<DynamicType = (), Scope = NamespaceResourceScope>>(subject: &Subject<'_>) -> Result<Vec<K>> {
    let of_cluster = ListParams::default().labels(&format!("{}={}", label::CLUSTER_NAME, subject.cluster.name()));
    match api::<K>(subject).list(&of_cluster).await {
        // The MachinePool's CRD is optional.
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
        listed => Ok(listed.with_context(|| format!("cannot list the {}", K::plural(&())))?.items),
    }
}
