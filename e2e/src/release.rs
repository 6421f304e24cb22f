//! A release: the providers' manifests, both flat and as a clusterctl repository, and their images.

mod ccm;
mod image;
mod next;
mod stamp;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

pub use self::ccm::write_ccm;
use self::image::Builds;
pub use self::next::{NEW_FIELD, NEXT_VERSION, write_next};
pub use self::stamp::{LOCAL_REGISTRY, Stamp};
use crate::command::Run;
use crate::tools::{self, Profile};
use crate::{cache, cmd, progress, user};

pub const VERSION: &str = concat!("v", env!("CARGO_PKG_VERSION"));

/// One of Capstan's providers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Provider {
    /// Its flag in clusterctl.
    pub role: &'static str,
    /// Its name there.
    pub brand: &'static str,
    clusterctl_type: &'static str,
}

pub const BOOTSTRAP: Provider = Provider { role: "bootstrap", brand: "capstan", clusterctl_type: "BootstrapProvider" };
pub const CONTROL_PLANE: Provider =
    Provider { role: "control-plane", brand: "capstan", clusterctl_type: "ControlPlaneProvider" };
pub const INFRASTRUCTURE: Provider =
    Provider { role: "infrastructure", brand: "capstan", clusterctl_type: "InfrastructureProvider" };
pub const PROVIDERS: [Provider; 3] = [BOOTSTRAP, CONTROL_PLANE, INFRASTRUCTURE];
/// The first two again, from the same images, in place of upstream's.
pub const FOR_KUBEADM: [Provider; 2] =
    [Provider { brand: "capstan-kubeadm", ..BOOTSTRAP }, Provider { brand: "capstan-kubeadm", ..CONTROL_PLANE }];

/// All that a release has.
pub fn published() -> impl Iterator<Item = Provider> {
    PROVIDERS.into_iter().chain(FOR_KUBEADM)
}

impl Provider {
    /// The name of its Deployment.
    pub fn name(self) -> String {
        format!("{}-{}", self.brand, self.role)
    }

    /// The name of its binary and image.
    pub fn program(self) -> String {
        format!("capstan-{}", self.role)
    }

    pub fn namespace(self) -> String {
        format!("{}-system", self.name())
    }

    pub fn image_archive(self, release: &Path) -> PathBuf {
        release.join(format!("images/{}.tar", self.program()))
    }

    /// Its entry in clusterctl's configuration.
    pub fn clusterctl_entry(self, release: &Path, version: &str) -> Value {
        let url = self.folder(release, version).join(self.components());
        json!({"name": self.brand, "type": self.clusterctl_type, "url": url})
    }

    /// Holds its manifests of one version.
    pub fn folder(self, release: &Path, version: &str) -> PathBuf {
        release.join(format!("{}-{}/{version}", self.role, self.brand))
    }

    fn components(self) -> String {
        format!("{}-components.yaml", self.tree())
    }

    /// Its folder in `deploy/`.
    fn tree(self) -> String {
        self.name().replacen("capstan-", "", 1)
    }
}

/// Holds the files to attach to a GitHub release.
pub fn assets(release: &Path, version: &str) -> PathBuf {
    release.join("assets").join(version)
}

/// A checkout, and what to publish it as.
struct Sources<'a> {
    root: &'a Path,
    stamp: &'a Stamp,
}

impl Sources<'_> {
    fn deploy(&self, provider: Provider) -> PathBuf {
        self.root.join("deploy").join(provider.tree())
    }

    fn manifest(&self, provider: Provider) -> Result<String> {
        self.stamp.apply(provider, &cmd!(tools::kustomize()?, "build", self.deploy(provider)).text()?)
    }

    /// Writes one file into both the provider's folder and the assets.
    fn publish(&self, provider: Provider, release: &Path, name: &str, content: &[u8]) -> Result<()> {
        for folder in [provider.folder(release, &self.stamp.version), assets(release, &self.stamp.version)] {
            user::create_folder(&folder)?;
            fs::write(folder.join(name), content)?;
            user::give_to_owner(&folder.join(name))?;
        }
        Ok(())
    }
}

/// Writes a release into `folder`, and leaves the manifests of other versions there alone.
pub fn write(folder: &Path, profile: Profile, stamp: &Stamp) -> Result<()> {
    let sources = Sources { root: tools::repository(), stamp };
    write_providers(folder, &sources, |name| stamp.builds(profile, name))?;
    let folder = folder.canonicalize()?;
    let entries: Vec<_> = published().map(|provider| provider.clusterctl_entry(&folder, &stamp.version)).collect();
    let config = json!({"providers": entries});
    fs::write(folder.join("clusterctl.yaml"), serde_yaml::to_string(&config)?)?;
    user::give_to_owner(&folder.join("clusterctl.yaml"))
}

fn write_providers(folder: &Path, sources: &Sources, builds: impl Fn(&str) -> Result<Builds>) -> Result<()> {
    user::create_folder(&folder.join("images"))?;
    let (folder, version) = (folder.canonicalize()?, &sources.stamp.version);
    cache::remove(&assets(&folder, version))?;
    for provider in PROVIDERS {
        let builds = builds(&provider.name())?;
        progress!("Packaging {} {version}", provider.name());
        image::write(provider, sources, &builds, &folder)?;
    }
    published().try_for_each(|provider| write_manifests(provider, sources, &folder))
}

fn write_manifests(provider: Provider, sources: &Sources, release: &Path) -> Result<()> {
    cache::remove(&provider.folder(release, &sources.stamp.version))?;
    sources.publish(provider, release, &provider.components(), sources.manifest(provider)?.as_bytes())?;
    let mut files = vec![sources.root.join("metadata.yaml")];
    if provider == INFRASTRUCTURE {
        files.extend(cache::files(&sources.root.join("templates"))?);
    }
    for file in files.iter().filter(|file| file.extension().is_some_and(|extension| extension == "yaml")) {
        sources.publish(
            provider,
            release,
            &file.file_name().unwrap_or_default().to_string_lossy(),
            &fs::read(file)?,
        )?;
    }
    Ok(())
}
