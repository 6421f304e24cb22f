//! Reads what a restore's planner needs, and carries out its steps.

use std::time::Duration;

use anyhow::{Context, Result};
use capstan_api::bootstrap::{Restore, SecretKey, SecretSource};
use capstan_api::capi::Machine;
use capstan_api::contract::label;
use capstan_api::control_plane::annotation::PRE_TERMINATE_HOOK;
use capstan_api::meta::Meta;
use capstan_runtime::certificates::cluster_secret;
use capstan_runtime::{is_not_found, owners};
use jiff::Timestamp;
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams};
use serde_json::json;

use crate::operator::pass::Pass;
use crate::plan::Role;
use crate::plan::restore::{self, Phase, Record, Step, Surroundings, Worker};
use crate::workload::nodes;

const LINK_KEY: &str = "url";

impl Pass<'_> {
    pub(super) async fn surroundings(&self, phase: Phase) -> Result<Surroundings> {
        let mut around = Surroundings::default();
        if phase == Phase::DeletingMachines && self.management.replicas.is_empty() {
            around.infrastructure = self.claimed_infrastructure().await?;
        }
        let workload = self.workload.as_ref().filter(|_| self.unreachable.is_none());
        if let (Phase::RemovingStaleNodes, Some(workload)) = (phase, workload) {
            // Nodes first: one whose Machine is missing from the later list has truly lost it.
            around.nodes = Some(nodes::list(&workload.client).await?);
            let cluster = &self.management.cluster;
            let workers = format!("{}={},!{}", label::CLUSTER_NAME, cluster.name(), label::CONTROL_PLANE);
            let workers = self.reconciler.stores.machines.list_live(cluster.ns(), &workers).await?;
            around.workers = workers.iter().map(worker).collect();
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
            Step::Enter(phase) => {
                if *phase == Phase::Growing {
                    self.warn_of_bare_workers(record, around);
                }
                self.remove_link().await?;
                let since = if *phase == Phase::StartingFirstMachine { Timestamp::now() } else { record.since };
                self.write_record(Some(&Record { phase: *phase, since, ..record.clone() })).await?;
            }
            Step::Destroy { machine } => {
                self.destroy(&self.management.replica(machine)?.machine).await?;
                self.tell("MachineDeleted", format!("Deleted Machine {machine} for the restore"));
            }
            Step::CreateFirst { failure_domain } => {
                let restore = self.publish_link(record).await?;
                let name = self.create_replica(Role::Init, Some(restore), failure_domain.as_deref(), None).await?;
                self.tell("MachineCreated", format!("Created Machine {name} from snapshot {}", record.snapshot));
            }
            Step::DeleteNode { node } => {
                nodes::delete(&self.workload.as_ref().context("the cluster has no kubeconfig")?.client, node).await?;
                self.tell("NodeDeleted", format!("Deleted Node {node}, whose Machine is gone"));
            }
            Step::ReplaceWorker { machine } => {
                if let Some(worker) = machines.get_live(&namespace, machine).await? {
                    self.destroy(&worker).await?;
                    self.tell(
                        "MachineDeleted",
                        format!("Deleted Machine {machine}, whose Node is not in the snapshot"),
                    );
                }
            }
            Step::Wait(_) | Step::Grow | Step::Finish => {}
        }
        Ok(())
    }

    pub(super) fn link_source(&self) -> SecretSource {
        let name = format!("{}-restore-link", self.management.cluster.name());
        SecretSource { secret: SecretKey { name, key: LINK_KEY.into() } }
    }

    async fn destroy(&self, machine: &Machine) -> Result<()> {
        let machines = Api::<Machine>::namespaced(self.reconciler.stores.operator.client.clone(), machine.ns());
        let patch =
            |annotations| Patch::Merge(json!({"metadata": {"uid": machine.metadata.uid, "annotations": annotations}}));
        let undrained = patch(json!({
            "machine.cluster.x-k8s.io/exclude-node-draining": "",
            "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach": "",
        }));
        // Not through the cache, which holds no workers. The hook goes last, or a pass would put it back.
        let steps = async {
            machines.patch(machine.name(), &PatchParams::default(), &undrained).await?;
            machines.delete(machine.name(), &DeleteParams::background()).await?;
            machines.patch(machine.name(), &PatchParams::default(), &patch(json!({PRE_TERMINATE_HOOK: null}))).await?;
            anyhow::Ok(())
        };
        steps.await.or_else(|error| if is_not_found(&error) { Ok(()) } else { Err(error) })
    }

    async fn publish_link(&self, record: &Record) -> Result<Restore> {
        let (archive, url_from) = (self.archive().await?, self.link_source());
        let link = archive.link(&record.snapshot, Duration::from_secs(record.link_lifetime_seconds.into()));
        self.remove_link().await?;
        let owner = owners::controller(&*self.management.control_plane);
        let secret = cluster_secret(&self.cluster_key(), &url_from.secret.name, owner, [(LINK_KEY, link)]);
        self.reconciler.stores.secrets.create(&secret).await?;
        let (sha256, ca_certificate) = (record.sha256.clone(), archive.bucket.ca_certificate);
        Ok(Restore { url_from, sha256, ca_certificate, revision_bump: None })
    }

    async fn remove_link(&self) -> Result<()> {
        let (secrets, control_plane) = (&self.reconciler.stores.secrets, &self.management.control_plane);
        let secret = secrets.get_live(control_plane.ns(), &self.link_source().secret.name).await?;
        match secret.filter(|secret| secret.controller().is_some_and(|owner| owner.name == control_plane.name())) {
            Some(secret) => secrets.delete(&secret).await,
            None => Ok(()),
        }
    }

    fn warn_of_bare_workers(&self, record: &Record, around: &Surroundings) {
        for worker in restore::late_workers(record, around) {
            let note = format!(
                "The Node of Machine {} is not in the snapshot. Replace it by hand: nothing would make another",
                worker.name
            );
            self.reconciler.events.warning(&*self.management.control_plane, "WorkerNotReplaced", note);
        }
    }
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
