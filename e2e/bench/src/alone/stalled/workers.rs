//! A healthy cluster's new worker, beside many that wait for a cluster that never answers.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use capstan_lab::processes::{Conduct, Front, Management, Provider, Sandbox, Tenant, condition};
use capstan_lab::{progress, wait};
use serde_json::json;

use crate::report::verdict;

const WAITING: usize = 2000;
/// Two seconds apart, they span several of the silent cluster's time-outs.
const SAMPLES: usize = 21;
const BETWEEN_SAMPLES: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(2);
const LONGEST_WAIT: Duration = Duration::from_mins(10);

pub fn run() -> Result<Vec<String>> {
    let providers = [Provider::Core, Provider::Bootstrap];
    let management = Management::install(Sandbox::new("bench")?, &providers)?.optimised();
    // Core would undo the status that the tenants are given.
    management.serve(&[Provider::Core], |_| vec!["--namespace=default".into()])?;
    let operator = management.launch_with_webhooks(Provider::Bootstrap, &[])?;
    let healthy = Tenant::running(&management, "healthy", None)?;
    let usual = waits(&healthy, "usual")?;

    let front = Front::start(&management, Conduct::Silent)?;
    let silent = Tenant::running(&management, "silent", Some(&front))?;
    progress!("Adding {WAITING} workers to a silent cluster");
    silent.add_workers(WAITING)?;
    wait::until("each to say what it waits for", 3600, || {
        let configs = silent.api.list("CapstanConfig")?;
        ensure!(configs.iter().all(|it| condition(it, "Ready")["reason"] == "RequestFailed"), "some do not");
        Ok(())
    })?;
    let beside = waits(&healthy, "beside")?;

    // Now all are due at once, and the cluster is not yet known to be silent.
    drop(operator);
    let _operator = management.launch_with_webhooks(Provider::Bootstrap, &[])?;
    let restarted = waits(&healthy, "restarted")?;

    let ratio = beside.median / usual.median;
    Ok(vec![
        format!("a new worker's data: {usual}, and {beside} beside {WAITING} that wait for a silent cluster"),
        format!("ratio {ratio:.2}; under 3: {}", verdict(ratio < 3.0)),
        format!("from a restart of the operator on: {restarted}; ratio {:.2}", restarted.median / usual.median),
    ])
}

/// In milliseconds.
struct Waits {
    median: f64,
    longest: f64,
}

impl std::fmt::Display for Waits {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.0} ms (at most {:.0})", self.median, self.longest)
    }
}

fn waits(tenant: &Tenant, prefix: &str) -> Result<Waits> {
    let mut times = Vec::new();
    for number in 0..SAMPLES {
        times.push(wait_for_data(tenant, &format!("{prefix}-{number}"))?);
        std::thread::sleep(BETWEEN_SAMPLES);
    }
    times.sort();
    let milliseconds = |index: usize| times[index].as_secs_f64() * 1000.0;
    Ok(Waits { median: milliseconds(SAMPLES / 2), longest: milliseconds(SAMPLES - 1) })
}

fn wait_for_data(tenant: &Tenant, name: &str) -> Result<Duration> {
    tenant.add_worker(name, json!({}))?;
    let began = Instant::now();
    while began.elapsed() < LONGEST_WAIT {
        if tenant.api.get("CapstanConfig", name)?["status"]["dataSecretName"].is_string() {
            return Ok(began.elapsed());
        }
        std::thread::sleep(POLL);
    }
    bail!("{name} got no data")
}
