//! What an object's other version says and this one cannot, kept in annotations.
//!
//! Each value has an annotation of its own. When managers use both versions, server-side apply learns that a field was
//! removed only from a key that has gone in each of them; a shared annotation that merely changed would bring it back.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Version, tree};

const MAX_NAME_LENGTH: usize = 63;

/// Values by their annotation's name: the end of their path.
#[derive(Default)]
pub struct Saved(BTreeMap<String, Value>);

impl Saved {
    /// An annotation that was damaged must not make the object unreadable, so it is passed over.
    pub fn read<'a>(annotations: impl Iterator<Item = (&'a str, &'a str)>, version: Version) -> Self {
        let entry = |(key, text): (&str, &str)| {
            Some((key.strip_prefix(prefix(version))?.to_owned(), serde_json::from_str(text).ok()?))
        };
        Self(annotations.filter_map(entry).collect())
    }

    /// Removes the annotations of both versions, and returns those that speak for `version`.
    pub fn take(object: &mut Value, version: Version) -> Self {
        let annotations = object["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
        for key in
            annotations.keys().filter(|key| [version, version.other()].iter().any(|it| key.starts_with(prefix(*it))))
        {
            tree::take_at(object, &["metadata", "annotations", key], 1);
        }
        Self::read(annotations.iter().filter_map(|(key, text)| Some((key.as_str(), text.as_str()?))), version)
    }

    pub fn put(self, object: &mut Value, version: Version) {
        for (name, mut value) in self.0 {
            // The same object must always give the same annotation.
            value.sort_all_objects();
            let key = format!("{}{name}", prefix(version));
            tree::put_at(object, &["metadata", "annotations", &key], value.to_string().into());
        }
    }

    pub fn get(&self, path: &str) -> Option<&Value> {
        self.0.get(name(path))
    }

    pub fn insert(&mut self, path: &str, value: Value) {
        self.0.insert(name(path).to_owned(), value);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.0.iter()
    }
}

fn prefix(version: Version) -> &'static str {
    match version {
        Version::V1beta1 => "v1beta1.capstan.cluster.x-k8s.io/",
        Version::V1beta2 => "v1beta2.capstan.cluster.x-k8s.io/",
    }
}

fn name(path: &str) -> &str {
    let roots = ["spec.", "template.spec.", "kubeadmConfigSpec."];
    let name = roots.iter().fold(path, |path, root| path.strip_prefix(root).unwrap_or(path));
    name.get(..MAX_NAME_LENGTH).unwrap_or(name)
}
