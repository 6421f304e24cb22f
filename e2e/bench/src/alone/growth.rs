//! Memory and CPU against the number of clusters.
//!
//! The fleet grows in waves of one size. With more at once the API server falls behind, each join takes longer, and the
//! passes that wait for it would be counted against the fleet's size.

use anyhow::Result;
use capstan_lab::processes::Provider;
use capstan_lab::progress;
use capstan_lab::tools::OLD_KUBERNETES;

use crate::fleet::{self, REPLICAS};
use crate::report::verdict;
use crate::testbed::{Side, Testbed};
use crate::usage;

const WAVE: usize = 50;
const SIZES: [usize; 4] = [100, 300, 600, 1000];

pub fn run() -> Result<Vec<String>> {
    let testbed = Testbed::in_memory(Side::Ours)?;
    let (mut findings, mut size, mut per_cluster) = (Vec::new(), 0, Vec::new());
    let mut passes_before = 0.0;
    for next in SIZES {
        let names = fleet::names(size..next);
        let added = testbed.measure(|| names.chunks(WAVE).try_for_each(|wave| testbed.create(wave)))?;
        testbed.require_machines(next * REPLICAS, OLD_KUBERNETES)?;
        let cpu = added.cpu_seconds / names.len() as f64;
        let all_passes = passes(&testbed)?;
        let passes = (all_passes - passes_before) / names.len() as f64;
        passes_before = all_passes;
        let [bootstrap, control_plane] =
            Side::Ours.providers().map(|provider| usage::peak_mebibytes(testbed.management.process_id(provider)?));
        let finding = format!(
            "{size} to {next} clusters: {:.0} s, {cpu:.2} s of CPU and {passes:.0} control-plane passes for each added; \
             at most {:.1} MiB in the bootstrap provider and {:.1} MiB in the control plane",
            added.seconds, bootstrap?, control_plane?
        );
        // The management cluster may not get through the last step.
        progress!("{finding}");
        findings.push(finding);
        per_cluster.push((added.peak_mebibytes / next as f64, cpu));
        size = next;
    }
    if let [first, .., last] = per_cluster[..] {
        let (memory, cpu) = (last.0 / first.0, last.1 / first.1);
        findings.push(format!("for each cluster, last ÷ first: memory {memory:.2}, CPU {cpu:.2}"));
        findings.push(format!(
            "no faster than the fleet: memory {}, CPU {}",
            verdict(memory <= 1.0),
            verdict(cpu <= 1.0)
        ));
    }
    Ok(findings)
}

fn passes(testbed: &Testbed) -> Result<f64> {
    let page = testbed.management.metrics(Provider::ControlPlane)?;
    let counters = page.lines().filter(|line| line.starts_with("capstan_reconciles_total{"));
    Ok(counters.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum())
}
