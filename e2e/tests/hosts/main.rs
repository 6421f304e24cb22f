//! The Podman backend on a host that the lab's own machine need not be: cgroup v2, Podman 5, nftables and btrfs.

#![allow(clippy::unwrap_used, reason = "these are tests")]

mod patience;
mod vm;

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{self, name, text};
use capstan_lab::lab::{CREDENTIALS, Lab};
use capstan_lab::scenario::steps::timed;
use capstan_lab::scenario::{self, Cluster, Shape};
use capstan_lab::{images, progress, tools, wait};
use serde_json::json;

use self::vm::{CLUSTER_RANGE, Vm};

const BOOT_SECONDS: u64 = 600;
const NODE_SECONDS: u64 = 1800;
const POD_SECONDS: u64 = 600;

#[test]
#[ignore = "needs the lab"]
fn a_machine_on_debian_13_becomes_ready_and_runs_a_pod() -> Result<()> {
    let vm = Vm::start(&Lab::current()?, &[&images::node(tools::NEW_KUBERNETES)?, images::haproxy()?])?;
    let info = timed("Booting the host", || wait::until("the host's Podman", BOOT_SECONDS, || vm.info()))?;
    let host = &info["host"];
    progress!("Podman {} with {}, on {}", info["version"]["Version"], host["ociRuntime"]["name"], host["kernel"]);
    assert!(text(&info["version"]["Version"]).starts_with("5."));
    assert_eq!(host["distribution"]["version"], "13");
    assert_eq!(host["cgroupVersion"], "v2");
    assert_eq!(info["store"]["graphStatus"]["Backing Filesystem"], "btrfs");

    scenario::run("hosts", Shape::new(1, 0), |cluster| {
        cluster.management.apply(&[vm.credentials(CREDENTIALS)?])?;
        cluster.remove_health_checks();
        cluster.object("CapstanCluster")?["spec"]["podman"]["network"] = json!({"cidr": CLUSTER_RANGE});
        cluster.object("CapstanMachineTemplate")?["spec"]["template"]["spec"]["podman"]["preloadImages"] =
            json!([images::HAPROXY]);
        patience::allow_for_emulation(&mut cluster.object("CapstanControlPlane")?["spec"]["kubeadmConfigSpec"]);
        cluster.apply()?;
        timed("Making the machine", || cluster.wait_for(Shape::new(1, 0), NODE_SECONDS))?;
        timed("Running a pod", || run_a_pod(cluster))
    })
}

/// It has a preloaded image, an address of its own, and limits that the kernel holds it to.
fn run_a_pod(cluster: &Cluster) -> Result<()> {
    let workload = cluster.workload()?.in_namespace("default");
    let node = workload.list("nodes")?.remove(0);
    kubectl::require(&node, "Ready")?;
    let containers = json!([
        {
            "name": "limits", "image": images::BUSYBOX,
            "command": ["cat", "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/cpu.max"],
            "resources": {"limits": {"memory": "128Mi", "cpu": "500m"}, "requests": {"cpu": "1m"}},
        },
        {"name": "preloaded", "image": images::HAPROXY, "imagePullPolicy": "Never", "args": ["-v"]},
    ]);
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe"},
        "spec": {"nodeName": name(&node), "restartPolicy": "Never", "containers": containers},
    });
    wait::until("the pod to be accepted", POD_SECONDS, || workload.apply(std::slice::from_ref(&pod)))?;
    let status = wait::until("the pod to succeed", POD_SECONDS, || {
        let status = workload.get("pod", "probe")?["status"].take();
        ensure!(status["phase"] == "Succeeded", "it is {status}");
        Ok(status)
    })?;
    ensure!(text(&status["podIP"]).starts_with("10.244."), "its address is {}", status["podIP"]);
    let log = |container| wait::until("its log", 120, || workload.command(&["logs", "probe", container]).text());
    assert_eq!(log("limits")?, "134217728\n50000 100000\n");
    assert!(log("preloaded")?.starts_with("HAProxy version"));
    Ok(())
}
