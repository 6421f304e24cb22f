//! Our bootstrap and control-plane providers over upstream's in-memory infrastructure.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::in_memory::{self, Flavor};
use capstan_lab::kubectl::{name, text};
use capstan_lab::processes::{Api, Management, Provider, condition};
use capstan_lab::scenario::CONTROL_PLANE_LABEL;
use capstan_lab::wait;
use serde_json::{Value, json};

const PATIENCE: u64 = 300;
const OLD: &str = "v1.33.4";
const NEW: &str = "v1.34.3";
const CONTROL_PLANE: &str = "CapstanControlPlane";
const MEMBER_REMOVED: &str = "etcd.inmemory.infrastructure.cluster.x-k8s.io/member-removed";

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
    let api = create(management, "plain", Flavor::Plain)?;
    let before = wait_until_settled(&api, OLD)?;

    let foretold = foretold_order(management, &api)?;
    api.patch(CONTROL_PLANE, "plain", &json!({"spec": {"version": NEW}}))?;
    assert_eq!(follow_rollout(management, &api, &foretold)?, foretold, "capstan plan foretold another order");
    api.patch("MachineDeployment", "plain", &json!({"spec": {"template": {"spec": {"version": NEW}}}}))?;
    let after = wait_until_settled(&api, NEW)?;
    assert!(before.is_disjoint(&after), "{before:?} became {after:?}");
    require_members_left_in_order(management, &api)?;
    let requests = management.requests(Provider::ControlPlane)?;
    assert!(requests.iter().all(|it| it.resource != "machinedrainrules"), "a Node with nothing to evict was drained");
    delete(&api)
}

fn from_a_class(management: &Management) -> Result<()> {
    let api = create(management, "classy", Flavor::Class)?;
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
    let old = control_plane_machines(&api)?;
    edit(json!({"version": NEW, "variables": [{"name": "command", "value": "second"}]}))?;
    follow_rollout(management, &api, &old)?;
    let after = wait_until_settled(&api, NEW)?;
    assert!(before.is_disjoint(&after), "{before:?} became {after:?}");
    for config in api.list("CapstanConfig")? {
        assert_eq!(config["spec"]["preKubeadmCommands"], json!(["second"]), "{}", name(&config));
    }
    require_members_left_in_order(management, &api)?;
    let requests = management.requests(Provider::ControlPlane)?;
    assert!(requests.iter().all(|it| it.resource != "machinedrainrules"), "a Node with nothing to evict was drained");
    delete(&api)
}

/// Creates a cluster that is named after its namespace.
fn create(management: &Management, cluster: &str, flavor: Flavor) -> Result<Api> {
    let api = management.namespace(cluster)?;
    for object in in_memory::manifest(flavor, cluster)? {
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
            if machine["metadata"]["labels"][CONTROL_PLANE_LABEL].is_string() {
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

fn control_plane_machines(api: &Api) -> Result<Vec<String>> {
    let machines = api.list("Machine")?;
    let is_control_plane = |machine: &&Value| machine["metadata"]["labels"][CONTROL_PLANE_LABEL].is_string();
    Ok(machines.iter().filter(is_control_plane).map(|machine| name(machine).to_owned()).collect())
}

/// The Machines in the order in which `capstan plan` first names them, for an upgrade.
fn foretold_order(management: &Management, api: &Api) -> Result<Vec<String>> {
    let mut edited = api.get(CONTROL_PLANE, api.namespace())?;
    edited["spec"]["version"] = json!(NEW);
    let mut command = management.capstan("plan -f -")?;
    let plan = management.sandbox().within(|| command.feed(edited.to_string().as_bytes()))?;
    let mut names = control_plane_machines(api)?;
    ensure!(names.iter().all(|name| plan.contains(name)), "the plan is incomplete: {plan}");
    names.sort_by_key(|name| plan.find(name));
    Ok(names)
}

/// Gives the order in which the old Machines went. By the backend's own account, etcd keeps three or four members.
fn follow_rollout(management: &Management, api: &Api, old: &[String]) -> Result<Vec<String>> {
    wait::until("the control plane to say why it rolls out", PATIENCE, || {
        let control_plane = api.list(CONTROL_PLANE)?.pop().unwrap_or_default();
        let rolling_out = condition(&control_plane, "RollingOut");
        ensure!(text(&rolling_out["message"]).contains("version"), "RollingOut is {rolling_out}");
        Ok(())
    })?;
    let (workload, mut gone) = (workload(management, api)?, Vec::new());
    while gone.len() < old.len() {
        gone.push(wait::until("an old Machine to go", PATIENCE, || {
            let (left, members) = (control_plane_machines(api)?, etcd_members(&workload)?);
            assert!((3..=4).contains(&members.len()), "etcd's members are {members:?}");
            let next = old.iter().find(|name| !left.contains(name) && !gone.contains(*name));
            next.cloned().with_context(|| format!("the Machines are {left:?}"))
        })?);
    }
    assert_eq!(etcd_members(&workload)?, control_plane_machines(api)?.into_iter().collect());
    Ok(gone)
}

/// The backend keeps its member list as annotations on etcd's pods. A member is named after its Machine.
fn etcd_members(workload: &Api) -> Result<BTreeSet<String>> {
    let is_member = |pod: &&Value| pod["metadata"]["annotations"][MEMBER_REMOVED].is_null();
    let pods = workload.list("Pod")?;
    Ok(pods.iter().filter(is_member).filter_map(|pod| name(pod).strip_prefix("etcd-")).map(String::from).collect())
}

fn workload(management: &Management, api: &Api) -> Result<Api> {
    let kubeconfig = api.secret(&format!("{}-kubeconfig", api.namespace()), "value")?;
    Ok(management.connect(&kubeconfig)?.in_namespace("kube-system"))
}

/// As on real nodes, each old member goes only after a new machine has come, and kube-proxy follows.
fn require_members_left_in_order(management: &Management, api: &Api) -> Result<()> {
    let mut events = api.list("Event")?;
    events.retain(|event| event["involvedObject"]["kind"] == CONTROL_PLANE);
    events.sort_by(|a, b| text(&a["eventTime"]).cmp(text(&b["eventTime"])));
    let turn = ["MachineCreated", "MachineDeleted", "EtcdMemberRemoved"];
    let steps: Vec<_> = events.iter().map(|event| text(&event["reason"])).filter(|step| turn.contains(step)).collect();
    assert_eq!(steps, [["MachineCreated"; 3], turn, turn, turn].concat());

    let image = |set: &Value| text(&set["spec"]["template"]["spec"]["containers"][0]["image"]).to_owned();
    let is_new = |set: &Value| image(set).ends_with(NEW);
    workload(management, api)?.wait_for("DaemonSet", "kube-proxy", PATIENCE, is_new).map(drop)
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
