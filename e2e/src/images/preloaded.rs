//! The images that a node holds from the start, under the names that kubeadm expects.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::scratch::{from_node_root, place};
use super::{Archive, BUSYBOX, Image};
use crate::cmd;
use crate::command::Run;
use crate::tools::{self, KUBERNETES_VERSIONS};

pub const KUBE_PROXY_RUNS: [&str; 3] = ["/usr/sbin/conntrack", "/usr/sbin/nft", IPTABLES];
const IPTABLES: &str = "/usr/sbin/xtables-nft-multi";

/// The name under which this version's kubeadm looks for a component's image.
pub fn expected_name(version: &str, component: &str) -> Result<String> {
    let kubeadm = tools::kubernetes(version, "kubeadm")?;
    let list = cmd!("unshare", "--net", kubeadm, "config", "images", "list", "--kubernetes-version", version).text()?;
    let name = list.lines().find(|name| name.contains(&format!("/{component}:")));
    name.map(String::from).with_context(|| format!("kubeadm {version} expects no image for {component}"))
}

/// An upgrade changes CoreDNS and kube-proxy apart from the nodes, so each node holds them for every version.
pub fn collect(version: &str, work: &Path) -> Result<Archive> {
    let mut archive = Archive::new(work)?;
    let mut add = |names: Vec<String>, program: &Path, path: &str, companions: &[&str]| {
        let root = tempfile::tempdir_in(work)?;
        from_node_root(root.path(), companions)?;
        if companions.contains(&IPTABLES) {
            complete_iptables(root.path())?;
        }
        place(program, root.path(), path)?;
        let image = Image::new(vec![archive.layer(root.path())?]).entrypoint(path).thrifty_with_cores();
        archive.add(&image, &names)
    };
    let every_name = |component| -> Result<Vec<String>> {
        let names: Result<BTreeSet<_>> =
            KUBERNETES_VERSIONS.iter().map(|each| expected_name(each, component)).collect();
        Ok(names?.into_iter().collect())
    };

    // conda-forge's Kubernetes programs need the dynamic loader, which any dynamic program brings along.
    let loader = ["/usr/bin/true"];
    for component in ["kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        let (name, program) = (expected_name(version, component)?, tools::kubernetes(version, component)?);
        add(vec![name], &program, &format!("/usr/local/bin/{component}"), &loader)?;
    }
    for each in KUBERNETES_VERSIONS {
        let (name, program) = (expected_name(each, "kube-proxy")?, tools::kubernetes(each, "kube-proxy")?);
        add(vec![name], &program, "/usr/local/bin/kube-proxy", &KUBE_PROXY_RUNS)?;
    }
    add(every_name("coredns")?, &tools::coredns()?, "/coredns", &[])?;
    add(every_name("pause")?, &tools::pause()?, "/pause", &[])?;
    add_etcd(&mut archive, version, &work.join("etcd"))?;
    add_busybox(&mut archive, &work.join("busybox"))?;
    Ok(archive)
}

/// iptables is one program under many names, and loads its matches and targets at run time.
fn complete_iptables(root: &Path) -> Result<()> {
    for name in ["iptables", "iptables-restore", "iptables-save", "ip6tables", "ip6tables-restore", "ip6tables-save"] {
        symlink(IPTABLES, root.join("usr/sbin").join(name))?;
    }
    // The statistic match, which spreads connections over endpoints, links the maths library.
    let copy = "cp --recursive --dereference --parents /usr/lib/*/xtables /lib/*/libm.so.6 /etc/protocols .";
    tools::in_node_root(root, "sh")?.args(["-c", copy]).run()
}

/// The programs of the etcd image that this version's kubeadm names.
///
/// Kubernetes' `cluster/images/etcd/Makefile` built the images up to 3.5.21-0 and 3.6.4-0, and installs no `etcdutl`.
/// From 3.6.5-0 they are etcd's own, which have it.
pub fn etcd_programs(version: &str) -> Result<Vec<(&'static str, PathBuf)>> {
    let mut programs = vec![("etcd", tools::etcd(version)?), ("etcdctl", tools::etcdctl(version)?)];
    if version != tools::OLD_KUBERNETES {
        programs.push(("etcdutl", tools::etcdutl(version)?));
    }
    Ok(programs)
}

fn add_etcd(archive: &mut Archive, version: &str, root: &Path) -> Result<()> {
    const SERVER: &str = "/usr/local/bin/etcd";
    from_node_root(root, &[])?;
    for (name, program) in etcd_programs(version)? {
        place(&program, root, &format!("/usr/local/bin/{name}"))?;
    }
    let image = Image::new(vec![archive.layer(root)?]).entrypoint(SERVER).thrifty_with_cores();
    archive.add(&image, &[expected_name(version, "etcd")?])
}

fn add_busybox(archive: &mut Archive, root: &Path) -> Result<()> {
    from_node_root(root, &[])?;
    place(&tools::node_root()?.join("usr/bin/busybox"), root, "/bin/busybox")?;
    for applet in cmd!(root.join("bin/busybox"), "--list").text()?.lines().filter(|applet| *applet != "busybox") {
        symlink("busybox", root.join("bin").join(applet))?;
    }
    fs::create_dir(root.join("etc"))?;
    let image = Image::new(vec![archive.layer(root)?]).with("Cmd", serde_json::json!(["sh"]));
    archive.add(&image, &[BUSYBOX])
}
