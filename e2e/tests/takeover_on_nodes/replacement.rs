//! The printed steps, run with the real clusterctl.

use std::fs;

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::text;
use capstan_lab::lab::Lab;
use capstan_lab::release::FOR_KUBEADM;
use capstan_lab::scenario::steps::{PATIENCE, timed};
use capstan_lab::scenario::upstream::{ALL_KINDS, hand_to_upstream};
use capstan_lab::scenario::{self, Cluster, Shape};
use capstan_lab::wait;
use serde_json::json;

const NAME: &str = "replaced";

#[test]
#[ignore = "needs the lab"]
fn a_pool_gains_a_node_after_each_replacement() -> Result<()> {
    let shape = Shape::new(1, 1);
    Lab::current()?.with_kubeadm_providers(|| {
        scenario::run(NAME, shape, |cluster| {
            *cluster = Cluster::generate_with(&cluster.lab, NAME, NAME, shape, |generate| {
                generate.arg("--flavor=machine-pool");
            })?;
            hand_to_upstream(&mut cluster.objects, &ALL_KINDS)?;
            cluster.apply()?;
            cluster.wait_for(shape, PATIENCE)?;

            timed("Replacing", || exchange(cluster, "replace", 2))?;
            for provider in FOR_KUBEADM {
                let log = scenario::operator_log(&cluster.lab, provider)?;
                ensure!(log.contains("nothing is done while upstream's"), "it saw no Lease of upstream's: {log}");
            }
            timed("Reverting", || exchange(cluster, "revert", 3))
        })
    })
}

fn exchange(cluster: &Cluster, command: &str, workers: usize) -> Result<()> {
    let before = cluster.machine_uids()?;
    let folder = cluster.lab.file(command);
    fs::create_dir_all(&folder)?;
    // It is not safe until the provider in charge has caught up.
    let script = wait::until("the steps", 60, || cluster.lab.command("capstan").args(["takeover", command]).text())?;
    fs::write(folder.join("steps.sh"), script)?;

    // As if it had lapsed, so that the next Node depends on the side that is then in charge.
    cluster.edit("cluster", &json!({"paused": true}))?;
    let lapsed = pools_token(cluster)?;
    let secret = format!("bootstrap-token-{}", &lapsed[..6]);
    cluster.workload()?.in_namespace("kube-system").command(&["delete", "secret", &secret]).run()?;

    cluster.lab.command("sh").arg("steps.sh").current_dir(&folder).run()?;
    wait::until("the pool to have a new token", 240, || {
        ensure!(pools_token(cluster)? != lapsed, "it has the old one");
        Ok(())
    })?;
    cluster.edit("machinepool", &json!({"replicas": workers}))?;
    cluster.wait_for(Shape::new(1, workers), PATIENCE)?;
    ensure!(cluster.machine_uids()?.is_superset(&before), "{command} has replaced a Machine");
    Ok(())
}

fn pools_token(cluster: &Cluster) -> Result<String> {
    let pool = cluster.only("machinepool")?;
    let name = text(&pool["spec"]["template"]["spec"]["bootstrap"]["configRef"]["name"]);
    let config = cluster.management.get("kubeadmconfig", name)?;
    Ok(text(&config["spec"]["joinConfiguration"]["discovery"]["bootstrapToken"]["token"]).to_owned())
}
