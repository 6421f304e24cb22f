//! Object metadata: reading it, and the part of it that templates carry.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::admission::{Findings, Path};
use crate::contract::label;

/// Borrowing accessors for any object.
pub trait Meta: Resource {
    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    /// The namespace; empty for a cluster-scoped object.
    fn ns(&self) -> &str {
        self.meta().namespace.as_deref().unwrap_or_default()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.meta().labels.as_ref()?.get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.meta().annotations.as_ref()?.get(key).map(String::as_str)
    }

    fn is_deleting(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    fn has_finalizer(&self, finalizer: &str) -> bool {
        self.meta().finalizers.iter().flatten().any(|held| held == finalizer)
    }

    /// The Cluster that this object's label names.
    fn cluster_name(&self) -> Option<&str> {
        self.label(label::CLUSTER_NAME)
    }

    /// The first owner of a group and kind, in any version.
    fn owner(&self, group: &str, kind: &str) -> Option<&OwnerReference> {
        let mut owners = self.meta().owner_references.iter().flatten();
        owners.find(|owner| owner.kind == kind && group_of(&owner.api_version) == group)
    }

    fn controller(&self) -> Option<&OwnerReference> {
        self.meta().owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
    }
}

impl<K: Resource> Meta for K {}

/// An object that knows its own kind.
pub trait Kinded: Resource {
    fn dynamic_type(&self) -> Self::DynamicType;
}

impl<K: Resource<DynamicType = ()>> Kinded for K {
    fn dynamic_type(&self) {}
}

/// The API server keeps whole seconds, so a fraction would look like a change at every pass.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// The group of an `apiVersion`; empty for the core group.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Labels and annotations for the objects made from a template.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TemplateMeta {
    /// Labels to put on each object.
    pub labels: Option<BTreeMap<String, String>>,
    /// Annotations to put on each object.
    pub annotations: Option<BTreeMap<String, String>>,
}

impl TemplateMeta {
    /// Catches here what the API server would refuse only later, on each object made.
    pub fn validate(&self, path: &Path, findings: &mut Findings) {
        const KEY_RULE: &str = "a key is a name of up to 63 characters, after an optional DNS name and a slash";
        for (key, value) in self.labels.iter().flatten() {
            let path = path.field("labels").at(key);
            if !is_qualified_name(key) {
                findings.error(&path, KEY_RULE);
            }
            if !is_label_value(value) {
                findings.error(&path, "a value has up to 63 letters and digits, with '-', '_' or '.' between them");
            }
        }
        for key in self.annotations.iter().flat_map(BTreeMap::keys) {
            if !is_qualified_name(&key.to_lowercase()) {
                findings.error(path.field("annotations").at(key), KEY_RULE);
            }
        }
    }
}

pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

/// The form of label, annotation and taint keys.
pub fn is_qualified_name(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_dns_subdomain) && !name.is_empty() && is_label_value(name)
}

/// The form of most objects' names.
pub fn is_dns_subdomain(text: &str) -> bool {
    let is_part = |part| is_word(part, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-");
    text.len() <= 253 && text.split('.').all(is_part)
}

fn is_word(text: &str, edge: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(edge) && text.ends_with(edge) && text.chars().all(|c| edge(c) || inner.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_follow_the_api_servers_rules() {
        for good in ["a", "Team_1.x", "example.com/role"] {
            assert!(is_qualified_name(good), "{good}");
        }
        for bad in ["", "-a", "a b", "/a", "a/", "a/b/c", "Example.com/a", "a..b/c", &"a".repeat(64)] {
            assert!(!is_qualified_name(bad), "{bad}");
        }
    }
}
