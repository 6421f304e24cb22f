//! A provider's image: its program, the libraries that it links and a CA bundle.

use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Result;

use super::{Provider, Sources};
use crate::command::Run;
use crate::podman::Podman;
use crate::tools::apt;
use crate::{cache, cmd, images, user};

pub fn write(provider: Provider, sources: &Sources, program: &Path, release: &Path) -> Result<()> {
    apt::ensure(&[apt::CERTIFICATES])?;
    let context = images::work_folder()?;
    let root = context.path().join("rootfs");
    images::place(program, context.path(), &provider.name())?;
    let libraries = cmd!("ldd", program).text()?;
    for file in images::libraries(&libraries).chain(["/etc/ssl/certs/ca-certificates.crt"]) {
        images::place(Path::new(file), &root, file)?;
    }
    // Cluster API's Tiltfile starts every provider by this name.
    symlink(format!("usr/bin/{}", provider.name()), root.join("manager"))?;

    let (name, store) = (sources.stamp.image(provider), Podman::image_store()?);
    let _lock = cache::lock(&cache::root()?.join("images/release.lock"), "a provider's image")?;
    let mut build = store.command();
    build.args(["build", "--quiet", "--layers=false", "--pull=never", "--tag", &name, "--file"]);
    build.arg(sources.deploy(provider).join("Containerfile")).arg(context.path()).run()?;
    images::save(&name, &provider.image_archive(release))?;
    user::give_to_owner(&provider.image_archive(release))?;
    store.command().args(["rmi", &name]).run()
}
