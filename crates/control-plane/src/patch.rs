//! Small changes to an object's metadata.

use std::collections::BTreeMap;

use capstan_api::capi::MachineDeletion;
use jiff::Timestamp;
use kube::api::ObjectMeta;
use serde::Serialize;

/// `None` removes the annotation.
pub fn annotate(metadata: &mut ObjectMeta, key: &str, value: Option<String>) {
    let annotations = metadata.annotations.get_or_insert_default();
    match value {
        Some(value) => annotations.insert(key.to_owned(), value),
        None => annotations.remove(key),
    };
}

/// A merge patch. Unlike an edit through a cache, it applies whatever else has changed in the object.
#[derive(Debug, Default, Serialize)]
pub struct MergePatch {
    metadata: Metadata,
    #[serde(skip_serializing_if = "Option::is_none")]
    spec: Option<Spec>,
}

#[derive(Debug, Default, Serialize)]
struct Metadata {
    #[serde(skip_serializing_if = "Option::is_none")]
    uid: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<&'static str, &'static str>,
    /// A null removes.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    annotations: BTreeMap<&'static str, Option<String>>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
enum Spec {
    Deletion(MachineDeletion),
    Rollout { after: Timestamp },
}

impl MergePatch {
    /// For this object, and not a later one of its name.
    pub fn to(object: &ObjectMeta) -> Self {
        Self { metadata: Metadata { uid: object.uid.clone(), ..Metadata::default() }, spec: None }
    }

    pub fn with_label(mut self, key: &'static str) -> Self {
        self.metadata.labels.insert(key, "");
        self
    }

    pub fn with_annotation(self, key: &'static str) -> Self {
        self.with_value(key, Some(String::new()))
    }

    pub fn without_annotation(self, key: &'static str) -> Self {
        self.with_value(key, None)
    }

    /// `None` removes the annotation.
    pub fn with_value(mut self, annotation: &'static str, value: Option<String>) -> Self {
        self.metadata.annotations.insert(annotation, value);
        self
    }

    /// For a Machine.
    pub fn with_node_deletion_timeout(self, seconds: i32) -> Self {
        let deletion = MachineDeletion { node_deletion_timeout_seconds: Some(seconds), ..MachineDeletion::default() };
        Self { spec: Some(Spec::Deletion(deletion)), ..self }
    }

    /// For a MachineDeployment.
    pub fn with_rollout_after(self, after: Timestamp) -> Self {
        Self { spec: Some(Spec::Rollout { after }), ..self }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_patch_has_a_null_only_for_what_it_removes() {
        let patch = MergePatch::to(&ObjectMeta::default()).without_annotation("a").with_node_deletion_timeout(1);
        let spec = json!({"deletion": {"nodeDeletionTimeoutSeconds": 1}});
        assert_eq!(json!(patch), json!({"metadata": {"annotations": {"a": null}}, "spec": spec}));
    }
}
