//! The registry and version that a release is published under.

use std::fs;

use anyhow::{Context, Result, ensure};
use regex::Regex;
use serde_json::Value;

use super::image::Builds;
use super::{Provider, VERSION};
use crate::kubectl::items;
use crate::tools::{self, Architecture, Profile};

/// The one that `deploy/` names.
pub const LOCAL_REGISTRY: &str = "localhost";

#[derive(Clone, Debug, PartialEq)]
pub struct Stamp {
    registry: String,
    /// With its `v`.
    pub version: String,
}

impl Default for Stamp {
    fn default() -> Self {
        Self { registry: LOCAL_REGISTRY.into(), version: VERSION.into() }
    }
}

impl Stamp {
    /// Refuses now what Podman or clusterctl would refuse after the long build.
    pub fn new(registry: &str, version: &str) -> Result<Self> {
        let host = r"(localhost|[a-z0-9-]+(\.[a-z0-9-]+)+|[a-z0-9-]+:[0-9]+)(:[0-9]+)?";
        let registry = registry.trim_end_matches('/');
        ensure!(
            Regex::new(&format!("^{host}(/[a-z0-9]+([._-][a-z0-9]+)*)*$"))?.is_match(registry),
            "the registry {registry:?} is not a host with an optional path in lower case, such as example.com/capstan"
        );
        let number = semver::Version::parse(version.strip_prefix('v').unwrap_or(version));
        let number = number.with_context(|| format!("the version {version:?} is not of the form v1.2.3"))?;
        ensure!(number.build.is_empty(), "an image's tag cannot hold the + in {version:?}");
        let metadata: Value = serde_yaml::from_slice(&fs::read(tools::repository().join("metadata.yaml"))?)?;
        let (major, minor) = (number.major, number.minor);
        ensure!(
            items(&metadata["releaseSeries"]).iter().any(|series| series["major"] == major && series["minor"] == minor),
            "clusterctl would refuse v{number}: add the series {major}.{minor} to metadata.yaml"
        );
        Ok(Self { registry: registry.into(), version: format!("v{number}") })
    }

    pub fn image(&self, provider: Provider) -> String {
        format!("{}/{}:{}", self.registry, provider.program(), self.version)
    }

    /// Points a provider's manifest at this release's image.
    pub(super) fn apply(&self, provider: Provider, manifest: &str) -> Result<String> {
        let unstamped = Self::default().image(provider);
        ensure!(manifest.contains(&unstamped), "deploy/{} does not name the image {unstamped}", provider.tree());
        Ok(manifest.replace(&unstamped, &self.image(provider)))
    }

    /// A development build is shared with the lab, so it keeps Cargo's version.
    pub(super) fn builds(&self, profile: Profile, name: &str) -> Result<Builds> {
        if profile == Profile::Dev {
            return Ok(Builds::Development(tools::workspace_binary(name)?));
        }
        let version = (self.version != VERSION).then(|| &self.version[1..]);
        let mut builds = Vec::new();
        for architecture in Architecture::ALL {
            builds.push((architecture, tools::static_binary(name, architecture, version)?));
        }
        Ok(Builds::Static(builds))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::release::BOOTSTRAP;

    #[test]
    fn a_stamp_names_the_image() {
        assert_eq!(Stamp::new(LOCAL_REGISTRY, VERSION).unwrap(), Stamp::default());
        let stamp = Stamp::new("example.com:5000/a/b/", "0.1.7-rc.1").unwrap();
        let manifest = stamp.apply(BOOTSTRAP, &format!("image: localhost/capstan-bootstrap:{VERSION}")).unwrap();
        assert_eq!(manifest, "image: example.com:5000/a/b/capstan-bootstrap:v0.1.7-rc.1");
        assert!(stamp.apply(BOOTSTRAP, "image: other").is_err());
    }

    #[test]
    fn what_could_not_be_installed_is_refused() {
        for (registry, version, cause) in [
            ("team", VERSION, "is not a host"),
            ("https://example.com", VERSION, "is not a host"),
            ("example.com/Team", VERSION, "lower case"),
            ("example.com", "v1.2", "v1.2.3"),
            ("example.com", "v0.1.0+a", "cannot hold the +"),
            ("example.com", "v99.4.0", "add the series 99.4"),
        ] {
            let error = Stamp::new(registry, version).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
