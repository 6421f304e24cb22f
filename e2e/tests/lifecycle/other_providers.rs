//! Joins under other providers than the lab's: with one still at the last release, and on upstream's kinds.

use anyhow::{Result, ensure};
use capstan_lab::kubectl::{self, name, text};
use capstan_lab::lab::Lab;
use capstan_lab::processes::{Api, Management, Provider};
use capstan_lab::scenario::upstream::{ALL_KINDS, hand_to_upstream};
use capstan_lab::tools::NEW_KUBERNETES;
use capstan_lab::{shipped, wait};
use serde_json::{Value, json};

use crate::PATIENCE;

const CLUSTER: &str = "mixed";
const CONTROL_PLANE: &str = "mixed-control-plane";

#[test]
#[ignore = "needs the lab"]
fn with_the_bootstrap_provider_behind() -> Result<()> {
    join_and_catch_up(Provider::ControlPlane, Provider::ReleasedBootstrap, Provider::Bootstrap)
}

#[test]
#[ignore = "needs the lab"]
fn with_the_control_plane_provider_behind() -> Result<()> {
    join_and_catch_up(Provider::Bootstrap, Provider::ReleasedControlPlane, Provider::ControlPlane)
}

#[test]
#[ignore = "needs the lab"]
fn on_upstreams_kinds_the_fields_turn_it_all_on() -> Result<()> {
    let mut objects = manifest()?;
    hand_to_upstream(&mut objects, &ALL_KINDS)?;
    for object in objects.iter_mut().filter(|object| object["kind"] == "KubeadmControlPlane") {
        object["spec"]["capstan"] = json!({"stagedJoins": true, "keylessJoins": true, "drainNodes": true});
    }
    with_cluster(Provider::FOR_KUBEADM, &objects, |management| {
        let api = management.api();
        let joins = follow_joins(api)?;
        ensure!(joins.was_staged && joins.with_keys == 1, "{joins:?}");
        wait::until("health checks to be let in", 60, || {
            let machines = api.list("Machine")?;
            machines.iter().try_for_each(|machine| kubectl::require(machine, "HealthCheckSucceeded"))
        })
    })
}

#[derive(Debug)]
struct Joins {
    machines: Vec<String>,
    was_staged: bool,
    /// How many machines have the cluster's keys in their user data.
    with_keys: usize,
}

fn join_and_catch_up(ahead: Provider, behind: Provider, successor: Provider) -> Result<()> {
    with_cluster([ahead, behind], &manifest()?, |management| {
        let joins = follow_joins(management.api())?;
        ensure!(!joins.was_staged && joins.with_keys == 3, "{joins:?}");
        management.exchange(&[behind], &[successor])?;
        management.serve(&[successor], |_| Vec::new())?;
        require_kept(management.api(), &joins.machines)
    })
}

fn manifest() -> Result<Vec<Value>> {
    let variables = [
        ("CLUSTER_NAME", CLUSTER),
        ("KUBERNETES_VERSION", NEW_KUBERNETES),
        ("CONTROL_PLANE_MACHINE_COUNT", "3"),
        ("WORKER_MACHINE_COUNT", "0"),
    ];
    kubectl::parse(&shipped::generate("cluster-template.yaml", variables)?)
}

/// The providers run as processes, beside the lab's own management cluster.
fn with_cluster(
    providers: [Provider; 2],
    objects: &[Value],
    work: impl FnOnce(&Management) -> Result<()>,
) -> Result<()> {
    let lab = Lab::current()?;
    let management =
        Management::start_in(lab.network(), &[[Provider::Core, Provider::Infrastructure], providers].concat())?;
    let api = management.api();
    api.create(&lab.credentials()?)?;
    objects.iter().try_for_each(|object| api.create(object).map(drop))?;
    let outcome = work(&management);
    let removal = api.delete("Cluster", CLUSTER).and_then(|()| api.wait_until_gone("Cluster", CLUSTER, 240));
    outcome.and(removal)
}

fn follow_joins(api: &Api) -> Result<Joins> {
    let is_staged = |machine: &Value| machine["metadata"]["annotations"]["capstan.cluster.x-k8s.io/staged"].is_string();
    let mut was_staged = false;
    let machines = wait::until("three machines to be ready", PATIENCE, || {
        let machines = api.list("Machine")?;
        was_staged |= machines.iter().any(is_staged);
        ensure!(machines.len() == 3, "there are {} Machines", machines.len());
        machines.iter().try_for_each(|machine| kubectl::require(machine, "Ready")).map(|()| machines)
    })?;
    let mut with_keys = 0;
    for machine in &machines {
        let data = api.secret(text(&machine["spec"]["bootstrap"]["dataSecretName"]), "value")?;
        with_keys += usize::from(data.contains("PRIVATE KEY"));
    }
    Ok(Joins { machines: names(&machines), was_staged, with_keys })
}

fn require_kept(api: &Api, machines: &[String]) -> Result<()> {
    let edit = json!({"spec": {"machineTemplate": {"metadata": {"labels": {"upgraded": "true"}}}}});
    let edited = wait::until("the control plane to take an edit", 60, || {
        api.patch("CapstanControlPlane", CONTROL_PLANE, &edit)
    })?;
    api.wait_for("CapstanControlPlane", CONTROL_PLANE, 120, |control_plane| {
        let status = &control_plane["status"];
        status["observedGeneration"] == edited["metadata"]["generation"] && status["capstan"]["activity"].is_null()
    })?;
    ensure!(names(&api.list("Machine")?) == machines, "the upgrade replaced a Machine");
    Ok(())
}

fn names(machines: &[Value]) -> Vec<String> {
    machines.iter().map(|machine| name(machine).to_owned()).collect()
}
