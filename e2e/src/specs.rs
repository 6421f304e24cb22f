//! Starts the Go program in `e2e/upstream/cluster-api/specs`, and judges its report.

mod flavor;

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::command::{Run, tail};
use crate::kubectl::items;
use crate::lab::Lab;
use crate::processes::Management;
use crate::release::{self, VERSION};
use crate::tools::{self, NEW_KUBERNETES, OLD_KUBERNETES};
use crate::{cache, images, progress, scenario};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

pub use self::flavor::{Flavor, is_template};

/// Fails unless this spec, and no other, ran and passed. The spec makes and removes its own namespace and cluster.
pub fn run(spec: &str, mut flavor: Flavor) -> Result<()> {
    let lab = Lab::current()?;
    let mut credentials = lab.credentials()?;
    // One spec applies only what has this label at first.
    credentials["metadata"]["labels"]["kcp-adoption.step1"] = json!("");
    flavor.objects.insert(0, credentials);
    let suite = lab.command(tools::cluster_api_specs()?);
    run_suite(suite, spec, &flavor, &lab.file("specs").join(spec)).inspect_err(|_| {
        for provider in release::published() {
            let log = scenario::operator_log(&lab, provider).unwrap_or_else(|error| format!("{error:#}"));
            progress!("{}\n{}", provider.name(), tail(&log, 40));
        }
    })
}

/// The same in a management cluster of processes.
pub fn run_in(management: &Management, spec: &str, flavor: &Flavor) -> Result<()> {
    let mut suite = Command::new(tools::cluster_api_specs()?);
    suite.env("KUBECONFIG", management.kubeconfig()).env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true");
    management.sandbox().within(|| run_suite(suite, spec, flavor, &management.folder().join(spec)))
}

fn run_suite(mut suite: Command, spec: &str, flavor: &Flavor, folder: &Path) -> Result<()> {
    cache::remove(folder)?;
    suite.args(["-spec", spec, "-provider", &format!("capstan:{VERSION}")]);
    suite.args(["-kubernetes", NEW_KUBERNETES, "-old-kubernetes", OLD_KUBERNETES]);
    suite.args(["-coredns", &coredns_tag(NEW_KUBERNETES)?]);
    suite.arg("-clusterctl-config").arg(flavor.publish(spec, folder)?).arg("-artifacts").arg(folder);
    // A variable in the environment would win over those of the spec and the flavor.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name != "HOME") {
        if suite.get_envs().all(|(set, _)| set != name) {
            suite.env_remove(name);
        }
    }
    suite.show().with_context(|| format!("{spec} failed; its objects are in {}", folder.display()))?;
    require_passed(spec, &serde_json::from_slice(&fs::read(folder.join("report.json"))?)?)
}

/// The tag under which this version's kubeadm installs CoreDNS.
pub fn coredns_tag(kubernetes: &str) -> Result<String> {
    let image = images::expected_name(kubernetes, "coredns")?;
    Ok(image.rsplit_once(':').with_context(|| format!("{image} has no tag"))?.1.to_owned())
}

/// Those that the rollout specs want a flavor's machines to have.
pub fn expected_taints() -> Value {
    let taint = |name: &str, propagation: &str| {
        let key = format!("pre-existing-{name}-taint");
        json!({"key": key, "value": format!("{name}-value"), "effect": "PreferNoSchedule", "propagation": propagation})
    };
    json!([taint("always", "Always"), taint("on-initialization", "OnInitialization")])
}

/// Ginkgo also succeeds when it skips a spec or finds none.
fn require_passed(spec: &str, report: &Value) -> Result<()> {
    let nodes = items(report).iter().flat_map(|suite| items(&suite["SpecReports"]));
    let specs = nodes.filter(|node| node["LeafNodeType"] == "It");
    let outcomes: Value = specs.map(|it| json!([it["ContainerHierarchyTexts"], it["State"]])).collect();
    ensure!(outcomes == json!([[[spec], "passed"]]), "only {spec} should have run, and passed: {outcomes}");
    Ok(())
}

#[test]
fn only_a_report_of_that_one_spec_passing_will_do() {
    let it = |name, state| json!({"LeafNodeType": "It", "ContainerHierarchyTexts": [name], "State": state});
    let accepts = |nodes: &[Value]| require_passed("a", &json!([{"SpecReports": nodes}])).is_ok();
    assert!(accepts(&[it("a", "passed")]));
    assert!(!accepts(&[]));
    assert!(!accepts(&[it("a", "skipped")]));
    assert!(!accepts(&[it("b", "passed")]));
    assert!(!accepts(&[it("a", "passed"), it("b", "passed")]));
}
