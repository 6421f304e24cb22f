//! Checks an object against its CRD's schema, as the API server would under strict field validation.
//!
//! No message quotes a value, which could be a password.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use capstan_api::admission::Findings;
use regex::Regex;
use serde_json::{Map, Value};

use crate::{manifest, variables};

const METADATA: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

pub struct Check<'a> {
    /// Required fields are looked for only below this path.
    complete: &'a str,
    pub findings: Findings,
}

impl<'a> Check<'a> {
    pub fn new(complete: &'a str) -> Self {
        Self { complete, findings: Findings::default() }
    }

    /// Also drops nulls, and settles each variable in a field that cannot hold one.
    pub fn object(&mut self, object: &mut Value, schema: &Value) {
        let Some(fields) = object.as_object_mut() else { return };
        let header: Map<_, _> =
            ["apiVersion", "kind", "metadata"].iter().filter_map(|key| fields.shift_remove_entry(*key)).collect();
        for name in header.get("metadata").and_then(Value::as_object).into_iter().flat_map(Map::keys) {
            if !METADATA.contains(&name.as_str()) {
                self.unknown("metadata", name, METADATA.into_iter());
            }
        }
        self.fields(fields, schema, "");
        fields.extend(header);
    }

    fn value(&mut self, value: &mut Value, schema: &Value, path: &str) {
        if let Some(text) = value.as_str().filter(|text| variables::occur_in(text)) {
            // A name such as `${CLUSTER_NAME}-cp` will fit its pattern in time, and nothing here reads it.
            let is_name = schema["pattern"].is_string() && path.contains("Ref.");
            if is_name || problem(value, schema).is_none() {
                return;
            }
            let default = variables::with_defaults(text).and_then(|default| manifest::parse_value(&default));
            *value = default.filter(|default| default != "").unwrap_or_default();
            if value.is_null() {
                self.findings.warn(path, "is left out, since its variable has no default");
                return;
            }
            self.findings.warn(path, "takes its variable's default");
        }
        if let Some(problem) = problem(value, schema) {
            return self.findings.error(path, problem);
        }
        match value {
            Value::Object(fields) => self.fields(fields, schema, path),
            Value::Array(items) => {
                let mut index = 0;
                items.retain_mut(|item| {
                    self.value(item, &schema["items"], &format!("{path}[{index}]"));
                    index += 1;
                    !item.is_null()
                });
                self.repeats(items, schema, path);
            }
            _ => {}
        }
    }

    fn repeats(&mut self, items: &[Value], schema: &Value, path: &str) {
        let keys = schema["x-kubernetes-list-map-keys"].as_array().into_iter().flatten().filter_map(Value::as_str);
        // A flag's value is a key too, but a rule of the CRD lets a name occur only once.
        let keys: Vec<_> = keys.filter(|key| *key != "value").collect();
        let mut seen = HashSet::new();
        for (index, item) in items.iter().enumerate().filter(|_| !keys.is_empty()) {
            if !seen.insert(keys.iter().map(|key| &item[key]).collect::<Vec<_>>()) {
                let message = format!("an earlier item has the same {}", keys.join(" and "));
                self.findings.error(format!("{path}[{index}]"), message);
            }
        }
    }

    fn fields(&mut self, fields: &mut Map<String, Value>, schema: &Value, path: &str) {
        if schema["x-kubernetes-preserve-unknown-fields"] == true {
            return;
        }
        for (name, value) in fields.iter_mut() {
            match schema["properties"].get(name).or(schema.get("additionalProperties")) {
                Some(_) if value.is_null() => {}
                Some(schema) => self.value(value, schema, &join(path, name)),
                None => {
                    let known = schema["properties"].as_object().into_iter().flat_map(Map::keys);
                    self.unknown(path, name, known.map(String::as_str));
                }
            }
        }
        fields.retain(|_, value| !value.is_null());

        let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        for name in required.filter(|name| path.starts_with(self.complete) && !fields.contains_key(*name)) {
            self.findings.error(join(path, name), "is required");
        }
    }

    fn unknown<'k>(&mut self, path: &str, name: &str, known: impl Iterator<Item = &'k str>) {
        let likeness = |known: &str| strsim::jaro_winkler(&known.to_lowercase(), &name.to_lowercase());
        let nearest = known.map(|known| (likeness(known), known)).max_by(|a, b| a.0.total_cmp(&b.0));
        let hint =
            nearest.filter(|(likeness, _)| *likeness > 0.88).map(|(_, known)| format!(" (did you mean {known}?)"));
        self.findings.error(join(path, name), format!("unknown field{}", hint.unwrap_or_default()));
    }
}

fn join(path: &str, name: &str) -> String {
    if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") }
}

/// What is wrong with a value itself, leaving aside what it contains.
fn problem(value: &Value, schema: &Value) -> Option<String> {
    let (fits, expected) = match schema["type"].as_str() {
        Some("string") if value.is_number() || value.is_boolean() => (false, "a string; put it in quotes"),
        Some("string") if value.is_object() => {
            (false, "a string; put it in quotes if it holds \": \" or starts with {")
        }
        Some("string") => (value.is_string(), "a string"),
        Some("integer") => (value.is_i64(), "a whole number"),
        Some("boolean") => (value.is_boolean(), "true or false"),
        Some("array") => (value.is_array(), "a list"),
        Some("object") => (value.is_object(), "a mapping"),
        _ => (true, ""),
    };
    if !fits {
        return Some(format!("must be {expected}"));
    }
    if let Some(choices) = schema["enum"].as_array().filter(|choices| !choices.contains(value)) {
        let choices: Vec<_> = choices.iter().filter_map(Value::as_str).collect();
        return Some(format!("must be one of {}", choices.join(", ")));
    }
    if let Some(text) = value.as_str() {
        if let Some(pattern) = schema["pattern"].as_str()
            && breaks(pattern, text)
        {
            return Some(format!("must match {pattern}"));
        }
        if schema["format"] == "date-time" && text.parse::<jiff::Timestamp>().is_err() {
            return Some("must be a time such as 2030-01-02T03:04:05Z".into());
        }
    }
    out_of_bounds(value, schema)
}

fn breaks(pattern: &str, text: &str) -> bool {
    // Compiling one takes longer than checking a whole object.
    thread_local! {
        static COMPILED: RefCell<HashMap<String, Option<Regex>>> = RefCell::default();
    }
    COMPILED.with_borrow_mut(|compiled| {
        let pattern = compiled.entry(pattern.to_owned()).or_insert_with(|| Regex::new(pattern).ok());
        pattern.as_ref().is_some_and(|pattern| !pattern.is_match(text))
    })
}

fn out_of_bounds(value: &Value, schema: &Value) -> Option<String> {
    let (measure, least, most, verb, unit) = match value {
        Value::String(text) if variables::occur_in(text) => return None,
        Value::String(text) => (text.chars().count() as f64, "minLength", "maxLength", "have", " characters"),
        Value::Array(items) => (items.len() as f64, "minItems", "maxItems", "have", " items"),
        _ => (value.as_f64()?, "minimum", "maximum", "be", ""),
    };
    if let Some(least) = schema[least].as_f64().filter(|least| measure < *least) {
        let is_empty = measure == 0.0 && !value.is_number();
        return Some(if is_empty { "must not be empty".into() } else { format!("must {verb} at least {least}{unit}") });
    }
    schema[most].as_f64().filter(|most| measure > *most).map(|most| format!("must {verb} at most {most}{unit}"))
}
