//! The bootstrap and infrastructure providers work without the control-plane provider.

use anyhow::{Context, Result};
use capstan_lab::scenario::{self, CONTROL_PLANE_LABEL, Cluster, Shape};
use capstan_lab::tools;
use serde_json::json;

use crate::{podman_inventory, require_nothing_left};

#[test]
#[ignore = "needs the lab"]
fn a_bare_machine_and_a_deployment_make_a_cluster_that_is_deleted_by_name() -> Result<()> {
    let shape = Shape { version: tools::OLD_KUBERNETES, control_planes: 1, workers: 1 };
    scenario::run("bare", shape, |cluster| {
        let before = podman_inventory(&cluster.lab)?;
        replace_control_plane_with_machine(cluster, shape)?;
        cluster.apply()?;
        cluster.wait_for(shape, 500)?;
        cluster.require_pod_network()?;
        cluster.delete()?;
        require_nothing_left(cluster, &before)
    })
}

fn replace_control_plane_with_machine(cluster: &mut Cluster, shape: Shape) -> Result<()> {
    let config = cluster.object("CapstanControlPlane")?["spec"]["kubeadmConfigSpec"].take();
    cluster.objects.retain(|object| object["kind"] != "CapstanControlPlane");
    cluster.object("Cluster")?["spec"].as_object_mut().context("a Cluster without a spec")?.remove("controlPlaneRef");

    let (bootstrap, infrastructure) = ("bootstrap.cluster.x-k8s.io", "infrastructure.cluster.x-k8s.io");
    let metadata = json!({"name": "first", "labels": {CONTROL_PLANE_LABEL: ""}});
    let object = |group, kind, spec| json!({"apiVersion": format!("{group}/v1beta2"), "kind": kind, "metadata": metadata, "spec": spec});
    let machine = json!({
        "clusterName": cluster.name,
        "version": shape.version,
        "bootstrap": {"configRef": {"apiGroup": bootstrap, "kind": "CapstanConfig", "name": "first"}},
        "infrastructureRef": {"apiGroup": infrastructure, "kind": "CapstanMachine", "name": "first"},
    });
    cluster.objects.extend([
        object(bootstrap, "CapstanConfig", config),
        object(infrastructure, "CapstanMachine", json!({"podman": {}})),
        object("cluster.x-k8s.io", "Machine", machine),
    ]);
    Ok(())
}
