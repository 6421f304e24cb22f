//! The lab's container images, made without a registry. They live in one store that every lab reads.

mod archive;
mod idle;
mod node;
mod preloaded;
mod programs;
mod scratch;

use std::path::Path;

use anyhow::Result;

pub use self::archive::{Archive, Image};
pub use self::programs::Programs;
pub use self::scratch::{empty_root, libraries, place};
use crate::command::Run;
use crate::podman::Podman;
use crate::{cache, progress, tools};

/// The load balancer's image.
pub const HAPROXY: &str = "localhost/capstan-haproxy:latest";
/// BusyBox, which every node holds for tests to run as pods.
pub const BUSYBOX: &str = "localhost/busybox:lab";

/// Raise this when a change to the code in this module alters what it builds.
const REVISION: u32 = 1;
const RECIPE_LABEL: &str = "capstan.cluster.x-k8s.io/recipe";

/// Builds the node image for a Kubernetes version unless it is current, and returns its name.
pub fn node(version: &str) -> Result<String> {
    node_of(&Programs::of_the_lab(version)?)
}

pub fn node_of(programs: &Programs) -> Result<String> {
    // A tag cannot hold the + of a version's build.
    let name = format!("localhost/capstan-node:{}", programs.version.replace('+', "_"));
    ensure(&name, &node::inputs(programs)?, |work, archive| node::build(programs, work, archive))?;
    Ok(name)
}

/// Builds a version's kube-proxy and CoreDNS as images of their own, for nodes of another version to preload.
pub fn add_ons(programs: &Programs) -> Result<Vec<String>> {
    let inputs = format!("{:?} {}", tools::node_root()?, programs.identity()?);
    let mut names = Vec::new();
    for add_on in preloaded::add_ons(programs)? {
        ensure(&add_on.name, &inputs, |work, archive| add_on.image(work, archive))?;
        names.push(add_on.name);
    }
    Ok(names)
}

/// The name under which this version's kubeadm looks for a component's image.
pub fn expected_name(version: &str, component: &str) -> Result<String> {
    Programs::of_the_lab(version)?.image_name(component)
}

/// Builds an image that passes for a booted node and runs nothing, unless it is current.
pub fn idle_node() -> Result<&'static str> {
    ensure(idle::NAME, &format!("{:?} {}", tools::node_root()?, idle::INIT), idle::build)?;
    Ok(idle::NAME)
}

/// Builds the load balancer's image unless it is current.
pub fn haproxy() -> Result<&'static str> {
    ensure(HAPROXY, &format!("{:?}", tools::node_root()?), |work, archive| {
        let root = work.join("haproxy");
        scratch::from_node_root(&root, &["/usr/sbin/haproxy", "/usr/bin/socat"])?;
        Ok(Image::new(vec![archive.layer(&root)?]).entrypoint("haproxy"))
    })?;
    Ok(HAPROXY)
}

/// Writes an image of the shared store to a file that `podman load` reads.
pub fn save(name: &str, file: &Path) -> Result<()> {
    cache::remove(file)?;
    Podman::image_store()?.command().args(["save", "--quiet", "--output"]).arg(file).arg(name).run()
}

/// Copies an image of the shared store into another store, which `folder` is or becomes.
pub fn copy_to_store(name: &str, folder: &Path) -> Result<()> {
    let destination = format!("containers-storage:[overlay@{}+/run/copy]{name}", folder.display());
    Podman::image_store()?.command().args(["push", "--quiet", name, &destination]).run()
}

/// A folder for large files, on the cache's disk so that programs can be linked into it.
pub fn work_folder() -> Result<tempfile::TempDir> {
    Ok(tempfile::Builder::new().prefix("work-").tempdir_in(cache::root()?)?)
}

/// Tells a cached image from one that other `inputs`, or older code, made.
pub fn recipe(inputs: &str) -> String {
    cache::short_digest(&format!("{REVISION} {inputs}"))
}

fn ensure(name: &str, inputs: &str, build: impl FnOnce(&Path, &mut Archive) -> Result<Image>) -> Result<()> {
    let recipe = recipe(inputs);
    let _lock = cache::lock(&cache::root()?.join(format!("images/{}.lock", cache::short_digest(name))), name)?;
    let store = Podman::image_store()?;
    let existing = store.command().args(["image", "inspect", name]).json().unwrap_or_default();
    if existing[0]["Labels"][RECIPE_LABEL] == recipe {
        return Ok(());
    }
    progress!("Building the image {name}");
    let work = work_folder()?;
    let mut archive = Archive::new(work.path())?;
    let image = build(work.path(), &mut archive)?;
    archive.add(&image.label(RECIPE_LABEL, &recipe), &[name])?;
    let file = work.path().join("image.tar");
    archive.write(&file)?;
    store.command().args(["load", "--quiet", "--input"]).arg(file).run()
}
