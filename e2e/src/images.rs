//! The lab's container images, made without a registry. They live in one store that every lab reads.

mod archive;
mod idle;
mod node;
mod preloaded;
mod scratch;

use std::path::Path;

use anyhow::Result;

pub use self::archive::{Archive, Image};
pub use self::preloaded::expected_name;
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
    let version = tools::kubernetes_version(version)?;
    let name = format!("localhost/capstan-node:{version}");
    ensure(&name, &node::inputs(version)?, |work, archive| node::build(version, work, archive))?;
    Ok(name)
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
