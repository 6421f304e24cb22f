//! What was found, and how to mend it.

use anyhow::Result;
use capstan_cloud::{Error, ErrorKind, Finding, Survey, Topic, Verdict};
use serde::Serialize;
use serde_json::json;

use super::secrets::Secrets;
use crate::manifest::Object;

#[derive(Default)]
pub struct Report(Vec<ClusterReport>);

#[derive(Serialize)]
struct ClusterReport {
    name: String,
    namespace: Option<String>,
    backend: Option<&'static str>,
    findings: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    topic: Topic,
    subject: Option<String>,
    verdict: &'static str,
    /// As a condition would give it.
    reason: Option<&'static str>,
    message: Option<String>,
    remedy: Option<&'static str>,
}

const FAILED: &str = "failed";

impl Line {
    fn new(Finding { topic, subject, verdict }: &Finding, secrets: &Secrets<'_, '_>) -> Self {
        let (word, message, error) = match verdict {
            Verdict::Passed => ("passed", None, None),
            Verdict::Warning(message) => ("warning", Some(message), None),
            Verdict::Unchecked(message) => ("unchecked", Some(message), None),
            Verdict::Failed(error) => (FAILED, Some(&error.message), Some(error)),
        };
        Self {
            topic: *topic,
            subject: subject.clone(),
            verdict: word,
            reason: error.map(|error| error.kind.reason()),
            // A cloud's words must not reach a terminal as commands.
            message: message.map(|message| secrets.scrub(message).replace(char::is_control, " ")),
            remedy: error.map(|error| remedy(*topic, error)),
        }
    }

    fn text(&self) -> String {
        let topic = json!(self.topic).as_str().unwrap_or_default().to_owned();
        let verdict = if self.verdict == FAILED { "FAILED" } else { self.verdict };
        let subject = self.subject.as_ref().map(|subject| format!(" of {subject}")).unwrap_or_default();
        let message = self.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
        let remedy = self.remedy.map(|remedy| format!("  {:9}  {remedy}\n", "")).unwrap_or_default();
        format!("  {verdict:9}  {topic}{subject}{message}\n{remedy}")
    }
}

fn remedy(topic: Topic, error: &Error) -> &'static str {
    match (error.kind, topic) {
        (ErrorKind::Denied, _) => "Give the credentials the permissions that the backend's manual lists.",
        (ErrorKind::Unreachable, _) => "Check the Secret's address and ca.crt, and HTTPS_PROXY on this computer.",
        (ErrorKind::Throttled | ErrorKind::Busy | ErrorKind::Pending, _) => "Try again in a minute.",
        (ErrorKind::InvalidCredentials, _) | (_, Topic::Credentials) => {
            "Put a Secret with valid credentials in the file, or in the Cluster's namespace."
        }
        (_, Topic::Zones) => "Name a zone that the account has, or mend the failure domains.",
        (_, Topic::Network) => "Mend the CapstanCluster's network settings, or make what they name.",
        (_, Topic::Image) => "Build or share that image, or name one that the account has.",
        (_, Topic::Type) => "Name a type that is on offer there, or choose another zone.",
        (_, Topic::Quota) => "Have the quota raised, free some of it, or ask for fewer or smaller machines.",
        (_, Topic::Store) => "Make the bucket, or mend its name or the store's Secret.",
        (_, Topic::Machine | Topic::Permissions) => "Mend the machine template, or make what it names.",
        (_, Topic::Manifest) => "Mend the manifest.",
    }
}

impl Report {
    pub fn add(&mut self, cluster: &Object, backend: Option<&'static str>, survey: &Survey, secrets: &Secrets<'_, '_>) {
        self.0.push(ClusterReport {
            name: cluster.name().to_owned(),
            namespace: cluster.namespace().map(str::to_owned),
            backend,
            findings: survey.findings.iter().map(|finding| Line::new(finding, secrets)).collect(),
        });
    }

    pub fn failures(&self) -> usize {
        self.0.iter().flat_map(|cluster| &cluster.findings).filter(|line| line.verdict == FAILED).count()
    }

    pub fn text(&self) -> String {
        let section = |cluster: &ClusterReport| {
            let namespace = cluster.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
            let backend = cluster.backend.map(|backend| format!(" on {backend}")).unwrap_or_default();
            let lines: String = cluster.findings.iter().map(Line::text).collect();
            format!("Cluster {namespace}{}{backend}\n{lines}", cluster.name)
        };
        self.0.iter().map(section).collect::<Vec<_>>().join("\n")
    }

    pub fn json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(&json!({"version": capstan_client::VERSION, "clusters": self.0}))? + "\n")
    }
}
