use anyhow::{Context, Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{self, condition, name, text};
use capstan_lab::release::CONTROL_PLANE as OPERATOR;
use capstan_lab::scenario::steps::{CONTROL_PLANE, create, wait_for_activity, wait_for_control_plane};
use capstan_lab::scenario::{self, Cluster, Shape};
use capstan_lab::tools::{self, NEW_KUBERNETES, OLD_KUBERNETES};
use capstan_lab::{cmd, wait};
use jiff::Timestamp;
use serde_json::json;

use crate::store::{SECRET_KEY, Store};
use crate::{edit_snapshots, last_snapshot, next_snapshot, require_refusal, take_snapshot};

#[test]
#[ignore = "needs the lab"]
fn snapshots_are_taken_and_kept_and_a_wrong_one_is_refused() -> Result<()> {
    let shape = Shape { version: OLD_KUBERNETES, ..Shape::new(1, 0) };
    scenario::run("snapshots", shape, |cluster| {
        let store = Store::start(&cluster.lab)?;
        store.configure(cluster)?;
        // Another cluster, although it has the same name.
        create(cluster, shape)?;
        let foreign = take_snapshot(cluster)?;
        cluster.delete_manifest()?;
        create(cluster, shape)?;

        let snapshot = take_snapshot(cluster)?;
        require_readable(cluster, &store, &snapshot)?;
        require_refusals(cluster, &store, &snapshot, &foreign)?;
        require_secret_moves(cluster)?;

        let old = last_snapshot(cluster)?;
        edit_snapshots(cluster, &json!({"schedule": "* * * * *", "keep": 1}))?;
        next_snapshot(cluster, &old)?;
        edit_snapshots(cluster, &json!({"schedule": null}))?;
        wait::until("only the newest snapshot to be left", 60, || {
            let newest = text(&last_snapshot(cluster)?["name"]).to_owned();
            let left = store.neighbours(&newest)?;
            ensure!(left == [format!("{newest}.db"), format!("{newest}.json")], "the store has {left:?}");
            Ok(())
        })?;
        ensure!(store.neighbours(&foreign)?.len() == 2, "the other cluster's snapshot was pruned");
        require_upgrade_waits(cluster, &store)
    })
}

/// By etcd's own tool, and with the size and time that status and the metric give.
fn require_readable(cluster: &Cluster, store: &Store, snapshot: &str) -> Result<()> {
    let (content, status, folder) =
        (store.read(&format!("{snapshot}.db"))?, last_snapshot(cluster)?, tempfile::tempdir()?);
    ensure!(status["sizeBytes"] == content.len(), "{status} is not of {} bytes", content.len());
    std::fs::write(folder.path().join("db"), content)?;
    cmd!(tools::etcdutl(OLD_KUBERNETES)?, "snapshot", "restore", "db", "--data-dir=restored")
        .current_dir(&folder)
        .run()?;

    let operators = cluster.management.in_namespace(&OPERATOR.namespace());
    let pod = operators.list("pods")?.pop().context("the operator has no pod")?;
    let path = format!("/api/v1/namespaces/{}/pods/{}:8080/proxy/metrics", OPERATOR.namespace(), name(&pod));
    let time = text(&status["time"]).parse::<Timestamp>()?.as_second();
    let line =
        format!(r#"capstan_etcd_last_snapshot_timestamp_seconds{{namespace="snapshots",cluster="snapshots"}} {time}"#);
    ensure!(operators.command(&["get", "--raw", &path]).text()?.contains(&line), "the metrics lack {line}");
    Ok(())
}

fn require_refusals(cluster: &Cluster, store: &Store, snapshot: &str, foreign: &str) -> Result<()> {
    let (content, manifest) = (store.read(&format!("{snapshot}.db"))?, store.read(&format!("{snapshot}.json"))?);
    let mut altered = content.clone();
    altered[content.len() / 2] ^= 1;
    for (copy, content) in [("truncated", &content[..content.len() / 2]), ("altered", &altered)] {
        store.write(&format!("copies/{copy}.db"), content)?;
        store.write(&format!("copies/{copy}.json"), &manifest)?;
    }
    let stale = json!({"controlPlane": {"uid": "5a1e0000-0000-4000-8000-000000000000"}});
    for (request, snapshot, more, words) in [
        ("truncated", "copies/truncated", json!({}), "when it was taken"),
        ("altered", "copies/altered", json!({}), "does not match its checksum"),
        ("missing", "copies/missing", json!({}), "the store does not have it"),
        ("foreign", foreign, json!({}), "it is of another cluster"),
        ("stale", snapshot, stale, "has another UID"),
    ] {
        require_refusal(cluster, request, snapshot, &more, words)?;
    }

    // What the management cluster would hold if it ran on this cluster's machine.
    let node = json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": "self-hosted", "labels": {"node-role.kubernetes.io/control-plane": ""}},
        "spec": {"providerID": cluster.only("machine")?["spec"]["providerID"]},
    });
    cluster.management.apply(std::slice::from_ref(&node))?;
    let refused = require_refusal(cluster, "own", snapshot, &json!({}), "this operator runs in that cluster");
    cluster.management.send(&["delete"], &[node])?;
    refused?;
    cluster.workload()?.list("nodes").map(drop)
}

fn require_secret_moves(cluster: &Cluster) -> Result<()> {
    let folder = tempfile::tempdir()?;
    cluster.lab.clusterctl(&["move", "--namespace", &cluster.namespace, "--to-directory"]).arg(folder.path()).run()?;
    let file = folder.path().join(format!("Secret_{}_store-credentials.yaml", cluster.namespace));
    ensure!(file.exists(), "clusterctl leaves the store's Secret behind");
    Ok(())
}

fn require_upgrade_waits(cluster: &Cluster, store: &Store) -> Result<()> {
    store.set_key(cluster, "wrong")?;
    cluster.edit(CONTROL_PLANE, &json!({"version": NEW_KUBERNETES, "replicas": 3}))?;
    wait_for_activity(cluster, "a snapshot of etcd is taken before the upgrade")?;
    wait_for_control_plane(cluster, "to blame the store", |control_plane| {
        let healthy = condition(control_plane, "SnapshotsHealthy");
        ensure!(healthy["status"] == "False" && text(&healthy["message"]).contains("403"), "it says {healthy}");
        Ok(())
    })?;
    ensure!(cluster.machines()?.len() == 1, "the upgrade began without a snapshot");
    let old = last_snapshot(cluster)?;
    store.set_key(cluster, SECRET_KEY)?;
    next_snapshot(cluster, &old)?;
    wait_for_control_plane(cluster, "to begin the upgrade", |control_plane| {
        ensure!(control_plane["status"]["replicas"] == 2, "it has no new machine");
        kubectl::require(control_plane, "SnapshotsHealthy")
    })
}
