//! Apt repositories inside the lab: some of Debian's own packages, and Kubernetes' as the lab builds them.

use std::fs;
use std::path::Path;
use std::process::Child;

use anyhow::Result;
use capstan_lab::command::Run;
use capstan_lab::lab::Lab;
use capstan_lab::proxy::ADDRESS;
use capstan_lab::tools::{self, Architecture, apt};
use capstan_lab::{cache, cmd, images};
use tempfile::TempDir;

const PORT: u16 = 8380;
/// As in Kubernetes' own packages, the kubelet's unit is bare and kubeadm's package adds the flags.
const KUBELET_UNIT: &str =
    "[Service]\nExecStart=/usr/bin/kubelet\nRestart=always\nRestartSec=10\n[Install]\nWantedBy=multi-user.target\n";
const KUBEADM_DROP_IN: &str = "[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=
ExecStart=/usr/bin/kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
    --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS
";

pub struct Repositories {
    server: Child,
    _folder: TempDir,
}

pub fn url(repository: &str) -> String {
    format!("http://{ADDRESS}:{PORT}/{repository}")
}

impl Repositories {
    /// `debian` is not signed. `kubernetes` is, and has this version and a later one with no programs.
    pub fn serve(lab: &Lab, version: &str, from_debian: &str) -> Result<Self> {
        apt::ensure(apt::REPOSITORY)?;
        let folder = images::work_folder()?;
        let debian = folder.path().join("debian");
        cmd!("cp", "--recursive", "--link", tools::debian_packages(from_debian)?, debian).run()?;
        index(&debian)?;

        let series = version.rsplit_once('.').map_or(version, |(series, _)| series);
        let kubernetes = folder.path().join(format!("kubernetes/{series}/deb"));
        fs::create_dir_all(&kubernetes)?;
        build_kubernetes(&kubernetes, version)?;
        for name in ["kubeadm", "kubectl", "kubelet"] {
            build(&kubernetes, name, &format!("{series}.99"), "", |_| Ok(()))?;
        }
        index(&kubernetes)?;
        sign(&kubernetes)?;

        let mut server = lab.command(tools::node_root()?.join("usr/bin/busybox"));
        server.args(["httpd", "-f", "-p", &format!("{ADDRESS}:{PORT}"), "-h"]).arg(folder.path());
        Ok(Self { server: server.spawn()?, _folder: folder })
    }
}

impl Drop for Repositories {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}

fn build_kubernetes(repository: &Path, version: &str) -> Result<()> {
    for (name, depends, unit) in [
        ("kubectl", "", None),
        ("kubelet", "iptables, kubernetes-cni", Some(("kubelet.service", KUBELET_UNIT))),
        ("kubeadm", "", Some(("kubelet.service.d/10-kubeadm.conf", KUBEADM_DROP_IN))),
    ] {
        build(repository, name, version, depends, |root| {
            if let Some((path, content)) = unit {
                write(&root.join("usr/lib/systemd/system").join(path), content)?;
            }
            images::place(&tools::kubernetes(version, name)?, root, &format!("/usr/bin/{name}"))
        })?;
    }
    build(repository, "kubernetes-cni", "v1.0.0", "", |root| {
        for plugin in ["host-local", "loopback", "portmap", "ptp"] {
            let program = tools::node_root()?.join("usr/lib/cni").join(plugin);
            images::place(&program, root, &format!("/opt/cni/bin/{plugin}"))?;
        }
        Ok(())
    })
}

fn build(
    repository: &Path,
    name: &str,
    version: &str,
    depends: &str,
    fill: impl Fn(&Path) -> Result<()>,
) -> Result<()> {
    let work = images::work_folder()?;
    let root = work.path().join("root");
    let fields = [
        format!("Package: {name}"),
        format!("Version: {}-1.1", version.trim_start_matches('v')),
        format!("Architecture: {}", Architecture::of_this_machine()?.name()),
        format!("Depends: {depends}"),
        "Maintainer: Capstan's lab".into(),
        format!("Description: {name}\n"),
    ];
    write(&root.join("DEBIAN/control"), &fields.join("\n"))?;
    fill(&root)?;
    cmd!("dpkg-deb", "--build", "-Znone", root, repository).run()
}

fn write(file: &Path, content: &str) -> Result<()> {
    fs::create_dir_all(file.parent().unwrap_or(file))?;
    Ok(fs::write(file, content)?)
}

fn index(repository: &Path) -> Result<()> {
    // The server would decode what apt encodes in the name of a package with an epoch.
    for file in cache::files(repository)? {
        fs::rename(
            &file,
            file.with_file_name(file.file_name().unwrap_or_default().to_string_lossy().replace('%', "")),
        )?;
    }
    for (action, file) in [("packages", "Packages"), ("release", "Release")] {
        let content = cmd!("apt-ftparchive", action, ".").current_dir(repository).text()?;
        fs::write(repository.join(file), content)?;
    }
    Ok(())
}

fn sign(repository: &Path) -> Result<()> {
    let home = tempfile::tempdir()?;
    let gpg = |arguments: &[&str]| {
        cmd!("gpg", "--batch", "--passphrase=", "--homedir", home.path()).args(arguments).current_dir(repository).run()
    };
    gpg(&["--quick-generate-key", "Capstan's lab", "ed25519", "sign", "1d"])?;
    gpg(&["--output=InRelease", "--clearsign", "Release"])?;
    gpg(&["--output=Release.key", "--armor", "--export"])?;
    cmd!("gpgconf", "--homedir", home.path(), "--kill", "gpg-agent").run()
}
