//! A control plane's life after its creation, on real nodes.

mod admission;
mod adoption;
mod certificates;
mod diagnosis;
mod drain;
mod external_etcd;
mod in_place;
mod joins;
mod other_providers;
mod repair;
mod restart;
mod restore;
mod scaling;
mod upgrade;

use anyhow::{Context, Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{condition, items, name, text};
use capstan_lab::scenario::Cluster;
use capstan_lab::scenario::steps::*;
use capstan_lab::{progress, tools};
use serde_json::Value;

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
