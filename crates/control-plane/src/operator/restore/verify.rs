//! All that comes before a restore deletes anything. The control plane is run as usual meanwhile.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use capstan_api::bootstrap::Restore;
use capstan_api::control_plane::CapstanRestore;
use capstan_api::meta::Meta;
use jiff::Timestamp;

use super::requests::VERIFYING;
use crate::observe;
use crate::operator::job::{Job, Setback};
use crate::operator::pass::Pass;
use crate::plan::restore::{Phase, Record};
use crate::plan::{Controller, Desired};

#[derive(Default)]
pub struct Verification {
    /// The request's UID and the control plane's generation. A change to either starts over.
    subject: (Option<String>, Option<i64>),
    job: Option<Job<Result<String, String>>>,
    pub setback: Option<Setback>,
}

impl Pass<'_> {
    /// Gives the record to begin with, once the request has passed every check.
    pub(super) async fn verify(&mut self, desired: &Desired, request: &Arc<CapstanRestore>) -> Result<Option<Record>> {
        let (requests, control_plane) = (&self.reconciler.requests, self.management.control_plane.clone());
        let obstacle = match &control_plane.spec.capstan.etcd.snapshots {
            Some(_) => control_plane.spec.kubeadm_config_spec.restore_obstacle(),
            None => Some("the control plane has no spec.capstan.etcd.snapshots.store to read it from"),
        };
        if let Some(obstacle) = obstacle {
            return requests.refuse(request, obstacle).await.map(|()| None);
        }
        let subject = (request.metadata.uid.clone(), control_plane.metadata.generation);
        if self.memory.verification.subject != subject {
            self.memory.verification = Verification { subject, ..Verification::default() };
            self.memory.snapshots.stop();
        }
        match self.verdict(desired, request).await {
            Ok(Some(Ok(sha256))) => {
                self.memory.verification = Verification::default();
                let record = Record {
                    request: request.metadata.uid.clone().unwrap_or_default(),
                    control_plane: request.spec.control_plane.uid.clone(),
                    snapshot: request.spec.snapshot.clone(),
                    sha256,
                    link_lifetime_seconds: request.link_lifetime().as_secs().try_into()?,
                    phase: Phase::DeletingMachines,
                    since: Timestamp::now(),
                };
                return Ok(requests.is_open(request).await?.then_some(record));
            }
            Ok(Some(Err(why))) => {
                self.memory.verification = Verification::default();
                let why = format!("snapshot {} cannot be restored: {why}", request.spec.snapshot);
                return requests.refuse(request, &why).await.map(|()| None);
            }
            Ok(None) => {}
            Err(error) => {
                let state = &mut self.memory.verification;
                state.setback = Some(Setback::after(state.setback.take(), &error));
            }
        }
        let setback = self.memory.verification.setback.as_ref();
        let message = setback.map_or("reading the snapshot".into(), |it| format!("waiting: {}", it.message));
        requests.report(request, VERIFYING, &message).await.map(|()| None)
    }

    async fn verdict(&mut self, desired: &Desired, request: &CapstanRestore) -> Result<Option<Result<String, String>>> {
        let state = &mut self.memory.verification;
        if let Some(job) = &mut state.job {
            let Some(outcome) = job.outcome() else { return Ok(None) };
            state.job = None;
            let verdict = outcome?;
            if let Ok(sha256) = &verdict {
                self.check_can_rebuild(sha256).await?;
            }
            return Ok(Some(verdict));
        }
        if state.setback.as_ref().is_none_or(Setback::is_over) {
            self.check_can_rebuild(&"0".repeat(64)).await?;
            let (archive, name, version) =
                (self.archive().await?, request.spec.snapshot.clone(), desired.version.clone());
            self.memory.verification.job = Some(self.start_job(async move { archive.verify(&name, &version).await }));
        }
        Ok(None)
    }

    async fn check_can_rebuild(&self, sha256: &str) -> Result<()> {
        let (control_plane, cluster) = (&self.management.control_plane, &self.management.cluster);
        if let Some(problem) = &self.authorities.problem {
            bail!("the cluster's certificates are not available: {problem}");
        }
        ensure!(cluster.infrastructure_provisioned() && cluster.endpoint().is_some(), "the cluster has no endpoint");
        for replica in &self.management.replicas {
            let is_ours = observe::controller(&replica.machine, control_plane) == Controller::Us;
            ensure!(is_ours, "Machine {} is not controlled by this control plane", replica.machine.name());
        }
        let restore = Restore { sha256: sha256.to_owned(), url_from: self.link_source(), ..Restore::default() };
        self.rehearse_replica(Some(restore)).await.context("the first machine could not be created")
    }
}
