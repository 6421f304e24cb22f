//! Packages from the distribution.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure as require};

use super::on_path;
use crate::command::Run;
use crate::{cache, cmd, netns, progress, user};

/// A package, what shows that it is installed, and what the lab wants it for.
#[derive(Clone, Copy)]
pub struct Package {
    name: &'static str,
    /// Programs on the PATH or absolute paths; any one will do.
    evidence: &'static [&'static str],
    reason: &'static str,
}

const fn package(name: &'static str, evidence: &'static [&'static str], reason: &'static str) -> Package {
    Package { name, evidence, reason }
}

pub const IPROUTE: Package = package("iproute2", &["ip"], "network namespaces");
pub const IPTABLES: Package = package("iptables", &["iptables"], "container networks");
pub const SLIRP: Package = package("slirp4netns", &["slirp4netns"], "a way out of the lab");
pub const PYTHON: Package = package("python3-venv", &["/usr/share/doc/python3-venv"], "clouds' own clients");
pub const TINYPROXY: Package = package("tinyproxy-bin", &["tinyproxy"], "testing with a proxy");
pub const AGE: Package = package("age", &["age-keygen"], "opening encrypted snapshots");
pub const LUACHECK: Package = package("lua-check", &["luacheck"], "linting the health checks for Argo CD");
pub const SHELLCHECK: Package = package("shellcheck", &["shellcheck"], "linting shell scripts");
pub const CERTIFICATES: Package =
    package("ca-certificates", &["/etc/ssl/certs/ca-certificates.crt"], "verifying downloads and cloud APIs");
pub const DOWNLOADS: &[Package] = &[package("curl", &["curl"], "downloading micromamba"), CERTIFICATES];
pub const WORKSPACE: &[Package] = &[
    package("protobuf-compiler", &["protoc"], "compiling the etcd client"),
    package(
        "libprotobuf-dev",
        &["/usr/include/google/protobuf/descriptor.proto", "/usr/local/include/google/protobuf/descriptor.proto"],
        "protoc's standard definitions",
    ),
];
pub const PODMAN: &[Package] = &[
    package("podman", &["podman"], "running nodes"),
    package("runc", &["runc"], "Podman's runtime"),
    package("netavark", &["/usr/lib/podman/netavark", "/usr/libexec/podman/netavark"], "Podman's networks"),
    // On Debian 13 netavark uses it by default, and only recommends it.
    package("nftables", &["nft"], "the firewall of Podman's networks"),
    IPTABLES,
    IPROUTE,
];
pub const CROSS_TO_AMD64: &[Package] = &[
    package("gcc-x86-64-linux-gnu", &["x86_64-linux-gnu-gcc"], "building for amd64"),
    package("libc6-dev-amd64-cross", &["/usr/x86_64-linux-gnu/lib/libc.a"], "building for amd64"),
];
pub const CROSS_TO_ARM64: &[Package] = &[
    package("gcc-aarch64-linux-gnu", &["aarch64-linux-gnu-gcc"], "building for arm64"),
    package("libc6-dev-arm64-cross", &["/usr/aarch64-linux-gnu/lib/libc.a"], "building for arm64"),
];
pub const QEMU_USER: Package =
    package("qemu-user-static", &["qemu-aarch64-static"], "running other processors' programs");
pub const VIRTUAL_MACHINE: &[Package] = &[
    package("qemu-system-x86", &["qemu-system-x86_64"], "emulating another host"),
    package("e2fsprogs", &["mke2fs"], "making its disk"),
];
pub const REPOSITORY: &[Package] = &[
    package("apt-utils", &["apt-ftparchive"], "indexing packages for nodes"),
    package("gpg", &["gpg"], "signing that index"),
    package("gpg-agent", &["gpg-agent"], "signing that index"),
];
pub const NODE_ROOT: &[Package] = &[
    package("mmdebstrap", &["mmdebstrap"], "building the nodes' Debian system"),
    package("debian-archive-keyring", &["/usr/share/keyrings/debian-archive-keyring.gpg"], "verifying Debian"),
];

impl Package {
    fn is_installed(&self) -> bool {
        self.evidence
            .iter()
            .any(|item| if item.starts_with('/') { Path::new(item).exists() } else { on_path(item).is_some() })
    }
}

/// Installs whichever of `packages` the machine lacks.
pub fn ensure(packages: &[Package]) -> Result<()> {
    let missing: Vec<_> = packages.iter().filter(|package| !package.is_installed()).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let listing: Vec<_> = missing.iter().map(|package| format!("{} ({})", package.name, package.reason)).collect();
    let listing = listing.join(", ");
    require!(on_path("apt-get").is_some(), "this machine has no apt-get; install {listing} and try again");
    progress!("Installing system packages, which takes root: {listing}");
    netns::on_host(|| {
        update();
        let mut install = apt_get("install");
        install.args(["--yes", "--no-install-recommends"]).args(missing.iter().map(|package| package.name)).run()
    })
}

/// The folder of a server's programs. Installing it would start it on the machine. The distribution may have
/// split off some of the `parts` as packages of their own.
pub fn unpacked(server: &str, parts: &[&str]) -> Result<PathBuf> {
    let folder = cache::entry(&format!("{server}-unpacked"), &format!("the distribution's {server}"), |folder| {
        let is_listed = |part: &&&str| cmd!("apt-cache", "show", part).text().is_ok_and(|entry| !entry.is_empty());
        netns::on_host(|| {
            update();
            cmd!("apt-get", "-qq", "download", server).args(parts.iter().filter(is_listed)).current_dir(folder).run()
        })?;
        cache::files(folder)?.iter().try_for_each(|package| cmd!("dpkg-deb", "--extract", package, folder).run())
    })?;
    Ok(folder.join("usr/bin"))
}

/// One broken source, or another apt at work, fails the update but seldom what follows.
fn update() {
    if let Err(error) = apt_get("update").run() {
        progress!("Going on with the package lists as they are: {error}");
    }
}

fn apt_get(action: &str) -> Command {
    let mut apt = user::as_root("env");
    apt.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=600", action]);
    apt
}
