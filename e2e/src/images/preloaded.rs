//! The images that a node holds from the start, under the names that kubeadm expects.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::programs::{CONTROL_PLANE, Programs};
use super::scratch::{from_node_root, place};
use super::{Archive, BUSYBOX, Image};
use crate::command::Run;
use crate::{cmd, tools};

pub const KUBE_PROXY_RUNS: [&str; 3] = ["/usr/sbin/conntrack", "/usr/sbin/nft", IPTABLES];
const IPTABLES: &str = "/usr/sbin/xtables-nft-multi";
/// conda-forge's Kubernetes programs need the dynamic loader, which any dynamic program brings along.
const LOADER: [&str; 1] = ["/usr/bin/true"];

/// An image of one program.
pub struct Component {
    pub name: String,
    program: PathBuf,
    /// Where the program goes.
    path: String,
    /// Programs of the nodes' system that go with it.
    companions: &'static [&'static str],
}

impl Component {
    fn kubernetes(programs: &Programs, component: &str, companions: &'static [&str]) -> Result<Self> {
        let name = programs.image_name(component)?;
        let path = format!("/usr/local/bin/{component}");
        Ok(Self { name, program: programs.kubernetes(component)?, path, companions })
    }

    fn alone(programs: &Programs, component: &str, program: PathBuf) -> Result<Self> {
        Ok(Self { name: programs.image_name(component)?, program, path: format!("/{component}"), companions: &[] })
    }

    pub fn image(&self, work: &Path, archive: &mut Archive) -> Result<Image> {
        let root = tempfile::tempdir_in(work)?;
        from_node_root(root.path(), self.companions)?;
        if self.companions.contains(&IPTABLES) {
            complete_iptables(root.path())?;
        }
        place(&self.program, root.path(), &self.path)?;
        Ok(Image::new(vec![archive.layer(root.path())?]).entrypoint(&self.path).thrifty_with_cores())
    }
}

pub fn add_ons(programs: &Programs) -> Result<[Component; 2]> {
    let kube_proxy = Component::kubernetes(programs, "kube-proxy", &KUBE_PROXY_RUNS)?;
    Ok([kube_proxy, Component::alone(programs, "coredns", programs.coredns()?)?])
}

pub fn collect(programs: &Programs, work: &Path) -> Result<Archive> {
    let mut components = vec![Component::alone(programs, "pause", tools::pause()?)?];
    for component in CONTROL_PLANE {
        components.push(Component::kubernetes(programs, component, &LOADER)?);
    }
    components.extend(add_ons(programs)?);
    if let Some(neighbour) = programs.neighbour()? {
        components.extend(add_ons(&neighbour)?);
    }

    let mut archive = Archive::new(work)?;
    // A program that has two names is stored once.
    components.sort_by(|a, b| a.program.cmp(&b.program));
    for same in components.chunk_by(|a, b| a.program == b.program) {
        let image = same[0].image(work, &mut archive)?;
        archive.add(&image, &Vec::from_iter(same.iter().map(|component| &component.name)))?;
    }
    add_etcd(&mut archive, programs, &work.join("etcd"))?;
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

fn add_etcd(archive: &mut Archive, programs: &Programs, root: &Path) -> Result<()> {
    const SERVER: &str = "/usr/local/bin/etcd";
    from_node_root(root, &[])?;
    for (name, program) in programs.etcd()? {
        place(&program, root, &format!("/usr/local/bin/{name}"))?;
    }
    let image = Image::new(vec![archive.layer(root)?]).entrypoint(SERVER).thrifty_with_cores();
    archive.add(&image, &[programs.image_name("etcd")?])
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
