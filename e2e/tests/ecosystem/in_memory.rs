//! Our bootstrap and control-plane providers over upstream's in-memory infrastructure.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use capstan_lab::kubectl::{name, text};
use capstan_lab::processes::{Api, Management, Provider, condition, parse_yaml};
use capstan_lab::wait;
use serde_json::{Value, json};

const PATIENCE: u64 = 300;
const OLD: &str = "v1.33.4";
const NEW: &str = "v1.34.3";
const CONTROL_PLANE: &str = "CapstanControlPlane";

#[test]
#[ignore = "needs the lab"]
fn clusters_are_created_upgraded_and_deleted() -> Result<()> {
    let providers = [Provider::Core, Provider::InMemory, Provider::Bootstrap, Provider::ControlPlane];
    let management = Management::start("in-memory", &providers)?;
    std::thread::scope(|scope| {
        let from_a_class = scope.spawn(|| from_a_class(&management));
        plain(&management)?;
        from_a_class.join().unwrap()
    })
}

fn plain(management: &Management) -> Result<()> {
    let api = create(management, "plain", include_str!("in_memory/plain.yaml"))?;
    let before = wait_until_settled(&api, OLD)?;

    api.patch(CONTROL_PLANE, "plain", &json!({"spec": {"version": NEW}}))?;
    api.patch("MachineDeployment", "plain", &json!({"spec": {"template": {"spec": {"version": NEW}}}}))?;
    let after = wait_until_settled(&api, NEW)?;
    assert!(before.is_disjoint(&after), "{before:?} became {after:?}");
    require_members_left_in_order(management, &api)?;
    delete(&api)
}

fn from_a_class(management: &Management) -> Result<()> {
    let api = create(management, "classy", include_str!("in_memory/class.yaml"))?;
    let edit = |topology: Value| api.patch("Cluster", "classy", &json!({"spec": {"topology": topology}}));
    let before = wait_until_settled(&api, OLD)?;

    edit(json!({"controlPlane": {"metadata": {"labels": {"team": "blue"}}}}))?;
    wait::until("the label to reach the control plane's Machines", PATIENCE, || {
        let machines = api.list("Machine")?;
        ensure!(machines.iter().filter(|machine| machine["metadata"]["labels"]["team"] == "blue").count() == 3);
        Ok(())
    })?;
    assert_eq!(wait_until_settled(&api, OLD)?, before, "a label replaced a Machine");

    // The variable changes the workers' template too, which the topology controller finds out by a dry run.
    edit(json!({"version": NEW, "variables": [{"name": "command", "value": "second"}]}))?;
    let after = wait_until_settled(&api, NEW)?;
    assert!(before.is_disjoint(&after), "{before:?} became {after:?}");
    for config in api.list("CapstanConfig")? {
        assert_eq!(config["spec"]["preKubeadmCommands"], json!(["second"]), "{}", name(&config));
    }
    require_members_left_in_order(management, &api)?;
    delete(&api)
}

/// Creates a cluster that is named after its namespace.
fn create(management: &Management, cluster: &str, manifest: &str) -> Result<Api> {
    let api = management.namespace(cluster)?;
    for object in parse_yaml(&[include_str!("in_memory/templates.yaml"), manifest].join("---\n"))? {
        api.create(&object)?;
    }
    Ok(api)
}

/// Waits for three control-plane machines and a worker at `version`, and gives their names.
fn wait_until_settled(api: &Api, version: &str) -> Result<BTreeSet<String>> {
    wait::until(&format!("{} to settle at {version}", api.namespace()), PATIENCE, || {
        let control_plane = api.list(CONTROL_PLANE)?.pop().unwrap_or_default();
        let machines = api.list("Machine")?;
        ensure!(machines.len() == 4, "{} Machines; the control plane: {:#}", machines.len(), control_plane["status"]);
        for machine in &machines {
            ensure!(machine["spec"]["version"] == version, "{} is old: {:#}", name(machine), control_plane["status"]);
            require(machine, &["Ready", "UpToDate"])?;
            if machine["metadata"]["labels"]["cluster.x-k8s.io/control-plane"].is_string() {
                require(machine, &["EtcdMemberHealthy"])?;
                ensure!(machine["status"]["certificatesExpiryDate"].is_string(), "{} has no expiry", name(machine));
            }
        }
        require(&control_plane, &["EtcdClusterHealthy", "ControlPlaneComponentsHealthy"])?;
        require(&api.get("Cluster", api.namespace())?, &["Available"])?;
        Ok(machines.iter().map(|machine| name(machine).to_owned()).collect())
    })
}

fn require(object: &Value, conditions: &[&str]) -> Result<()> {
    for wanted in conditions {
        let found = condition(object, wanted);
        ensure!(found["status"] == "True", "{} is not {wanted}: {found}", name(object));
    }
    Ok(())
}

/// As on real nodes, each old member goes only after a new machine has come, and kube-proxy follows.
fn require_members_left_in_order(management: &Management, api: &Api) -> Result<()> {
    let mut events = api.list("Event")?;
    events.retain(|event| event["involvedObject"]["kind"] == CONTROL_PLANE);
    events.sort_by(|a, b| text(&a["eventTime"]).cmp(text(&b["eventTime"])));
    let turn = ["MachineCreated", "MachineDeleted", "EtcdMemberRemoved"];
    let steps: Vec<_> = events.iter().map(|event| text(&event["reason"])).filter(|step| turn.contains(step)).collect();
    assert_eq!(steps, [["MachineCreated"; 3], turn, turn, turn].concat());

    let workload = management.connect(&api.secret(&format!("{}-kubeconfig", api.namespace()), "value")?)?;
    let image = |set: &Value| text(&set["spec"]["template"]["spec"]["containers"][0]["image"]).to_owned();
    let is_new = |set: &Value| image(set).ends_with(NEW);
    workload.in_namespace("kube-system").wait_for("DaemonSet", "kube-proxy", PATIENCE, is_new).map(drop)
}

fn delete(api: &Api) -> Result<()> {
    api.delete("Cluster", api.namespace())?;
    api.wait_until_gone("Cluster", api.namespace(), PATIENCE)?;
    wait::until("nothing to be left", PATIENCE, || {
        for kind in ["Machine", "CapstanConfig", CONTROL_PLANE, "Secret"] {
            ensure!(api.list(kind)?.is_empty(), "a {kind} is left");
        }
        Ok(())
    })
}
