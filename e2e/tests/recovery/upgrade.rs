//! The way back from an upgrade.

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{name, text};
use capstan_lab::scenario::steps::{CONTROL_PLANE, PATIENCE, create, settle, wait_for_activity};
use capstan_lab::scenario::{self, CONTROL_PLANE_LABEL, Cluster, Shape};
use capstan_lab::tools::{NEW_KUBERNETES, OLD_KUBERNETES};
use capstan_lab::{kubectl, wait};
use serde_json::json;

use crate::store::Store;
use crate::{events, last_snapshot, restore};

#[test]
#[ignore = "needs the lab"]
fn older_workers_are_replaced_and_only_a_restore_goes_back_a_version() -> Result<()> {
    let shape = Shape { version: OLD_KUBERNETES, ..Shape::new(1, 1) };
    scenario::run("way-back", shape, |cluster| {
        let store = Store::start(&cluster.lab)?;
        store.configure(cluster)?;
        create(cluster, shape)?;
        cluster.edit(CONTROL_PLANE, &json!({"version": NEW_KUBERNETES}))?;
        wait::until("the upgrade", PATIENCE, || {
            let status = cluster.only(CONTROL_PLANE)?["status"].take();
            ensure!(status["version"] == NEW_KUBERNETES && status["capstan"]["activity"].is_null(), "it is under way");
            Ok(())
        })?;
        let before_upgrade = text(&last_snapshot(cluster)?["name"]).to_owned();
        require_older_worker_joins(cluster)?;

        let downgrade = || cluster.edit(CONTROL_PLANE, &json!({"version": OLD_KUBERNETES}));
        let refusal = downgrade().err().map(|error| error.to_string()).unwrap_or_default();
        ensure!(refusal.contains("cannot go back a minor version"), "the downgrade gave {refusal:?}");
        let permit = json!({"metadata": {"annotations": {"capstan.cluster.x-k8s.io/downgrade-for-restore": ""}}});
        cluster.management.patch(CONTROL_PLANE, name(&cluster.only(CONTROL_PLANE)?), &permit)?;
        downgrade()?;
        wait_for_activity(cluster, "only a restore can go back")?;
        restore(cluster, "back", &before_upgrade, &json!({}))?;
        settle(cluster, shape)?;
        let annotations = cluster.only(CONTROL_PLANE)?["metadata"]["annotations"].to_string();
        ensure!(!annotations.contains("downgrade"), "downgrades are still admitted");
        Ok(())
    })
}

fn require_older_worker_joins(cluster: &Cluster) -> Result<()> {
    let workers = || cluster.management.select("machines", &format!("!{CONTROL_PLANE_LABEL}"));
    let old = workers()?.remove(0);
    cluster.management.command(&["delete", "machine", name(&old), "--wait=false"]).run()?;
    wait::until("a worker of the older version to join", 300, || {
        let workers = workers()?;
        ensure!(workers.len() == 1 && name(&workers[0]) != name(&old), "the old worker is still there");
        kubectl::require(&workers[0], "Ready")
    })?;
    ensure!(events(cluster, "RenderWarning")?.concat().contains("Upgrade the workers"), "there was no warning");
    Ok(())
}
