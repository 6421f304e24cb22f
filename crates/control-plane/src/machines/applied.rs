//! The fields that change without a rollout, for a family that keeps them by server-side apply.
//!
//! Under upstream's managers, whichever side is in charge removes what the other once took from the template.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use capstan_api::capi::{Machine, MachineSpec};
use capstan_api::contract::annotation::SKIP_REMEDIATION;
use capstan_api::control_plane::FIRST_MACHINE_OF;
use capstan_api::control_plane::annotation::REMEDIATION_FOR;
use capstan_api::family::Managers;
use capstan_api::joins::{ADMITTED, KEYLESS, STAGED};
use capstan_api::lineage::MADE_IN_ROTATION;
use capstan_api::meta::Meta;
use capstan_runtime::{Cache, Object, owners};
use kube::api::ObjectMeta;
use serde::Serialize;

use super::in_place;
use crate::objects::{ControlPlane, Replica};
use crate::subject::Subject;

/// By an object's UID, the generation of the control plane that was last applied to it. Only the API server knows
/// what has to go, so each is applied once.
#[derive(Default)]
pub struct Applied(HashMap<Option<String>, Option<i64>>);

#[derive(Serialize)]
struct OnlyMetadata {
    metadata: ObjectMeta,
}

impl Applied {
    pub async fn update(&mut self, subject: &Subject<'_>, replica: &mut Replica, managers: Managers) -> Result<()> {
        let stores = subject.stores;
        let control_plane = &*subject.control_plane;
        if replica.machine.is_deleting() {
            replica.machine = stores.machines.edit(&replica.machine, |it| follow_timeouts(it, control_plane)).await?;
            return Ok(());
        }
        if let Some(config) = &mut replica.config {
            self.update_part(subject, &stores.configs, config, managers).await?;
        }
        if let Some(object) = &mut replica.infrastructure {
            let reference = &replica.machine.spec.infrastructure_ref;
            let cache = stores.infrastructure_machines(&reference.api_group, &reference.kind).await?;
            self.update_part(subject, &cache, object, managers).await?;
        }
        let mut mended = Machine::clone(&replica.machine);
        update_machine(&mut mended, subject);
        if mended != *replica.machine || self.is_behind(subject, &*replica.machine) {
            let mut wanted = identity_of_machine(&replica.machine);
            update_machine(&mut wanted, subject);
            replica.machine = stores.machines.apply(managers.main, &wanted).await?;
            self.note(subject, &*replica.machine);
        }
        Ok(())
    }

    /// Forgets the objects that have gone.
    pub fn retain(&mut self, replicas: &[Replica]) {
        let has = |replica: &Replica, uid: &Option<String>| {
            replica.machine.metadata.uid == *uid
                || replica.config.as_ref().is_some_and(|it| it.metadata.uid == *uid)
                || replica.infrastructure.as_ref().is_some_and(|it| it.metadata.uid == *uid)
        };
        self.0.retain(|uid, _| replicas.iter().any(|replica| has(replica, uid)));
    }

    async fn update_part<K: Object>(
        &mut self,
        subject: &Subject<'_>,
        cache: &Cache<K>,
        part: &mut Arc<K>,
        managers: Managers,
    ) -> Result<()> {
        let updated = |mut metadata: ObjectMeta| {
            in_place::update_metadata(&mut metadata, &subject.control_plane, subject.cluster.name());
            metadata
        };
        if updated(part.meta().clone()) != *part.meta() || self.is_behind(subject, &**part) {
            *part = cache.apply(managers.metadata, &OnlyMetadata { metadata: updated(identity(part.meta())) }).await?;
            self.note(subject, &**part);
        }
        Ok(())
    }

    fn is_behind(&self, subject: &Subject, object: &impl Meta) -> bool {
        self.0.get(&object.meta().uid) != Some(&subject.control_plane.metadata.generation)
    }

    fn note(&mut self, subject: &Subject, object: &impl Meta) {
        self.0.insert(object.meta().uid.clone(), subject.control_plane.metadata.generation);
    }
}

fn update_machine(machine: &mut Machine, subject: &Subject) {
    owners::set(&mut machine.metadata, owners::controller(&*subject.control_plane));
    in_place::update_machine(machine, &subject.control_plane, subject.cluster.name());
}

/// With its UID, an apply cannot make the object anew.
fn identity(metadata: &ObjectMeta) -> ObjectMeta {
    let ObjectMeta { name, namespace, uid, .. } = metadata.clone();
    ObjectMeta { name, namespace, uid, ..ObjectMeta::default() }
}

/// What the Machine was made with and no template gives. An apply that left any of it out would remove it.
fn identity_of_machine(machine: &Machine) -> Machine {
    let mut annotations = BTreeMap::new();
    let skip = machine.annotation(FIRST_MACHINE_OF).or(machine.annotation(STAGED)).map(|_| SKIP_REMEDIATION);
    for key in [REMEDIATION_FOR, FIRST_MACHINE_OF, STAGED, ADMITTED, KEYLESS, MADE_IN_ROTATION].into_iter().chain(skip)
    {
        annotations.extend(machine.annotation(key).map(|value| (key.to_owned(), value.to_owned())));
    }
    let metadata = ObjectMeta {
        annotations: Some(annotations),
        // A hook that has been released meanwhile must not come back.
        resource_version: machine.metadata.resource_version.clone(),
        ..identity(&machine.metadata)
    };
    let mut spec = MachineSpec {
        cluster_name: machine.spec.cluster_name.clone(),
        version: machine.spec.version.clone(),
        failure_domain: machine.spec.failure_domain.clone(),
        infrastructure_ref: machine.spec.infrastructure_ref.clone(),
        ..MachineSpec::default()
    };
    spec.bootstrap.config_ref.clone_from(&machine.spec.bootstrap.config_ref);
    Machine { metadata, spec, status: None }
}

fn follow_timeouts(machine: &mut Machine, control_plane: &ControlPlane) {
    let mut wanted = control_plane.spec.machine_template.spec.deletion.clone();
    // Core gives this one a default.
    let present = machine.spec.deletion.as_ref().and_then(|it| it.node_deletion_timeout_seconds);
    wanted.node_deletion_timeout_seconds = wanted.node_deletion_timeout_seconds.or(present);
    machine.spec.deletion = Some(wanted).filter(|deletion| *deletion != Default::default());
}
