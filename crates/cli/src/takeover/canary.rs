//! The command's side of a hand-over. It may be killed after any write, and run again.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use capstan_api::capi::Cluster;
use capstan_api::conditions::{self, PAUSED};
use capstan_api::contract::annotation;
use capstan_api::control_plane::annotation::REMEDIATION_IN_PROGRESS;
use capstan_api::family::ControlPlane;
use capstan_api::meta::Meta;
use capstan_api::takeover::{self, CLAIM, PAUSE, RETURNING, Stage};
use capstan_client::References;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::examine::{self, Examiner};
use super::installation::Side;
use super::way_back;
use crate::live::Surroundings;
use crate::management::answer;
use crate::output;
use crate::target::read_cluster;

const POLL: Duration = Duration::from_millis(250);

pub struct Canary {
    client: Client,
    api: Api<ControlPlane>,
    cluster: Cluster,
    name: String,
    patience: Duration,
}

/// What a look at the control plane has led to.
enum Turn {
    Done,
    Again,
}

impl Canary {
    pub async fn find(client: &Client, namespace: &str, cluster: &str, patience: Duration) -> Result<Self> {
        let cluster = read_cluster(client, namespace, cluster).await?;
        let name = examine::control_plane_name(&cluster);
        let name =
            name.with_context(|| format!("the Cluster {} has no KubeadmControlPlane", cluster.name()))?.to_owned();
        Ok(Self { client: client.clone(), api: examine::control_planes(client, namespace), cluster, name, patience })
    }

    pub async fn start(&self) -> Result<()> {
        let examiner = Examiner::new(&self.client).await?;
        ensure!(examiner.installation.side == Side::Upstream, "Capstan serves every KubeadmControlPlane already");
        super::require_safe(&examiner.one(self.cluster.ns(), self.cluster.name()).await?)?;
        if let Some(last) = self.repeat(Self::ask).await? {
            let silent = match takeover::stage(&last) {
                Stage::Offered => "Capstan's control-plane provider has not answered; is it installed and running?",
                _ => "upstream's provider has not shown that it stands still; is it running?",
            };
            ensure!(self.repeat(Self::withdraw).await?.is_none(), "{silent} The control plane is left paused");
            ensure!(takeover::stage(&self.read().await?) == Stage::Active, "{silent} Nothing has changed");
        }
        self.tell("Capstan is in charge")
    }

    pub async fn stop(&self, force: bool) -> Result<()> {
        let unanswered = self.repeat(async |canary, control_plane| canary.ask_back(control_plane, force).await).await?;
        ensure!(
            unanswered.is_none(),
            "Capstan's provider has not answered, so the control plane is left paused. Run this again, with --force if \
             that provider does not run"
        );
        if self.cluster.pauses(&self.read().await?) {
            return self.tell("it is upstream's, and stays paused by somebody else");
        }
        let has_resumed = async |_: &Self, control_plane: &ControlPlane| {
            Ok(if conditions::is_true(control_plane.conditions(), PAUSED) { Turn::Again } else { Turn::Done })
        };
        let unanswered = self.repeat(has_resumed).await?;
        ensure!(unanswered.is_none(), "the pause is lifted, but upstream's provider has not resumed; is it running?");
        self.tell("upstream is in charge")
    }

    async fn ask(&self, control_plane: &ControlPlane) -> Result<Turn> {
        match takeover::stage(control_plane) {
            Stage::Active => return Ok(Turn::Done),
            Stage::Asked | Stage::Offered => {}
            Stage::Returning | Stage::Returned => {
                bail!("it is being handed back; `capstan takeover stop` finishes that")
            }
            Stage::Upstream if control_plane.is_deleting() => bail!("the control plane is being deleted"),
            Stage::Upstream if self.cluster.pauses(control_plane) => bail!("it is paused; resume it first"),
            // What is left of an earlier pause would pass for upstream's answer to this one.
            Stage::Upstream if conditions::is_true(control_plane.conditions(), PAUSED) => {}
            Stage::Upstream => self.annotate(control_plane, json!({annotation::PAUSED: PAUSE, CLAIM: null})).await?,
        }
        Ok(Turn::Again)
    }

    /// Takes back an offer that nobody has taken up.
    async fn withdraw(&self, control_plane: &ControlPlane) -> Result<Turn> {
        if !matches!(takeover::stage(control_plane), Stage::Asked | Stage::Offered) {
            return Ok(Turn::Done);
        }
        self.lift_pause(control_plane).await?;
        Ok(Turn::Again)
    }

    async fn ask_back(&self, control_plane: &ControlPlane, force: bool) -> Result<Turn> {
        match takeover::stage(control_plane) {
            Stage::Upstream => return Ok(Turn::Done),
            Stage::Active => self.annotate(control_plane, json!({CLAIM: RETURNING})).await?,
            Stage::Returning if !force => {}
            Stage::Returning | Stage::Returned | Stage::Asked | Stage::Offered => {
                self.lift_pause(control_plane).await?
            }
        }
        Ok(Turn::Again)
    }

    /// In two turns, if an operator that has not answered has left conditions behind.
    async fn lift_pause(&self, control_plane: &ControlPlane) -> Result<()> {
        let mut conditions = control_plane.conditions().to_vec();
        conditions.retain(|condition| !takeover::is_only_ours(condition));
        if conditions != control_plane.conditions() {
            let patch = locked(control_plane, json!({"status": {"conditions": conditions}}));
            return unless_outdated(self.api.patch_status(&self.name, &PatchParams::default(), &patch).await);
        }
        let mut annotations = json!({annotation::PAUSED: null, CLAIM: null});
        if control_plane.annotation(REMEDIATION_IN_PROGRESS).is_some() {
            let around = Surroundings::read(&self.client, &References::new(self.client.clone()), control_plane).await?;
            let (_, seen) = around.snapshot(control_plane)?;
            if way_back::has_premature_record(&seen) {
                annotations[REMEDIATION_IN_PROGRESS] = Value::Null;
            }
        }
        self.annotate(control_plane, annotations).await
    }

    async fn annotate(&self, control_plane: &ControlPlane, annotations: Value) -> Result<()> {
        let patch = locked(control_plane, json!({"metadata": {"annotations": annotations}}));
        unless_outdated(self.api.patch(&self.name, &PatchParams::default(), &patch).await)
    }

    /// Takes turns until one is done. If patience runs out first, gives the control plane as it was last seen.
    async fn repeat(&self, turn: impl AsyncFn(&Self, &ControlPlane) -> Result<Turn>) -> Result<Option<ControlPlane>> {
        let deadline = Instant::now() + self.patience.max(POLL * 8);
        loop {
            let control_plane = self.read().await?;
            match answer(turn(self, &control_plane)).await? {
                Turn::Done => return Ok(None),
                Turn::Again if Instant::now() > deadline => return Ok(Some(control_plane)),
                Turn::Again => sleep(POLL).await,
            }
        }
    }

    async fn read(&self) -> Result<ControlPlane> {
        let control_plane = answer(self.api.get(&self.name)).await;
        control_plane.with_context(|| format!("the KubeadmControlPlane {} cannot be read", self.name))
    }

    fn tell(&self, outcome: &str) -> Result<()> {
        output::print(format!("KubeadmControlPlane {}/{}: {outcome}.\n", self.cluster.ns(), self.name))
    }
}

/// The patch applies only to the version that it was decided on.
fn locked(control_plane: &ControlPlane, mut patch: Value) -> Patch<Value> {
    patch["metadata"]["resourceVersion"] = json!(control_plane.metadata.resource_version);
    Patch::Merge(patch)
}

/// After a conflict, the next turn decides anew.
fn unless_outdated(outcome: kube::Result<ControlPlane>) -> Result<()> {
    match outcome {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        outcome => outcome.map(drop).context("cannot change the KubeadmControlPlane"),
    }
}
