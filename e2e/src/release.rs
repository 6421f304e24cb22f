//! A release: a clusterctl repository and the providers' images.

mod ccm;
mod next;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

pub use self::ccm::write_ccm;
pub use self::next::{NEW_FIELD, NEXT_VERSION, write_next};
use crate::command::Run;
use crate::podman::Podman;
use crate::tools::{self, Profile, apt};
use crate::{cache, cmd, images, progress, user};

pub const VERSION: &str = concat!("v", env!("CARGO_PKG_VERSION"));

/// One of Capstan's three providers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Provider {
    /// Its folder in `deploy/`, and its flag in clusterctl.
    pub role: &'static str,
    clusterctl_type: &'static str,
}

pub const BOOTSTRAP: Provider = Provider { role: "bootstrap", clusterctl_type: "BootstrapProvider" };
pub const CONTROL_PLANE: Provider = Provider { role: "control-plane", clusterctl_type: "ControlPlaneProvider" };
pub const INFRASTRUCTURE: Provider = Provider { role: "infrastructure", clusterctl_type: "InfrastructureProvider" };
pub const PROVIDERS: [Provider; 3] = [BOOTSTRAP, CONTROL_PLANE, INFRASTRUCTURE];

impl Provider {
    /// The name of its binary, image and Deployment.
    pub fn name(self) -> String {
        format!("capstan-{}", self.role)
    }

    pub fn namespace(self) -> String {
        format!("{}-system", self.name())
    }

    pub fn image_archive(self, release: &Path) -> PathBuf {
        release.join(format!("images/{}.tar", self.name()))
    }

    /// Its entry in clusterctl's configuration.
    pub fn clusterctl_entry(self, release: &Path) -> Value {
        json!({"name": "capstan", "type": self.clusterctl_type, "url": self.components(release, VERSION)})
    }

    /// Holds its manifests of one version.
    pub fn folder(self, release: &Path, version: &str) -> PathBuf {
        release.join(format!("{}-capstan/{version}", self.role))
    }

    pub fn image(self, version: &str) -> String {
        format!("localhost/{}:{version}", self.name())
    }

    fn components(self, release: &Path, version: &str) -> PathBuf {
        self.folder(release, version).join(format!("{}-components.yaml", self.role))
    }
}

/// A checkout, and the version that its sources give.
struct Sources<'a> {
    root: &'a Path,
    version: &'a str,
}

impl Sources<'_> {
    fn deploy(&self, provider: Provider) -> PathBuf {
        self.root.join("deploy").join(provider.role)
    }
}

/// Writes a release into `folder`, and leaves other versions and files there alone.
pub fn write(folder: &Path, profile: Profile) -> Result<()> {
    let sources = Sources { root: tools::repository(), version: VERSION };
    write_providers(folder, &sources, |name| tools::workspace_binary_in(profile, name))?;
    let folder = folder.canonicalize()?;
    let config = json!({"providers": PROVIDERS.map(|provider| provider.clusterctl_entry(&folder))});
    fs::write(folder.join("clusterctl.yaml"), serde_yaml::to_string(&config)?)?;
    user::give_to_owner(&folder.join("clusterctl.yaml"))
}

fn write_providers(folder: &Path, sources: &Sources, program: impl Fn(&str) -> Result<PathBuf>) -> Result<()> {
    user::create_folder(&folder.join("images"))?;
    let folder = folder.canonicalize()?;
    for provider in PROVIDERS {
        let program = program(&provider.name())?;
        progress!("Packaging {} {}", provider.name(), sources.version);
        write_manifests(provider, sources, &folder)?;
        write_image(provider, sources, &program, &folder)?;
        user::give_to_owner(&provider.folder(&folder, sources.version))?;
        user::give_to_owner(&provider.image_archive(&folder))?;
    }
    Ok(())
}

fn write_manifests(provider: Provider, sources: &Sources, release: &Path) -> Result<()> {
    let folder = provider.folder(release, sources.version);
    cache::remove(&folder)?;
    user::create_folder(&folder)?;
    let components = cmd!(tools::kustomize()?, "build", sources.deploy(provider)).text()?;
    fs::write(provider.components(release, sources.version), components)?;
    let mut files = vec![sources.root.join("metadata.yaml")];
    if provider == INFRASTRUCTURE {
        files.extend(cache::files(&sources.root.join("templates"))?);
    }
    for file in files.iter().filter(|file| file.extension().is_some_and(|extension| extension == "yaml")) {
        fs::copy(file, folder.join(file.file_name().unwrap_or_default()))?;
    }
    Ok(())
}

fn write_image(provider: Provider, sources: &Sources, program: &Path, release: &Path) -> Result<()> {
    apt::ensure(&[apt::CERTIFICATES])?;
    let context = images::work_folder()?;
    images::place(program, context.path(), &provider.name())?;
    let libraries = cmd!("ldd", program).text()?;
    for file in images::libraries(&libraries).chain(["/etc/ssl/certs/ca-certificates.crt"]) {
        images::place(Path::new(file), &context.path().join("rootfs"), file)?;
    }

    let (name, store) = (provider.image(sources.version), Podman::image_store()?);
    let _lock = cache::lock(&cache::root()?.join("images/release.lock"), "a provider's image")?;
    let mut build = store.command();
    build.args(["build", "--quiet", "--layers=false", "--pull=never", "--tag", &name, "--file"]);
    build.arg(sources.deploy(provider).join("Containerfile")).arg(context.path()).run()?;
    images::save(&name, &provider.image_archive(release))?;
    store.command().args(["rmi", &name]).run()
}
