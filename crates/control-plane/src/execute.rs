//! Carries out a step. Every choice was the planner's.

use anyhow::{Context, Result};
use capstan_api::capi::Machine;
use capstan_api::control_plane::{PRE_DRAIN_HOOK, annotation};
use capstan_api::joins::Turn;
use capstan_api::meta::Meta;
use capstan_planner::observe::{
    FAILED_DOMAINS, FailedDomains, INITIALIZED, MEMBER_REMOVED, ROLLOUT_IN_PROGRESS, SNAPSHOT_OWED,
};
use capstan_planner::{self as plan, Cause, Role, Step};
use capstan_runtime::owners;
use kube::api::ObjectMeta;

use crate::decision::Decision;
use crate::drain;
use crate::inspect::Sight;
use crate::machines::{self, Order};
use crate::patch::{MergePatch, annotate};
use crate::subject::Subject;
use crate::trust::Authorities;

pub enum Progress {
    Made,
    /// etcd declined for the moment.
    NotYet,
    /// The control plane is gone.
    Finished,
}

pub async fn execute(
    subject: &mut Subject<'_>,
    authorities: &Authorities,
    sight: &Sight,
    decision: &Decision,
) -> Result<Progress> {
    let stores = subject.stores;
    let control_plane = subject.control_plane.clone();
    let etcd = || sight.etcd.as_ref().context("etcd cannot be reached");
    let Decision { desired, observed, step, now } = decision;
    match step {
        Step::Adopt { machine } => {
            let adopt = |machine: &mut Machine| {
                owners::set(&mut machine.metadata, owners::controller(&*control_plane));
                if !machine.is_deleting() {
                    annotate(&mut machine.metadata, annotation::PRE_TERMINATE_HOOK, Some(String::new()));
                }
            };
            stores.machines.edit(&subject.replica(machine)?.machine, adopt).await?;
            subject.tell("Adopted", format!("Adopted Machine {machine}"));
        }
        Step::MarkInitialized => {
            subject.annotate(INITIALIZED, Some("true".into())).await?;
            subject.tell("Initialized", "The control plane accepts requests");
        }
        Step::CreateMachine { role, failure_domain, remediation_for } => {
            if *role == Role::Join {
                machines::prepare_join(subject, sight.watched.as_deref()).await?;
            }
            let turn = desired.turn(*role, *now);
            let mut annotations = machines::join_annotations(turn, desired.keyless);
            if let Some(record) = remediation_for {
                annotations.insert(annotation::REMEDIATION_FOR.into(), serde_json::to_string(record)?);
            }
            let peers = &plan::peers(desired, observed, *now);
            let order =
                Order { role: *role, failure_domain: failure_domain.as_deref(), peers, annotations, restore: None };
            let name = machines::create(subject, authorities, order).await?;
            subject.tell("MachineCreated", format!("Created Machine {name}"));
        }
        Step::StageMachine { failure_domain } => {
            let order = Order {
                role: Role::Join,
                failure_domain: failure_domain.as_deref(),
                peers: &Vec::from_iter(plan::forerunner(desired, observed, *now)),
                annotations: machines::join_annotations(Turn::Waiting, desired.keyless),
                restore: None,
            };
            let name = machines::create(subject, authorities, order).await?;
            subject.tell("MachineCreated", format!("Created Machine {name}, which boots and waits its turn"));
        }
        Step::Admit { machine, remediation_for } => {
            machines::prepare_join(subject, sight.watched.as_deref()).await?;
            machines::admit(subject, machine, remediation_for.as_ref()).await?;
            subject.tell("MachineAdmitted", format!("It is Machine {machine}'s turn to join"));
        }
        Step::EndStaging { machine } => machines::end_staging(subject, machine).await?,
        Step::DeleteMachine { machine, cause } => {
            if *cause == Cause::Rollout && control_plane.spec.max_surge() == 0 {
                machines::rehearse(subject, None).await.context("its replacement could not be created")?;
            }
            let doomed = &subject.replica(machine)?.machine;
            if desired.drains {
                drain::prepare(subject, sight, doomed).await?;
            }
            stores.machines.delete(doomed).await?;
            subject.tell("MachineDeleted", format!("Deleted Machine {machine} {cause}"));
        }
        Step::MoveLeader { from, to, to_id } => {
            etcd()?.move_leader(from, *to_id).await?;
            subject.tell("EtcdLeaderMoved", format!("Moved the etcd leader from {from} to {to}"));
        }
        Step::RemoveMember { id, name, via, machine } => {
            if let Some(machine) = machine {
                let mark = |metadata: &mut ObjectMeta| annotate(metadata, MEMBER_REMOVED, Some("true".into()));
                stores.machines.edit_metadata(&subject.replica(machine)?.machine, mark).await?;
            }
            if !etcd()?.remove_member(via, *id).await? {
                return Ok(Progress::NotYet);
            }
            let name = if name.is_empty() { "which never started" } else { name };
            subject.tell("EtcdMemberRemoved", format!("Removed etcd member {id:x}, {name}"));
        }
        Step::ReleaseHook { machine } => {
            let machine = &subject.replica(machine)?.machine;
            let release = MergePatch::to(&machine.metadata).without_annotation(annotation::PRE_TERMINATE_HOOK);
            stores.machines.merge(machine, release.without_annotation(PRE_DRAIN_HOOK)).await?;
        }
        Step::RecordRemediation(record) => {
            subject.annotate(annotation::REMEDIATION_IN_PROGRESS, Some(serde_json::to_string(record)?)).await?;
        }
        Step::ClearRemediation => subject.annotate(annotation::REMEDIATION_IN_PROGRESS, None).await?,
        Step::CancelRemediation { machine } => {
            let cancel = |machine: &mut Machine| {
                let status = machine.status.get_or_insert_default();
                status.conditions.retain(|condition| condition.type_ != "OwnerRemediated");
                if let Some(deprecated) = &mut status.deprecated {
                    deprecated.v1beta1.conditions.retain(|condition| condition.type_ != "OwnerRemediated");
                }
            };
            stores.machines.edit_shared_status(&subject.replica(machine)?.machine, cancel).await?;
        }
        Step::StartRollout => {
            subject.annotate(ROLLOUT_IN_PROGRESS, Some("true".into())).await?;
            subject.tell("RolloutStarted", "Started to replace outdated machines");
        }
        Step::FinishRollout => {
            subject.annotate(ROLLOUT_IN_PROGRESS, None).await?;
            subject.tell("RolloutFinished", "Every machine is up to date");
        }
        Step::OweSnapshot => {
            subject.annotate(SNAPSHOT_OWED, Some("true".into())).await?;
            let note = format!(
                "The snapshot before {} has failed. A lost machine is replaced without it, by one of that version",
                control_plane.spec.version
            );
            subject.warn("RepairWithoutSnapshot", note);
        }
        Step::ClearOwedSnapshot => subject.annotate(SNAPSHOT_OWED, None).await?,
        Step::AvoidDomain { domain, machine } => {
            let mut failures = observed.failed_domains.clone();
            failures.insert(domain.clone(), *now);
            let record = FailedDomains { generation: control_plane.metadata.generation, failures };
            subject.annotate(FAILED_DOMAINS, Some(serde_json::to_string(&record)?)).await?;
            let note =
                format!("Machine {machine} did not come up in {domain}, so for an hour new machines go elsewhere");
            subject.warn("FailureDomainAvoided", note);
        }
        Step::RemoveFinalizer => {
            stores.control_planes.remove_finalizer(&control_plane, control_plane.conventions().finalizer).await?;
            return Ok(Progress::Finished);
        }
        Step::Wait(_) | Step::Settled => return Ok(Progress::NotYet),
    }
    Ok(Progress::Made)
}
