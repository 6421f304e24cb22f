//! Keeps each replica's hook, and the fields that change without a rollout.

use anyhow::Result;
use capstan_api::capi::Machine;
use capstan_api::control_plane::annotation::PRE_TERMINATE_HOOK;
use capstan_api::meta::Meta;
use capstan_runtime::owners;
use kube::api::ObjectMeta;

use super::applied::Applied;
use super::in_place;
use crate::job::Tolerated;
use crate::objects::Replica;
use crate::patch::annotate;
use crate::subject::Subject;

#[derive(Default)]
pub struct Propagation {
    /// The replicas that were last found to agree with the spec. They are not compared again until something changes.
    in_step: Vec<Versions>,
    applied: Applied,
}

#[derive(PartialEq)]
struct Versions {
    control_plane_generation: Option<i64>,
    machine: Option<String>,
    config: Option<String>,
    infrastructure: Option<String>,
}

impl Propagation {
    /// Fails only for a hook: no step may run while a Machine could be deleted without its etcd member being removed.
    pub async fn update(
        &mut self,
        subject: &mut Subject<'_>,
        is_restoring: bool,
        tolerated: &mut Tolerated,
    ) -> Result<()> {
        let were_in_step = std::mem::take(&mut self.in_step);
        let mut replicas = subject.replicas.clone();
        for replica in &mut replicas {
            // A restore has set its own time-outs on what it destroys.
            if !subject.controls(replica) || (replica.machine.is_deleting() && is_restoring) {
                continue;
            }
            ensure_hook(subject, replica).await?;
            let is_unchanged = were_in_step.contains(&Versions::of(subject, replica));
            if is_unchanged || tolerated.note(self.update_replica(subject, replica).await).is_some() {
                self.in_step.push(Versions::of(subject, replica));
            }
        }
        self.applied.retain(&replicas);
        subject.replicas = replicas;
        Ok(())
    }

    async fn update_replica(&mut self, subject: &Subject<'_>, replica: &mut Replica) -> Result<()> {
        match subject.control_plane.conventions().managers {
            Some(managers) => self.applied.update(subject, replica, managers).await,
            None => patch_replica(subject, replica).await,
        }
    }
}

impl Versions {
    fn of(subject: &Subject, replica: &Replica) -> Self {
        Self {
            control_plane_generation: subject.control_plane.metadata.generation,
            machine: replica.machine.metadata.resource_version.clone(),
            config: replica.config.as_ref().and_then(|it| it.metadata.resource_version.clone()),
            infrastructure: replica.infrastructure.as_ref().and_then(|it| it.metadata.resource_version.clone()),
        }
    }
}

async fn ensure_hook(subject: &Subject<'_>, replica: &mut Replica) -> Result<()> {
    if !replica.machine.is_deleting() && replica.machine.annotation(PRE_TERMINATE_HOOK).is_none() {
        let hook = |metadata: &mut ObjectMeta| annotate(metadata, PRE_TERMINATE_HOOK, Some(String::new()));
        replica.machine = subject.stores.machines.edit_metadata(&replica.machine, hook).await?;
    }
    Ok(())
}

async fn patch_replica(subject: &Subject<'_>, replica: &mut Replica) -> Result<()> {
    let stores = subject.stores;
    let control_plane = &*subject.control_plane;
    let cluster = subject.cluster.name();
    let update = |machine: &mut Machine| {
        owners::set(&mut machine.metadata, owners::controller(control_plane));
        in_place::update_machine(machine, control_plane, cluster);
    };
    replica.machine = stores.machines.edit(&replica.machine, update).await?;
    if replica.machine.is_deleting() {
        return Ok(());
    }
    let update = |metadata: &mut ObjectMeta| in_place::update_metadata(metadata, control_plane, cluster);
    if let Some(config) = &mut replica.config {
        *config = stores.configs.edit_metadata(config, update).await?;
    }
    if let Some(object) = &mut replica.infrastructure {
        let reference = &replica.machine.spec.infrastructure_ref;
        let cache = stores.infrastructure_machines(&reference.api_group, &reference.kind).await?;
        *object = cache.edit_metadata(object, update).await?;
    }
    Ok(())
}
