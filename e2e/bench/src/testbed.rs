//! A fresh management cluster that runs one side's providers, and the measuring of work done in it.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use capstan_lab::processes::{AuditLog, Management, Provider, Request, Sandbox};
use capstan_lab::progress;
use serde_json::Value;

use crate::usage::{self, Usage};

/// Longer than either side rests between the writes that finish a piece of work.
const QUIET: Duration = Duration::from_secs(5);
const MOST_QUIET_PERIODS: usize = 120;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Side {
    Ours,
    Upstream,
}

impl Side {
    pub fn providers(self) -> [Provider; 2] {
        match self {
            Self::Ours => [Provider::Bootstrap, Provider::ControlPlane],
            Self::Upstream => [Provider::KubeadmBootstrap, Provider::KubeadmControlPlane],
        }
    }

    pub fn control_plane_kind(self) -> &'static str {
        match self {
            Self::Ours => "CapstanControlPlane",
            Self::Upstream => "KubeadmControlPlane",
        }
    }

    /// Both sides get the same manifest, but for the name of a kind.
    pub fn objects(self, manifest: &str) -> Result<Vec<Value>> {
        capstan_lab::kubectl::parse(&manifest.replace(Self::Ours.control_plane_kind(), self.control_plane_kind()))
    }
}

pub struct Testbed {
    pub management: Management,
    pub side: Side,
}

impl Testbed {
    pub fn start(sandbox: Sandbox, side: Side, infrastructure: Provider) -> Result<Self> {
        Self::start_with(sandbox, side, infrastructure, |_| Vec::new())
    }

    pub fn start_with(
        sandbox: Sandbox,
        side: Side,
        infrastructure: Provider,
        flags: impl Fn(Provider) -> Vec<String>,
    ) -> Result<Self> {
        let providers = [[Provider::Core, infrastructure], side.providers()].concat();
        let management = Management::install(sandbox, &providers)?.optimised();
        management.serve(&providers, flags)?;
        Ok(Self { management, side })
    }

    /// The time is that of `work`. The rest is counted until the writes have stopped, so putting one off gains nothing.
    pub fn measure(&self, work: impl FnOnce() -> Result<()>) -> Result<Usage> {
        let mut log = self.management.audit_log()?;
        self.wait_for_quiet(&mut log)?;
        let (cpu, machine_cpu, began) = (self.cpu_seconds()?, usage::machine_cpu_seconds()?, Instant::now());
        work()?;
        let seconds = began.elapsed().as_secs_f64();
        let machine_cpu_seconds = usage::machine_cpu_seconds()? - machine_cpu;
        let requests = self.wait_for_quiet(&mut log)?;
        let core = Provider::Core.user();
        let core_requests = requests.iter().filter(|request| request.user == core).count();
        let usage = Usage {
            seconds,
            peak_mebibytes: self.sum(usage::peak_mebibytes)?,
            cpu_seconds: self.cpu_seconds()? - cpu,
            requests: requests.len() - core_requests,
            core_requests,
            machine_cpu_seconds,
            failed_client_requests: None,
        };
        progress!("{usage}\n{}", usage::commonest(&requests));
        Ok(usage)
    }

    /// A figure of the side's two processes together.
    pub fn sum(&self, figure: fn(u32) -> Result<f64>) -> Result<f64> {
        self.side.providers().into_iter().map(|provider| figure(self.management.process_id(provider)?)).sum()
    }

    fn cpu_seconds(&self) -> Result<f64> {
        self.sum(usage::cpu_seconds)
    }

    /// Gives the side's and core's requests up to then.
    fn wait_for_quiet(&self, log: &mut AuditLog) -> Result<Vec<Request>> {
        let providers = [self.side.providers().as_slice(), &[Provider::Core]].concat();
        let mut requests = log.read(&providers)?;
        for _ in 0..MOST_QUIET_PERIODS {
            std::thread::sleep(QUIET);
            let more = log.read(&providers)?;
            let is_quiet = !more.iter().any(Request::is_write);
            requests.extend(more);
            if is_quiet {
                return Ok(requests);
            }
        }
        bail!("the writes never stop; the last request was {:?}", requests.last())
    }
}
