use anyhow::{Context, Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{name, text};
use capstan_lab::scenario::{self, CONTROL_PLANE_LABEL, Cluster, Shape};
use capstan_lab::wait;
use serde_json::{Value, json};

use crate::{CONTROL_PLANE, PATIENCE, condition, create, machine_names, settle, timed};

#[test]
#[ignore = "needs the lab"]
fn a_killed_control_plane_node_and_a_killed_worker_are_replaced() -> Result<()> {
    let shape = Shape::new(3, 1);
    scenario::run("killed", shape, |cluster| {
        cluster.remove_health_checks();
        create(cluster, shape)?;
        let unknown = json!([{"type": "Ready", "status": "Unknown", "timeoutSeconds": 10}]);
        add_health_check(cluster, &json!({"unhealthyNodeConditions": unknown}))?;
        // The first machine leads etcd.
        let leader = oldest_machine(cluster)?;
        let worker = cluster.management.select("machines", &format!("!{CONTROL_PLANE_LABEL}"))?;
        let victims = [&leader, worker.first().context("there is no worker")?];
        timed("Replacing both killed nodes", || {
            cluster.lab.podman().command().arg("kill").args(victims.map(node)).run()?;
            victims.iter().try_for_each(|machine| wait_until_gone(cluster, machine))?;
            settle(cluster, shape)
        })?;
        require_one_remediation(cluster, &leader)?;
        let containers = cluster.containers()?;
        ensure!(victims.iter().all(|it| !containers.iter().any(|left| left == node(it))), "{containers:?} are left");
        cluster.require_pod_network()
    })
}

#[test]
#[ignore = "needs the lab"]
fn a_machine_whose_etcd_has_stopped_is_judged_by_the_others_and_replaced() -> Result<()> {
    let shape = Shape::new(3, 0);
    scenario::run("stopped-etcd", shape, |cluster| {
        cluster.remove_health_checks();
        create(cluster, shape)?;
        add_health_check(cluster, &json!({"nodeStartupTimeoutSeconds": PATIENCE}))?;
        let (victim, before) = (oldest_machine(cluster)?, machine_names(cluster)?);
        cluster.lab.podman().exec(node(&victim)).args(["rm", "/etc/kubernetes/manifests/etcd.yaml"]).run()?;
        timed("Noticing the stopped member", || {
            wait::until("the Machine to show that its member is down", 180, || {
                let machine = cluster.management.get("machine", name(&victim))?;
                let member = condition(&machine, "EtcdMemberHealthy");
                ensure!(member["status"] != "True", "EtcdMemberHealthy is {member}");
                Ok(())
            })
        })?;
        timed("Replacing its machine", || {
            let mark = json!({"metadata": {"annotations": {"cluster.x-k8s.io/remediate-machine": ""}}});
            cluster.management.patch("machine", name(&victim), &mark)?;
            wait_until_gone(cluster, &victim)?;
            settle(cluster, shape)
        })?;
        let after = machine_names(cluster)?;
        ensure!(after.starts_with(&before[1..]), "the Machines were {before:?} and are {after:?}");
        require_one_remediation(cluster, &victim)
    })
}

fn add_health_check(cluster: &Cluster, checks: &Value) -> Result<()> {
    let selector = json!({"matchLabels": {"cluster.x-k8s.io/cluster-name": cluster.name}});
    cluster.management.apply(&[json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "MachineHealthCheck", "metadata": {"name": "all"},
        "spec": {"clusterName": cluster.name, "selector": selector, "checks": checks},
    })])
}

fn oldest_machine(cluster: &Cluster) -> Result<Value> {
    cluster.management.get("machine", machine_names(cluster)?.first().context("there is no Machine")?)
}

fn node(machine: &Value) -> &str {
    text(&machine["status"]["nodeRef"]["name"])
}

fn wait_until_gone(cluster: &Cluster, machine: &Value) -> Result<()> {
    wait::until(&format!("Machine {} to go", name(machine)), PATIENCE / 2, || {
        ensure!(cluster.machines()?.iter().all(|left| name(left) != name(machine)), "it is still there");
        Ok(())
    })
}

fn require_one_remediation(cluster: &Cluster, of: &Value) -> Result<()> {
    cluster.require_etcd_voters(3)?;
    let control_plane = cluster.only(CONTROL_PLANE)?;
    let record = &control_plane["status"]["lastRemediation"];
    ensure!(record["machine"] == name(of) && record["retryCount"] == 0, "the last remediation is {record}");
    let in_progress =
        &control_plane["metadata"]["annotations"]["controlplane.cluster.x-k8s.io/remediation-in-progress"];
    ensure!(in_progress.is_null(), "a remediation is still in progress: {in_progress}");
    Ok(())
}
