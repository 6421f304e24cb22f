//! Tells when a pool's bootstrap config has changed, whoever's the bootstrap provider is.
//!
//! Neither half shows that alone. The data also changes with each join token and each release of its provider, and the
//! config changes some time before the data does. So the revision is what the config was when the data last changed.

use std::fmt;
use std::sync::LazyLock;

use aws_lc_rs::digest::{Context, SHA256};
use regex::bytes::Regex;

/// On a CapstanMachinePool: its [`Revision`].
pub const BOOTSTRAP_REVISION: &str = "capstan.cluster.x-k8s.io/bootstrap-revision";

#[derive(Clone, Debug, PartialEq)]
pub struct Revision {
    pub config: String,
    pub data: String,
}

impl Revision {
    /// The recorded revision, if it is that of this data.
    pub fn still_valid(recorded: Option<&str>, data: &str) -> Option<Self> {
        let (config, _) = recorded?.split_once('/').filter(|(_, recorded)| *recorded == data)?;
        Some(Self { config: config.to_owned(), data: data.to_owned() })
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.config, self.data)
    }
}

/// A digest of an object's name and content that join tokens have no part in.
pub fn digest(name: &str, content: &[u8]) -> String {
    static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b").ok());
    let mut hash = Context::new(&SHA256);
    hash.update(name.as_bytes());
    hash.update(b"\n");
    hash.update(&TOKEN.as_ref().map_or(content.into(), |token| token.replace_all(content, &b""[..])));
    hash.finish().as_ref().iter().take(6).map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_join_token_is_no_change() {
        let first = digest("a", b"token: abcdef.0123456789abcdef\nrun: one");
        assert_eq!(first, digest("a", b"token: 9z9z9z.zzzzzzzz00000000\nrun: one"));
        assert_ne!(first, digest("a", b"token: abcdef.0123456789abcdef\nrun: two"));
        assert_ne!(first, digest("b", b"token: abcdef.0123456789abcdef\nrun: one"));
    }

    /// A different digest would replace every pool's machines at the operator's upgrade.
    #[test]
    fn the_digest_is_the_same_in_every_release() {
        assert_eq!(digest("a", b"b"), "7e18f737311b");
    }

    #[test]
    fn a_revision_lasts_as_long_as_its_data() {
        let revision = Revision { config: "c".into(), data: "d".into() };
        assert_eq!(Revision::still_valid(Some(&revision.to_string()), "d"), Some(revision));
        assert_eq!(Revision::still_valid(Some("c/d"), "e"), None);
        assert_eq!(Revision::still_valid(Some("garbled"), "d"), None);
    }
}
