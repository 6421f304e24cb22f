//! Joins while only one of the two providers has been upgraded from the last release.

use anyhow::{Result, ensure};
use capstan_lab::kubectl::{self, name, text};
use capstan_lab::lab::Lab;
use capstan_lab::processes::{Api, Management, Provider};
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

fn join_and_catch_up(ahead: Provider, behind: Provider, successor: Provider) -> Result<()> {
    let lab = Lab::current()?;
    let management = Management::start_in(lab.network(), &[Provider::Core, Provider::Infrastructure, ahead, behind])?;
    let api = management.api();
    api.create(&lab.credentials()?)?;
    let variables = [
        ("CLUSTER_NAME", CLUSTER),
        ("KUBERNETES_VERSION", NEW_KUBERNETES),
        ("CONTROL_PLANE_MACHINE_COUNT", "3"),
        ("WORKER_MACHINE_COUNT", "0"),
    ];
    api.create_yaml(&shipped::generate("cluster-template.yaml", variables)?)?;
    let outcome = require_joins_as_before(api).and_then(|machines| {
        management.exchange(&[behind], &[successor])?;
        management.serve(&[successor], |_| Vec::new())?;
        require_kept(api, &machines)
    });
    let removal = api.delete("Cluster", CLUSTER).and_then(|()| api.wait_until_gone("Cluster", CLUSTER, 240));
    outcome.and(removal)
}

/// One at a time, each with its keys. Gives the Machines' names.
fn require_joins_as_before(api: &Api) -> Result<Vec<String>> {
    let mut was_staged = false;
    let machines = wait::until("three machines to be ready", PATIENCE, || {
        let machines = api.list("Machine")?;
        was_staged |=
            machines.iter().any(|it| it["metadata"]["annotations"]["capstan.cluster.x-k8s.io/staged"].is_string());
        ensure!(machines.len() == 3, "there are {} Machines", machines.len());
        machines.iter().try_for_each(|machine| kubectl::require(machine, "Ready")).map(|()| machines)
    })?;
    ensure!(!was_staged, "a machine was staged, with nothing to hold it back");
    for machine in &machines {
        let data = api.secret(text(&machine["spec"]["bootstrap"]["dataSecretName"]), "value")?;
        ensure!(data.contains("PRIVATE KEY"), "{} joined without its keys", name(machine));
    }
    Ok(names(&machines))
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
