//! What an object would be after `kubectl apply`, or after core has carried a topology's change over to it.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use base64::prelude::*;
use serde_json::{Map, Value, json};

use super::spelling;
use crate::kinds::{self, Kind};
use crate::manifest::Object;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// Its fields stay when a user's apply leaves them out.
const TOPOLOGY_MANAGER: &str = "capi-topology";
/// Their changes are a user's own. The rest of an object is the controllers'.
const COMPARED: [&str; 4] = ["/spec", "/data", "/metadata/labels", "/metadata/annotations"];

/// `live` is null for an object that does not exist.
pub fn applied(live: &Value, wanted: &Object) -> Result<Value> {
    let mut wanted = stored(wanted)?;
    spelling::respell_timeouts(&mut wanted);
    if live.is_null() {
        return Ok(wanted);
    }
    let mut previous = previous(live);
    spelling::respell_timeouts(&mut previous);
    let mut edited = live.clone();
    for pointer in COMPARED {
        let [previous, wanted] = [&previous, &wanted].map(|object| object.pointer(pointer).unwrap_or(&Value::Null));
        let wanted = if wanted.is_null() { &json!({}) } else { wanted };
        let field = pointer.split('/').skip(1).fold(&mut edited, |parent, key| &mut parent[key]);
        merge(field, previous, wanted);
    }
    edited
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|key, value| live.get(key).is_some() || !is_empty(value)));
    Ok(edited)
}

/// Makes the change from `before` to `after`, and leaves all that they agree on as `live` has it.
pub fn carry_over(live: &mut Value, before: &Value, after: &Value) {
    if before == after {
        return;
    }
    let is_tree = |value: &Value| value.is_object() || value.is_null();
    if ![&*live, before, after].into_iter().all(is_tree) {
        return live.clone_from(after);
    }
    for key in keys(before, after) {
        carry_over(&mut live[key], &before[key], &after[key]);
    }
    live.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
}

/// As in `spec.template.spec.version`. A list counts as one field.
pub fn changed_fields(before: &Value, after: &Value) -> Vec<String> {
    let mut paths = Vec::new();
    for pointer in COMPARED {
        let [before, after] = [before, after].map(|object| object.pointer(pointer).unwrap_or(&Value::Null));
        collect_changes(before, after, &pointer[1..].replace('/', "."), &mut paths);
    }
    paths.retain(|path| !path.ends_with(LAST_APPLIED));
    paths
}

/// Whether `path` is the field `parent`, or lies within it.
pub fn is_within(path: &str, parent: &str) -> bool {
    path.strip_prefix(parent).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn collect_changes(before: &Value, after: &Value, path: &str, paths: &mut Vec<String>) {
    if [before, after].iter().all(|value| value.is_object() || value.is_null()) {
        for key in keys(before, after) {
            collect_changes(&before[key], &after[key], &format!("{path}.{key}"), paths);
        }
    } else if !is_same(path, before, after) {
        paths.push(path.to_owned());
    }
}

fn is_same(path: &str, before: &Value, after: &Value) -> bool {
    before == after || (is_empty(before) && is_empty(after)) || spelling::is_same_reference(path, before, after)
}

fn keys<'a>(one: &'a Value, other: &'a Value) -> BTreeSet<&'a String> {
    [one, other].into_iter().filter_map(Value::as_object).flat_map(Map::keys).collect()
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty)
}

/// The API server moves a Secret's `stringData` into `data`.
fn stored(object: &Object) -> Result<Value> {
    let mut value = object.value.clone();
    if object.kind() == "Secret" {
        let mut data = Map::new();
        for key in object.secret_keys() {
            let entry = object.secret_entry(key)?.with_context(|| format!("its key {key} is a variable"))?;
            data.insert(key.to_owned(), BASE64_STANDARD.encode(entry).into());
        }
        value["data"] = data.into();
    }
    Ok(value)
}

/// What was last applied, since only that is removed when a file leaves it out.
fn previous(live: &Value) -> Value {
    let recorded = live["metadata"]["annotations"][LAST_APPLIED].as_str().and_then(|it| serde_json::from_str(it).ok());
    let recorded = recorded.map(|value| Object { value, place: String::new() });
    let recorded = recorded.and_then(|object| kinds::in_current_version(&object, &mut Vec::new()).ok());
    if let Some(recorded) = recorded {
        return recorded.value;
    }
    let managers = crate::topology::items(&live["metadata"]["managedFields"]).iter();
    let appliers = managers.filter(|it| it["operation"] == "Apply" && it["manager"] != TOPOLOGY_MANAGER);
    let mut fields = json!({});
    appliers.for_each(|applier| json_patch::merge(&mut fields, &field_names(&applier["fieldsV1"])));
    let is_control_plane = live["kind"].as_str().and_then(Kind::named).is_some_and(|kind| kind.name.ends_with("Plane"));
    if is_control_plane && is_empty(&fields) {
        // To foresee a rollout that does not come is the lesser mistake. Other tools set these two.
        fields["spec"] = live["spec"].clone();
        json_patch::merge(&mut fields["spec"], &json!({"replicas": null, "rollout": {"after": null}}));
    }
    fields
}

/// The tree of a manager's fields, with nothing in its leaves.
fn field_names(fields: &Value) -> Value {
    let named = fields.as_object().into_iter().flatten();
    named.filter_map(|(key, inner)| Some((key.strip_prefix("f:")?.to_owned(), field_names(inner)))).collect()
}

/// Sets what `wanted` has, removes what only `previous` had, and leaves the rest. Lists are replaced whole.
fn merge(live: &mut Value, previous: &Value, wanted: &Value) {
    let (Some(fields), Some(wanted_fields)) = (live.as_object_mut(), wanted.as_object()) else {
        // The defaults in an unchanged list's items would be filled in again.
        if previous != wanted || !covers(live, wanted) {
            live.clone_from(wanted);
        }
        return;
    };
    fields.retain(|key, _| previous.get(key).is_none() || wanted_fields.contains_key(key));
    for (key, value) in wanted_fields {
        merge(fields.entry(key).or_insert(Value::Null), previous.get(key).unwrap_or(&Value::Null), value);
    }
}

/// Whether `live` is `wanted`, with at most some fields added.
fn covers(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(live, wanted)| covers(live, wanted))
        }
        (Value::Object(_), Value::Object(wanted)) => wanted.iter().all(|(key, value)| covers(&live[key], value)),
        _ => live == wanted,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(live: &Value, wanted: Value) -> Vec<String> {
        changed_fields(live, &applied(live, &Object { value: wanted, place: String::new() }).unwrap())
    }

    #[test]
    fn a_field_left_out_goes_only_if_an_apply_had_set_it() {
        let spec = json!({"a": 1, "b": 2, "list": [{"name": "x", "default": true}]});
        let wanted = json!({"spec": {"list": [{"name": "x"}]}});
        let record = json!({"spec": {"a": 1, "list": [{"name": "x"}]}}).to_string();
        let by_client = json!({"metadata": {"annotations": {LAST_APPLIED: record}}, "spec": spec});
        assert_eq!(changes(&by_client, wanted), ["spec.a"]);

        let manager =
            |name, field: &str| json!({"manager": name, "operation": "Apply", "fieldsV1": {"f:spec": {field: {}}}});
        let managers = [manager("kubectl", "f:b"), manager(TOPOLOGY_MANAGER, "f:a")];
        let by_server = json!({"metadata": {"managedFields": managers}, "spec": spec});
        assert_eq!(changes(&by_server, json!({"spec": {}})), ["spec.b"]);
    }

    #[test]
    fn a_reference_differs_by_its_group_and_not_by_its_version() {
        let referring = |api_version: &str| json!({"spec": {"infrastructureRef": {"apiVersion": api_version}}});
        let live = referring("a.example/v1beta2");
        assert_eq!(changes(&live, referring("a.example/v1beta1")), [""; 0]);
        assert_eq!(changes(&live, referring("b.example/v1beta2")), ["spec.infrastructureRef.apiVersion"]);
    }

    #[test]
    fn a_secrets_text_is_compared_with_its_data() {
        let live = json!({"kind": "Secret", "data": {"a": "eA=="}});
        assert_eq!(changes(&live, json!({"kind": "Secret", "stringData": {"a": "x", "b": "y"}})), ["data.b"]);
    }

    #[test]
    fn only_the_difference_is_carried_over() {
        let mut live = json!({"same": "defaulted", "set": 1, "gone": {"a": 1, "default": 2}});
        carry_over(
            &mut live,
            &json!({"same": 0, "set": 1, "gone": {"a": 1}}),
            &json!({"same": 0, "set": [2], "new": {"b": 3}}),
        );
        assert_eq!(live, json!({"same": "defaulted", "set": [2], "gone": {"default": 2}, "new": {"b": 3}}));
    }
}
