//! One running cluster's control plane, of either family, for the commands that ask something of it.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use capstan_api::capi::Cluster;
use capstan_api::control_plane::{SnapshotStore, StatusExtensions};
use capstan_api::family::{ControlPlane, Family};
use capstan_api::meta::Meta;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::management::{self, answer};
use crate::output;

const POLL: Duration = Duration::from_secs(1);

pub struct Target {
    pub client: Client,
    pub cluster: Cluster,
    pub control_plane: ControlPlane,
}

/// What a look at something that takes time has found.
pub enum Look<T> {
    Done(T),
    Waiting(String),
    Failed(String),
}

impl Target {
    pub async fn find(management: &management::Arguments, cluster: &str) -> Result<Self> {
        let client = management.connect().await?;
        Self::read(&client, management.namespace(&client), cluster).await
    }

    pub async fn read(client: &Client, namespace: &str, name: &str) -> Result<Self> {
        let cluster = read_cluster(client, namespace, name).await?;
        let reference = cluster.spec.control_plane_ref.as_ref();
        let reference = reference.with_context(|| format!("the Cluster {name} has no control plane"))?;
        let family = Family::of_kind(&reference.kind).filter(|it| reference.name_if_of::<ControlPlane>(it).is_some());
        let family = family.with_context(|| format!("the Cluster {name} has a {}", reference.kind))?;
        let api = Api::<ControlPlane>::namespaced_with(client.clone(), namespace, &family);
        let control_plane = answer(api.get(&reference.name)).await?;
        Ok(Self { client: client.clone(), cluster, control_plane })
    }

    pub fn store(&self) -> Result<&SnapshotStore> {
        let snapshots = self.control_plane.spec.capstan.etcd.snapshots.as_ref();
        let lack = || format!("{} has no spec.capstan.etcd.snapshots", self.title());
        Ok(&snapshots.with_context(lack)?.store)
    }

    pub fn title(&self) -> String {
        format!("{} {}", self.control_plane.kind_name(), self.control_plane.name())
    }

    /// Merges `fields` into `spec.capstan`, and gives the generation that has them.
    pub async fn ask(&self, fields: Value) -> Result<Option<i64>> {
        ensure!(!self.cluster.pauses(&self.control_plane), "{} is paused, or is a canary", self.title());
        let patch = Patch::Merge(json!({"spec": {"capstan": fields}}));
        // Upstream's provider, or an earlier release, would drop the field and say nothing.
        let strict = PatchParams::default().validation_strict();
        let patched = answer(self.api().patch(self.control_plane.name(), &strict, &patch)).await;
        Ok(patched.with_context(|| format!("cannot change {}", self.title()))?.metadata.generation)
    }

    pub async fn reread(&self) -> Result<ControlPlane> {
        Ok(self.api().get(self.control_plane.name()).await?)
    }

    fn api(&self) -> Api<ControlPlane> {
        Api::namespaced_with(self.client.clone(), self.control_plane.ns(), &self.control_plane.family)
    }
}

pub fn own_status(control_plane: &ControlPlane) -> StatusExtensions {
    control_plane.status.as_ref().map(|status| status.capstan.clone()).unwrap_or_default()
}

pub async fn read_cluster(client: &Client, namespace: &str, name: &str) -> Result<Cluster> {
    let api = Api::<Cluster>::namespaced(client.clone(), namespace);
    let cluster = answer(api.get_opt(name)).await;
    let cluster = cluster.context("cannot read the management cluster")?;
    cluster.with_context(|| format!("there is no Cluster {name} in the namespace {namespace}"))
}

/// Looks until it is done, and says what is awaited whenever that changes. A look that errs is repeated.
pub async fn follow<T>(seconds: u32, look: impl AsyncFn() -> Result<Look<T>>) -> Result<T> {
    let deadline = Instant::now() + Duration::from_secs(seconds.into());
    let mut last = String::new();
    loop {
        let state = match answer(look()).await {
            Ok(Look::Done(value)) => return Ok(value),
            Ok(Look::Failed(why)) => bail!(why),
            Ok(Look::Waiting(state)) => state,
            Err(error) => format!("{error:#}"),
        };
        ensure!(Instant::now() < deadline, "gave up waiting after {seconds} s, but the work goes on: {state}");
        if state != last {
            output::note(&state);
            last = state;
        }
        sleep(POLL).await;
    }
}
