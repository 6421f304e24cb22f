//! Our drain beside core's.

use anyhow::{Context, Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{self, name, text};
use capstan_lab::scenario::{self, Cluster, Shape};
use capstan_lab::{images, wait};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{CONTROL_PLANE, condition, create, settle, wait_for_activity};

const USERS_HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/backup";
const OUR_HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/capstan-drain";

#[test]
#[ignore = "needs the lab"]
fn a_disruption_budget_holds_a_drain_as_it_does_under_core() -> Result<()> {
    let shape = Shape::new(1, 0);
    scenario::run("drain", shape, |cluster| {
        create(cluster, shape)?;
        let old = cluster.only("machine")?;
        ensure!(old["metadata"]["annotations"][OUR_HOOK].is_null(), "a Machine that stays has the hook");
        run_pods(cluster, &["free", "guarded", "late"])?;
        cluster.management.apply(&[json!({
            "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "MachineDrainRule", "metadata": {"name": "late"},
            "spec": {"drain": {"behavior": "Drain", "order": 10}, "pods": [{
                "selector": {"matchLabels": {"app": "late"}},
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}},
            }]},
        })])?;
        let set_hook = |value| {
            cluster.management.patch("machine", name(&old), &json!({"metadata": {"annotations": {USERS_HOOK: value}}}))
        };
        set_hook(json!(""))?;
        roll(cluster)?;
        wait_for_activity(cluster, "other pre-drain hooks come first: backup")?;
        require_pods(cluster, &["free", "guarded", "late"])?;

        set_hook(Value::Null)?;
        wait_for_activity(cluster, "pod default/guarded cannot be evicted: The disruption budget guard needs")?;
        require_pods(cluster, &["guarded", "late"])?;
        let node = cluster.workload()?.get("node", text(&old["status"]["nodeRef"]["name"]))?;
        ensure!(node["spec"]["unschedulable"] == true, "the Node is not cordoned");

        wait::until("core to take the drain over, and be held alike", 240, || {
            let machine = cluster.management.get("machine", name(&old))?;
            let deleting = condition(&machine, "Deleting");
            ensure!(text(&deleting["message"]).contains("disruption budget guard"), "Deleting is {deleting}");
            Ok(())
        })?;
        require_pods(cluster, &["guarded", "late"])?;
        cluster.require_etcd_voters(2)?;
        cluster.workload()?.in_namespace("default").command(&["delete", "pdb", "guard"]).run()?;
        settle(cluster, shape)?;

        a_time_out_ends_it_once(cluster)?;
        settle(cluster, shape)
    })
}

fn a_time_out_ends_it_once(cluster: &Cluster) -> Result<()> {
    let old = cluster.only("machine")?;
    run_pods(cluster, &["guarded"])?;
    cluster
        .edit(CONTROL_PLANE, &json!({"machineTemplate": {"spec": {"deletion": {"nodeDrainTimeoutSeconds": 10}}}}))?;
    roll(cluster)?;
    let mut core_has_drained = false;
    wait::until("the Machine to go", 300, || {
        let Some(machine) = cluster.machines()?.into_iter().find(|machine| name(machine) == name(&old)) else {
            return Ok(());
        };
        core_has_drained |= machine["status"]["deletion"]["nodeDrainStartTime"].is_string();
        anyhow::bail!("Deleting is {}", condition(&machine, "Deleting"))
    })?;
    ensure!(!core_has_drained, "core started the time-out again");
    let events = cluster.management.list("events")?;
    events.iter().find(|event| event["reason"] == "DrainTimedOut").map(drop).context("no event tells of it")
}

fn roll(cluster: &Cluster) -> Result<()> {
    cluster.edit(CONTROL_PLANE, &json!({"rollout": {"after": format!("{:.0}", Timestamp::now())}}))
}

/// On the only Node, with a budget that forbids the eviction of `guarded`.
fn run_pods(cluster: &Cluster, names: &[&str]) -> Result<()> {
    let workload = cluster.workload()?.in_namespace("default");
    let node = cluster.only("machine")?["status"]["nodeRef"]["name"].take();
    let pod = |name: &&str| {
        let container = json!({"name": name, "image": images::BUSYBOX, "command": ["sleep", "3600"]});
        json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}},
            "spec": {"nodeName": node, "terminationGracePeriodSeconds": 1, "containers": [container]},
        })
    };
    let mut objects: Vec<_> = names.iter().map(pod).collect();
    objects.push(json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "guard"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}},
    }));
    wait::until("the pods to run", 120, || {
        workload.apply(&objects)?;
        names.iter().try_for_each(|name| kubectl::require(&workload.get("pod", name)?, "Ready"))
    })
}

fn require_pods(cluster: &Cluster, expected: &[&str]) -> Result<()> {
    wait::until(&format!("only {expected:?} to run"), 60, || {
        let pods = cluster.workload()?.in_namespace("default").list("pods")?;
        let names: Vec<_> = pods.iter().map(name).collect();
        ensure!(names == expected, "the pods are {names:?}");
        ensure!(pods.iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_null()), "one is being deleted");
        Ok(())
    })
}
