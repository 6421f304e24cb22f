//! Debian systems, above all the one that node images start from.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::apt;
use crate::command::Run;
use crate::{cache, cmd, netns};

const SUITE: &str = "trixie";
const PACKAGES: &str = "busybox-static,ca-certificates,cloud-init,conntrack,containerd,containernetworking-plugins,\
    curl,dbus,ethtool,haproxy,iproute2,iptables,kmod,mount,nftables,procps,runc,socat,sudo,systemd,systemd-sysv,util-linux";

/// A root file system with systemd, cloud-init and containerd. Treat it as read-only.
pub fn node_root() -> Result<PathBuf> {
    debian_root("the nodes", PACKAGES)
}

/// A root file system with these packages, separated by commas. Treat it as read-only.
pub fn debian_root(purpose: &str, packages: &str) -> Result<PathBuf> {
    let name = format!("debian-{SUITE}-{}", cache::short_digest(packages));
    let folder = cache::entry(&name, &format!("Debian {SUITE} for {purpose}"), |folder| {
        let mut bootstrap = mmdebstrap("minbase", packages)?;
        bootstrap
            .args(["doc", "info", "locale", "man"].map(|part| format!("--dpkgopt=path-exclude=/usr/share/{part}/*")));
        netns::on_host(|| bootstrap.arg(SUITE).arg(folder.join("root")).run())
    })?;
    Ok(folder.join("root"))
}

/// A folder with the `.deb` files of these packages, and of all that they need.
pub fn debian_packages(packages: &str) -> Result<PathBuf> {
    let name = format!("debian-{SUITE}-packages-{}", cache::short_digest(packages));
    cache::entry(&name, &format!("Debian's packages of {packages}"), |folder| {
        let mut download = mmdebstrap("extract", packages)?;
        download.current_dir(folder).arg("--extract-hook=sync-out /var/cache/apt/archives .");
        netns::on_host(|| download.args([SUITE, "/dev/null"]).run())
    })
}

fn mmdebstrap(variant: &str, packages: &str) -> Result<Command> {
    apt::ensure(apt::NODE_ROOT)?;
    // In a mount namespace of its own, an interrupted run cannot leave /dev or /proc mounted in the cache.
    Ok(cmd!("unshare", "--mount", "mmdebstrap", format!("--variant={variant}"), format!("--include={packages}")))
}

/// Runs a program of the nodes' system, such as `cloud-init` or `python3` with its Jinja2 and PyYAML.
///
/// It has no network and a read-only root. `shared` is its working directory, writable and seen as `/tmp`.
pub fn in_node_root(shared: &Path, program: &str) -> Result<Command> {
    const ENTER: &str = r#"root=$1 shared=$2; shift 2
        mount --bind -o ro "$root" "$root"
        mount --bind "$shared" "$root/tmp"
        mount -t tmpfs tmpfs "$root/run"
        mount -t proc proc "$root/proc"
        mount --bind /dev/null "$root/dev/null"
        exec chroot "$root" env -i -C /tmp PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 HOME=/tmp "$@""#;
    Ok(cmd!("unshare", "--mount", "--net", "sh", "-ec", ENTER, "sh", node_root()?, shared, program))
}
