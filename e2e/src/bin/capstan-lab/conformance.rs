//! `hack/conformance`.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{self, items};
use capstan_lab::{cmd, progress, tools};
use serde_json::Value;

/// Some tests need pods on different Nodes.
const LEAST_WORKERS: usize = 2;

#[derive(clap::Args)]
pub struct Arguments {
    /// The cluster's kubeconfig. The suite disrupts a cluster, so there is no default
    kubeconfig: PathBuf,
    /// The folder for e2e.log and junit_01.xml
    #[arg(long, value_name = "DIR", default_value = "conformance-results")]
    output: PathBuf,
    /// Run only the tests that match, in place of all that conformance takes
    #[arg(long, value_name = "REGEX")]
    focus: Option<String>,
    /// More flags for Hydrophone, such as --parallel=4 or --test-repo=MIRROR
    #[arg(last = true)]
    hydrophone: Vec<OsString>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { kubeconfig, output, focus, hydrophone } = arguments;
    ensure!(kubeconfig.is_file(), "there is no file {}", kubeconfig.display());
    let mut list = cmd!(tools::kubectl()?, "get", "nodes", "--output=json", "--request-timeout=30s", "--kubeconfig");
    let nodes = list.arg(kubeconfig).json().context("cannot list the cluster's Nodes")?;
    let workers = items(&nodes["items"]).iter().filter(|node| takes_pods(node)).count();
    ensure!(workers >= LEAST_WORKERS, "the suite needs {LEAST_WORKERS} ready, untainted Nodes, and finds {workers}");
    fs::create_dir_all(output).with_context(|| format!("cannot create {}", output.display()))?;

    let choice = focus.as_ref().map_or("--conformance".into(), |focus| format!("--focus={focus}"));
    let mut suite = cmd!(tools::hydrophone()?, "--kubeconfig", kubeconfig, "--output-dir", output, choice);
    progress!("Running the suite. Its results go to {}", output.display());
    suite
        .args(hydrophone)
        .show()
        .context("the suite failed; `kubectl delete namespace conformance` clears what is left")
}

fn takes_pods(node: &Value) -> bool {
    let repels = |taint: &Value| taint["effect"] != "PreferNoSchedule";
    kubectl::require(node, "Ready").is_ok() && !items(&node["spec"]["taints"]).iter().any(repels)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_ready_node_that_repels_nothing_counts() {
        let node = |ready: &str, taints: Value| {
            json!({
                "spec": {"taints": taints}, "status": {"conditions": [{"type": "Ready", "status": ready}]},
            })
        };
        assert!(takes_pods(&node("True", Value::Null)));
        assert!(takes_pods(&node("True", json!([{"effect": "PreferNoSchedule"}]))));
        assert!(!takes_pods(&node("True", json!([{"effect": "NoSchedule"}]))));
        assert!(!takes_pods(&node("Unknown", Value::Null)));
    }
}
