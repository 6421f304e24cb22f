//! Carries out a restore's steps.

use anyhow::{Context, Result};
use capstan_api::capi::Machine;
use capstan_api::contract::annotation::{SKIP_DRAIN, SKIP_VOLUMES};
use capstan_api::control_plane::annotation::PRE_TERMINATE_HOOK;
use capstan_api::control_plane::{DOWNGRADE_FOR_RESTORE, PRE_DRAIN_HOOK};
use capstan_api::meta::Meta;
use capstan_planner::restore::{self, Phase, Record, RestoreStep, Surroundings};
use capstan_planner::snapshots::{Awaited, Occasion};
use capstan_runtime::is_not_found;
use jiff::Timestamp;
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams};

use super::means::Means;
use super::{first_machine, keys, readdress, record};
use crate::inspect::Sight;
use crate::patch::MergePatch;
use crate::subject::Subject;
use crate::trust;
use crate::workload::{self, kubeadm, nodes};

/// All that one step was planned from.
pub struct Turn<'a> {
    pub means: Means<'a>,
    pub sight: &'a Sight,
    pub awaited: &'a Awaited,
    pub record: &'a Record,
    pub around: &'a Surroundings,
}

impl Turn<'_> {
    pub async fn take(&self, subject: &mut Subject<'_>, step: &RestoreStep) -> Result<()> {
        let Self { means, record: current, .. } = *self;
        let snapshot = &current.snapshot;
        match step {
            RestoreStep::Enter(phase) => self.enter(subject, *phase).await?,
            RestoreStep::CreateFirst { failure_domain, held } => {
                record::write(subject, Some(&Record { held: None, started: None, ..current.clone() })).await?;
                let name = first_machine::create(subject, means, current, failure_domain.as_deref(), *held).await?;
                subject.tell("MachineCreated", format!("Created Machine {name} from snapshot {snapshot}"));
            }
            RestoreStep::Commit { held } => {
                let phase = Phase::DeletingMachines;
                let committed = Record { phase, held: held.clone(), interrupted: None, ..current.clone() };
                record::write(subject, Some(&committed)).await?;
                if !self.awaited.is_taken(&Occasion::Restore(current.request.clone()), Timestamp::now()) {
                    subject.warn("NoLastSnapshot", "The old etcd gave no last snapshot. The restore goes on");
                }
            }
            RestoreStep::Refuse(why) => {
                let request = means.requests.of(&subject.control_plane, current);
                let request = request.context("the CapstanRestore has gone")?;
                means.requests.refuse(&request, &format!("{why}. No old machine was touched")).await?;
            }
            RestoreStep::CallOff => {
                first_machine::remove_links(subject, means, |machine| subject.replica(machine).is_err()).await?;
                keys::remove(subject, means, current.interrupted.as_deref()).await?;
                record::write(subject, current.interrupted.as_deref()).await?;
                subject.tell("RestoreCalledOff", format!("Called off the restore of snapshot {snapshot}"));
            }
            RestoreStep::Destroy { machine } => {
                destroy(subject, &subject.replica(machine)?.machine).await?;
                subject.tell("MachineDeleted", format!("Deleted Machine {machine} for the restore"));
            }
            RestoreStep::GiveWord { machine } => {
                means.archive(subject).await?.give_word(machine, &current.sha256).await?;
                record::write(subject, Some(&Record { started: Some(Timestamp::now()), ..current.clone() })).await?;
            }
            RestoreStep::Readdress { from } => {
                readdress::readdress(subject, self.sight.client()?, current, from).await?
            }
            RestoreStep::DeleteNode { node } => {
                nodes::delete(self.sight.client()?, node).await?;
                subject.tell("NodeDeleted", format!("Deleted Node {node}, whose Machine is gone"));
            }
            RestoreStep::ReplaceWorker { machine } => {
                if let Some(worker) = subject.stores.machines.get_live(subject.cluster.ns(), machine).await? {
                    destroy(subject, &worker).await?;
                    subject.tell("MachineDeleted", format!("Deleted Machine {machine}, which {}", why_lost(current)));
                }
            }
            // No first machine is made from here on, and growing may take long.
            RestoreStep::Grow => keys::remove(subject, means, None).await?,
            RestoreStep::Finish => self.finish(subject).await?,
            RestoreStep::Wait(_) => {}
        }
        Ok(())
    }

    async fn enter(&self, subject: &mut Subject<'_>, phase: Phase) -> Result<()> {
        let mut next = Record { phase, ..self.record.clone() };
        match phase {
            Phase::PreparingFirstMachine | Phase::TakingLastSnapshot => {}
            // Starting over spares no machine.
            Phase::DeletingMachines => next.held = None,
            Phase::StartingFirstMachine => {
                if self.record.brings_keys_back {
                    keys::bring_back(subject, self.record).await?;
                }
                readdress::drop_outdated_kubeconfig(subject, self.record).await?;
                next.since = Timestamp::now();
            }
            Phase::RemovingStaleNodes => {
                kubeadm::distrust_machines(self.sight.client()?).await?;
                if self.means.authorities.lineage.has_rotated() {
                    // The snapshot may have other CAs there, and `kubeadm init` writes only the one that signs.
                    let present = trust::keys::read(subject).await?;
                    workload::trust::write_cluster_info(self.sight.client()?, &present).await?;
                    workload::trust::write_aggregation(self.sight.client()?, &present).await?;
                }
                first_machine::allow_remediation(subject).await?;
                first_machine::remove_links(subject, self.means, |_| true).await?;
            }
            Phase::Growing => {
                let why = why_lost(self.record);
                for worker in restore::lost_workers(self.record, self.around) {
                    let note = format!("Machine {} {why}. Replace it by hand: nothing would make another", worker.name);
                    subject.warn("WorkerNotReplaced", note);
                }
            }
        }
        record::write(subject, Some(&next)).await
    }

    /// The request ends first. The other way round, a crash in between would run it again.
    async fn finish(&self, subject: &mut Subject<'_>) -> Result<()> {
        keys::remove(subject, self.means, None).await?;
        trust::keys::edit_lineage(subject, |lineage| lineage.awaits_restore = false).await?;
        if let Some(request) = self.means.requests.of(&subject.control_plane, self.record) {
            self.means.requests.complete(&request).await?;
        }
        subject.annotate(DOWNGRADE_FOR_RESTORE, None).await?;
        record::write(subject, None).await?;
        subject.tell("RestoreCompleted", format!("Restored snapshot {}", self.record.snapshot));
        Ok(())
    }
}

/// Deletes a Machine with no drain and without our hook.
async fn destroy(subject: &Subject<'_>, machine: &Machine) -> Result<()> {
    let mut undrained = MergePatch::to(&machine.metadata).with_annotation(SKIP_DRAIN).with_annotation(SKIP_VOLUMES);
    if machine.is_control_plane() {
        // Core would try to delete its Node through an API server that is gone, for ever if this is 0.
        undrained = undrained.with_node_deletion_timeout(1);
    }
    let released =
        MergePatch::to(&machine.metadata).without_annotation(PRE_TERMINATE_HOOK).without_annotation(PRE_DRAIN_HOOK);
    // Not through the cache, which holds no workers. The hook goes last, or a pass would put it back.
    let machines = Api::<Machine>::namespaced(subject.stores.operator.client.clone(), machine.ns());
    let steps = async {
        machines.patch(machine.name(), &PatchParams::default(), &Patch::Merge(undrained)).await?;
        machines.delete(machine.name(), &DeleteParams::background()).await?;
        machines.patch(machine.name(), &PatchParams::default(), &Patch::Merge(released)).await?;
        anyhow::Ok(())
    };
    match steps.await {
        Err(error) if is_not_found(&error) => Ok(()),
        outcome => outcome,
    }
}

fn why_lost(record: &Record) -> &'static str {
    if record.workers_are_cut_off { "joined before the endpoint changed" } else { "has no Node in the snapshot" }
}
