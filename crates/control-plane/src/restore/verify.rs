//! All that comes before a restore makes or deletes anything. The control plane is run as usual meanwhile.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use capstan_api::control_plane::CapstanRestore;
use capstan_api::meta::Meta;
use capstan_archive::{Refusal, name_of};
use capstan_planner::Desired;
use capstan_planner::restore::{Phase, Record};
use jiff::Timestamp;

use super::means::Means;
use super::reading::{self, Reading, Verified};
use super::requests::VERIFYING;
use super::{first_machine, keys, obstacles};
use crate::job::{Job, Setback};
use crate::machines;
use crate::objects::ControlPlane;
use crate::subject::Subject;

/// Of one request, against one generation of the control plane.
#[derive(Default)]
pub struct Verification {
    request: Option<String>,
    generation: Option<i64>,
    job: Option<Job<Verified>>,
    knows_keys: bool,
    setback: Option<Setback>,
}

enum Verdict {
    NotYet,
    Refused(String),
    Sound(Box<Record>),
}

impl Verification {
    pub fn of(request: &CapstanRestore, control_plane: &ControlPlane) -> Self {
        Self { request: request.metadata.uid.clone(), generation: control_plane.metadata.generation, ..Self::default() }
    }

    pub fn is_of(&self, request: &CapstanRestore, control_plane: &ControlPlane) -> bool {
        self.request == request.metadata.uid && self.generation == control_plane.metadata.generation
    }

    pub fn retry_at(&self) -> Option<Timestamp> {
        self.setback.as_ref().map(|setback| setback.retry_at)
    }

    /// Gives the record to begin with, once the request has passed every check.
    pub async fn advance(
        &mut self,
        subject: &Subject<'_>,
        means: Means<'_>,
        desired: &Desired,
        request: &Arc<CapstanRestore>,
    ) -> Result<Option<Record>> {
        let requests = means.requests;
        let verdict = self.verdict(subject, means, desired, request).await.or_else(|error| {
            let why = error.downcast::<Refusal>()?;
            anyhow::Ok(Verdict::Refused(format!("snapshot {} cannot be restored: {why}", request.spec.snapshot)))
        });
        match verdict {
            Ok(Verdict::Sound(record)) => {
                *self = Self::default();
                let is_still_wanted = requests.has_open(request.ns(), &record.request).await?;
                return Ok(is_still_wanted.then_some(*record));
            }
            Ok(Verdict::Refused(why)) => {
                *self = Self::default();
                requests.refuse(request, &why).await?;
                return Ok(None);
            }
            Ok(Verdict::NotYet) => {}
            Err(error) => self.setback = Some(Setback::after(self.setback.take(), &error)),
        }
        let message =
            self.setback.as_ref().map_or("reading the snapshot".into(), |it| format!("waiting: {}", it.message));
        requests.report(request, VERIFYING, &message).await?;
        Ok(None)
    }

    async fn verdict(
        &mut self,
        subject: &Subject<'_>,
        means: Means<'_>,
        desired: &Desired,
        request: &CapstanRestore,
    ) -> Result<Verdict> {
        let Some(job) = &mut self.job else {
            if self.setback.as_ref().is_some_and(|setback| !setback.is_over()) {
                return Ok(Verdict::NotYet);
            }
            return self.start(subject, means, desired, request).await;
        };
        let Some(outcome) = job.outcome() else { return Ok(Verdict::NotYet) };
        self.job = None;
        let Verified { record, unsealed } = outcome?;
        let record = Record { since: Timestamp::now(), ..record };
        let is_fully_checked = self.knows_keys && record.revision.is_some();
        check_can_rebuild(subject, means, &record).await?;
        if let Some((copy_key, keyring)) = unsealed {
            keys::keep(subject, &record, &copy_key, &keyring).await?;
        }
        if !is_fully_checked {
            let note = "Whether the API server has the snapshot's encryption keys is unknown. The restore goes on";
            subject.stores.operator.events.warning(request, "EncryptionNotChecked", note);
        }
        Ok(Verdict::Sound(Box::new(record)))
    }

    async fn start(
        &mut self,
        subject: &Subject<'_>,
        means: Means<'_>,
        desired: &Desired,
        request: &CapstanRestore,
    ) -> Result<Verdict> {
        if let Some(obstacle) = obstacles::obstacle(subject, request).await? {
            return Ok(Verdict::Refused(obstacle));
        }
        let identities = reading::identities(subject, request).await?;
        let record = first_record(subject, request)?;
        let trial = Record { sha256: "0".repeat(64), has_copy: identities.is_some(), ..record.clone() };
        check_can_rebuild(subject, means, &trial).await?;
        let keys = obstacles::encryption_keys(subject).await?;
        let archive = means.archive(subject).await?;
        archive.bucket.require_lasting_links()?;
        self.knows_keys = keys.is_some();
        let reading = Reading { archive, record, version: desired.version.clone(), keys, identities };
        self.job = Some(Job::start(subject, reading.run()));
        Ok(Verdict::NotYet)
    }
}

async fn check_can_rebuild(subject: &Subject<'_>, means: Means<'_>, record: &Record) -> Result<()> {
    if let Some(problem) = &means.authorities.problem {
        bail!("the cluster's certificates are not available: {problem}");
    }
    let cluster = &subject.cluster;
    ensure!(cluster.infrastructure_provisioned() && cluster.endpoint().is_some(), "the cluster has no endpoint");
    if let Some(other) = subject.replicas.iter().find(|replica| !subject.controls(replica)) {
        bail!("Machine {} is not controlled by this control plane", other.machine.name());
    }
    let restore = first_machine::settings(record, cluster.name(), record.makes_before_breaking);
    machines::rehearse(subject, Some(restore)).await.context("the first machine could not be created")
}

/// Without what the snapshot itself says.
fn first_record(subject: &Subject, request: &CapstanRestore) -> Result<Record> {
    let snapshots = subject.control_plane.spec.capstan.etcd.snapshots.as_ref();
    let prefix = snapshots.and_then(|snapshots| snapshots.store.prefix.as_deref());
    let makes_before_breaking = request.spec.delete_machines_first != Some(true);
    Ok(Record {
        request: request.metadata.uid.clone().unwrap_or_default(),
        control_plane: request.spec.control_plane.uid.clone(),
        snapshot: name_of(&request.spec.snapshot, prefix).to_owned(),
        link_lifetime_seconds: request.link_lifetime().as_secs().try_into()?,
        phase: if makes_before_breaking { Phase::PreparingFirstMachine } else { Phase::TakingLastSnapshot },
        makes_before_breaking,
        tool_image: request.spec.tool_image.clone(),
        ..Record::default()
    })
}
