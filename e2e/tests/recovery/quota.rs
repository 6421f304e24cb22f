use anyhow::{Context, Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::text;
use capstan_lab::scenario::steps::{create, settle, timed, wait_for_activity};
use capstan_lab::scenario::{self, Cluster, Shape};
use capstan_lab::wait;
use serde_json::json;

use crate::{events, write_config_map};

#[test]
#[ignore = "needs the lab"]
fn a_full_quota_is_recovered_once_its_keys_are_deleted() -> Result<()> {
    let shape = Shape::new(3, 0);
    scenario::run("quota", shape, |cluster| {
        let quota = json!([{"name": "quota-backend-bytes", "value": (32 << 20).to_string()}]);
        cluster.object("CapstanControlPlane")?["spec"]["kubeadmConfigSpec"]["clusterConfiguration"] =
            json!({"etcd": {"local": {"extraArgs": quota}}});
        create(cluster, shape)?;
        // Larger values leave so many free pages in etcd's file that a defragmentation may clear the alarm.
        let filler = "x".repeat(200_000);
        let write = |number| write_config_map(cluster, &format!("filler-{number}"), &filler).err();
        let is_full = |error: anyhow::Error| error.to_string().contains("database space exceeded");
        let last = (0..400).find(|number| write(*number).is_some_and(is_full)).context("the quota never filled")?;

        wait_for_activity(cluster, "live data fills etcd's quota of 32 MiB")?;
        ensure!(events(cluster, "EtcdDefragmented")?.is_empty(), "it defragmented with nothing to gain");
        let leader = leader(cluster)?;

        timed("Recovering", || {
            let mut delete = cluster.workload()?.in_namespace("default").command(&["delete", "configmap"]);
            delete
                .args(["--ignore-not-found", "--wait=false"])
                .args((0..=last).map(|it| format!("filler-{it}")))
                .run()?;
            wait::until("a write to succeed", 300, || write_config_map(cluster, "afterwards", "x"))
        })?;
        settle(cluster, shape)?;
        let order = events(cluster, "EtcdDefragmented")?;
        ensure!(order.len() == 3 && order[2].ends_with(&leader), "{leader} led, and the order was {order:?}");
        cluster.require_etcd_voters(3)
    })
}

fn leader(cluster: &Cluster) -> Result<String> {
    let id = cluster.ask_etcd("maintenance/status")?["leader"].take();
    let members = cluster.etcd_members()?;
    Ok(text(&members.iter().find(|member| member["ID"] == id).context("etcd has no leader")?["name"]).to_owned())
}
