use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use capstan_lab::command::Run;
use capstan_lab::kubectl::{name, text};
use capstan_lab::release::CONTROL_PLANE as OPERATOR;
use capstan_lab::scenario::steps::{CONTROL_PLANE, create, settle, timed};
use capstan_lab::scenario::{self, CONTROL_PLANE_LABEL, Cluster, Shape};
use capstan_lab::tools::OLD_KUBERNETES;
use serde_json::{Value, json};

use crate::store::{SECRET_KEY, Store};
use crate::{boot_logs, request_restore, restore, revision, take_snapshot, wait_for_phase, write_config_map};

/// Keeps a Machine, and with it the phase that waits for it to go.
const HOLD: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/test";
const BLOCK_MOVE: &str = "clusterctl.cluster.x-k8s.io/block-move";

#[test]
#[ignore = "needs the lab"]
fn a_lost_control_plane_comes_back_with_or_without_crashes() -> Result<()> {
    scenario::run("restore", shape(1), |cluster| {
        let store = Store::start(&cluster.lab)?;
        store.configure(cluster)?;
        create(cluster, shape(1))?;

        let disaster = Disaster::strike(cluster, "plain", 2)?;
        restore(cluster, "plain", &disaster.snapshot, &json!({}))?;
        let tool = "unpacked the snapshot with etcdctl from registry.k8s.io/etcd:3.5.21-0";
        ensure!(boot_logs(cluster)?.contains(tool), "no machine has {tool}");
        disaster.require_undone(cluster)?;

        let disaster = Disaster::strike(cluster, "crashing", 3)?;
        timed("Restoring with a crash in each phase", || restore_with_crashes(cluster, &store, &disaster))?;
        disaster.require_undone(cluster)
    })
}

/// Its etcd image has no `etcdutl`.
fn shape(workers: usize) -> Shape {
    Shape { version: OLD_KUBERNETES, ..Shape::new(3, workers) }
}

/// What there was before every control-plane machine died.
struct Disaster {
    name: &'static str,
    snapshot: String,
    ca: Value,
    revision: u64,
    control_planes: Vec<Value>,
    early_workers: Vec<Value>,
    late_worker: Value,
}

impl Disaster {
    fn strike(cluster: &Cluster, name: &'static str, workers_afterwards: usize) -> Result<Self> {
        write_config_map(cluster, &format!("{name}-a"), "before")?;
        let (snapshot, early_workers) = (take_snapshot(cluster)?, workers(cluster)?);
        write_config_map(cluster, &format!("{name}-b"), "after")?;
        cluster.edit("machinedeployment", &json!({"replicas": workers_afterwards}))?;
        settle(cluster, shape(workers_afterwards))?;
        let late_worker = workers(cluster)?.into_iter().find(|worker| !has(&early_workers, worker));
        let disaster = Self {
            name,
            snapshot,
            ca: ca(cluster)?,
            revision: revision(cluster)?,
            control_planes: cluster.control_plane_machines()?,
            early_workers,
            late_worker: late_worker.context("no worker joined")?,
        };
        cluster.lab.podman().command().arg("kill").args(disaster.control_planes.iter().map(node)).run()?;
        Ok(disaster)
    }

    fn require_undone(&self, cluster: &Cluster) -> Result<()> {
        settle(cluster, shape(self.early_workers.len() + 1))?;
        let maps = cluster.workload()?.in_namespace("default").list("configmaps")?;
        let has_map = |suffix| maps.iter().any(|map| name(map) == format!("{}-{suffix}", self.name));
        ensure!(has_map("a") && !has_map("b"), "A: {}, B: {}", has_map("a"), has_map("b"));
        ensure!(ca(cluster)? == self.ca, "the CA has changed");
        // A restore sets it to the time in microseconds, and the last was more than ten seconds ago.
        ensure!(revision(cluster)? > self.revision + 10_000_000, "the revision was not bumped");

        let (machines, containers) = (cluster.machines()?, cluster.containers()?);
        ensure!(self.early_workers.iter().all(|worker| has(&machines, worker)), "an early worker was replaced");
        for old in self.control_planes.iter().chain([&self.late_worker]) {
            ensure!(!has(&machines, old) && !containers.iter().any(|it| it == node(old)), "{} is left", name(old));
        }
        cluster.require_etcd_voters(3)?;
        cluster.require_pods_reach_each_other()?;

        let annotations = cluster.only(CONTROL_PLANE)?["metadata"]["annotations"].take();
        ensure!(annotations[BLOCK_MOVE].is_null(), "moves are still blocked: {annotations}");
        for secret in cluster.management.list("secrets")? {
            ensure!(!name(&secret).ends_with("-restore-link"), "the link is left");
            let value = String::from_utf8(BASE64_STANDARD.decode(text(&secret["data"]["value"]))?)?;
            ensure!(!value.contains(SECRET_KEY), "{} holds the store's key", name(&secret));
        }
        Ok(())
    }
}

fn restore_with_crashes(cluster: &Cluster, store: &Store, disaster: &Disaster) -> Result<()> {
    let hold = |machine: &Value, value: Value| {
        cluster.management.patch("machine", name(machine), &json!({"metadata": {"annotations": {HOLD: value}}}))
    };
    let crash_in = |phase, words| {
        wait_for_phase(cluster, disaster.name, phase, words)?;
        scenario::kill_operator(&cluster.lab, OPERATOR)?;
        // A new pod starts at once, where the kubelet would wait longer after each crash.
        let operators = cluster.management.in_namespace(&OPERATOR.namespace());
        operators.command(&["delete", "pods", "--all", "--wait=false"]).run()
    };
    let old = disaster.control_planes.first().context("there was no control plane")?;
    [old, &disaster.late_worker].into_iter().try_for_each(|machine| hold(machine, "".into()))?;
    store.set_key(cluster, "wrong")?;
    request_restore(cluster, disaster.name, &disaster.snapshot, &json!({}))?;

    crash_in("Verifying", "403")?;
    store.set_key(cluster, SECRET_KEY)?;
    crash_in("PreparingFirstMachine", "")?;
    crash_in("DeletingMachines", "held by other pre-terminate hooks: test")?;
    ensure!(cluster.only(CONTROL_PLANE)?["metadata"]["annotations"][BLOCK_MOVE].is_string(), "moves are not blocked");
    let first = cluster.control_plane_machines()?.into_iter().find(|it| !has(&disaster.control_planes, it));
    let first = first.context("no machine was made before the old ones were deleted")?;
    let container = text(&first["spec"]["providerID"]).trim_start_matches("podman:///");
    let kubelet =
        cluster.lab.podman().exec(container).args(["systemctl", "show", "--property=ActiveState", "kubelet"]).text()?;
    ensure!(kubelet.trim() == "ActiveState=inactive", "a machine was started beside an old one: {kubelet}");
    hold(old, Value::Null)?;
    crash_in("StartingFirstMachine", "")?;
    crash_in("RemovingStaleNodes", name(&disaster.late_worker))?;
    hold(&disaster.late_worker, Value::Null)?;
    crash_in("Growing", "")?;
    wait_for_phase(cluster, disaster.name, "Completed", "")
}

fn workers(cluster: &Cluster) -> Result<Vec<Value>> {
    cluster.management.select("machines", &format!("!{CONTROL_PLANE_LABEL}"))
}

fn has(machines: &[Value], machine: &Value) -> bool {
    machines.iter().any(|other| name(other) == name(machine))
}

fn node(machine: &Value) -> &str {
    text(&machine["status"]["nodeRef"]["name"])
}

/// As the management cluster stores it and as the workload cluster publishes it.
fn ca(cluster: &Cluster) -> Result<Value> {
    let stored = cluster.management.get("secret", &format!("{}-ca", cluster.name))?;
    let published = cluster.workload()?.in_namespace("default").get("configmap", "kube-root-ca.crt")?;
    Ok(json!([stored["data"], published["data"]]))
}
