//! Restores of a control plane that still serves.

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::images::BUSYBOX;
use capstan_lab::kubectl::{name, text};
use capstan_lab::scenario::steps::{CONTROL_PLANE, create, settle};
use capstan_lab::scenario::{self, CONTROL_PLANE_LABEL, Cluster, Shape};
use capstan_lab::tools::OLD_KUBERNETES;
use capstan_lab::wait;
use serde_json::json;

use crate::store::Store;
use crate::{
    boot_logs, edit_snapshots, has_config_map, identities, last_snapshot, request_restore, restore, revision,
    take_snapshot, wait_for_phase, write_config_map,
};

#[test]
#[ignore = "needs the lab"]
fn the_old_control_plane_serves_on_while_the_first_machine_cannot_restore() -> Result<()> {
    let shape = Shape { version: OLD_KUBERNETES, ..Shape::new(1, 0) };
    scenario::run("called-off", shape, |cluster| {
        let store = Store::start(&cluster.lab)?;
        store.configure(cluster)?;
        create(cluster, shape)?;
        let snapshot = take_snapshot(cluster)?;

        require_harmless(cluster, shape, "unreachable", || {
            store.without_nodes(|| {
                request_restore(cluster, "unreachable", &snapshot, &json!({}))?;
                wait::until("the first machine to fail to reach the store", 300, || {
                    ensure!(boot_logs(cluster)?.matches("curl: (7)").count() > 3, "it has not tried yet");
                    Ok(())
                })?;
                wait_for_phase(cluster, "unreachable", "PreparingFirstMachine", "has not reported through the store")?;
                call_off(cluster, "unreachable")
            })
        })?;
        require_harmless(cluster, shape, "toolless", || {
            request_restore(cluster, "toolless", &snapshot, &json!({"toolImage": BUSYBOX}))?;
            wait_for_phase(cluster, "toolless", "PreparingFirstMachine", "set spec.toolImage to registry.k8s.io/etcd")?;
            call_off(cluster, "toolless")
        })
    })
}

/// The old cluster must take a write first, and still be called available.
fn call_off(cluster: &Cluster, request: &str) -> Result<()> {
    write_config_map(cluster, request, "written meanwhile")?;
    capstan_lab::kubectl::require(&cluster.only(CONTROL_PLANE)?, "Available")?;
    cluster.management.command(&["delete", "capstanrestore", request]).run()
}

fn require_harmless(
    cluster: &Cluster,
    shape: Shape,
    request: &str,
    attempt: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let before = identities(cluster)?;
    attempt()?;
    settle(cluster, shape)?;
    ensure!(identities(cluster)? == before, "the {request} restore touched an old Machine");
    ensure!(has_config_map(cluster, request)?, "a write was lost");
    let annotations = cluster.only(CONTROL_PLANE)?["metadata"]["annotations"].to_string();
    ensure!(!annotations.contains("restore"), "the restore has left {annotations}");
    ensure!(cluster.management.list("secrets")?.iter().all(|it| !name(it).ends_with("-link")), "a link is left");
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_worker_follows_two_restores_newer_then_older() -> Result<()> {
    let shape = Shape::new(1, 1);
    scenario::run("twice", shape, |cluster| {
        let store = Store::start(&cluster.lab)?;
        store.configure(cluster)?;
        create(cluster, shape)?;
        let workers = || cluster.management.select("machines", &format!("!{CONTROL_PLANE_LABEL}"));
        let worker = workers()?.remove(0);

        let older = take_snapshot(cluster)?;
        // Far more revisions than a restored cluster writes by itself before the test looks.
        let filler =
            |number| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("filler-{number}")}});
        cluster.workload()?.in_namespace("default").send(&["create"], &Vec::from_iter((0..1000).map(filler)))?;
        let newer = take_snapshot(cluster)?;
        write_config_map(cluster, "latest", "only-in-the-last-snapshot")?;
        edit_snapshots(cluster, &json!({"keep": 1}))?;

        restore(cluster, "newer", &newer, &json!({}))?;
        ensure!(has_config_map(cluster, "filler-0")? && !has_config_map(cluster, "latest")?, "not the newer snapshot");
        let last = store.read(&format!("{}.db", text(&last_snapshot(cluster)?["name"])))?;
        ensure!(String::from_utf8_lossy(&last).contains("only-in-the-last-snapshot"), "no last snapshot was taken");
        settle(cluster, shape)?;
        cluster.require_pods_reach_each_other()?;
        let seen = revision(cluster)?;

        restore(cluster, "older", &older, &json!({}))?;
        ensure!(!has_config_map(cluster, "filler-0")?, "not the older snapshot");
        ensure!(revision(cluster)? > seen, "the revision has gone back from {seen} to {}", revision(cluster)?);
        settle(cluster, shape)?;
        ensure!(workers()?[0]["metadata"]["uid"] == worker["metadata"]["uid"], "the worker was replaced");
        cluster.require_pods_reach_each_other()?;
        let kept = store.neighbours(&older)?;
        ensure!(kept.iter().filter(|object| object.ends_with(".db")).count() == 4, "the store has {kept:?}");
        Ok(())
    })
}
