//! OpenAPI's schemas as plain JSON Schema, with no room for unknown properties.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use capstan_lab::kubectl::items;
use serde_json::{Value, json};

pub fn strict(named: &Value, waivers: &[&str]) -> Result<Value> {
    let mut named = named.as_object().context("the description has no schemas")?.clone();
    for waiver in waivers {
        let found = waiver.split_once('.').and_then(|(name, property)| Some((named.get_mut(name)?, property)));
        let (schema, property) = found.with_context(|| format!("the waiver {waiver} names no schema's property"))?;
        waive(schema, property);
    }
    let mut parts = BTreeSet::new();
    named.values().for_each(|schema| find_parts(schema, &mut parts));
    for (name, schema) in &mut named {
        tighten(schema, parts.contains(name));
    }
    Ok(named.into())
}

/// A dotted `path` leads into objects and lists that are described in place.
fn waive(schema: &mut Value, path: &str) {
    if let Some(item) = schema.get_mut("items") {
        return waive(item, path);
    }
    if let Some((first, rest)) = path.split_once('.') {
        return waive(&mut schema["properties"][first], rest);
    }
    schema["properties"][path] = json!({});
    if let Some(required) = schema.get_mut("required").and_then(Value::as_array_mut) {
        required.retain(|name| name != path);
    }
}

/// The named schemas that `allOf` joins with others. Each knows only some of an object's properties.
fn find_parts(value: &Value, parts: &mut BTreeSet<String>) {
    if let joined @ [_, _, ..] = items(&value["allOf"]) {
        parts.extend(joined.iter().filter_map(|part| Some(part["$ref"].as_str()?.rsplit('/').next()?.to_owned())));
    }
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    fields.chain(items(value)).for_each(|inner| find_parts(inner, parts));
}

fn tighten(schema: &mut Value, is_part: bool) {
    let Some(keywords) = schema.as_object_mut() else { return };
    if keywords.contains_key("properties") && !keywords.contains_key("allOf") && !is_part {
        keywords.entry("additionalProperties").or_insert(json!(false));
    }
    for (keyword, value) in keywords.iter_mut() {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => {
                properties.values_mut().for_each(|inner| tighten(inner, false))
            }
            ("items" | "additionalProperties", inner) => tighten(inner, false),
            ("allOf" | "oneOf" | "anyOf", Value::Array(all)) => {
                all.iter_mut().for_each(|inner| tighten(inner, keyword == "allOf"));
            }
            _ => {}
        }
    }
    if keywords.remove("nullable") == Some(json!(true)) {
        *schema = json!({"if": {"type": "null"}, "else": schema.take()});
    }
}
