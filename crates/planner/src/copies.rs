//! The names of the copies that a control plane keeps of the Secrets behind its files and passwords.
//!
//! A machine's config refers to a copy in place of the originals, so the config itself records what the machine got.

use capstan_api::bootstrap::{ConfigSpec, SecretKey};

/// In a copy's name, between the Cluster's name and a digest.
pub const INFIX: &str = "-capstan-copy-";
/// In a copy's keys, between the original's name and its key. No Secret's name has it.
pub const SEPARATOR: char = '_';

/// The entry that an entry of a copy was taken from. `None` if it is not of a copy.
pub fn original(entry: &SecretKey) -> Option<SecretKey> {
    let (name, key) = entry.key.split_once(SEPARATOR).filter(|_| entry.name.contains(INFIX))?;
    Some(SecretKey { name: name.to_owned(), key: key.to_owned() })
}

/// The spec as it was before it was pointed at a copy.
pub fn with_originals(spec: &ConfigSpec) -> ConfigSpec {
    let mut spec = spec.clone();
    for entry in spec.content_sources_mut() {
        if let Some(original) = original(entry) {
            *entry = original;
        }
    }
    spec
}
