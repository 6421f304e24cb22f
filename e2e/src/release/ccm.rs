//! `capstan-ccm`, which runs in workload clusters and so is no part of the clusterctl repository.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Provider, Sources, VERSION, write_image};
use crate::command::Run;
use crate::tools::{self, Profile};
use crate::{cmd, progress, user};

/// Its sources and image are laid out as a provider's.
const CCM: Provider = Provider { role: "ccm", clusterctl_type: "" };

/// Writes its manifest and its image into a release's folder, and returns their paths.
pub fn write_ccm(folder: &Path, profile: Profile) -> Result<(PathBuf, PathBuf)> {
    let (sources, program) = (Sources { root: tools::repository(), version: VERSION }, CCM.name());
    let program = tools::workspace_binary_in(profile, &program)?;
    progress!("Packaging {} {VERSION}", CCM.name());
    user::create_folder(&folder.join("images"))?;
    let folder = folder.canonicalize()?;
    let (manifests, image) = (CCM.folder(&folder, VERSION), CCM.image_archive(&folder));
    user::create_folder(&manifests)?;
    let manifest = manifests.join("capstan-ccm.yaml");
    fs::write(&manifest, cmd!(tools::kustomize()?, "build", sources.deploy(CCM)).text()?)?;
    write_image(CCM, &sources, &program, &folder)?;
    user::give_to_owner(&manifests)?;
    user::give_to_owner(&image)?;
    Ok((manifest, image))
}
