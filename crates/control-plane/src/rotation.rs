//! Rotates the cluster's keys: reads what the rotation's planner asks for, and takes one step in each pass. The
//! machines' own planner replaces the control-plane machines that the record lists.

mod pins;
mod steps;
mod workers;

use anyhow::{Context, Result};
use capstan_api::conditions::{self, Condition};
use capstan_api::control_plane::{AuthoritiesStatus, ControlPlaneStatus, ROTATING, RotationStatus};
use capstan_api::meta::Meta;
use capstan_pki::Purpose;
use capstan_planner::rotation::{self, Machines, Request, RotationStep, Stage, Surroundings, Topic, Wait};
use capstan_planner::{Blocker, Step};
use capstan_runtime::{explain, is_conflict};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::decision::Decision;
use crate::inspect::Sight;
use crate::subject::Subject;
use crate::trust::vault::{self, Vault};
use crate::trust::{Authorities, keys, kubeconfig};
use crate::workload;

/// Neither workers nor their configs are watched.
const POLL: SignedDuration = SignedDuration::from_secs(5);
/// So that listing them costs a large cluster no more each second than a small one.
const POLL_FOR_EACH_NODE: SignedDuration = SignedDuration::from_millis(50);
const AFTER_A_STEP: SignedDuration = SignedDuration::from_millis(200);

#[derive(Default)]
pub struct Rotator {
    /// `None` until a pass has got far enough to know.
    progress: Option<Progress>,
    next_look: Option<Timestamp>,
    /// What the last look that waits for a poll was made from.
    polled: Option<Inputs>,
}

#[derive(Clone)]
struct Progress {
    condition: Option<Condition>,
    status: Option<RotationStatus>,
}

#[derive(PartialEq)]
struct Inputs {
    generation: Option<i64>,
    vault_version: Option<String>,
    is_settled: bool,
}

/// The keys' part of the status. What is `None` stays as the status has it.
pub struct KeyReport {
    progress: Option<Progress>,
    authorities: Option<AuthoritiesStatus>,
    pub expiry: Option<Condition>,
}

impl Rotator {
    pub fn next_look(&self) -> Option<Timestamp> {
        self.next_look
    }

    /// A failure shows in the condition, and is tried again.
    pub async fn tend(&mut self, subject: &Subject<'_>, authorities: &Authorities, sight: &Sight, decision: &Decision) {
        let inputs = Inputs {
            generation: subject.control_plane.metadata.generation,
            vault_version: vault::secret(subject).and_then(|secret| secret.metadata.resource_version.clone()),
            is_settled: decision.step == Step::Settled,
        };
        let is_early = self.next_look.is_some_and(|time| decision.now < time);
        if is_early && self.polled.as_ref() == Some(&inputs) {
            return;
        }
        self.next_look = None;
        self.polled = None;
        match self.advance(subject, authorities, sight, decision).await {
            Ok(None) => {}
            Ok(Some(pause)) => {
                self.next_look = Some(Timestamp::now() + pause);
                self.polled = Some(inputs);
            }
            Err(error) if is_conflict(&error) => self.next_look = Some(Timestamp::now() + AFTER_A_STEP),
            Err(error) => {
                self.fail(subject, &error);
                self.next_look = Some(Timestamp::now() + POLL);
                self.polled = Some(inputs);
            }
        }
    }

    pub fn report(&self, subject: &Subject, authorities: &Authorities, now: Timestamp) -> KeyReport {
        let expiry = authorities.first_expiry.map(|(purpose, expires)| {
            rotation::expiry_condition(&purpose.secret_name(subject.cluster.name()), expires, now)
        });
        let known = authorities.ca_hash.clone().zip(authorities.first_expiry);
        let authorities = known.map(|(ca_hash, (_, expires))| AuthoritiesStatus { ca_hash, expires: Time(expires) });
        KeyReport { progress: self.progress.clone(), authorities, expiry }
    }

    /// Gives the pause before the next look, if no event will call for one.
    async fn advance(
        &mut self,
        subject: &Subject<'_>,
        authorities: &Authorities,
        sight: &Sight,
        decision: &Decision,
    ) -> Result<Option<SignedDuration>> {
        let ended = authorities.lineage.last_rotation.as_ref();
        let asked = subject.control_plane.spec.capstan.rotation.as_ref();
        let mut around = Surroundings {
            request: asked.map(|it| Request { name: it.name.clone(), goal: Stage::of(it.phase) }),
            ended: ended.map(|ended| ended.name.clone()),
            ..Surroundings::default()
        };
        let may_be_under_way = around.new_request().is_some() || vault::secret(subject).is_some();
        let vault = if may_be_under_way { Vault::read(subject).await? } else { None };
        if let Some(vault) = &vault {
            around.record = Some(vault.record.clone());
            around.are_keys_written = keys::read(subject).await? == vault.wanted()?;
            around.kubeconfig_lags = kubeconfig_lags(subject, vault).await?;
        }

        let Decision { desired, observed, step, now } = decision;
        let machines = Machines { desired, seen: observed, step, now: *now };
        let mut step = rotation::plan(machines, &around);
        while let (RotationStep::Read(topic), Some(vault)) = (&step, &vault) {
            read(subject, sight, vault, *topic, &mut around).await.with_context(|| format!("cannot {step}"))?;
            step = rotation::plan(machines, &around);
        }
        let record = around.record.as_ref();
        let condition = rotation::condition(&step, record, ended);
        self.progress = Some(Progress { condition, status: rotation::status(record, ended) });

        let nodes = around.fleet.as_ref().map_or(0, |fleet| fleet.nodes.len());
        Ok(match &step {
            RotationStep::Idle | RotationStep::Wait(Wait::User(_) | Wait::KubeletsNotLocal) => None,
            RotationStep::Wait(Wait::Window(Blocker::MaintenanceWindow { opens })) => {
                opens.map(|opens| opens.duration_since(*now))
            }
            RotationStep::Wait(_) => Some(POLL + POLL_FOR_EACH_NODE * i32::try_from(nodes)?),
            step => {
                steps::take(subject, sight, vault.as_ref(), step).await.with_context(|| format!("cannot {step}"))?;
                tracing::info!("rotation: {step}");
                Some(AFTER_A_STEP)
            }
        })
    }

    fn fail(&mut self, subject: &Subject, error: &anyhow::Error) {
        let message = explain(error);
        tracing::warn!("rotation: {message}");
        let status = subject.control_plane.status.as_ref().and_then(|status| status.capstan.rotation.clone());
        self.progress = Some(Progress { condition: Some(Condition::new(ROTATING, true, "Failing", message)), status });
    }
}

impl KeyReport {
    pub fn activity(&self) -> Option<String> {
        let condition = self.progress.as_ref()?.condition.as_ref().filter(|condition| condition.is_true())?;
        Some(condition.message.clone())
    }

    pub fn write(self, status: &mut ControlPlaneStatus, generation: Option<i64>, now: Timestamp) {
        if let Some(authorities) = self.authorities {
            status.capstan.authorities = Some(authorities);
        }
        let Some(progress) = self.progress else { return };
        status.capstan.rotation = progress.status;
        match progress.condition {
            Some(condition) => conditions::set(&mut status.conditions, condition, generation, now),
            None => status.conditions.retain(|condition| condition.type_ != ROTATING),
        }
    }
}

async fn kubeconfig_lags(subject: &Subject<'_>, vault: &Vault) -> Result<bool> {
    let name = kubeconfig::secret_name(subject);
    let Some(secret) = subject.stores.secrets.get_or_fetch(subject.cluster.ns(), &name).await? else { return Ok(true) };
    let wanted = vault.wanted()?;
    let known = vault.both()?;
    let [wanted, known] = [&wanted, &known].map(|keys| keys.bundle(Purpose::ClusterCa));
    let lags = capstan_pki::kubeconfig::lags_behind(kubeconfig::content(&secret), wanted, known);
    lags.with_context(|| format!("the Secret {name}"))
}

async fn read(
    subject: &Subject<'_>,
    sight: &Sight,
    vault: &Vault,
    topic: Topic,
    around: &mut Surroundings,
) -> Result<()> {
    match topic {
        Topic::Pins => around.pins = Some(pins::find(subject, vault).await?),
        Topic::Published => {
            around.published = Some(workload::trust::read(sight.client()?, &vault.wanted()?, &vault.both()?).await?);
        }
        Topic::Fleet => around.fleet = Some(workers::fleet(subject, sight.client()?).await?),
    }
    Ok(())
}
