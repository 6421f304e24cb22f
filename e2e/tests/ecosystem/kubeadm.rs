//! Our providers mixed with upstream's kubeadm providers, on real nodes.

use anyhow::{Result, ensure};
use capstan_lab::kubectl::{self, text};
use capstan_lab::lab::Lab;
use capstan_lab::scenario::upstream::hand_to_upstream;
use capstan_lab::scenario::{self, Shape};
use capstan_lab::tools::{NEW_KUBERNETES, OLD_KUBERNETES};
use capstan_lab::wait;
use serde_json::{Value, json};

use crate::support::{PATIENCE, machine_names, pool_objects, resources};

#[test]
#[ignore = "needs the lab"]
fn our_infrastructure_runs_under_upstreams_bootstrap_and_control_plane() -> Result<()> {
    let (old, new) = (Shape { version: OLD_KUBERNETES, ..Shape::new(1, 0) }, Shape::new(1, 1));
    Lab::current()?.with_kubeadm_providers(|| {
        scenario::run("under-kubeadm", old, |cluster| {
            hand_to_upstream(&mut cluster.objects, &["ControlPlane", "ConfigTemplate"])?;
            cluster.apply()?;
            cluster.wait_for(old, PATIENCE)?;
            let first = machine_names(cluster)?;

            // Our load balancer's deletion hook has to get on with upstream's, which waits for all others.
            cluster.edit("kubeadmcontrolplane", &json!({"version": NEW_KUBERNETES}))?;
            cluster.wait_for(Shape::new(1, 0), PATIENCE)?;
            cluster.require_etcd_voters(1)?;
            ensure!(machine_names(cluster)?.is_disjoint(&first), "the first Machine was not replaced");

            cluster.edit(
                "machinedeployment",
                &json!({"replicas": 1, "template": {"spec": {"version": NEW_KUBERNETES}}}),
            )?;
            cluster.wait_for(new, PATIENCE)?;
            cluster.require_pod_network()?;
            ensure!(cluster.management.list("capstanconfigs,capstancontrolplanes")?.is_empty(), "we had a part in it");

            let filter = cluster.podman_filter()?;
            cluster.delete()?;
            let left = resources(cluster, &filter)?;
            ensure!(left.is_empty(), "these are left: {left:?}");
            Ok(())
        })
    })
}

#[test]
#[ignore = "needs the lab"]
fn upstreams_workers_join_our_control_plane() -> Result<()> {
    Lab::current()?.with_kubeadm_providers(|| {
        scenario::run("kubeadm-workers", Shape::new(1, 1), |cluster| {
            let pool = pool_objects(cluster, NEW_KUBERNETES)?;
            cluster.objects.extend(pool);
            hand_to_upstream(&mut cluster.objects, &["ConfigTemplate", "Config"])?;
            cluster.apply()?;
            cluster.wait_for(Shape::new(1, 2), PATIENCE)?;
            let mut owners = Vec::new();
            for config in cluster.management.list("kubeadmconfigs")? {
                kubectl::require(&config, "Ready")?;
                owners.push(text(&config["metadata"]["ownerReferences"][0]["kind"]).to_owned());
            }
            owners.sort();
            ensure!(owners == ["Machine", "MachinePool"], "upstream's provider made data for {owners:?}");
            cluster.require_pod_network()?;

            // Upstream's provider writes to its config's spec, which must not look like an edit to the pool.
            wait::until("the pool to settle", PATIENCE, || {
                kubectl::require(&cluster.only("capstanmachinepool")?, "Ready")
            })?;
            let events = cluster.management.list("events")?;
            let is_creation = |event: &&Value| {
                event["involvedObject"]["kind"] == "CapstanMachinePool" && event["reason"] == "MachineCreated"
            };
            ensure!(events.iter().filter(is_creation).count() == 1, "the pool replaced its machine");
            Ok(())
        })
    })
}
