//! A control plane's life after its creation, on real nodes.

mod admission;
mod adoption;
mod external_etcd;
mod in_place;
mod repair;
mod restart;
mod restore;
mod scaling;
mod upgrade;
mod writer;

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{self, items, name, text};
use capstan_lab::scenario::{Cluster, Shape};
use capstan_lab::{progress, tools, wait};
use serde_json::Value;

const CONTROL_PLANE: &str = "capstancontrolplane";
/// Long, because nodes share their cores. A passing scenario waits for events, never for this.
const PATIENCE: u64 = 900;

fn create(cluster: &Cluster, shape: Shape) -> Result<()> {
    timed(&format!("Creating {}", cluster.name), || {
        cluster.apply()?;
        settle(cluster, shape)
    })
}

/// Waits until the cluster has this shape and its control plane has nothing left to do.
fn settle(cluster: &Cluster, shape: Shape) -> Result<()> {
    cluster.wait_for(shape, PATIENCE)?;
    wait_for_control_plane(cluster, "to settle", |control_plane| {
        let (status, activity) = (&control_plane["status"], activity(control_plane));
        ensure!(status["observedGeneration"] == control_plane["metadata"]["generation"], "its status is behind");
        ensure!(activity.is_empty(), "{activity}");
        ensure!(status["upToDateReplicas"] == shape.control_planes, "{} are up to date", status["upToDateReplicas"]);
        kubectl::require(control_plane, "Available")
    })
}

fn wait_for_control_plane(cluster: &Cluster, what: &str, check: impl Fn(&Value) -> Result<()>) -> Result<()> {
    wait::until(&format!("the control plane {what}"), 180, || check(&cluster.only(CONTROL_PLANE)?))
}

fn wait_for_activity(cluster: &Cluster, words: &str) -> Result<()> {
    wait_for_control_plane(cluster, &format!("to say {words:?}"), |control_plane| {
        ensure!(activity(control_plane).contains(words), "it says {:?}", activity(control_plane));
        Ok(())
    })
}

fn activity(control_plane: &Value) -> &str {
    text(&control_plane["status"]["capstan"]["activity"])
}

fn timed<T>(what: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    let outcome = work()?;
    progress!("{what} took {} s", began.elapsed().as_secs());
    Ok(outcome)
}

fn scale(cluster: &Cluster, replicas: usize) -> Result<()> {
    let (control_plane, replicas) = (cluster.only(CONTROL_PLANE)?, format!("--replicas={replicas}"));
    cluster.management.command(&["scale", CONTROL_PLANE, name(&control_plane), &replicas]).run()
}

/// The names of the control plane's Machines, oldest first.
fn machine_names(cluster: &Cluster) -> Result<Vec<String>> {
    let mut machines = cluster.control_plane_machines()?;
    machines.sort_by_key(|machine| text(&machine["metadata"]["creationTimestamp"]).to_owned());
    Ok(machines.iter().map(|machine| name(machine).to_owned()).collect())
}

fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    kubectl::conditions(object).iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

fn require_controller(object: &Value, owner: &Value) -> Result<()> {
    let controller = items(&object["metadata"]["ownerReferences"]).iter().find(|it| it["controller"] == true);
    let controller = controller.with_context(|| format!("{} has no controller", name(object)))?;
    ensure!(controller["uid"] == owner["metadata"]["uid"], "{} is controlled by {controller}", name(object));
    Ok(())
}

/// Fails unless the control plane controls its Machines and the Secrets that make the cluster what it is.
fn require_ownership(cluster: &Cluster) -> Result<()> {
    let control_plane = cluster.only(CONTROL_PLANE)?;
    let mut owned = cluster.control_plane_machines()?;
    for suffix in ["ca", "etcd", "proxy", "sa", "kubeconfig"] {
        owned.push(cluster.management.get("secret", &format!("{}-{suffix}", cluster.name))?);
    }
    owned.iter().try_for_each(|object| require_controller(object, &control_plane))
}

/// What `capstan plan` says of this change to the spec. It must leave the control plane as it was.
fn capstan_plan(cluster: &Cluster, change: &Value) -> Result<String> {
    let before = cluster.only(CONTROL_PLANE)?;
    let mut edited = before.clone();
    json_patch::merge(&mut edited["spec"], change);
    let mut plan = cluster.lab.command(tools::workspace_binary("capstan")?);
    let output = plan.args(["plan", "-f", "-"]).feed(edited.to_string().as_bytes())?;
    progress!("capstan plan says:\n{output}");
    let generation = |object: &Value| object["metadata"]["generation"].clone();
    ensure!(generation(&cluster.only(CONTROL_PLANE)?) == generation(&before), "capstan plan changed the spec");
    Ok(output)
}

/// The image of a workload in `kube-system`, such as `deployment coredns`.
fn system_image(cluster: &Cluster, kind: &str, name: &str) -> Result<String> {
    let object = cluster.workload()?.in_namespace("kube-system").get(kind, name)?;
    Ok(text(&object["spec"]["template"]["spec"]["containers"][0]["image"]).to_owned())
}
