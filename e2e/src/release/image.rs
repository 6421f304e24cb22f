//! A provider's image: its program and a CA bundle.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Provider, Sources};
use crate::command::Run;
use crate::podman::Podman;
use crate::tools::{Architecture, apt};
use crate::{cache, cmd, images, user};

const CA_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";

/// The builds of one program.
pub enum Builds {
    /// For this machine alone. The image gets the libraries that it links.
    Development(PathBuf),
    Static(Vec<(Architecture, PathBuf)>),
}

pub fn write(provider: Provider, sources: &Sources, builds: &Builds, release: &Path) -> Result<()> {
    apt::ensure(&[apt::CERTIFICATES])?;
    let name = sources.stamp.image(provider);
    let archive = provider.image_archive(release);
    let store = Podman::image_store()?;
    let _lock = cache::lock(&cache::root()?.join("images/release.lock"), "a provider's image")?;
    match builds {
        Builds::Development(program) => {
            let ldd = cmd!("ldd", program).text()?;
            let libraries = Vec::from_iter(images::libraries(&ldd));
            build(provider, sources, program, &libraries, &["--tag", &name])?;
            images::save(&name, &archive)?;
            store.command().args(["rmi", &name]).run()?;
        }
        Builds::Static(programs) => {
            // With a name of its own, a list that an interrupted run left is never added to.
            let list = format!("localhost/list-{}", std::process::id());
            let mut ids = Vec::new();
            for (architecture, program) in programs {
                let options = ["--arch", architecture.name(), "--manifest", &list];
                ids.push(build(provider, sources, program, &[], &options)?);
            }
            cache::remove(&archive)?;
            let destination = format!("oci-archive:{}:{name}", archive.display());
            store.command().args(["manifest", "push", "--quiet", "--all", &list, &destination]).run()?;
            store.command().args(["manifest", "rm", &list]).run()?;
            store.command().arg("rmi").args(ids).run()?;
        }
    }
    user::give_to_owner(&archive)
}

/// Returns the image's ID.
fn build(
    provider: Provider,
    sources: &Sources,
    program: &Path,
    libraries: &[&str],
    options: &[&str],
) -> Result<String> {
    let context = images::work_folder()?;
    let root = context.path().join("rootfs");
    images::place(program, context.path(), &provider.name())?;
    for file in libraries.iter().chain([&CA_BUNDLE]) {
        images::place(Path::new(file), &root, file)?;
    }
    // Cluster API's Tiltfile starts every provider by this name.
    symlink(format!("usr/bin/{}", provider.name()), root.join("manager"))?;

    let mut build = Podman::image_store()?.command();
    build.args(["build", "--quiet", "--layers=false", "--pull=never"]).args(options);
    build.arg("--file").arg(sources.deploy(provider).join("Containerfile")).arg(context.path());
    Ok(build.text()?.lines().last().unwrap_or_default().to_owned())
}
