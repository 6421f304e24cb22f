//! `hack/test`.

mod causes;
mod passes;
mod selection;
mod targets;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::lab::Lab;
use capstan_lab::{cache, cmd, progress, tools, user};

use self::passes::Passes;
use self::selection::{Job, Selection};
use self::targets::Needs;
use crate::interrupt::{Ending, Supervisor};
use crate::lint;

const LINT: &str = "lint";
const LAB_PREFIX: &str = "test-";

#[derive(clap::Args)]
pub struct Arguments {
    /// lint, unit, integration, rendering, compatibility, end-to-end, lifecycle, ecosystem, backends, ccm, recovery,
    /// rotation, isolation, fleet, takeover, tutorial, versions, hosts, release, full, or part of a test's name [default:
    /// what CI runs]
    part: Option<String>,
    /// Of that part, run only the tests with this in their name
    #[arg(requires = "part")]
    name: Option<String>,
    /// Use this lab, started by `hack/lab up`, and leave it running
    #[arg(long)]
    lab: Option<String>,
    /// Skip what has passed while every file was as it is now
    #[arg(long)]
    resume: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let selection = Selection::parse(arguments.part.as_deref(), arguments.name.as_deref())?;
    // Asking now spares the user a password prompt ten minutes in.
    if selection.is_known_to_need_root() || (selection.lints() && !cache::is_writable()?) {
        user::become_root()?;
    }
    let passes = Passes::of(tools::repository())?;
    let is_skipped = |work: &str| arguments.resume && passes.has(work);
    if selection.lints() && !is_skipped(LINT) {
        lint::run()?;
        passes.record(LINT, true)?;
    }
    if !selection.has_tests() {
        return Ok(());
    }

    let (jobs, binaries) = selection.build()?;
    let (skipped, jobs): (Vec<_>, Vec<_>) = jobs.into_iter().partition(|job| is_skipped(&job.identity()));
    let summary = skipped.iter().map(|job| format!("    passed before  {}", job.title)).collect();
    if jobs.iter().any(|job| job.needs != Needs::Nothing) {
        user::become_root()?;
    }
    if selection.runs_doc_tests() {
        tools::cargo()?.args(["test", "--workspace", "--doc", "--quiet"]).show()?;
    }
    let mut runner = Runner { supervisor: Supervisor::new()?, binaries, passes, summary, failures: Vec::new() };
    let outcome = runner.run_all(&jobs, arguments.lab.as_deref());
    progress!("Summary\n{}", runner.summary.join("\n"));
    outcome?;
    ensure!(runner.failures.is_empty(), "tests failed in {}", runner.failures.join("\nand in "));
    Ok(())
}

struct Runner {
    supervisor: Supervisor,
    binaries: PathBuf,
    passes: Passes,
    summary: Vec<String>,
    /// Each job that has failed, and why. A CI service may show only the end of a long log.
    failures: Vec<String>,
}

impl Runner {
    fn run_all(&mut self, jobs: &[Job], running_lab: Option<&str>) -> Result<()> {
        for needs in [Needs::Nothing, Needs::Namespace, Needs::Lab] {
            let jobs: Vec<_> = jobs.iter().filter(|job| job.needs == needs).collect();
            match (needs, running_lab) {
                _ if jobs.is_empty() => {}
                (Needs::Nothing, _) => self.run_jobs(&jobs, None)?,
                (Needs::Lab, Some(name)) => self.run_jobs(&jobs, Some(&Lab::named(name)?.running()?))?,
                _ => self.run_in_new_lab(&jobs, needs)?,
            }
        }
        Ok(())
    }

    fn run_in_new_lab(&mut self, jobs: &[&Job], needs: Needs) -> Result<()> {
        remove_abandoned_labs()?;
        let lab = Lab::named(&format!("{LAB_PREFIX}{}", std::process::id()))?;
        let started = if needs == Needs::Lab { self.bring_up(&lab) } else { lab.create() };
        let outcome = started.and_then(|()| self.run_jobs(jobs, Some(&lab)));
        outcome.and(lab.down().context("cannot remove the lab"))
    }

    fn bring_up(&mut self, lab: &Lab) -> Result<()> {
        let began = Instant::now();
        let mut up = cmd!(user::this_program(), "lab", "up", "--name", lab.name());
        up.env(tools::BINARIES_VARIABLE, &self.binaries);
        ensure!(self.supervisor.run(up)?.succeeded, "the lab did not come up");
        self.summary.push(format!("    ok     {:>4} s  starting the lab", began.elapsed().as_secs()));
        Ok(())
    }

    fn run_jobs(&mut self, jobs: &[&Job], lab: Option<&Lab>) -> Result<()> {
        for job in jobs {
            progress!("Testing {}", job.title);
            let mut command = lab.map_or_else(|| user::as_owner(&job.program), |lab| lab.command(&job.program));
            command.args(&job.arguments).current_dir(&job.package).env("CARGO_MANIFEST_DIR", &job.package);
            command.env(tools::BINARIES_VARIABLE, &self.binaries);
            let began = Instant::now();
            let Ending { succeeded: passed, output } = self.supervisor.run(command)?;
            self.passes.record(&job.identity(), passed)?;
            let verdict = if passed { "ok" } else { "FAILED" };
            let seconds = began.elapsed().as_secs();
            self.summary.push(format!("    {verdict:<6} {seconds:>4} s  {}: {} tests", job.title, job.tests));
            if !passed {
                self.failures.push(format!("{}\n{}", job.title, causes::last_in(&output).join("\n")));
            }
        }
        Ok(())
    }
}

/// Removes the labs of test runs that were killed outright.
fn remove_abandoned_labs() -> Result<()> {
    for name in Lab::names()? {
        let process = name.strip_prefix(LAB_PREFIX).filter(|id| id.parse::<u32>().is_ok());
        if process.is_some_and(|id| !Path::new("/proc").join(id).exists()) {
            progress!("Removing the abandoned lab {name}");
            Lab::named(&name)?.down()?;
        }
    }
    Ok(())
}
