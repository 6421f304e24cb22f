//! The bootstrap and infrastructure providers work without the control-plane provider.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use capstan_lab::kubectl::text;
use capstan_lab::scenario::{self, Shape};
use capstan_lab::tools;
use serde_json::json;

use crate::{podman_inventory, require_nothing_left};

#[test]
#[ignore = "needs the lab"]
fn a_bare_machine_and_a_deployment_make_a_cluster_that_is_deleted_by_name() -> Result<()> {
    let shape = Shape { version: tools::OLD_KUBERNETES, control_planes: 1, workers: 1 };
    scenario::run("bare", shape, |cluster| {
        let before = podman_inventory(&cluster.lab)?;
        cluster.replace_control_plane_with_machine(shape)?;
        cluster.object("CapstanConfigTemplate")?["spec"]["template"]["spec"]["capstan"]["kubeletConfiguration"]["maxPods"] =
            json!(77);
        cluster.apply()?;
        cluster.wait_for(shape, 500)?;
        let nodes = cluster.workload()?.list("nodes")?;
        let capacities: BTreeSet<_> = nodes.iter().map(|node| text(&node["status"]["capacity"]["pods"])).collect();
        ensure!(capacities == ["110", "77"].into(), "only the worker should hold 77 pods: {capacities:?}");
        cluster.require_pod_network()?;
        cluster.delete()?;
        require_nothing_left(cluster, &before)
    })
}
