//! Snapshots, restores and defragmentation, on real nodes and a real store.

mod quota;
mod restore;
mod snapshots;
mod store;

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{condition, name, text};
use capstan_lab::scenario::Cluster;
use capstan_lab::scenario::steps::CONTROL_PLANE;
use capstan_lab::wait;
use jiff::Timestamp;
use serde_json::{Value, json};

fn edit_snapshots(cluster: &Cluster, change: &Value) -> Result<()> {
    cluster.edit(CONTROL_PLANE, &json!({"capstan": {"etcd": {"snapshots": change}}}))
}

fn last_snapshot(cluster: &Cluster) -> Result<Value> {
    Ok(cluster.only(CONTROL_PLANE)?["status"]["capstan"]["lastSnapshot"].take())
}

/// Waits for a snapshot other than `old`, and gives its name.
fn next_snapshot(cluster: &Cluster, old: &Value) -> Result<String> {
    wait::until("a new snapshot", 180, || {
        let new = last_snapshot(cluster)?;
        ensure!(!new.is_null() && new != *old, "{}", condition(&cluster.only(CONTROL_PLANE)?, "SnapshotsHealthy"));
        Ok(text(&new["name"]).to_owned())
    })
}

fn take_snapshot(cluster: &Cluster) -> Result<String> {
    let old = last_snapshot(cluster)?;
    // Rounded up, since the field keeps whole seconds.
    edit_snapshots(cluster, &json!({"after": Timestamp::from_second(Timestamp::now().as_second() + 1)?}))?;
    next_snapshot(cluster, &old)
}

/// `uid` stands in for the control plane's own.
fn request_restore(cluster: &Cluster, request: &str, snapshot: &str, uid: Option<&str>) -> Result<()> {
    let control_plane = cluster.only(CONTROL_PLANE)?;
    let identity = json!({"name": name(&control_plane), "uid": uid.unwrap_or(text(&control_plane["metadata"]["uid"]))});
    cluster.management.apply(&[json!({
        "apiVersion": "controlplane.cluster.x-k8s.io/v1beta2", "kind": "CapstanRestore", "metadata": {"name": request},
        "spec": {"controlPlane": identity, "snapshot": snapshot},
    })])
}

fn wait_for_phase(cluster: &Cluster, request: &str, phase: &str, words: &str) -> Result<()> {
    wait::until(&format!("restore {request} to be {phase} and say {words:?}"), 600, || {
        let request = cluster.management.get("capstanrestore", request)?;
        let state = condition(&request, "Completed");
        ensure!(state["reason"] == phase && text(&state["message"]).contains(words), "it is {state}");
        Ok(())
    })
}

fn write_config_map(cluster: &Cluster, name: &str, value: &str) -> Result<()> {
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"v": value}});
    cluster.workload()?.in_namespace("default").send(&["create"], &[object]).map(drop)
}

/// The messages of the management cluster's events with this reason, oldest first.
fn events(cluster: &Cluster, reason: &str) -> Result<Vec<String>> {
    let mut list = cluster.management.command(&["get", "events", "--sort-by=.eventTime", "--field-selector"]);
    let list = list.arg(format!("reason={reason}")).arg(r#"--output=jsonpath={range .items[*]}{.message}{"\n"}{end}"#);
    Ok(list.text()?.lines().map(String::from).collect())
}
