//! The node image: Debian with systemd, cloud-init and containerd, and a layer with one Kubernetes version.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use super::programs::{ON_THE_NODE, Programs};
use super::scratch::place;
use super::{Archive, Image, preloaded};
use crate::command::Run;
use crate::{cache, cmd, tools};

const ENABLED_UNITS: [&str; 2] = ["prepare-node.service", "kubelet.service"];

/// Units that would act on the host's kernel, reach for the network or only slow a boot.
const MASKED_UNITS: [&str; 19] = [
    "apt-daily-upgrade.timer",
    "apt-daily.timer",
    "console-getty.service",
    "dpkg-db-backup.timer",
    "e2scrub_all.timer",
    "e2scrub_reap.service",
    "fstrim.timer",
    "getty.target",
    "haproxy.service",
    "ldconfig.service",
    "nftables.service",
    "systemd-binfmt.service",
    "systemd-firstboot.service",
    "systemd-logind.service",
    "systemd-modules-load.service",
    "systemd-networkd-wait-online.service",
    "systemd-networkd.service",
    "systemd-pstore.service",
    "systemd-sysctl.service",
];

fn sources() -> PathBuf {
    tools::repository().join("e2e/node")
}

/// Text that changes whenever the image should. A tool's path holds its version or digest.
pub fn inputs(programs: &Programs) -> Result<String> {
    let shared = [tools::node_root()?, tools::pause()?];
    let sources = cache::fingerprint(&sources())?;
    Ok(format!("{} {shared:?} {:?} {sources}", programs.identity()?, preloaded::KUBE_PROXY_RUNS))
}

pub fn build(programs: &Programs, work: &Path, archive: &mut Archive) -> Result<Image> {
    let root = work.join("node");
    cmd!("cp", "--recursive", sources().join("root"), root).run()?;
    // A checkout's modes follow its owner's umask.
    cmd!("chmod", "-R", "u=rwX,go=rX", root).run()?;
    for program in ON_THE_NODE {
        place(&programs.kubernetes(program)?, &root, &format!("/usr/bin/{program}"))?;
    }
    let containerd = root.join("etc/containerd/config.toml");
    let pause = programs.image_name("pause")?;
    fs::write(&containerd, fs::read_to_string(&containerd)?.replace("@PAUSE_IMAGE@", &pause))?;
    configure_systemd(&root)?;
    seed_cni_plugins(&root)?;
    for folder in ["etc/cni/net.d", "etc/kubernetes/manifests", "var/lib/cloud/seed/nocloud"] {
        fs::create_dir_all(root.join(folder))?;
    }
    seed_containerd(programs, work, &root)?;

    let layers = vec![archive.layer(&tools::node_root()?)?, archive.layer(&root)?];
    Ok(Image::new(layers).with("Cmd", json!(["/sbin/init"])).with("StopSignal", json!("SIGRTMIN+3")))
}

fn configure_systemd(root: &Path) -> Result<()> {
    let units = root.join("etc/systemd/system");
    fs::create_dir_all(units.join("multi-user.target.wants"))?;
    for unit in ENABLED_UNITS {
        symlink(format!("../{unit}"), units.join("multi-user.target.wants").join(unit))?;
    }
    for unit in MASKED_UNITS {
        symlink("/dev/null", units.join(unit))?;
    }
    // Empty, so that each node makes an ID of its own.
    Ok(fs::write(root.join("etc/machine-id"), "")?)
}

/// Where a CNI's installer puts its own. It may overwrite these from inside a pod, so they cannot be links.
fn seed_cni_plugins(root: &Path) -> Result<()> {
    for plugin in fs::read_dir(tools::node_root()?.join("usr/lib/cni"))? {
        let plugin = plugin?;
        place(&plugin.path(), root, &format!("/opt/cni/bin/{}", plugin.file_name().display()))?;
    }
    Ok(())
}

/// Imports the preloaded images once, here, and leaves state that `prepare-node` copies in at boot.
fn seed_containerd(programs: &Programs, work: &Path, root: &Path) -> Result<()> {
    let images = preloaded::collect(programs, work)?;
    let layers = images.layers().to_vec();
    images.write(&work.join("images.tar"))?;
    fs::copy(sources().join("import-images"), work.join("import-images"))?;
    tools::in_node_root(work, "sh")?.arg("import-images").args(layers).run()?;

    let (state, snapshots) = ("usr/share/capstan/containerd", "usr/share/capstan/snapshots");
    fs::create_dir_all(root.join(snapshots))?;
    fs::rename(work.join("containerd"), root.join(state))?;
    for snapshot in fs::read_dir(root.join(state).join("io.containerd.snapshotter.v1.overlayfs/snapshots"))? {
        let snapshot = snapshot?;
        let (files, moved) = (snapshot.path().join("fs"), Path::new(snapshots).join(snapshot.file_name()));
        fs::rename(&files, root.join(&moved))?;
        symlink(Path::new("/").join(moved), files)?;
    }
    Ok(())
}
