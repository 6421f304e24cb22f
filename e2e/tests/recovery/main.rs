//! Snapshots, restores and defragmentation, on real nodes and a real store.

mod encryption;
mod endpoint;
mod firewall;
mod healthy;
mod locked_down;
mod quota;
mod restore;
mod runtime;
mod snapshots;
mod store;
mod upgrade;

use anyhow::{Result, anyhow, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{condition, name, text};
use capstan_lab::scenario::Cluster;
use capstan_lab::scenario::steps::{CONTROL_PLANE, timed};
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

/// `more` is merged into its spec.
fn request_restore(cluster: &Cluster, request: &str, snapshot: &str, more: &Value) -> Result<()> {
    let control_plane = cluster.only(CONTROL_PLANE)?;
    let identity = json!({"name": name(&control_plane), "uid": control_plane["metadata"]["uid"]});
    let mut spec = json!({"controlPlane": identity, "snapshot": snapshot});
    json_patch::merge(&mut spec, more);
    cluster.management.apply(&[json!({
        "apiVersion": "controlplane.cluster.x-k8s.io/v1beta2", "kind": "CapstanRestore", "metadata": {"name": request},
        "spec": spec,
    })])
}

fn restore(cluster: &Cluster, request: &str, snapshot: &str, more: &Value) -> Result<()> {
    timed(&format!("Restoring {request}"), || {
        request_restore(cluster, request, snapshot, more)?;
        wait_for_phase(cluster, request, "Completed", "")
    })?;
    let unchecked = events(cluster, "EncryptionNotChecked")?;
    ensure!(unchecked.is_empty(), "the snapshot's database was not read: {unchecked:?}");
    Ok(())
}

/// Changes if a Machine is made or deleted.
fn identities(cluster: &Cluster) -> Result<Vec<Value>> {
    let identity = |machine: &Value| json!([machine["metadata"]["uid"], machine["metadata"]["deletionTimestamp"]]);
    Ok(cluster.machines()?.iter().map(identity).collect())
}

fn require_refusal(cluster: &Cluster, request: &str, snapshot: &str, more: &Value, words: &str) -> Result<()> {
    let before = identities(cluster)?;
    request_restore(cluster, request, snapshot, more)?;
    wait_for_phase(cluster, request, "Refused", words)?;
    ensure!(identities(cluster)? == before, "the {request} restore touched a Machine");
    Ok(())
}

fn has_config_map(cluster: &Cluster, wanted: &str) -> Result<bool> {
    Ok(cluster.workload()?.in_namespace("default").list("configmaps")?.iter().any(|map| name(map) == wanted))
}

fn revision(cluster: &Cluster) -> Result<u64> {
    let list = cluster.workload()?.command(&["get", "--raw", "/api/v1/namespaces"]).json()?;
    Ok(text(&list["metadata"]["resourceVersion"]).parse()?)
}

/// What cloud-init has logged on each of the cluster's nodes.
fn boot_logs(cluster: &Cluster) -> Result<String> {
    let read = |node: &String| cluster.lab.podman().exec(node).args(["cat", "/var/log/cloud-init-output.log"]).text();
    Ok(cluster.containers()?.iter().flat_map(read).collect())
}

fn wait_for_phase(cluster: &Cluster, request: &str, phase: &str, words: &str) -> Result<()> {
    wait::until(&format!("restore {request} to be {phase} and say {words:?}"), 600, || {
        let request = cluster.management.get("capstanrestore", request)?;
        let state = condition(&request, "Completed");
        let has_ended = ["Completed", "Refused"].contains(&text(&state["reason"]));
        let matches = state["reason"] == phase && text(&state["message"]).contains(words);
        ensure!(matches || has_ended, "it is {state}");
        Ok(if matches { Ok(()) } else { Err(anyhow!("restore {} has ended as {state}", name(&request))) })
    })?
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
