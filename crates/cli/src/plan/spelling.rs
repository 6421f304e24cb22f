//! What core gives back to a v1beta1 client in other words than it was written in.

use capstan_api::meta::group_of;
use capstan_api::v1beta1::duration;
use serde_json::Value;

const CORE_V1BETA1: &str = "cluster.x-k8s.io/v1beta1";
/// What lies within these is the user's own, and is stored as written.
const FREE_FORM: [&str; 3] = ["metadata", "variables", "patches"];
const REFERENCE_VERSIONS: [&str; 3] =
    [".configRef.apiVersion", ".infrastructureRef.apiVersion", ".controlPlaneRef.apiVersion"];

/// Core stores only a reference's group, and shows the kind's current version.
pub fn is_same_reference(path: &str, before: &Value, after: &Value) -> bool {
    let is_version = REFERENCE_VERSIONS.iter().any(|field| path.ends_with(field));
    is_version && before.as_str().map(group_of) == after.as_str().map(group_of)
}

/// Core stores seconds, so `10m` and `600s` both read back as `10m0s`.
pub fn respell_timeouts(object: &mut Value) {
    if object["apiVersion"] == CORE_V1BETA1 {
        respell_within(object);
    }
}

fn respell_within(value: &mut Value) {
    if let Some(items) = value.as_array_mut() {
        return items.iter_mut().for_each(respell_within);
    }
    for (key, field) in value.as_object_mut().into_iter().flatten() {
        if FREE_FORM.contains(&key.as_str()) {
            continue;
        }
        let is_timeout = key == "timeout" || key.ends_with("Timeout");
        match field.as_str().and_then(duration::seconds) {
            Some(seconds) if is_timeout => *field = duration::text(seconds.unsigned_abs().into()).into(),
            _ => respell_within(field),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_cores_own_time_outs_change() {
        let with = |time: &str| {
            let spec = json!({
                "nodeDrainTimeout": time,
                "unhealthyConditions": [{"timeout": time}],
                "variables": [{"value": {"timeout": "600s"}}],
                "clusterName": "600s",
            });
            json!({"apiVersion": CORE_V1BETA1, "spec": spec})
        };
        let mut object = with("600s");
        respell_timeouts(&mut object);
        assert_eq!(object, with("10m0s"));
    }
}
