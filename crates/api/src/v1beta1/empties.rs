//! Upstream converts through Go's structs, which write nothing that is empty.
//!
//! A template that gained `discovery: {}` would look changed to a ClusterClass, and its workers would be replaced.

use serde_json::Value;

/// These say something by being empty, or hold the user's own keys.
const KEPT: [&str; 9] =
    ["annotations", "capstan", "config", "controlPlane", "extraEnvs", "labels", "spec", "taints", "value"];
/// Of those, the ones whose content is the schema's.
const OPENED: [&str; 2] = ["controlPlane", "spec"];

pub fn remove(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(remove),
        Value::Object(fields) => fields.retain(|key, value| {
            let is_kept = KEPT.contains(&key.as_str());
            if !is_kept || OPENED.contains(&key.as_str()) {
                remove(value);
            }
            is_kept || !is_empty(value)
        }),
        _ => {}
    }
}

fn is_empty(value: &Value) -> bool {
    super::tree::is_hollow(value) || value == "" || value.as_array().is_some_and(Vec::is_empty)
}
