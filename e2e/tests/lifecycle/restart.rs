//! What the infrastructure operator does for Nodes that exist already.

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{name, text};
use capstan_lab::scenario::{self, Cluster, Shape};
use capstan_lab::{progress, wait};
use jiff::Timestamp;
use serde_json::json;

use crate::{create, settle};

const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

#[test]
#[ignore = "needs the lab"]
fn pods_talk_again_after_every_container_has_restarted() -> Result<()> {
    let shape = Shape::new(1, 1);
    scenario::run("restart", shape, |cluster| {
        create(cluster, shape)?;
        the_node_controller_yields_to_another(cluster)?;

        progress!("Stopping every container, and starting the machines");
        let (podman, containers) = (cluster.lab.podman(), cluster.containers()?);
        let machines: Vec<_> = containers.iter().filter(|container| !container.ends_with("-lb")).collect();
        podman.command().args(["stop", "--time=0"]).args(&containers).run()?;
        podman.command().arg("start").args(&machines).run()?;
        wait::until("the endpoint", 300, || cluster.workload()?.list("nodes"))?;
        cluster.require_pod_network()?;
        for machine in machines {
            let rules = podman.exec(machine).args(["nft", "list", "table", "ip", "pod-masquerade"]).text()?;
            ensure!(rules.contains("masquerade\n"), "{machine} lost its rule: {rules}");
        }
        settle(cluster, shape)
    })
}

fn the_node_controller_yields_to_another(cluster: &Cluster) -> Result<()> {
    let workload = cluster.workload()?.in_namespace("kube-system");
    let lease = [json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "cloud-controller-manager"},
        "spec": {
            "holderIdentity": "another", "leaseDurationSeconds": 3600,
            "renewTime": format!("{:.6}", Timestamp::now()),
        },
    })];
    workload.apply(&lease)?;
    let node = name(&workload.list("nodes")?[0]).to_owned();
    workload.command(&["taint", "node", &node, &format!("{UNINITIALIZED}=true:NoSchedule")]).run()?;
    let is_tainted = || {
        let taints = workload.get("node", &node)?["spec"]["taints"].clone();
        anyhow::Ok(taints.as_array().into_iter().flatten().any(|taint| text(&taint["key"]) == UNINITIALIZED))
    };
    std::thread::sleep(std::time::Duration::from_secs(5));
    ensure!(is_tainted()?, "the hosted controller worked while another held the Lease");

    workload.send(&["delete"], &lease)?;
    wait::until("the hosted controller to take over", 120, || {
        ensure!(!is_tainted()?, "{node} is still uninitialized");
        Ok(())
    })
}
