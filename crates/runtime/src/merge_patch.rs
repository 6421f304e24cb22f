use serde_json::{Map, Value};

/// The JSON merge patch that turns `old` into `new`. It names only what differs, so unknown fields survive it.
pub fn between(old: &Value, new: &Value) -> Option<Value> {
    let (Value::Object(old), Value::Object(new)) = (old, new) else {
        return (old != new).then(|| new.clone());
    };
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new
        .iter()
        .filter_map(|(key, value)| Some((key.clone(), between(old.get(key).unwrap_or(&Value::Null), value)?)));
    let patch: Map<_, _> = removed.chain(changed).collect();
    (!patch.is_empty()).then_some(Value::Object(patch))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::between;

    #[test]
    fn names_only_what_differs() {
        let old = json!({"same": 1, "gone": 2, "map": {"same": 1, "changed": 2}, "list": [1, 2]});
        let new = json!({"same": 1, "new": {}, "unset": null, "map": {"same": 1, "changed": 3}, "list": [1]});
        assert_eq!(between(&old, &new), Some(json!({"gone": null, "new": {}, "map": {"changed": 3}, "list": [1]})));
        assert_eq!(between(&old, &old), None);
    }
}
