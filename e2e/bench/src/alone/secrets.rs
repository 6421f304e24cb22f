//! Memory with and without many Secrets that are none of Capstan's business.
//!
//! The in-memory backend cannot select Secrets by type, so the management cluster's API server also stands in for a
//! workload cluster that a worker is joining. The Secrets are in `kube-system`, beside the join token, and so on both
//! sides at once.

use anyhow::Result;
use capstan_lab::processes::{Api, Management, Provider, Sandbox, Tenant};
use serde_json::json;

use crate::fleet;
use crate::testbed::{Side, Testbed};

const COUNT: usize = 10_000;
const BYTES: usize = 4096;

pub fn run() -> Result<Vec<String>> {
    let (without, with) = (peak_beside(0)?, peak_beside(COUNT)?);
    Ok(vec![format!(
        "{without:.1} MiB without, and {with:.1} MiB with {COUNT} Secrets of {BYTES} bytes: ratio {:.2}",
        with / without
    )])
}

/// Half of the Secrets are there for the operators' first lists, and half come while they watch.
fn peak_beside(count: usize) -> Result<f64> {
    let providers = [Provider::Core, Provider::InMemory, Provider::Bootstrap, Provider::ControlPlane];
    let management = Management::install(Sandbox::new("bench")?, &providers)?.optimised();
    let system = management.api().in_namespace("kube-system");
    create_secrets(&system, 0..count / 2)?;
    // Core would undo the status that the lent cluster is given.
    management.serve(&providers, |provider| match provider {
        Provider::Core => vec!["--namespace=default".into()],
        _ => Vec::new(),
    })?;
    let testbed = Testbed { management, side: Side::Ours };
    let usage = testbed.measure(|| {
        begin_to_join(&testbed.management)?;
        create_secrets(&system, count / 2..count)?;
        testbed.create(&fleet::names(0..1))
    })?;
    Ok(usage.peak_mebibytes)
}

fn create_secrets(api: &Api, numbers: std::ops::Range<usize>) -> Result<()> {
    let data = json!({"content": "x".repeat(BYTES)});
    let secret = |number| {
        json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": format!("other-{number}")}, "stringData": data,
        })
    };
    numbers.map(secret).try_for_each(|secret| api.create(&secret).map(drop))
}

/// Returns once the worker has its data, and so a token that the bootstrap provider keeps watching.
fn begin_to_join(management: &Management) -> Result<()> {
    let tenant = Tenant::running(management, "lent", None)?;
    tenant.add_worker("worker", json!({}))?;
    tenant.wait_for("worker", "Ready").map(drop)
}
