//! The steps that exchange both providers, as a shell script for this very management cluster.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use capstan_api::contract::{BOOTSTRAP_GROUP, CONTROL_PLANE_GROUP, label};
use capstan_api::family::{Config, Family};
use capstan_api::meta::Meta;
use kube::api::ListParams;
use kube::{Api, Client};
use serde_json::json;

use super::examine::PAUSED_BY_STEPS;
use super::installation::{ROLES, Side};
use super::verdict::{Report, Verdict};
use crate::management;

/// `report` is of every cluster, and has found each safe.
pub async fn write(client: &Client, report: &Report, management: &management::Arguments) -> Result<String> {
    if let Some(Verdict { namespace, name, .. }) = report.clusters.iter().find(|cluster| cluster.is_canary) {
        bail!("{namespace}/{name} is a canary; first run `capstan takeover stop {name} --namespace {namespace}`");
    }
    let configs = Api::<Config>::all_with(client.clone(), &Family::Kubeadm);
    let config = configs.list_metadata(&ListParams::default().limit(1)).await?.items.pop();
    let steps = Steps {
        report,
        kubectl: command("kubectl", "--context", management)?,
        clusterctl: command("clusterctl", "--kubeconfig-context", management)?,
        config: config.map(|config| (config.ns().to_owned(), config.name().to_owned())),
    };
    let parts = [steps.heading(), steps.fetch(), steps.pause(), steps.exchange(), steps.probe(), steps.resume()];
    Ok(parts.map(|lines| lines.join("\n") + "\n").join("\n"))
}

struct Steps<'a> {
    report: &'a Report,
    kubectl: String,
    clusterctl: String,
    /// The namespace and name of any KubeadmConfig.
    config: Option<(String, String)>,
}

impl Steps<'_> {
    fn heading(&self) -> Vec<String> {
        let from = self.report.installation.side;
        let mut lines = vec![
            "#!/bin/sh".into(),
            format!("# Replaces the providers {} with {}.", from.provider(), from.other().provider()),
            "# If a step fails, mend its cause and run this again. Until the last, the Clusters stay paused.".into(),
        ];
        for cluster in &self.report.clusters {
            let dropped = cluster.dropped_settings.iter();
            lines.extend(dropped.map(|setting| format!("# Dropped in {}: {setting}", cluster.namespace)));
        }
        lines.push("set -eu".into());
        let gates: BTreeSet<_> = self.report.clusters.iter().flat_map(|cluster| &cluster.gates).collect();
        lines.extend(gates.iter().map(|gate| format!("export {gate}=true")));
        lines
    }

    fn fetch(&self) -> Vec<String> {
        let mut lines = vec![
            "# Fetch both sides' files. If clusterctl later cannot, `kubectl apply --server-side --force-conflicts` takes them."
                .into(),
        ];
        for side in [Side::Upstream, Side::Capstan] {
            for role in ROLES {
                let choice = self.choice(side, role);
                lines.push(format!("clusterctl generate provider {choice} >{}.yaml", side.label(role)));
            }
        }
        lines
    }

    fn pause(&self) -> Vec<String> {
        let patch = json!({"metadata": {"annotations": {PAUSED_BY_STEPS: ""}}, "spec": {"paused": true}});
        let wait = "wait --for=condition=Paused --timeout=10m";
        let mut lines = vec!["# Pause the Clusters, and let the work in hand end.".into()];
        lines.extend(self.for_each_namespace(&format!("patch --type=merge --patch='{patch}' {CLUSTERS}"), running));
        lines.extend(self.for_each_namespace(&format!("{wait} {CLUSTERS}"), running));
        lines
            .extend(self.for_each_namespace(&format!("{wait} kubeadmcontrolplanes"), |it| it.control_plane.as_deref()));
        lines
    }

    fn exchange(&self) -> Vec<String> {
        let Self { kubectl, clusterctl, .. } = self;
        let from = self.report.installation.side;
        let mut lines = vec!["# Exchange the providers. Their CRDs and all objects stay.".into()];
        for role in ROLES {
            let selector = format!("--all-namespaces --selector={}={}", label::PROVIDER, from.label(role));
            lines.extend([
                format!("installed=$({kubectl} get deployments {selector} --output=name)"),
                format!("[ -z \"$installed\" ] || {clusterctl} delete --{role}={}", from.provider()),
                format!("{kubectl} wait --for=delete --timeout=10m pods {selector}"),
            ]);
        }
        let choices = ROLES.map(|role| self.choice(from.other(), role)).join(" ");
        lines.push(format!("{clusterctl} init --wait-providers {choices}"));
        lines
    }

    fn probe(&self) -> Vec<String> {
        let mut clusters = self.report.clusters.iter();
        let control_plane = clusters.find_map(|it| Some((it.namespace.clone(), it.control_plane.clone()?)));
        let mut lines = vec![
            "# Wait for the webhooks. Until conversion works, a write would erase an older object's field managers."
                .into(),
            r#"retry() { for _ in $(seq 150); do "$@" >/dev/null 2>&1 && return; sleep 2; done; "$@"; }"#.into(),
        ];
        for (plural, group, object) in [
            ("kubeadmconfigs", BOOTSTRAP_GROUP, &self.config),
            ("kubeadmcontrolplanes", CONTROL_PLANE_GROUP, &control_plane),
        ] {
            lines.extend(object.iter().map(|(namespace, name)| {
                let target = format!("--namespace={namespace} {plural}.v1beta1.{group} {name}");
                format!("retry {} annotate --dry-run=server --overwrite {target} probe=", self.kubectl)
            }));
        }
        lines
    }

    fn resume(&self) -> Vec<String> {
        let patch = json!({"metadata": {"annotations": {PAUSED_BY_STEPS: null}}, "spec": {"paused": null}});
        let mut lines = vec!["# Resume the Clusters that were running, and see the new provider take them up.".into()];
        lines.extend(self.for_each_namespace(&format!("patch --type=merge --patch='{patch}' {CLUSTERS}"), running));
        let wait = "wait --for=condition=Paused=False --timeout=10m kubeadmcontrolplanes";
        lines.extend(self.for_each_namespace(wait, |it| it.in_charge.and(it.control_plane.as_deref())));
        lines
    }

    fn choice(&self, side: Side, role: &str) -> String {
        let version = match side {
            Side::Upstream => self.report.installation.upstreams_version.clone().unwrap_or_default(),
            Side::Capstan => format!("v{}", capstan_client::VERSION),
        };
        format!("--{role}={}:{version}", side.provider())
    }

    /// Kubernetes allows nothing in these names that a shell would read.
    fn for_each_namespace(&self, arguments: &str, name: fn(&Verdict) -> Option<&str>) -> Vec<String> {
        let mut names = BTreeMap::<_, Vec<_>>::new();
        for cluster in &self.report.clusters {
            names.entry(&cluster.namespace).or_default().extend(name(cluster));
        }
        names.retain(|_, names| !names.is_empty());
        let line = |(namespace, names): (_, Vec<_>)| {
            format!("{} --namespace={namespace} {arguments} {}", self.kubectl, names.join(" "))
        };
        names.into_iter().map(line).collect()
    }
}

/// In full, since other operators have a kind of this name.
const CLUSTERS: &str = "clusters.cluster.x-k8s.io";

fn running(cluster: &Verdict) -> Option<&str> {
    (!cluster.is_paused).then_some(&cluster.name)
}

/// The program, pointed at the cluster that was checked.
fn command(program: &str, context_flag: &str, management: &management::Arguments) -> Result<String> {
    let mut words = vec![program.to_owned()];
    if let Some(path) = &management.kubeconfig {
        let path = std::path::absolute(path)?;
        words.push(format!("--kubeconfig={}", quoted(path.to_str().context("the kubeconfig's path is not UTF-8")?)));
    }
    words.extend(management.context.iter().map(|context| format!("{context_flag}={}", quoted(context))));
    Ok(words.join(" "))
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
