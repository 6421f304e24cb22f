//! What a check has found.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::installation::{Installation, Side};

pub struct Report {
    pub installation: Installation,
    pub clusters: Vec<Verdict>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub namespace: String,
    pub name: String,
    /// Its KubeadmControlPlane. Without one, only its workers have the Kubeadm kinds.
    pub control_plane: Option<String>,
    /// `None` while it is paused or in mid-hand-over.
    pub in_charge: Option<Side>,
    pub problems: Vec<String>,
    /// What our planner would do, in order.
    pub changes: Vec<String>,
    /// What it would then wait for.
    pub waits_for: Option<String>,
    /// Those that upstream's CRDs lack.
    pub dropped_settings: Vec<String>,
    #[serde(skip)]
    pub is_paused: bool,
    #[serde(skip)]
    pub is_canary: bool,
    /// clusterctl's variables for the gates without which upstream would refuse its objects.
    #[serde(skip)]
    pub gates: BTreeSet<&'static str>,
}

impl Report {
    pub fn problems(&self) -> impl Iterator<Item = String> {
        let of_clusters = self.clusters.iter().flat_map(|cluster| {
            cluster.problems.iter().map(|problem| format!("{}/{}: {problem}", cluster.namespace, cluster.name))
        });
        self.installation.problems.iter().cloned().chain(of_clusters)
    }

    pub fn require_safe(&self) -> Result<()> {
        let to = self.installation.side.other();
        ensure!(self.installation.problems.is_empty(), "the providers are not safe to hand to {to}");
        let unsafe_ = self.clusters.iter().filter(|cluster| !self.is_safe(cluster)).count();
        ensure!(unsafe_ == 0, "{unsafe_} of {} clusters are not safe to hand to {to}", self.clusters.len());
        Ok(())
    }

    pub fn text(&self) -> String {
        let side = self.installation.side;
        let mut lines =
            vec![format!("The Kubeadm kinds are served by {side}. This checks the way to {}.", side.other())];
        lines.extend(self.installation.problems.iter().map(|problem| format!("  problem: {problem}")));
        for cluster in &self.clusters {
            let verdict = if self.is_safe(cluster) { "safe" } else { "NOT SAFE" };
            let in_charge = cluster.in_charge.map_or("nobody".to_owned(), |side| side.to_string());
            lines.push(format!("{}/{}: {verdict}; {in_charge} is in charge", cluster.namespace, cluster.name));
            lines.extend(cluster.details().into_iter().map(|line| format!("  {line}")));
        }
        if self.clusters.is_empty() {
            lines.push("No Cluster here has those kinds.".into());
        }
        // Conditions' messages pass through here, and must not reach a terminal as commands.
        lines.iter().map(|line| line.replace(char::is_control, " ") + "\n").collect()
    }

    pub fn json(&self) -> Result<String> {
        let with_verdict = |cluster: &Verdict| {
            let mut value = json!(cluster);
            value["safe"] = self.is_safe(cluster).into();
            value
        };
        let clusters: Vec<_> = self.clusters.iter().map(with_verdict).collect();
        let report = json!({"safe": self.require_safe().is_ok(), "providers": self.installation, "clusters": clusters});
        Ok(serde_json::to_string_pretty(&report)? + "\n")
    }

    fn is_safe(&self, cluster: &Verdict) -> bool {
        self.installation.problems.is_empty() && cluster.problems.is_empty()
    }
}

impl Verdict {
    fn details(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.problems.iter().map(|problem| format!("problem: {problem}")).collect();
        if self.problems.is_empty() && self.changes.is_empty() && self.control_plane.is_some() {
            lines.push("no machine would be created or deleted".into());
        }
        lines.extend(self.changes.iter().map(|change| format!("would {change}")));
        lines.extend(self.waits_for.iter().map(|blocker| format!("would wait: {blocker}")));
        lines.extend(self.dropped_settings.iter().map(|setting| format!("would be dropped: {setting}")));
        lines
    }
}
