//! The flavor that installs Kubernetes at boot. Its commands run on Debian here, and were written for Ubuntu.

use anyhow::{Context, Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::kubectl::text;
use capstan_lab::lab::Lab;
use capstan_lab::scenario::{Cluster, Shape};
use capstan_lab::{images, shipped, tools};
use capstan_simulators::{hetzner, scenario};
use serde_json::json;

use super::SECONDS;
use super::containerd::{CONFIG, CONFIG_KINDS, IN_A_CONTAINER};
use super::packages::{self, Repositories};

const UPSTREAMS_PACKAGES: &str = "https://pkgs.k8s.io/core:/stable:";
const FROM_DEBIAN: &str = "conntrack,containerd,nftables";

#[test]
#[ignore = "needs the lab"]
fn hetzner_needs_no_image() -> Result<()> {
    let shape = Shape::new(1, 1);
    let _repositories = Repositories::serve(&Lab::current()?, shape.version, FROM_DEBIAN)?;
    scenario::run("nodes-hetzner-ubuntu", hetzner::CLOUD, "hetzner-ubuntu", shape, |cluster, account| {
        use_the_labs_packages(cluster)?;
        boot_as_a_stock_system(cluster)?;
        cluster.apply()?;
        cluster.wait_for(shape, SECONDS)?;
        for node in cluster.workload()?.list("nodes")? {
            let run = |script| {
                account.data_plane()?.exec(text(&node["spec"]["providerID"])).args(["sh", "-c", script]).text()
            };
            assert_eq!(run("apt-mark showhold")?, "kubeadm\nkubectl\nkubelet\n");
            assert_eq!(run("systemctl is-enabled containerd kubelet")?, "enabled\nenabled\n");
            ensure!(run("systemctl list-units --type=scope")?.contains("cri-containerd-"), "systemd runs no pod");
        }
        cluster.require_pod_network()
    })
}

fn use_the_labs_packages(cluster: &mut Cluster) -> Result<()> {
    let manifest = json!(cluster.objects).to_string();
    assert_eq!(manifest.matches(UPSTREAMS_PACKAGES).count(), CONFIG_KINDS.len());
    cluster.objects = serde_json::from_str(&manifest.replace(UPSTREAMS_PACKAGES, &packages::url("kubernetes")))?;
    Ok(())
}

/// Takes from the node image all that a stock system lacks, but for the images that a real one would pull.
fn boot_as_a_stock_system(cluster: &mut Cluster) -> Result<()> {
    let commands = json!([
        format!("dpkg --purge runc containernetworking-plugins {}", FROM_DEBIAN.replace(',', " ")),
        "rm -r /opt/cni /usr/bin/kube* /etc/systemd/system/kubelet.service /etc/systemd/system/*/kubelet.service",
        format!("echo 'deb [trusted=yes] {} /' >/etc/apt/sources.list", packages::url("debian")),
    ]);
    let pause = images::expected_name(tools::NEW_KUBERNETES, "pause")?;
    let runtime = format!("[plugins.\"io.containerd.grpc.v1.cri\"]\nsandbox_image = {pause:?}\n{IN_A_CONTAINER}\n");
    for kind in CONFIG_KINDS {
        let spec = shipped::config_spec(cluster.object(kind)?).with_context(|| format!("the {kind} has no spec"))?;
        spec["bootCommands"] = commands.clone();
        spec["capstan"]["kubeletConfiguration"] = json!({"failSwapOn": false, "imageGCHighThresholdPercent": 100});
        let mut files = spec["files"].as_array_mut().into_iter().flatten();
        let config = files.find(|file| file["path"] == CONFIG).context("the flavor does not configure containerd")?;
        config["content"] = text(&config["content"]).replacen('\n', &format!("\n{runtime}"), 1).into();
    }
    Ok(())
}
