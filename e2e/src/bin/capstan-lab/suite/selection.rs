//! Which tests a run consists of.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::text;
use capstan_lab::{cmd, tools};
use serde_json::Value;

const UNIT: &str = "unit";
const LIFECYCLE: &str = "lifecycle";
const ISOLATION: &str = "isolation";
/// Each tier after the first is the test targets in `e2e/tests` whose names begin with its own.
const TIERS: [&str; 11] = [
    UNIT,
    "rendering",
    "compatibility",
    "integration",
    "end-to-end",
    LIFECYCLE,
    "ecosystem",
    "backends",
    "ccm",
    "recovery",
    ISOLATION,
];
/// The tiers that the default run leaves out.
const LONG: [&str; 6] = [LIFECYCLE, "ecosystem", "backends", "ccm", "recovery", ISOLATION];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Needs {
    Nothing,
    /// Root, and a network namespace with no uplink.
    Namespace,
    /// A management cluster with the providers in it.
    Lab,
}

/// One run of one test program.
pub struct Job {
    pub title: String,
    pub program: PathBuf,
    pub package: PathBuf,
    pub arguments: Vec<String>,
    pub needs: Needs,
    pub tests: usize,
}

#[derive(Debug, PartialEq)]
pub struct Selection {
    pub lints: bool,
    pub tiers: Vec<&'static str>,
    filter: Option<String>,
}

impl Selection {
    pub fn parse(part: Option<&str>, name: Option<&str>) -> Result<Self> {
        let (lints, tiers, filter) = match (part, TIERS.into_iter().find(|tier| Some(*tier) == part), name) {
            (_, Some(tier), name) => (false, vec![tier], name),
            (Some(part), None, Some(_)) => bail!("{part:?} is not one of {}", TIERS.join(", ")),
            (None, ..) => (true, TIERS.into_iter().filter(|tier| !LONG.contains(tier)).collect(), None),
            (Some("lint"), ..) => (true, Vec::new(), None),
            (Some("full"), ..) => (true, TIERS.into(), None),
            (name, ..) => (false, TIERS.into(), name),
        };
        Ok(Self { lints, tiers, filter: filter.map(String::from) })
    }

    pub fn is_known_to_need_root(&self) -> bool {
        self.filter.is_none() && self.tiers.iter().any(|tier| *tier != UNIT)
    }

    pub fn runs_doc_tests(&self) -> bool {
        self.filter.is_none() && self.tiers.contains(&UNIT)
    }

    /// Compiles the tests. Returns the jobs, and the folder that holds the workspace's binaries.
    pub fn build(&self) -> Result<(Vec<Job>, PathBuf)> {
        // Always the whole workspace, so that every run compiles its dependencies with the same features.
        let targets = match self.tiers.as_slice() {
            [LIFECYCLE] if self.filter.is_some() => "--test=*".into(),
            [tier] if ![UNIT, LIFECYCLE].contains(tier) => format!("--test={}*", tier.replace('-', "_")),
            _ => "--tests".into(),
        };
        let artifacts = tools::cargo_artifacts(&["build", "--workspace", "--bins", &targets])?;
        let (tests, binaries): (Vec<_>, Vec<_>) =
            artifacts.iter().partition(|record| record["profile"]["test"] == true);
        let binary = Path::new(text(&binaries.first().context("cargo built no binary")?["executable"]));

        let mut jobs = Vec::new();
        for tier in &self.tiers {
            let before = jobs.len();
            for record in &tests {
                jobs.extend(self.job(tier, record)?);
            }
            ensure!(self.filter.is_some() || jobs.len() > before, "there is no {tier} test");
        }
        let filter = self.filter.as_deref().unwrap_or_default();
        ensure!(!jobs.is_empty(), "no test has {filter:?} in its name; `hack/test --help` lists the parts");
        Ok((jobs, binary.parent().unwrap_or(binary).into()))
    }

    fn job(&self, tier: &str, record: &Value) -> Result<Option<Job>> {
        let package = Path::new(text(&record["manifest_path"])).parent().context("a package without a folder")?;
        let folder = package.strip_prefix(tools::repository()).unwrap_or(package).to_string_lossy();
        let (target, is_test_file) = (text(&record["target"]["name"]), record["target"]["kind"][0] == "test");
        let Some((needs, flags)) = placement(&self.tiers, tier, &folder, is_test_file.then_some(target)) else {
            return Ok(None);
        };
        let mut arguments: Vec<_> = flags.iter().map(ToString::to_string).collect();
        // Naming a test file runs all of it.
        arguments.extend(self.filter.clone().filter(|filter| filter != target));

        let program = PathBuf::from(text(&record["executable"]));
        let count = |extra: &[&str]| -> Result<usize> {
            let listing = cmd!(program, "--list").args(&arguments).args(extra).text()?;
            Ok(listing.lines().filter(|line| line.ends_with(": test")).count())
        };
        let runs_ignored = flags.iter().any(|flag| flag.ends_with("ignored"));
        let tests = count(&[])? - if runs_ignored { 0 } else { count(&["--ignored"])? };
        let title = format!("{tier} ({folder}, {target})");
        Ok((tests > 0).then(|| Job {
            title,
            program: program.clone(),
            package: package.into(),
            arguments,
            needs,
            tests,
        }))
    }
}

/// Whether a test program belongs to `tier`, and if so what it needs and which flags it gets.
fn placement(
    selected: &[&str],
    tier: &str,
    package: &str,
    test_file: Option<&str>,
) -> Option<(Needs, &'static [&'static str])> {
    let lab_tier = test_file
        .filter(|_| package == "e2e")
        .and_then(|file| TIERS.into_iter().find(|tier| file.starts_with(&tier.replace('-', "_"))));
    match (tier, lab_tier) {
        (UNIT, None) => Some((Needs::Nothing, &["--quiet"])),
        // The planner's situations and simulation. Their quick tests are unit tests, and need not run twice.
        (LIFECYCLE, None) if package == "crates/control-plane" => {
            Some((Needs::Nothing, if selected.contains(&UNIT) { &["--ignored"] } else { &["--include-ignored"] }))
        }
        _ if lab_tier != Some(tier) => None,
        // Each has a management cluster of its own.
        (ISOLATION, _) => Some((Needs::Namespace, &["--include-ignored", "--show-output", "--test-threads=3"])),
        // Scenarios with real nodes take turns, since each wants the whole machine.
        _ if (tier == "end-to-end" || LONG.contains(&tier)) && test_file == Some(&tier.replace('-', "_")) => {
            Some((Needs::Lab, &["--include-ignored", "--test-threads=1", "--nocapture"]))
        }
        // These mostly wait for a simulator.
        _ if LONG.contains(&tier) => {
            Some((Needs::Namespace, &["--include-ignored", "--show-output", "--test-threads=6"]))
        }
        _ => Some((Needs::Namespace, &["--include-ignored", "--show-output"])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_long_tiers_are_outside_the_default_run() {
        let (default, full) = (Selection::parse(None, None).unwrap(), Selection::parse(Some("full"), None).unwrap());
        assert!(default.lints && full.lints);
        assert_eq!([default.tiers, LONG.into()].concat(), full.tiers);
    }

    #[test]
    fn any_other_word_is_a_name_to_look_for_everywhere() {
        let expected = Selection { lints: false, tiers: TIERS.into(), filter: Some("quorum".into()) };
        assert_eq!(Selection::parse(Some("quorum"), None).unwrap(), expected);
        assert!(Selection::parse(Some("unti"), Some("quorum")).is_err());
    }

    #[test]
    fn each_program_runs_where_it_belongs() {
        let tiers = |package, file| -> Vec<_> {
            let place = |tier| placement(&TIERS, tier, package, file).map(|(needs, _)| (tier, needs));
            TIERS.into_iter().filter_map(place).collect()
        };
        assert_eq!(tiers("e2e", None), [(UNIT, Needs::Nothing)]);
        assert_eq!(tiers("e2e", Some("integration_crashes")), [("integration", Needs::Namespace)]);
        assert_eq!(tiers("e2e", Some("end_to_end")), [("end-to-end", Needs::Lab)]);
        assert_eq!(tiers("e2e", Some("backends")), [("backends", Needs::Lab)]);
        assert_eq!(tiers("e2e", Some("backends_suite")), [("backends", Needs::Namespace)]);
        assert_eq!(tiers("crates/cli", Some("rendering")), [(UNIT, Needs::Nothing)]);
        assert_eq!(
            tiers("crates/control-plane", Some("simulation")),
            [(UNIT, Needs::Nothing), (LIFECYCLE, Needs::Nothing)]
        );
    }
}
