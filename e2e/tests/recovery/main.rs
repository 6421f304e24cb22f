//! Snapshots, restores and defragmentation, on real nodes and a real store.

mod check;
mod encryption;
mod endpoint;
mod formats;
mod healthy;
mod locked_down;
mod lost;
mod quota;
mod restore;
mod runtime;
mod snapshots;
mod upgrade;

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::text;
use capstan_lab::scenario::recovery::*;
use capstan_lab::scenario::{Cluster, firewall, store};
use serde_json::{Value, json};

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

fn revision(cluster: &Cluster) -> Result<u64> {
    let list = cluster.workload()?.command(&["get", "--raw", "/api/v1/namespaces"]).json()?;
    Ok(text(&list["metadata"]["resourceVersion"]).parse()?)
}

/// What cloud-init has logged on each of the cluster's nodes.
fn boot_logs(cluster: &Cluster) -> Result<String> {
    let read = |node: &String| cluster.lab.podman().exec(node).args(["cat", "/var/log/cloud-init-output.log"]).text();
    Ok(cluster.containers()?.iter().flat_map(read).collect())
}
