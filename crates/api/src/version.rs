//! Kubernetes versions.

use std::fmt;
use std::str::FromStr;

/// A version such as `v1.34.3`. The `v` is optional when read and always written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub semver::Version);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a version such as v1.34.3")]
pub struct InvalidVersion(String);

impl Version {
    /// The major and minor numbers, for comparisons like `version.release() >= (1, 31)`.
    pub fn release(&self) -> (u64, u64) {
        (self.0.major, self.0.minor)
    }

    /// As an image tag, which cannot hold a `+`.
    pub fn image_tag(&self) -> String {
        self.to_string().replace('+', "_")
    }
}

impl FromStr for Version {
    type Err = InvalidVersion;

    fn from_str(text: &str) -> Result<Self, InvalidVersion> {
        text.strip_prefix('v').unwrap_or(text).parse().map(Self).map_err(|_| InvalidVersion(text.to_owned()))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}
