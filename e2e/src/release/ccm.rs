//! `capstan-ccm`, which runs in workload clusters and so is not installed by clusterctl.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Provider, Sources, Stamp, image};
use crate::tools::{self, Profile};
use crate::{progress, user};

/// Its sources and image are laid out as a provider's.
const CCM: Provider = Provider { role: "ccm", brand: "capstan", clusterctl_type: "" };
const MANIFEST: &str = "capstan-ccm.yaml";

/// Writes its manifest and its image into a release's folder, and returns their paths.
pub fn write_ccm(folder: &Path, profile: Profile, stamp: &Stamp) -> Result<(PathBuf, PathBuf)> {
    let sources = Sources { root: tools::repository(), stamp };
    let builds = stamp.builds(profile, &CCM.name())?;
    progress!("Packaging {} {}", CCM.name(), stamp.version);
    user::create_folder(&folder.join("images"))?;
    let folder = folder.canonicalize()?;
    sources.publish(CCM, &folder, MANIFEST, sources.manifest(CCM)?.as_bytes())?;
    image::write(CCM, &sources, &builds, &folder)?;
    Ok((CCM.folder(&folder, &stamp.version).join(MANIFEST), CCM.image_archive(&folder)))
}
