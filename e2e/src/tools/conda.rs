//! Programs from conda-forge, through micromamba.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::{apt, on_path};
use crate::command::Run;
use crate::{cache, cmd, netns};

const MICROMAMBA_RELEASE: &str = "https://github.com/mamba-org/micromamba-releases/releases/download/2.3.2-0";

/// Installs `packages` as the environment `name`, and returns its `bin` folder.
pub fn environment(name: &str, packages: &[String]) -> Result<PathBuf> {
    let folder = cache::entry(name, &format!("{} from conda-forge", packages.join(" and ")), |folder| {
        let mut create =
            cmd!(micromamba()?, "create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge");
        create.arg("--prefix").arg(folder.join("env")).args(packages);
        let downloads = cache::root()?.join("conda");
        // micromamba's own locks give up where ours wait.
        let _lock = cache::lock(&downloads.with_extension("lock"), "conda-forge")?;
        netns::on_host(|| create.env("MAMBA_ROOT_PREFIX", downloads).run())
    })?;
    Ok(folder.join("env/bin"))
}

fn micromamba() -> Result<PathBuf> {
    if let Some(installed) = on_path("micromamba") {
        return Ok(installed);
    }
    let platform = match std::env::consts::ARCH {
        "x86_64" => "linux-64",
        "aarch64" => "linux-aarch64",
        other => bail!("micromamba has no release for {other}"),
    };
    let folder = cache::entry("micromamba", "micromamba, which installs Kubernetes, kustomize and Go", |folder| {
        apt::ensure(apt::DOWNLOADS)?;
        let (url, program) = (format!("{MICROMAMBA_RELEASE}/micromamba-{platform}"), folder.join("micromamba"));
        let curl = || cmd!("curl", "--fail", "--silent", "--show-error", "--location", "--retry", "3");
        let published = netns::on_host(|| {
            curl().arg("--output").arg(&program).arg(&url).run()?;
            curl().arg(format!("{url}.sha256")).text()
        })?;
        ensure!(published.starts_with(&cache::sha256(&fs::read(&program)?)), "{url} does not match its checksum");
        Ok(fs::set_permissions(&program, Permissions::from_mode(0o755))?)
    })?;
    Ok(folder.join("micromamba"))
}
