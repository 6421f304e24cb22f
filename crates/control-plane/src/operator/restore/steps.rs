//! Reads what a restore's planner needs, and carries out its steps.

use anyhow::{Context, Result};
use capstan_api::capi::Machine;
use capstan_api::contract::label;
use capstan_api::control_plane::annotation::PRE_TERMINATE_HOOK;
use capstan_api::meta::Meta;
use capstan_runtime::is_not_found;
use jiff::Timestamp;
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams};
use serde_json::json;

use crate::operator::pass::Pass;
use crate::operator::snapshots::Occasion;
use crate::plan::Observed;
use crate::plan::restore::{self, Phase, Record, Step, Surroundings, Worker};
use crate::workload::{kubeadm, nodes};

impl Pass<'_> {
    pub(super) async fn surroundings(&self, record: &Record, observed: &Observed) -> Result<Surroundings> {
        let cluster = &self.management.cluster;
        let mut around = Surroundings::default();
        match record.phase {
            Phase::PreparingFirstMachine | Phase::TakingLastSnapshot => {
                around.report = self.read_report(record, observed).await;
                around.lacks_last_snapshot = self.memory.snapshots.awaited.holds_restore(&record.request);
                // Last, so that a deletion counts until the moment of the step.
                around.is_called_off = !self.reconciler.requests.has_open(cluster.ns(), &record.request).await?;
            }
            Phase::DeletingMachines if observed.machines.iter().all(|it| Some(&it.name) == record.held.as_ref()) => {
                around.infrastructure = self.claimed_infrastructure().await?;
            }
            Phase::StartingFirstMachine if record.held.is_none() => {
                around.report = self.read_report(record, observed).await;
            }
            Phase::RemovingStaleNodes => {
                let Some(workload) = self.workload.as_ref().filter(|_| self.unreachable.is_none()) else {
                    return Ok(around);
                };
                // Nodes first: one whose Machine is missing from the later list has truly lost it.
                around.nodes = Some(nodes::list(&workload.client).await?);
                let workers = format!("{}={},!{}", label::CLUSTER_NAME, cluster.name(), label::CONTROL_PLANE);
                let workers = self.reconciler.stores.machines.list_live(cluster.ns(), &workers).await?;
                around.workers = workers.iter().map(worker).collect();
                around.old_endpoint = self.old_endpoint(&workload.client).await?;
            }
            _ => {}
        }
        Ok(around)
    }

    pub(super) async fn take_restore_step(
        &mut self,
        record: &Record,
        around: &Surroundings,
        step: &Step,
    ) -> Result<()> {
        let (machines, namespace) = (&self.reconciler.stores.machines, self.cluster_key().namespace);
        match step {
            Step::Enter(phase) => self.enter(*phase, record, around).await?,
            Step::CreateFirst { failure_domain, held } => {
                self.write_record(Some(&Record { held: None, started: None, ..record.clone() })).await?;
                let name = self.create_first(record, failure_domain.as_deref(), *held).await?;
                self.tell("MachineCreated", format!("Created Machine {name} from snapshot {}", record.snapshot));
            }
            Step::Commit { held } => {
                let phase = Phase::DeletingMachines;
                self.write_record(Some(&Record { phase, held: held.clone(), interrupted: None, ..record.clone() }))
                    .await?;
                if !self.memory.snapshots.awaited.is_taken(&Occasion::Restore(record.request.clone())) {
                    self.warn("NoLastSnapshot", "The old etcd gave no last snapshot. The restore goes on".into());
                }
            }
            Step::Refuse(why) => {
                let request = self.request_of(record).context("the CapstanRestore has gone")?;
                self.reconciler.requests.refuse(&request, &format!("{why}. No old machine was touched")).await?;
            }
            Step::CallOff => {
                self.remove_links(|machine| self.management.replica(machine).is_err()).await?;
                self.write_record(record.interrupted.as_deref()).await?;
                self.tell("RestoreCalledOff", format!("Called off the restore of snapshot {}", record.snapshot));
            }
            Step::Destroy { machine } => {
                self.destroy(&self.management.replica(machine)?.machine).await?;
                self.tell("MachineDeleted", format!("Deleted Machine {machine} for the restore"));
            }
            Step::GiveWord { machine } => {
                self.archive().await?.give_word(machine, &record.sha256).await?;
                self.write_record(Some(&Record { started: Some(Timestamp::now()), ..record.clone() })).await?;
            }
            Step::Readdress { from } => self.readdress(record, from).await?,
            Step::DeleteNode { node } => {
                nodes::delete(self.workload_client()?, node).await?;
                self.tell("NodeDeleted", format!("Deleted Node {node}, whose Machine is gone"));
            }
            Step::ReplaceWorker { machine } => {
                if let Some(worker) = machines.get_live(&namespace, machine).await? {
                    self.destroy(&worker).await?;
                    self.tell("MachineDeleted", format!("Deleted Machine {machine}, which {}", why_lost(record)));
                }
            }
            Step::Wait(_) | Step::Grow | Step::Finish => {}
        }
        Ok(())
    }

    pub(super) fn workload_client(&self) -> Result<&kube::Client> {
        Ok(&self.workload.as_ref().context("the cluster has no kubeconfig")?.client)
    }

    async fn enter(&mut self, phase: Phase, record: &Record, around: &Surroundings) -> Result<()> {
        let mut next = Record { phase, ..record.clone() };
        match phase {
            Phase::PreparingFirstMachine | Phase::TakingLastSnapshot => {}
            // Starting over spares no machine.
            Phase::DeletingMachines => next.held = None,
            Phase::StartingFirstMachine => {
                self.drop_outdated_kubeconfig(record).await?;
                next.since = Timestamp::now();
            }
            Phase::RemovingStaleNodes => {
                kubeadm::distrust_machines(self.workload_client()?).await?;
                self.allow_remediation().await?;
                self.remove_links(|_| true).await?;
            }
            Phase::Growing => self.warn_of_bare_workers(record, around),
        }
        // These were of the etcd that has gone.
        self.memory.followed_generation = None;
        self.memory.addons = None;
        self.write_record(Some(&next)).await
    }

    async fn destroy(&self, machine: &Machine) -> Result<()> {
        let machines = Api::<Machine>::namespaced(self.reconciler.stores.operator.client.clone(), machine.ns());
        let uid = &machine.metadata.uid;
        let annotations = json!({
            "machine.cluster.x-k8s.io/exclude-node-draining": "",
            "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach": "",
        });
        let mut undrained = json!({"metadata": {"uid": uid, "annotations": annotations}});
        if machine.is_control_plane() {
            // Core would try to delete its Node through an API server that is gone, for ever if this is 0.
            undrained["spec"] = json!({"deletion": {"nodeDeletionTimeoutSeconds": 1}});
        }
        let released = json!({"metadata": {"uid": uid, "annotations": {PRE_TERMINATE_HOOK: null}}});
        // Not through the cache, which holds no workers. The hook goes last, or a pass would put it back.
        let steps = async {
            machines.patch(machine.name(), &PatchParams::default(), &Patch::Merge(undrained)).await?;
            machines.delete(machine.name(), &DeleteParams::background()).await?;
            machines.patch(machine.name(), &PatchParams::default(), &Patch::Merge(released)).await?;
            anyhow::Ok(())
        };
        steps.await.or_else(|error| if is_not_found(&error) { Ok(()) } else { Err(error) })
    }

    fn warn_of_bare_workers(&self, record: &Record, around: &Surroundings) {
        for worker in restore::lost_workers(record, around) {
            let note =
                format!("Machine {} {}. Replace it by hand: nothing would make another", worker.name, why_lost(record));
            self.warn("WorkerNotReplaced", note);
        }
    }
}

fn why_lost(record: &Record) -> &'static str {
    if record.workers_are_cut_off { "joined before the endpoint changed" } else { "has no Node in the snapshot" }
}

fn worker(machine: &Machine) -> Worker {
    Worker {
        name: machine.name().to_owned(),
        created: machine.metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default(),
        node: machine.node_name().map(str::to_owned),
        provider_id: machine.spec.provider_id.clone().filter(|id| !id.is_empty()),
        has_controller: machine.controller().is_some(),
        is_deleting: machine.is_deleting(),
    }
}
