//! Carries out a step. Every choice was the planner's.

use anyhow::{Context, Result};
use capstan_api::capi::Machine;
use capstan_api::control_plane::{FINALIZER, annotation};
use capstan_api::meta::Meta;
use capstan_runtime::owners;
use kube::api::ObjectMeta;
use serde_json::json;

use super::create::Order;
use super::pass::{Decision, Pass};
use crate::observe::{FAILED_DOMAINS, FailedDomains, INITIALIZED, MEMBER_REMOVED, ROLLOUT_IN_PROGRESS, SNAPSHOT_OWED};
use crate::plan::{self, Cause, Desired, Step};
use crate::workload::etcd::Session;

pub enum Progress {
    Made,
    /// etcd declined for the moment.
    NotYet,
    /// The control plane is gone.
    Finished,
}

impl Pass<'_> {
    pub async fn execute(&mut self, desired: &Desired, decision: &Decision) -> Result<Progress> {
        let stores = &self.reconciler.stores;
        let control_plane = self.management.control_plane.clone();
        match &decision.step {
            Step::Adopt { machine } => {
                let adopt = |machine: &mut Machine| {
                    owners::set(&mut machine.metadata, owners::controller(&*control_plane));
                    if !machine.is_deleting() {
                        annotate(&mut machine.metadata, annotation::PRE_TERMINATE_HOOK, Some(String::new()));
                    }
                };
                stores.machines.edit(&self.management.replica(machine)?.machine, adopt).await?;
                self.tell("Adopted", format!("Adopted Machine {machine}"));
            }
            Step::MarkInitialized => {
                self.annotate(INITIALIZED, Some("true".into())).await?;
                self.tell("Initialized", "The control plane accepts requests".into());
            }
            Step::CreateMachine { role, failure_domain, remediation_for } => {
                let record =
                    remediation_for.iter().map(|it| (annotation::REMEDIATION_FOR.to_owned(), json!(it).to_string()));
                let order = Order {
                    role: *role,
                    failure_domain: failure_domain.as_deref(),
                    peers: &plan::peers(desired, &decision.observed, decision.now),
                    annotations: record.collect(),
                    restore: None,
                };
                let name = self.create_replica(order).await?;
                self.tell("MachineCreated", format!("Created Machine {name}"));
            }
            Step::DeleteMachine { machine, cause } => {
                if *cause == Cause::Rollout && control_plane.spec.max_surge() == 0 {
                    self.rehearse_replica(None).await.context("its replacement could not be created")?;
                }
                stores.machines.delete(&self.management.replica(machine)?.machine).await?;
                self.tell("MachineDeleted", format!("Deleted Machine {machine} {cause}"));
            }
            Step::MoveLeader { from, to, to_id } => {
                self.etcd()?.move_leader(from, *to_id).await?;
                self.tell("EtcdLeaderMoved", format!("Moved the etcd leader from {from} to {to}"));
            }
            Step::RemoveMember { id, name, via, machine } => {
                if let Some(machine) = machine {
                    let mark = |metadata: &mut ObjectMeta| annotate(metadata, MEMBER_REMOVED, Some("true".into()));
                    stores.machines.edit_metadata(&self.management.replica(machine)?.machine, mark).await?;
                }
                if !self.etcd()?.remove_member(via, *id).await? {
                    return Ok(Progress::NotYet);
                }
                let name = if name.is_empty() { "which never started" } else { name };
                self.tell("EtcdMemberRemoved", format!("Removed etcd member {id:x}, {name}"));
            }
            Step::ReleaseHook { machine } => {
                let release = json!({"metadata": {"annotations": {annotation::PRE_TERMINATE_HOOK: null}}});
                stores.machines.merge(&self.management.replica(machine)?.machine, release).await?;
            }
            Step::RecordRemediation(record) => {
                self.annotate(annotation::REMEDIATION_IN_PROGRESS, Some(json!(record).to_string())).await?;
            }
            Step::ClearRemediation => self.annotate(annotation::REMEDIATION_IN_PROGRESS, None).await?,
            Step::CancelRemediation { machine } => {
                let cancel = |machine: &mut Machine| {
                    let conditions = &mut machine.status.get_or_insert_default().conditions;
                    conditions.retain(|condition| condition.type_ != "OwnerRemediated");
                };
                stores.machines.edit_shared_status(&self.management.replica(machine)?.machine, cancel).await?;
            }
            Step::StartRollout => {
                self.annotate(ROLLOUT_IN_PROGRESS, Some("true".into())).await?;
                self.tell("RolloutStarted", "Started to replace outdated machines".into());
            }
            Step::FinishRollout => {
                self.annotate(ROLLOUT_IN_PROGRESS, None).await?;
                self.tell("RolloutFinished", "Every machine is up to date".into());
            }
            Step::OweSnapshot => {
                self.annotate(SNAPSHOT_OWED, Some("true".into())).await?;
                let version = &control_plane.spec.version;
                self.warn("RepairWithoutSnapshot", format!("The snapshot before {version} has failed. A lost machine is replaced without it, by one of that version"));
            }
            Step::ClearOwedSnapshot => self.annotate(SNAPSHOT_OWED, None).await?,
            Step::AvoidDomain { domain, machine } => {
                let mut failures = decision.observed.failed_domains.clone();
                failures.insert(domain.clone(), decision.now);
                let record = FailedDomains { generation: control_plane.metadata.generation, failures };
                self.annotate(FAILED_DOMAINS, Some(json!(record).to_string())).await?;
                self.warn(
                    "FailureDomainAvoided",
                    format!("Machine {machine} did not come up in {domain}, so for an hour new machines go elsewhere"),
                );
            }
            Step::RemoveFinalizer => {
                stores.control_planes.remove_finalizer(&control_plane, FINALIZER).await?;
                return Ok(Progress::Finished);
            }
            Step::Wait(_) | Step::Settled => return Ok(Progress::NotYet),
        }
        Ok(Progress::Made)
    }

    pub async fn annotate(&mut self, key: &str, value: Option<String>) -> Result<()> {
        let (cache, control_plane) = (&self.reconciler.stores.control_planes, &mut self.management.control_plane);
        *control_plane = cache.edit_metadata(control_plane, |metadata| annotate(metadata, key, value)).await?;
        Ok(())
    }

    fn etcd(&self) -> Result<&Session> {
        self.etcd.as_ref().context("etcd cannot be reached")
    }

    pub fn tell(&self, reason: &str, note: String) {
        self.reconciler.events.normal(&*self.management.control_plane, reason, note);
    }

    pub fn warn(&self, reason: &str, note: String) {
        self.reconciler.events.warning(&*self.management.control_plane, reason, note);
    }
}

pub fn annotate(metadata: &mut ObjectMeta, key: &str, value: Option<String>) {
    let annotations = metadata.annotations.get_or_insert_default();
    match value {
        Some(value) => annotations.insert(key.to_owned(), value),
        None => annotations.remove(key),
    };
}
