//! The shipped rules, under the real `promtool`.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{items, text};
use capstan_lab::processes::Provider;
use capstan_lab::{cmd, shipped, tools};
use serde_json::{Value, json};

const ALWAYS_0: &str = "0x120";
const ALWAYS_1: &str = "1x240";
const UP: &str = r#"up{job="capstan-bootstrap"}"#;
const OUTDATED: &str = r#"capstan_cluster_outdated_workers{namespace="a", cluster="b"}"#;
/// With the minutes for which each must last.
const PROBLEMS: [(&str, u32); 8] = [
    ("Unavailable", 5),
    ("EtcdUnhealthy", 10),
    ("ComponentsUnhealthy", 10),
    ("Stuck", 1),
    ("CertificatesExpiring", 60),
    ("WorkersUnavailable", 30),
    ("SnapshotLate", 30),
    ("AuthoritiesExpiring", 60),
];

/// One series, with a value for each minute, and the minute in which it alone makes an alert fire.
struct Case {
    alert: String,
    series: String,
    values: &'static str,
    minute: u32,
}

fn cases() -> Vec<Case> {
    let case = |alert: &str, series: &str, values, minute| Case {
        alert: format!("Capstan{alert}"),
        series: series.to_owned(),
        values,
        minute,
    };
    let of_problem = |(problem, minute)| {
        let series = format!(r#"capstan_cluster_problem{{namespace="a", cluster="b", problem="{problem}"}}"#);
        case(problem, &series, ALWAYS_1, minute)
    };
    let mut cases = Vec::from(PROBLEMS.map(of_problem));
    cases.extend([
        case("WorkersStuck", OUTDATED, ALWAYS_1, 61),
        // One worker goes after 50 minutes, and the next after 50 more.
        case("WorkersStuck", OUTDATED, "3x49 2x49 1x120", 161),
        case("OperatorDown", r#"up{job="capstan-control-plane"}"#, ALWAYS_0, 5),
        case("NoLeader", r#"capstan_leader{job="a"}"#, ALWAYS_0, 5),
        case("PassesFailing", r#"capstan_reconciles_total{result="error"}"#, "0+1x120", 31),
        case("UnreadableObject", "capstan_unreadable_objects", ALWAYS_1, 5),
        case("WatchFailing", r#"capstan_failing_watches{target="management"}"#, ALWAYS_1, 10),
    ]);
    cases
}

fn test_of(case: &Case) -> Value {
    let firing = |minute: u32, samples: Value| {
        let query = r#"count by (alertname) (ALERTS{alertstate="firing"})"#;
        json!({"expr": query, "eval_time": format!("{minute}m"), "exp_samples": samples})
    };
    let alert = json!([{"labels": format!(r#"{{alertname="{}"}}"#, case.alert), "value": 1}]);
    json!({
        "interval": "1m",
        "input_series": [{"series": case.series, "values": case.values}, {"series": UP, "values": ALWAYS_1}],
        "promql_expr_test": [firing(case.minute - 1, json!([])), firing(case.minute, alert)],
    })
}

fn rules() -> Result<Vec<Value>> {
    let groups = shipped::document("monitoring/alerts.yaml")?["spec"]["groups"].take();
    Ok(items(&groups).iter().flat_map(|group| items(&group["rules"])).cloned().collect())
}

#[test]
#[ignore = "needs the lab"]
fn each_fires_alone_and_only_after_its_wait() -> Result<()> {
    let cases = cases();
    let tested: BTreeSet<_> = cases.iter().map(|case| case.alert.clone()).collect();
    ensure!(tested == rules()?.iter().map(|rule| text(&rule["alert"]).to_owned()).collect(), "a rule has no case");

    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("rules"), shipped::document("monitoring/alerts.yaml")?["spec"].to_string())?;
    let tests = json!({"rule_files": ["rules"], "tests": Vec::from_iter(cases.iter().map(test_of))});
    fs::write(folder.path().join("tests"), tests.to_string())?;
    let promtool = tools::prometheus("promtool")?;
    cmd!(promtool, "check", "rules", "rules").current_dir(&folder).run()?;
    cmd!(promtool, "test", "rules", "tests").current_dir(&folder).run()
}

#[test]
#[ignore = "needs the lab"]
fn each_links_to_its_entry_in_troubleshooting() -> Result<()> {
    let page = fs::read_to_string(tools::repository().join("docs/troubleshooting.md"))?;
    for rule in rules()? {
        let alert = text(&rule["alert"]);
        let link = format!("docs/troubleshooting.md#{}", alert.to_lowercase());
        ensure!(rule["annotations"]["runbook_url"] == *link && page.contains(&format!("\n### {alert}\n")), "{alert}");
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn the_service_monitor_selects_each_operators_metrics() -> Result<()> {
    cmd!(tools::kustomize()?, "build", tools::repository().join("deploy/monitoring")).run()?;
    let monitor = shipped::document("monitoring/service-monitor.yaml")?["spec"].take();
    let selector = &monitor["selector"]["matchExpressions"][0];
    for provider in Provider::CAPSTAN.into_iter().chain(Provider::FOR_KUBEADM) {
        let service = crate::object(&mut provider.components()?, "Service").take();
        let label = &service["metadata"]["labels"][text(&selector["key"])];
        let has_port = items(&service["spec"]["ports"]).iter().any(|it| it["name"] == monitor["endpoints"][0]["port"]);
        ensure!(has_port && items(&selector["values"]).contains(label), "it misses {provider:?}");
        ensure!(text(&service["metadata"]["name"]).starts_with("capstan-"), "the rules miss the job of {provider:?}");
    }
    Ok(())
}
