//! The work that needs no plan, because no order of it can harm the cluster.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use capstan_api::capi::Machine;
use capstan_api::control_plane::annotation;
use capstan_api::meta::Meta;
use capstan_runtime::owners;
use kube::api::ObjectMeta;

use super::execute::annotate;
use super::memory::AddonCheck;
use super::pass::{Decision, Pass};
use crate::observe::{self, Replica};
use crate::plan::{Blocker, Controller, Step, Workload};
use crate::replica::in_place;
use crate::workload::{Watched, addons};

/// How long a change made by hand to an add-on's image, or a mended Corefile, can go unnoticed.
const ADDON_CHECK: Duration = Duration::from_secs(240);

/// A control plane's generation, and the resource versions of one replica's Machine, config and infrastructure.
pub type Versions = (Option<i64>, [Option<String>; 3]);

impl Pass<'_> {
    /// Makes the Cluster an owner of the infrastructure template, so that it is moved and deleted with it.
    pub async fn own_template(&self) -> Result<()> {
        let (control_plane, cluster) = (&self.management.control_plane, &*self.management.cluster);
        let reference = &control_plane.spec.machine_template.spec.infrastructure_ref;
        let templates = self.reconciler.stores.templates(reference).await?;
        let template = templates.get_or_fetch(cluster.ns(), &reference.name).await?;
        let template = template.with_context(|| format!("{} {} does not exist", reference.kind, reference.name))?;
        templates.edit_metadata(&template, |metadata| owners::set(metadata, owners::plain(cluster))).await?;
        Ok(())
    }

    pub async fn update_in_place(&mut self) -> Result<()> {
        let mut replicas = std::mem::take(&mut self.management.replicas);
        let control_plane = self.management.control_plane.clone();
        let versions = |Replica { machine, config, infrastructure }: &Replica| -> Versions {
            let config = config.as_ref().map(|config| &config.metadata);
            let parts = [Some(&machine.metadata), config, infrastructure.as_ref().map(|object| &object.metadata)];
            (control_plane.metadata.generation, parts.map(|metadata| metadata?.resource_version.clone()))
        };
        let were_in_step = std::mem::take(&mut self.memory.in_step);
        for replica in &mut replicas {
            if observe::controller(&replica.machine, &control_plane) != Controller::Us {
                continue;
            }
            // No step may run while a Machine could be deleted without its etcd member being removed.
            if !replica.machine.is_deleting() && replica.machine.annotation(annotation::PRE_TERMINATE_HOOK).is_none() {
                let hook = |machine: &mut Machine| {
                    annotate(&mut machine.metadata, annotation::PRE_TERMINATE_HOOK, Some(String::new()));
                };
                replica.machine = self.reconciler.stores.machines.edit(&replica.machine, hook).await?;
            }
            // A restore has set its own time-outs on what it destroys.
            if replica.machine.is_deleting() && self.is_restoring() {
                continue;
            }
            let is_unchanged = were_in_step.contains(&versions(replica));
            let updated = if is_unchanged { Ok(()) } else { self.update_replica(replica).await };
            self.memory.in_step.extend(updated.is_ok().then(|| versions(replica)));
            self.tolerate(updated);
        }
        self.management.replicas = replicas;
        Ok(())
    }

    async fn update_replica(&self, replica: &mut Replica) -> Result<()> {
        let (stores, control_plane) = (&self.reconciler.stores, &*self.management.control_plane);
        let cluster = self.management.cluster.name();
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

    /// What can wait until no machine is coming or going.
    pub async fn tend_workload(&mut self, decision: &Decision) {
        let (Workload::Reachable(inside), Some(workload)) = (&decision.observed.workload, self.workload.clone()) else {
            return;
        };
        if matches!(decision.step, Step::Settled | Step::Wait(Blocker::MaintenanceWindow { .. })) {
            let discarded = self.discard_leftovers().await;
            self.tolerate(discarded);
            let tidied = self.tidy_copies().await;
            self.tolerate(tidied);
            let recorded = self.record_expiries(inside).await;
            self.tolerate(recorded);
        }
        if decision.step == Step::Settled {
            let followed = self.follow_settled_spec(&workload).await;
            self.tolerate(followed);
            let updated = self.update_addons(&workload).await;
            self.tolerate(updated);
        }
    }

    /// Leaves the record in `kubeadm-config` for snapshots to have, and undoes an edit that was taken back.
    async fn follow_settled_spec(&mut self, workload: &Watched) -> Result<()> {
        let generation = self.management.control_plane.metadata.generation;
        if self.memory.followed_generation != generation {
            self.follow_spec(workload).await?;
            self.memory.followed_generation = generation;
        }
        Ok(())
    }

    async fn update_addons(&mut self, workload: &Watched) -> Result<()> {
        let control_plane = &*self.management.control_plane;
        let skips =
            [annotation::SKIP_KUBE_PROXY, annotation::SKIP_COREDNS].map(|key| control_plane.annotation(key).is_some());
        let inputs = (control_plane.metadata.generation, skips);
        let last = self.memory.addons.as_ref();
        if last.is_some_and(|last| last.inputs == inputs && last.at.elapsed() < ADDON_CHECK) {
            return Ok(());
        }
        let refusal = addons::update(&workload.client, control_plane).await?;
        if let Some(refusal) = refusal.as_ref().filter(|_| last.is_none_or(|last| last.refusal != refusal)) {
            self.reconciler.events.warning(control_plane, "CoreDNSNotUpdated", refusal);
        }
        self.memory.addons = Some(AddonCheck { inputs, at: Instant::now(), refusal });
        Ok(())
    }
}
