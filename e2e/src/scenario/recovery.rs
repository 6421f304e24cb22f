//! What scenarios about snapshots and restores are made of.

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Cluster;
use super::steps::{CONTROL_PLANE, timed};
use crate::command::Run;
use crate::kubectl::{condition, name, text};
use crate::wait;

pub fn edit_snapshots(cluster: &Cluster, change: &Value) -> Result<()> {
    cluster.edit(CONTROL_PLANE, &json!({"capstan": {"etcd": {"snapshots": change}}}))
}

pub fn last_snapshot(cluster: &Cluster) -> Result<Value> {
    Ok(cluster.only(CONTROL_PLANE)?["status"]["capstan"]["lastSnapshot"].take())
}

/// Waits for a snapshot other than `old`, and gives its name.
pub fn next_snapshot(cluster: &Cluster, old: &Value) -> Result<String> {
    wait::until("a new snapshot", 180, || {
        let new = last_snapshot(cluster)?;
        ensure!(!new.is_null() && new != *old, "{}", condition(&cluster.only(CONTROL_PLANE)?, "SnapshotsHealthy"));
        Ok(text(&new["name"]).to_owned())
    })
}

pub fn take_snapshot(cluster: &Cluster) -> Result<String> {
    let old = last_snapshot(cluster)?;
    // Rounded up, since the field keeps whole seconds.
    edit_snapshots(cluster, &json!({"after": Timestamp::from_second(Timestamp::now().as_second() + 1)?}))?;
    next_snapshot(cluster, &old)
}

/// `more` is merged into its spec.
pub fn request_restore(cluster: &Cluster, request: &str, snapshot: &str, more: &Value) -> Result<()> {
    let control_plane = cluster.only(CONTROL_PLANE)?;
    let identity = json!({"name": name(&control_plane), "uid": control_plane["metadata"]["uid"]});
    let mut spec = json!({"controlPlane": identity, "snapshot": snapshot});
    json_patch::merge(&mut spec, more);
    cluster.management.apply(&[json!({
        "apiVersion": "controlplane.cluster.x-k8s.io/v1beta2", "kind": "CapstanRestore", "metadata": {"name": request},
        "spec": spec,
    })])
}

pub fn restore(cluster: &Cluster, request: &str, snapshot: &str, more: &Value) -> Result<()> {
    timed(&format!("Restoring {request}"), || {
        request_restore(cluster, request, snapshot, more)?;
        wait_for_phase(cluster, request, "Completed", "")
    })?;
    let unchecked = events(cluster, "EncryptionNotChecked")?;
    ensure!(unchecked.is_empty(), "the snapshot's database was not read: {unchecked:?}");
    Ok(())
}

pub fn has_config_map(cluster: &Cluster, wanted: &str) -> Result<bool> {
    Ok(cluster.workload()?.in_namespace("default").list("configmaps")?.iter().any(|map| name(map) == wanted))
}

pub fn wait_for_phase(cluster: &Cluster, request: &str, phase: &str, words: &str) -> Result<()> {
    wait::until(&format!("restore {request} to be {phase} and say {words:?}"), 600, || {
        let request = cluster.management.get("capstanrestore", request)?;
        let state = condition(&request, "Completed");
        let has_ended = ["Completed", "Refused"].contains(&text(&state["reason"]));
        let matches = state["reason"] == phase && text(&state["message"]).contains(words);
        ensure!(matches || has_ended, "it is {state}");
        Ok(if matches { Ok(()) } else { Err(anyhow!("restore {} has ended as {state}", name(&request))) })
    })?
}

pub fn write_config_map(cluster: &Cluster, name: &str, value: &str) -> Result<()> {
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"v": value}});
    cluster.workload()?.in_namespace("default").send(&["create"], &[object]).map(drop)
}

/// The messages of the management cluster's events with this reason, oldest first.
pub fn events(cluster: &Cluster, reason: &str) -> Result<Vec<String>> {
    let mut list = cluster.management.command(&["get", "events", "--sort-by=.eventTime", "--field-selector"]);
    let list = list.arg(format!("reason={reason}")).arg(r#"--output=jsonpath={range .items[*]}{.message}{"\n"}{end}"#);
    Ok(list.text()?.lines().map(String::from).collect())
}
