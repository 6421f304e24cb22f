//! The management cluster: one kubeadm node in Podman.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use super::Lab;
use crate::command::{Run, tail};
use crate::{podman, tools, wait};

/// The name of its container and its Node.
pub const NODE: &str = "management";
/// Where on the node the API server records the operators' writes.
pub const AUDIT_LOG: &str = "/etc/kubernetes/audit/log";
pub const SUBNET: &str = "10.87.0.0/24";
const ADDRESS: &str = "10.87.0.2";

pub fn start(lab: &Lab, image: &str) -> Result<()> {
    // Podman keeps the addresses in use for the whole machine, by network name.
    let network = format!("management-{}", lab.name);
    let mut create = lab.podman.command();
    create.args(["network", "create", "--disable-dns", "--subnet", SUBNET]);
    // Podman 6 isolates a network by default, which would cut the operators off from their clusters.
    create.args(["--opt=isolate=false", &network]).run()?;
    let mut run = lab.podman.command();
    run.args(["run", "--detach", "--name", NODE, "--hostname", NODE]).args(podman::node_options()?);
    run.args(["--network", &network, "--ip", ADDRESS]);
    // With one node's share of the processors, the controllers lose their leases while many nodes boot.
    run.arg("--cpu-shares=6144");
    run.arg(image).args(podman::init_command()).arg("cloud-init=disabled").run()?;

    // On cgroup v2, a process that enters before systemd has divided the cgroup keeps it from enabling controllers.
    wait::until("the management node to boot", 120, || {
        let console = lab.podman.command().args(["logs", NODE]).text()?;
        ensure!(console.contains("Multi-User System"), "its console ends with {}", tail(&console, 5));
        Ok(())
    })?;

    let config = include_str!("../../management/kubeadm.yaml");
    let config = config.replace("@ADDRESS@", ADDRESS).replace("@VERSION@", tools::NEW_KUBERNETES);
    for (path, content) in [
        ("/etc/kubernetes/kubeadm.yaml", config.as_str()),
        ("/etc/kubernetes/audit/policy.yaml", include_str!("../../management/audit-policy.yaml")),
        ("/etc/cni/net.d/pods.conflist", include_str!("../../management/pods.conflist")),
    ] {
        lab.podman.exec(NODE).args(["install", "-D", "--mode=600", "/dev/stdin", path]).feed(content.as_bytes())?;
    }
    lab.podman.exec(NODE).args(["kubeadm", "init", "--config=/etc/kubernetes/kubeadm.yaml"]).run()?;
    let kubeconfig = lab.podman.exec(NODE).args(["cat", "/etc/kubernetes/admin.conf"]).text()?;
    Ok(fs::write(lab.kubeconfig(), kubeconfig)?)
}

/// Makes the images of an archive available to pods.
pub fn load_images(lab: &Lab, archive: &Path) -> Result<()> {
    let mut import = lab.podman.exec(NODE);
    import.args(["ctr", "--namespace=k8s.io", "images", "import", "-"]).feed(&fs::read(archive)?).map(drop)
}
