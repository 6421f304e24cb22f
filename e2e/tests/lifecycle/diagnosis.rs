use std::time::Instant;

use anyhow::{Context, Result, ensure};
use capstan_lab::kubectl::{self, name, text};
use capstan_lab::scenario::{self, Cluster, Shape};
use capstan_lab::{progress, wait};
use serde_json::json;

use crate::{CONTROL_PLANE, activity, create, machine_names, settle};

const LAST_WORDS: &str = "kube-apiserver keeps exiting, and last said: Error: unknown flag: --audit-log-maxagee";

#[test]
#[ignore = "needs the lab"]
fn a_misspelt_flag_is_told_in_the_api_servers_own_words() -> Result<()> {
    let shape = Shape::new(1, 0);
    scenario::run("diagnosis", shape, |cluster| {
        create(cluster, shape)?;
        let first = machine_names(cluster)?;
        let events = cluster.management.list("events")?;
        ensure!(events.iter().all(|event| event["reason"] != "ComponentCrashing"), "a sound boot raised an alarm");

        let began = Instant::now();
        set_flags(cluster, &json!([{"name": "audit-log-maxagee", "value": "7"}]))?;
        let mut unavailable = None;
        wait::until("the control plane to name the flag", 120, || {
            let control_plane = cluster.only(CONTROL_PLANE)?;
            unavailable = unavailable.take().or(kubectl::require(&control_plane, "Available").err());
            ensure!(activity(&control_plane).contains(LAST_WORDS), "it says {:?}", activity(&control_plane));
            Ok(())
        })?;
        progress!("The flag was named after {} s", began.elapsed().as_secs());
        unavailable.map_or(Ok(()), Err)?;
        ensure!(cluster.etcd_members()?.len() == 2, "the broken machine has no etcd member");
        let broken = cluster.machines()?.into_iter().find(|machine| name(machine) != first[0]).context("it is gone")?;
        let told = text(&kubectl::condition(&broken, "InfrastructureReady")["message"]);
        ensure!(told.contains(LAST_WORDS), "the Machine says {told:?}");

        // Far less than the ten minutes for which a machine that may yet join is held.
        set_flags(cluster, &json!(null))?;
        wait::until("the broken machine to go", 120, || {
            ensure!(machine_names(cluster)? == first, "it is still there");
            Ok(())
        })?;
        settle(cluster, shape)
    })
}

fn set_flags(cluster: &Cluster, flags: &serde_json::Value) -> Result<()> {
    cluster.edit(
        CONTROL_PLANE,
        &json!({"kubeadmConfigSpec": {"clusterConfiguration": {"apiServer": {"extraArgs": flags}}}}),
    )
}
