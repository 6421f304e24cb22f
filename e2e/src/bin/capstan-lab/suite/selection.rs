//! Which tests a run consists of.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::text;
use capstan_lab::{cmd, tools};
use serde_json::Value;

use super::targets::{self, ByDefault, LIFECYCLE, Needs, TARGETS, Target, UNIT};

/// Its long simulations are marked as ignored, and belong to [`LIFECYCLE`].
const PLANNER: &str = "crates/planner";

/// One run of one test program.
pub struct Job {
    pub title: String,
    pub program: PathBuf,
    pub package: PathBuf,
    pub arguments: Vec<String>,
    pub needs: Needs,
    pub tests: usize,
}

impl Job {
    /// Tells it from every other job on the same tree.
    pub fn identity(&self) -> String {
        format!("{} {}", self.program.display(), self.arguments.join(" "))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scope {
    Default,
    Lint,
    Part(&'static str),
    Everything,
}

#[derive(Debug, PartialEq)]
pub struct Selection {
    scope: Scope,
    filter: Option<String>,
}

impl Selection {
    pub fn parse(part: Option<&str>, name: Option<&str>) -> Result<Self> {
        let select = |scope, filter: Option<&str>| Ok(Self { scope, filter: filter.map(String::from) });
        let Some(word) = part else { return select(Scope::Default, None) };
        if let Some(part) = targets::parts().into_iter().find(|part| *part == word) {
            return select(Scope::Part(part), name);
        }
        match word {
            _ if name.is_some() => bail!("{word:?} is not one of {}", targets::parts().join(", ")),
            "lint" => select(Scope::Lint, None),
            "full" => select(Scope::Everything, None),
            _ => select(Scope::Everything, part),
        }
    }

    pub fn lints(&self) -> bool {
        self.filter.is_none() && !matches!(self.scope, Scope::Part(_))
    }

    pub fn has_tests(&self) -> bool {
        self.scope != Scope::Lint
    }

    pub fn is_known_to_need_root(&self) -> bool {
        self.filter.is_none() && TARGETS.iter().any(|target| self.has_target(target))
    }

    pub fn runs_doc_tests(&self) -> bool {
        self.filter.is_none() && self.has_part(UNIT)
    }

    fn has_part(&self, part: &str) -> bool {
        match self.scope {
            Scope::Default => part == UNIT,
            Scope::Lint => false,
            Scope::Part(selected) => selected == part,
            Scope::Everything => true,
        }
    }

    fn has_target(&self, target: &Target) -> bool {
        self.has_part(target.part) || (self.scope == Scope::Default && target.by_default != ByDefault::None)
    }

    /// Compiles the tests. Returns the jobs, and the folder that holds the workspace's binaries.
    pub fn build(&self) -> Result<(Vec<Job>, PathBuf)> {
        let wanted = self.cargo_targets();
        // Always the whole workspace, so that every run compiles its dependencies with the same features.
        let artifacts = tools::artifacts_of(tools::cargo()?.args(["build", "--workspace", "--bins"]).args(wanted))?;
        let is_test = |record: &&Value| record["profile"]["test"] == true;
        let binary = artifacts.iter().find(|record| !is_test(record)).context("cargo built no binary")?;
        let binaries = Path::new(text(&binary["executable"])).parent().context("a binary without a folder")?;
        let programs = artifacts.iter().filter(is_test).map(Program::of).collect::<Result<Vec<_>>>()?;

        let mut jobs = Vec::new();
        for program in programs.iter().filter(|program| !program.is_in_table) {
            jobs.extend(self.unit_jobs(program)?);
        }
        for target in TARGETS.iter().filter(|target| self.has_target(target)) {
            let program = programs.iter().find(|program| program.is_in_table && program.name == target.name);
            let found = self.lab_jobs(target, program.with_context(|| format!("cargo built no {}", target.name))?)?;
            ensure!(self.filter.is_some() || !found.is_empty(), "{} has no test to run", target.name);
            jobs.extend(found);
        }
        let filter = self.filter.as_deref().unwrap_or_default();
        ensure!(!jobs.is_empty(), "no test has {filter:?} in its name; `hack/test --help` lists the parts");
        Ok((jobs, binaries.into()))
    }

    fn cargo_targets(&self) -> Vec<String> {
        if self.has_part(UNIT) || self.has_part(LIFECYCLE) {
            return vec!["--tests".into()];
        }
        let selected = TARGETS.iter().filter(|target| self.has_target(target));
        selected.map(|target| format!("--test={}", target.name)).collect()
    }

    /// Naming a test program runs all of it.
    fn filter_for(&self, program: &Program) -> Option<&str> {
        self.filter.as_deref().filter(|filter| *filter != program.name)
    }

    fn unit_jobs(&self, program: &Program) -> Result<Option<Job>> {
        let simulates = self.has_part(LIFECYCLE) && program.folder() == Path::new(PLANNER);
        if !simulates && !self.has_part(UNIT) {
            return Ok(None);
        }
        let mut arguments = vec!["--quiet"];
        arguments.extend(self.filter_for(program));
        let mut tests = program.list(&arguments)?.len();
        if simulates {
            arguments.push("--include-ignored");
        } else {
            tests -= program.list(&[arguments.as_slice(), &["--ignored"]].concat())?.len();
        }
        let title = format!("{UNIT} ({}, {})", program.folder().display(), program.name);
        Ok((tests > 0).then(|| program.job(title, &arguments, Needs::Nothing, tests)))
    }

    fn lab_jobs(&self, target: &Target, program: &Program) -> Result<Vec<Job>> {
        let filters = match target.by_default {
            ByDefault::Only(names) if self.scope == Scope::Default => names.to_vec(),
            ByDefault::Except(name) if self.scope == Scope::Default => vec!["--skip", name],
            _ => Vec::from_iter(self.filter_for(program)),
        };
        let tests = program.list(&filters)?;
        let threads = target.threads.map(|threads| format!("--test-threads={threads}"));
        let mut flags = vec!["--include-ignored"];
        flags.extend(threads.as_deref());

        // Each scenario takes minutes, so each is a job that a resumed run can skip.
        if target.needs == Needs::Lab {
            let job = |test: &String| {
                let arguments = [flags.as_slice(), &["--nocapture", "--exact", test]].concat();
                program.job(format!("{} ({test})", target.name), &arguments, target.needs, 1)
            };
            return Ok(tests.iter().map(job).collect());
        }
        flags.push("--show-output");
        flags.extend(filters);
        let job = program.job(target.name.into(), &flags, target.needs, tests.len());
        Ok(if tests.is_empty() { Vec::new() } else { vec![job] })
    }
}

/// A test program that cargo has built.
struct Program {
    name: String,
    executable: PathBuf,
    package: PathBuf,
    is_in_table: bool,
}

impl Program {
    fn of(record: &Value) -> Result<Self> {
        let package = Path::new(text(&record["manifest_path"])).parent().context("a package without a folder")?;
        Ok(Self {
            name: text(&record["target"]["name"]).into(),
            executable: text(&record["executable"]).into(),
            package: package.into(),
            is_in_table: record["target"]["kind"][0] == "test" && package == tools::repository().join("e2e"),
        })
    }

    fn folder(&self) -> &Path {
        self.package.strip_prefix(tools::repository()).unwrap_or(&self.package)
    }

    /// The names of the tests that these arguments select, ignored ones included.
    fn list(&self, arguments: &[&str]) -> Result<Vec<String>> {
        let listing = cmd!(self.executable, "--list").args(arguments).text()?;
        Ok(listing.lines().filter_map(|line| line.strip_suffix(": test")).map(String::from).collect())
    }

    fn job(&self, title: String, arguments: &[&str], needs: Needs, tests: usize) -> Job {
        let arguments = arguments.iter().map(ToString::to_string).collect();
        Job { title, program: self.executable.clone(), package: self.package.clone(), arguments, needs, tests }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selected(part: Option<&str>) -> Vec<&'static str> {
        let selection = Selection::parse(part, None).unwrap();
        TARGETS.iter().filter(|target| selection.has_target(target)).map(|target| target.name).collect()
    }

    #[test]
    fn a_part_selects_its_targets_whatever_their_names() {
        assert_eq!(selected(Some("backends")), ["backend_contract", "cloud_specifics", "backends_on_nodes"]);
        assert_eq!(selected(Some("end-to-end")), ["end_to_end"]);
        assert_eq!(selected(Some("unit")), [""; 0]);
        assert_eq!(selected(Some("full")).len(), TARGETS.len());
    }

    #[test]
    fn the_default_run_has_the_simulators_and_a_restore() {
        let default = selected(None);
        assert!(["backend_contract", "ccm_simulated", "recovery"].iter().all(|name| default.contains(name)));
        assert!(["ecosystem", "versions", "hosts", "release"].iter().all(|name| !default.contains(name)));
    }

    #[test]
    fn any_other_word_is_a_name_to_look_for_everywhere() {
        let selection = Selection::parse(Some("quorum"), None).unwrap();
        assert_eq!(selection, Selection { scope: Scope::Everything, filter: Some("quorum".into()) });
        assert!(!selection.lints());
        assert!(Selection::parse(Some("unti"), Some("quorum")).is_err());
    }
}
