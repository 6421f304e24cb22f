//! One cluster that has far more for the operators to do, or to wait for, than the others.

use std::time::Duration;

use anyhow::{Result, ensure};
use capstan_lab::kubectl::text;
use capstan_lab::processes::{Conduct, Front, Provider, Tenant, condition};
use capstan_lab::wait;
use capstan_simulators::calls::{Fault, When};
use capstan_simulators::{Account, MachineSample};
use serde_json::json;

use crate::PATIENCE;
use crate::fleet::{Fleet, wait_for_event, wait_for_words};

const PASSES: &str = "capstan_reconciles_total";

fn wait_for_all(tenant: &Tenant, kind: &str, reason: &str) -> Result<()> {
    wait::until(&format!("every {kind} to be {reason}"), PATIENCE, || {
        let others = tenant.api.list(kind)?.iter().filter(|it| condition(it, "Ready")["reason"] != reason).count();
        ensure!(others == 0, "{others} are not");
        std::thread::sleep(Duration::from_secs(1));
        Ok(())
    })
}

/// The number of the bootstrap provider's passes, once it has stopped growing.
fn passes_at_rest(fleet: &Fleet) -> Result<u64> {
    wait::until("the passes to end", PATIENCE, || {
        let before = fleet.metric(Provider::Bootstrap, PASSES, &[])?;
        std::thread::sleep(Duration::from_secs(3));
        ensure!(fleet.metric(Provider::Bootstrap, PASSES, &[])? == before, "they go on");
        Ok(before)
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_silent_cluster_holds_a_share_of_the_workers_and_then_none() -> Result<()> {
    const WORKERS: usize = 500;
    let mut fleet = Fleet::start()?;
    let front = Front::start(&fleet.management, Conduct::Silent)?;
    let tenant = Tenant::running(&fleet.management, "silent", Some(&front))?;
    tenant.add_workers(WORKERS)?;
    wait_for_all(&tenant, "CapstanConfig", "RequestFailed")?;

    // After a restart all are due at once, and nothing is known of the cluster.
    let before = front.count("bootstrap-token-");
    fleet.restart_with(Provider::Bootstrap, &[])?;
    fleet.require_unharmed()?;
    passes_at_rest(&fleet)?;
    fleet.wait_for_log(Provider::Bootstrap, "no answer in 10 s")?;
    passes_at_rest(&fleet)?;
    let waited = front.count("bootstrap-token-") - before;
    println!("{waited} of {WORKERS} configs waited for the cluster");
    assert!(waited < 100, "{waited} configs waited");
    wait_for_words(&tenant.api, "CapstanConfig", "many-0", "no answer in 10 s")?;

    front.turn(Conduct::Honest);
    wait_for_all(&tenant, "CapstanConfig", "Ready")?;
    fleet.require_unharmed()
}

fn add_instance(tenant: &Tenant, account: &Account, name: &str) -> Result<()> {
    let machine = tenant.add_machine(name, json!({"dataSecretName": "data"}))?;
    let spec = json!({"hetzner": account.machine_spec(MachineSample::Minimal)?});
    tenant.add_part(&machine, "infrastructure", "CapstanMachine", spec).map(drop)
}

#[test]
#[ignore = "needs the lab"]
fn a_silent_cloud_is_only_probed() -> Result<()> {
    const MACHINES: usize = 300;
    let mut fleet = Fleet::start()?;
    let (culprit, silent) = fleet.hosted("culprit", None)?;
    let (neighbour, working) = fleet.hosted("neighbour", None)?;
    for tenant in [&culprit, &neighbour] {
        tenant.put_secret("data", json!({"value": "#cloud-config\n"}))?;
    }
    silent.calls().inject(When::Always, Fault::Hang);
    (0..MACHINES).try_for_each(|number| add_instance(&culprit, &silent, &format!("many-{number}")))?;
    add_instance(&neighbour, &working, "one")?;
    neighbour.api.wait_for("CapstanMachine", "one", PATIENCE, |it| it["spec"]["providerID"].is_string())?;

    wait_for_words(&culprit.api, "CapstanMachine", &format!("many-{}", MACHINES - 1), "timed out after 20 s")?;
    let hung = silent.calls().count(|call| call.fault.is_some());
    println!("{hung} calls hung for {MACHINES} machines");
    assert!(hung < MACHINES / 2, "{hung} calls hung");
    fleet.require_unharmed()
}

#[test]
#[ignore = "needs the lab"]
fn one_tokens_change_wakes_only_its_own_config() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let tenant = Tenant::running(&fleet.management, "busy", None)?;
    tenant.add_workers(100)?;
    wait_for_all(&tenant, "CapstanConfig", "Ready")?;
    let before = passes_at_rest(&fleet)?;

    let system = fleet.management.api().in_namespace("kube-system");
    let token = format!("bootstrap-token-{}", &tenant.api.secret("many-7", "join-token")?[..6]);
    system.delete("Secret", &token)?;
    assert_eq!(wait_for_event(&tenant.api, "TokenRestored")?["involvedObject"]["name"], "many-7");
    let passes = passes_at_rest(&fleet)? - before;
    assert!(passes <= 2, "{passes} passes");
    fleet.require_unharmed()
}

#[test]
#[ignore = "needs the lab"]
fn two_thousand_events_take_a_few_connections() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let taint =
        json!({"key": "node.cloudprovider.kubernetes.io/uninitialized", "value": "true", "effect": "NoSchedule"});
    for number in 0..2000 {
        fleet.management.api().create(&json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("stray-{number}")},
            "spec": {"taints": [taint]}, "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        }))?;
    }
    let (tenant, _account) = fleet.hosted("culprit", None)?;
    let descriptors = format!("/proc/{}/fd", fleet.operator(Provider::Infrastructure).process.id());
    let mut most = 0;
    wait::until("the queue to empty", PATIENCE, || {
        most = most.max(std::fs::read_dir(&descriptors)?.count());
        let sent = fleet.metric(Provider::Infrastructure, "capstan_api_requests_total", &["events", "workload"])?;
        let dropped = fleet.metric(Provider::Infrastructure, "capstan_dropped_events_total", &[])?;
        ensure!(dropped > 0 && sent + dropped >= 2000, "{sent} are sent and {dropped} dropped");
        Ok(())
    })?;
    println!("at most {most} descriptors were open");
    assert!(most < 100, "{most} descriptors");
    assert!(text(&wait_for_event(&tenant.api, "NodeRefused")?["message"]).starts_with("Node stray-"));
    fleet.require_unharmed()
}
