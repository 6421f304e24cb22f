//! Runs our admission, renderer and planner over live objects of upstream's kinds. It reads no Secret's content.

use anyhow::{Context, Result, ensure};
use capstan_api::admission::{self, Change};
use capstan_api::capi::Cluster;
use capstan_api::conditions;
use capstan_api::control_plane::CapstanControlPlane;
use capstan_api::family::{ControlPlane, Family};
use capstan_api::meta::Meta;
use capstan_api::takeover::{self, Stage};
use capstan_client::References;
use capstan_planner::{self as plan, Blocker, Desired, Observed, Outdated};
use jiff::Timestamp;
use kube::api::ListParams;
use kube::{Api, Client};
use serde_json::json;

use super::installation::{Installation, Side};
use super::verdict::{Report, Verdict};
use super::{way_back, workers};
use crate::live::Surroundings;
use crate::management::answer;
use crate::manifest::Object;
use crate::plan::report::describe;
use crate::render::{self, Role, Throwaway};
use crate::target::read_cluster;

/// On a Cluster that the printed steps have paused, so that they resume no other.
pub const PAUSED_BY_STEPS: &str = "capstan.cluster.x-k8s.io/paused-for-takeover";

pub struct Examiner {
    pub installation: Installation,
    client: Client,
    references: References,
    throwaway: Throwaway,
}

impl Examiner {
    pub async fn new(client: &Client) -> Result<Self> {
        Ok(Self {
            installation: answer(Installation::read(client)).await?,
            client: client.clone(),
            references: References::new(client.clone()),
            throwaway: Throwaway::default(),
        })
    }

    pub async fn one(self, namespace: &str, name: &str) -> Result<Report> {
        let cluster = read_cluster(&self.client, namespace, name).await?;
        let report = self.each(vec![cluster]).await;
        ensure!(!report.clusters.is_empty(), "the Cluster {namespace}/{name} has none of the Kubeadm kinds");
        Ok(report)
    }

    /// Without a namespace, in all of them.
    pub async fn all(self, namespace: Option<&str>) -> Result<Report> {
        let client = self.client.clone();
        let api = namespace.map_or(Api::all(client.clone()), |namespace| Api::namespaced(client, namespace));
        let clusters = answer(api.list(&ListParams::default())).await?.items;
        Ok(self.each(clusters).await)
    }

    async fn each(mut self, clusters: Vec<Cluster>) -> Report {
        let mut verdicts = Vec::new();
        for cluster in &clusters {
            let mut verdict = Verdict {
                namespace: cluster.ns().to_owned(),
                name: cluster.name().to_owned(),
                control_plane: control_plane_name(cluster).map(str::to_owned),
                in_charge: Some(self.installation.side).filter(|_| !cluster.spec.paused),
                is_paused: cluster.spec.paused && cluster.annotation(PAUSED_BY_STEPS).is_none(),
                ..Verdict::default()
            };
            match answer(self.examine(cluster, &mut verdict)).await {
                Ok(Concerned::No) => continue,
                Ok(Concerned::Yes) => {}
                Err(error) => verdict.problems.push(format!("{error:#}")),
            }
            verdicts.push(verdict);
        }
        Report { installation: self.installation, clusters: verdicts }
    }

    async fn examine(&mut self, cluster: &Cluster, verdict: &mut Verdict) -> Result<Concerned> {
        let configs = workers::configs(&self.client, &self.references, cluster).await?;
        let has_workers = !configs.is_empty();
        for (config, version) in configs {
            self.examine_config(config, Role::Worker, &version, verdict);
        }
        verdict.gates.extend(cluster.spec.topology.as_ref().map(|_| "CLUSTER_TOPOLOGY"));
        let Some(name) = control_plane_name(cluster) else {
            return Ok(if has_workers { Concerned::Yes } else { Concerned::No });
        };
        let control_plane = control_planes(&self.client, cluster.ns()).get(name).await;
        let control_plane = control_plane.with_context(|| format!("the KubeadmControlPlane {name} cannot be read"))?;
        let around = Surroundings::read(&self.client, &self.references, &control_plane).await?;

        let stage = takeover::stage(&control_plane);
        verdict.is_canary = stage != Stage::Upstream;
        verdict.in_charge = match stage {
            Stage::Active if self.installation.side == Side::Upstream => verdict.in_charge.map(Side::other),
            _ => verdict.in_charge.filter(|_| !cluster.pauses(&control_plane)),
        };
        let findings = admission::check(&CapstanControlPlane::from(control_plane.clone()), Change::create());
        match findings.refusal() {
            Some(refusal) => verdict.problems.push(format!("Capstan would refuse the control plane: {refusal}")),
            None => {
                let object = Object { value: json!(control_plane), place: String::new() };
                self.examine_config(object, Role::ControlPlane, &control_plane.spec.version, verdict);
            }
        }
        let (desired, seen) = around.snapshot(&control_plane)?;
        if self.installation.side == Side::Capstan {
            verdict.problems.extend(way_back::under_way(&self.client, &control_plane, &seen).await?);
        }
        foresee(&control_plane, &around, &desired, &seen, verdict);
        Ok(Concerned::Yes)
    }

    fn examine_config(&mut self, object: Object, role: Role, version: &str, verdict: &mut Verdict) {
        let title = format!("{} {}", object.kind(), object.name());
        verdict.dropped_settings.extend(way_back::own_settings(&object).map(|path| format!("{path} of {title}")));
        verdict.gates.extend(way_back::gates(&object));
        let version = version.parse().map_err(anyhow::Error::from);
        if let Err(error) = version.and_then(|version| render::rehearse(object, role, &version, &mut self.throwaway)) {
            verdict.problems.push(format!("Capstan could not make user data from {title}: {error:#}"));
        }
    }
}

/// Whether a cluster has any of the Kubeadm kinds.
enum Concerned {
    Yes,
    No,
}

pub fn control_plane_name(cluster: &Cluster) -> Option<&str> {
    cluster.spec.control_plane_ref.as_ref()?.name_if_of::<ControlPlane>(&Family::Kubeadm)
}

pub fn control_planes(client: &Client, namespace: &str) -> Api<ControlPlane> {
    Api::namespaced_with(client.clone(), namespace, &Family::Kubeadm)
}

/// Holds our plan against what the provider in charge has reported.
fn foresee(
    control_plane: &ControlPlane,
    around: &Surroundings,
    desired: &Desired,
    seen: &Observed,
    verdict: &mut Verdict,
) {
    if !seen.obstacles.is_empty() {
        verdict.problems.extend(seen.obstacles.iter().map(ToString::to_string));
        return;
    }
    let now = Timestamp::now();
    let preview = plan::preview(desired, seen, now);
    verdict.changes = preview.changes.iter().map(describe).collect();
    match preview.blocked {
        Some(lasting @ (Blocker::ForeignMachine { .. } | Blocker::NotAdoptable { .. } | Blocker::Naming(_))) => {
            verdict.problems.push(lasting.to_string());
        }
        other => verdict.waits_for = other.map(|blocker| blocker.to_string()),
    }

    let reported = control_plane.status.as_ref().and_then(|status| status.observed_generation);
    if reported != control_plane.metadata.generation {
        verdict.problems.push("no provider has reported on the control plane's latest spec yet".into());
        return;
    }
    let outdated = plan::outdated(desired, seen, now);
    for machine in around.replicas.iter().map(|replica| &replica.machine).filter(|machine| !machine.is_deleting()) {
        let is_up_to_date = conditions::is_true(machine.conditions(), "UpToDate");
        if let Some((name, reasons)) = outdated.iter().find(|(name, _)| is_up_to_date && name == machine.name()) {
            let reasons = Outdated::describe(reasons);
            verdict
                .problems
                .push(format!("Machine {name} counts as up to date, but Capstan would replace it: {reasons}"));
        }
    }
}
