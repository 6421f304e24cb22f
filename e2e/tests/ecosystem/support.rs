//! What several scenarios on real nodes share.

use std::collections::BTreeSet;

use anyhow::Result;
use capstan_lab::command::Run;
use capstan_lab::kubectl::{self, text};
use capstan_lab::scenario::Cluster;
use serde_json::Value;

/// Long, because nodes share their cores. A passing scenario waits for events, never for this.
pub const PATIENCE: u64 = 600;

/// The objects that the machine-pool flavor has for a pool of one worker, to add to this cluster's manifest.
pub fn pool_objects(cluster: &Cluster, version: &str) -> Result<Vec<Value>> {
    let mut generate = cluster.lab.clusterctl(&["generate", "cluster", &cluster.name, "--flavor=machine-pool"]);
    generate.args(["--target-namespace", &cluster.namespace, "--kubernetes-version", version]);
    let mut objects = kubectl::parse(&generate.arg("--worker-machine-count=1").text()?)?;
    objects.retain(|object| ["MachinePool", "CapstanMachinePool", "CapstanConfig"].contains(&text(&object["kind"])));
    Ok(objects)
}

pub fn machine_names(cluster: &Cluster) -> Result<BTreeSet<String>> {
    Ok(cluster.machines()?.iter().map(|machine| kubectl::name(machine).to_owned()).collect())
}

/// The IDs of all that Podman has for a cluster. One that was made again has another, whatever its name.
pub fn resources(cluster: &Cluster, filter: &str) -> Result<BTreeSet<String>> {
    let mut found = BTreeSet::new();
    let listings: [&[&str]; 3] = [
        &["ps", "--all", "--format=container {{.Names}} {{.ID}}"],
        &["network", "ls", "--format=network {{.Name}} {{.Created}}"],
        &["volume", "ls", "--format=volume {{.Name}} {{.CreatedAt}}"],
    ];
    for listing in listings {
        found.extend(cluster.lab.podman().command().args(listing).arg(filter).text()?.lines().map(String::from));
    }
    Ok(found)
}
