//! `clusterctl move`, to a management cluster that runs as processes beside the lab's.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl;
use capstan_lab::lab::CREDENTIALS;
use capstan_lab::processes::Provider;
use capstan_lab::scenario::{self, Cluster, Shape};
use capstan_lab::tools::NEW_KUBERNETES;
use capstan_lab::{progress, wait};
use serde_json::{Value, json};

use crate::support::{PATIENCE, machine_names, pool_objects, resources};

const OURS: &str = "capstanclusters,capstanmachines,capstanmachinepools,capstancontrolplanes";

#[test]
#[ignore = "needs the lab"]
fn a_moved_cluster_keeps_its_instances_and_obeys_its_new_manager() -> Result<()> {
    scenario::run("moving", Shape::new(1, 1), |cluster| {
        let pool = pool_objects(cluster, NEW_KUBERNETES)?;
        cluster.objects.extend(pool);
        cluster.apply()?;
        settle(cluster, Shape::new(1, 2))?;
        let filter = cluster.podman_filter()?;

        let (second, moved) = cluster.second_management(&Provider::ALL)?;

        let outcome = move_and_change(cluster, &moved, &filter);
        if outcome.is_err() {
            progress!("The second management cluster's logs are in {}", second.folder().display());
        }
        outcome.and(moved.delete())?;
        let left = resources(cluster, &filter)?;
        ensure!(left.is_empty(), "these are left: {left:?}");
        Ok(())
    })
}

fn move_and_change(source: &Cluster, moved: &Cluster, filter: &str) -> Result<()> {
    let (machines, before) = (machine_names(source)?, resources(source, filter)?);
    source.move_to(moved)?;
    let left = source.management.command(&["get", &format!("{OURS},machines,secrets"), "--output=name"]).text()?;
    ensure!(left.is_empty(), "the old management cluster still has {left}");
    let credentials = moved.management.get("secret", CREDENTIALS)?;
    ensure!(credentials["metadata"]["ownerReferences"].is_null(), "the credentials have gained an owner");

    settle(moved, Shape::new(1, 2))?;
    let after = resources(moved, filter)?;
    ensure!(after == before, "the move turned {before:?} into {after:?}");
    ensure!(machine_names(moved)? == machines, "the move replaced a Machine");

    progress!("Scaling from the second management cluster");
    moved.edit("machinedeployment", &json!({"replicas": 0}))?;
    moved.edit("machinepool", &json!({"replicas": 2}))?;
    wait::until("the deployment's Machine to go", PATIENCE, || {
        ensure!(moved.management.select("machines", "cluster.x-k8s.io/deployment-name")?.is_empty(), "it is there");
        Ok(())
    })?;
    settle(moved, Shape::new(1, 2))?;
    let scaled = resources(moved, filter)?;
    let containers = |from, without| {
        BTreeSet::<String>::difference(from, without).filter(|it| it.starts_with("container")).collect()
    };
    let (gone, new): (Vec<_>, Vec<_>) = (containers(&before, &scaled), containers(&scaled, &before));
    let is_one = |found: &[&String], of| matches!(found, [only] if only.contains(of));
    ensure!(is_one(&gone, "-md-0-") && is_one(&new, "-mp-0-"), "scaling removed {gone:?} and added {new:?}");
    moved.require_pod_network()
}

fn settle(cluster: &Cluster, shape: Shape) -> Result<()> {
    cluster.wait_for(shape, PATIENCE)?;
    wait::until("our objects to be ready", PATIENCE, || {
        let state = |object: &Value| if object["kind"] == "CapstanControlPlane" { "Available" } else { "Ready" };
        cluster.management.list(OURS)?.iter().try_for_each(|object| kubectl::require(object, state(object)))
    })
}
