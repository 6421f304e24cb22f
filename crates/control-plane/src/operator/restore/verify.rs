//! All that comes before a restore makes or deletes anything. The control plane is run as usual meanwhile.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use capstan_api::control_plane::CapstanRestore;
use capstan_api::meta::Meta;
use jiff::Timestamp;

use super::first_machine;
use super::requests::VERIFYING;
use crate::backup::Verified;
use crate::observe;
use crate::operator::job::{Job, Setback};
use crate::operator::pass::Pass;
use crate::plan::restore::{Phase, Record};
use crate::plan::{Controller, Desired};

#[derive(Default)]
pub struct Verification {
    /// The request's UID and the control plane's generation. A change to either starts over.
    subject: (Option<String>, Option<i64>),
    job: Option<Job<Result<Verified, String>>>,
    knows_keys: bool,
    pub setback: Option<Setback>,
}

enum Verdict {
    NotYet,
    Refused(String),
    Sound(Box<Record>),
}

impl Pass<'_> {
    /// Gives the record to begin with, once the request has passed every check.
    pub(super) async fn verify(&mut self, desired: &Desired, request: &Arc<CapstanRestore>) -> Result<Option<Record>> {
        let requests = &self.reconciler.requests;
        let subject = (request.metadata.uid.clone(), self.management.control_plane.metadata.generation);
        if self.memory.verification.subject != subject {
            self.memory.verification = Verification { subject, ..Verification::default() };
            self.memory.snapshots.stop();
        }
        match self.verdict(desired, request).await {
            Ok(Verdict::Sound(record)) => {
                self.memory.verification = Verification::default();
                return Ok(requests.has_open(request.ns(), &record.request).await?.then_some(*record));
            }
            Ok(Verdict::Refused(why)) => {
                self.memory.verification = Verification::default();
                return requests.refuse(request, &why).await.map(|()| None);
            }
            Ok(Verdict::NotYet) => {}
            Err(error) => {
                let state = &mut self.memory.verification;
                state.setback = Some(Setback::after(state.setback.take(), &error));
            }
        }
        let setback = self.memory.verification.setback.as_ref();
        let message = setback.map_or("reading the snapshot".into(), |it| format!("waiting: {}", it.message));
        requests.report(request, VERIFYING, &message).await.map(|()| None)
    }

    async fn verdict(&mut self, desired: &Desired, request: &CapstanRestore) -> Result<Verdict> {
        let state = &mut self.memory.verification;
        let Some(job) = &mut state.job else {
            if state.setback.as_ref().is_some_and(|setback| !setback.is_over()) {
                return Ok(Verdict::NotYet);
            }
            return self.start_verifying(desired, request).await;
        };
        let Some(outcome) = job.outcome() else { return Ok(Verdict::NotYet) };
        state.job = None;
        let verified = match outcome? {
            Ok(verified) => verified,
            Err(why) => {
                return Ok(Verdict::Refused(format!("snapshot {} cannot be restored: {why}", request.spec.snapshot)));
            }
        };
        let is_fully_checked = state.knows_keys && verified.revision.is_some();
        let record = first_record(request, verified)?;
        self.check_can_rebuild(&record).await?;
        if !is_fully_checked {
            let note = "Whether the API server has the snapshot's encryption keys is unknown. The restore goes on";
            self.reconciler.events.warning(request, "EncryptionNotChecked", note);
        }
        Ok(Verdict::Sound(Box::new(record)))
    }

    async fn start_verifying(&mut self, desired: &Desired, request: &CapstanRestore) -> Result<Verdict> {
        if let Some(obstacle) = self.obstacle(request).await? {
            return Ok(Verdict::Refused(obstacle));
        }
        let trial = first_record(request, Verified { sha256: "0".repeat(64), revision: None, endpoint: None })?;
        self.check_can_rebuild(&trial).await?;
        let keys = self.encryption_keys().await?;
        let archive = self.archive().await?;
        let version = desired.version.clone();
        self.memory.verification.knows_keys = keys.is_some();
        self.memory.verification.job = Some(self.start_job(async move {
            let verdict = archive.verify(&trial.snapshot, &version, keys.as_ref()).await?;
            if verdict.is_ok() && trial.makes_before_breaking {
                let advice = "the first machine needs to write to the store, unless spec.deleteMachinesFirst is set";
                archive.try_signal().await.context(advice)?;
            }
            Ok(verdict)
        }));
        Ok(Verdict::NotYet)
    }

    async fn check_can_rebuild(&self, record: &Record) -> Result<()> {
        let (control_plane, cluster) = (&self.management.control_plane, &self.management.cluster);
        if let Some(problem) = &self.authorities.problem {
            bail!("the cluster's certificates are not available: {problem}");
        }
        ensure!(cluster.infrastructure_provisioned() && cluster.endpoint().is_some(), "the cluster has no endpoint");
        for replica in &self.management.replicas {
            let is_ours = observe::controller(&replica.machine, control_plane) == Controller::Us;
            ensure!(is_ours, "Machine {} is not controlled by this control plane", replica.machine.name());
        }
        let restore = first_machine::settings(record, cluster.name(), record.makes_before_breaking);
        self.rehearse_replica(Some(restore)).await.context("the first machine could not be created")
    }
}

fn first_record(request: &CapstanRestore, verified: Verified) -> Result<Record> {
    let makes_before_breaking = request.spec.delete_machines_first != Some(true);
    Ok(Record {
        request: request.metadata.uid.clone().unwrap_or_default(),
        control_plane: request.spec.control_plane.uid.clone(),
        snapshot: request.spec.snapshot.clone(),
        sha256: verified.sha256,
        link_lifetime_seconds: request.link_lifetime().as_secs().try_into()?,
        phase: if makes_before_breaking { Phase::PreparingFirstMachine } else { Phase::TakingLastSnapshot },
        since: Timestamp::now(),
        makes_before_breaking,
        tool_image: request.spec.tool_image.clone(),
        revision: verified.revision,
        endpoint: verified.endpoint,
        ..Record::default()
    })
}
