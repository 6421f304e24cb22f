//! What a piece of work cost, by the kernel's account and the API server's.

use std::collections::BTreeMap;
use std::{fmt, fs};

use anyhow::{Context, Result};
use capstan_lab::processes::Request;

/// The unit of the times in `/proc`, on every architecture that Kubernetes runs on.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub seconds: f64,
    /// Since the processes started.
    pub peak_mebibytes: f64,
    pub cpu_seconds: f64,
    pub requests: usize,
    pub core_requests: usize,
    /// Of every process on the machine. It shows whether the work was waiting or computing.
    pub machine_cpu_seconds: f64,
    pub failed_client_requests: Option<usize>,
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seconds, peak_mebibytes, cpu_seconds, requests, core_requests, machine_cpu_seconds, .. } = self;
        write!(f, "{seconds:.1} s, {peak_mebibytes:.1} MiB, {cpu_seconds:.2} s of CPU, {requests} requests; ")?;
        write!(f, "core made {core_requests}, and the machine used {machine_cpu_seconds:.0} s of CPU")
    }
}

pub fn cpu_seconds(process: u32) -> Result<f64> {
    process_ticks(&read(&format!("/proc/{process}/stat"))?).map(|ticks| ticks / TICKS_PER_SECOND)
}

pub fn machine_cpu_seconds() -> Result<f64> {
    // User, nice and system time.
    Ok(sum(read("/proc/stat")?.split_whitespace().skip(1).take(3))? / TICKS_PER_SECOND)
}

/// The most that was resident at once, mapped files included.
pub fn peak_mebibytes(process: u32) -> Result<f64> {
    let status = read(&format!("/proc/{process}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("the process has ended")?;
    Ok(sum(line.split_whitespace().take(1))? / 1024.0)
}

/// One line for each of the kinds of request that were made most.
pub fn commonest(requests: &[Request]) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for Request { user, verb, resource, status, .. } in requests {
        *counts.entry((user.rsplit(':').next().unwrap_or(user), verb, resource, status)).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|((user, ..), count)| (*user, std::cmp::Reverse(*count)));
    counts.retain(|(_, count)| count * 400 >= requests.len());
    let line = |((user, verb, resource, status), count)| format!("    {count:>6} {user} {verb} {resource} {status}\n");
    counts.into_iter().map(line).collect()
}

/// User and system time. They are counted from the program's name, which may hold spaces and brackets.
fn process_ticks(stat: &str) -> Result<f64> {
    sum(stat.rsplit_once(')').context("a process has no name")?.1.split_whitespace().skip(11).take(2))
}

fn sum<'a>(numbers: impl Iterator<Item = &'a str>) -> Result<f64> {
    numbers.map(|number| number.parse::<f64>().with_context(|| format!("{number:?} is no number"))).sum()
}

fn read(path: &str) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {path}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_processs_time_is_its_own_user_and_system_time() {
        assert_eq!(process_ticks("7 (a) b) S 1 7 7 0 -1 4194560 900 0 0 0 250 31 5000 6000 20 0").unwrap(), 281.0);
    }

    #[test]
    fn the_peak_counts_memory_that_was_touched() {
        let touched = std::hint::black_box(vec![1_u8; 64 << 20]);
        assert!(peak_mebibytes(std::process::id()).unwrap() > 64.0, "{} bytes were touched", touched.len());
    }
}
