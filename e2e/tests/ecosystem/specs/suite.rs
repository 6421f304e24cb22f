//! Starts the Go program in `e2e/upstream/cluster-api/specs`, and judges its report.

use std::fs;

use anyhow::{Context, Result, ensure};
use capstan_lab::command::{Run, tail};
use capstan_lab::kubectl::items;
use capstan_lab::lab::Lab;
use capstan_lab::release::{PROVIDERS, VERSION};
use capstan_lab::tools::{self, NEW_KUBERNETES, OLD_KUBERNETES};
use capstan_lab::{cache, images, progress, scenario};
use serde_json::{Value, json};

use super::Flavor;

/// Fails unless this spec, and no other, ran and passed. The spec makes and removes its own namespace and cluster.
pub fn run(spec: &str, mut flavor: Flavor) -> Result<()> {
    let lab = Lab::current()?;
    let folder = lab.file("specs").join(spec);
    cache::remove(&folder)?;
    flavor.objects.insert(0, lab.credentials()?);

    let mut suite = lab.command(tools::cluster_api_specs()?);
    suite.args(["-spec", spec, "-provider", &format!("capstan:{VERSION}")]);
    suite.args(["-kubernetes", NEW_KUBERNETES, "-old-kubernetes", OLD_KUBERNETES]);
    suite.args(["-coredns", &coredns_tag(NEW_KUBERNETES)?]);
    suite.arg("-clusterctl-config").arg(flavor.publish(spec, &folder)?).arg("-artifacts").arg(&folder);
    // A variable in the environment would win over those of the spec and the flavor.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name != "HOME") {
        if suite.get_envs().all(|(set, _)| set != name) {
            suite.env_remove(name);
        }
    }
    if let Err(error) = suite.show() {
        for provider in PROVIDERS {
            let log = scenario::operator_log(&lab, provider).unwrap_or_else(|error| format!("{error:#}"));
            progress!("{}\n{}", provider.name(), tail(&log, 40));
        }
        return Err(error.context(format!("{spec} failed; its objects are in {}", folder.display())));
    }
    require_passed(spec, &serde_json::from_slice(&fs::read(folder.join("report.json"))?)?)
}

/// The tag under which this version's kubeadm installs CoreDNS.
pub fn coredns_tag(kubernetes: &str) -> Result<String> {
    let image = images::expected_name(kubernetes, "coredns")?;
    Ok(image.rsplit_once(':').with_context(|| format!("{image} has no tag"))?.1.to_owned())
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
