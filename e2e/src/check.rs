//! Runs `capstan check`, and reads its report.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::kubectl::{items, text};

/// What was found for a manifest's one cluster.
#[derive(Debug)]
pub struct Report(Vec<Value>);

impl Report {
    /// `capstan` is the program, with the environment that it is to have.
    pub fn of(objects: &[Value], mut capstan: Command) -> Result<Self> {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, objects.iter().map(|object| format!("---\n{object}\n")).collect::<String>())?;
        let output = capstan.args(["check", "--output=json", "--filename"]).arg(file.path()).output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        let document: Value = serde_json::from_slice(&output.stdout).with_context(|| format!("no report: {said}"))?;
        let report = Self(items(&document["clusters"][0]["findings"]).to_vec());
        let has_passed = report.topics("failed").is_empty();
        ensure!(output.status.success() == has_passed, "it ended with {} for {report}", output.status);
        Ok(report)
    }

    /// The topics that have this verdict, each once.
    pub fn topics(&self, verdict: &str) -> Vec<&str> {
        let mut topics: Vec<_> = self.with(verdict).map(|finding| text(&finding["topic"])).collect();
        topics.sort_unstable();
        topics.dedup();
        topics
    }

    /// Requires a failure that is about `topic`, has `words`, and says what to do.
    pub fn require_failure(&self, topic: &str, words: &str) -> Result<()> {
        let mut failures = self.with("failed").filter(|it| it["topic"] == topic && it["remedy"].is_string());
        ensure!(failures.any(|it| text(&it["message"]).contains(words)), "no {topic} failed with {words:?}:\n{self}");
        Ok(())
    }

    pub fn require_no_failure(&self) -> Result<()> {
        ensure!(self.topics("failed").is_empty(), "a sound manifest failed:\n{self}");
        Ok(())
    }

    fn with<'a>(&'a self, verdict: &str) -> impl Iterator<Item = &'a Value> {
        self.0.iter().filter(move |finding| finding["verdict"] == verdict)
    }
}

impl std::fmt::Display for Report {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.iter().try_for_each(|finding| writeln!(f, "{finding}"))
    }
}
