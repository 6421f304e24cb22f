//! JSON: any at all, and a real document with one part replaced.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::damage::AWKWARD_TEXT;

pub fn json(texts: impl Strategy<Value = String> + 'static) -> impl Strategy<Value = Value> {
    let texts = texts.boxed();
    let leaf = prop_oneof![
        5 => texts.clone().prop_map(Value::from),
        1 => any::<i64>().prop_map(Value::from),
        1 => select(vec![json!(null), json!(true), json!(0.5), json!(-1e30)]),
    ];
    leaf.prop_recursive(5, 30, 4, move |inner| {
        let entries = vec((texts.clone(), inner.clone()), 0..4);
        prop_oneof![vec(inner, 0..4).prop_map(Value::from), entries.prop_map(Value::from_iter)]
    })
}

/// The same seed does the same damage. Most of it keeps the part's type, and so gets past the parser.
pub fn damaged_json(mut document: Value, seed: u64) -> Value {
    let random = &mut StdRng::seed_from_u64(seed);
    let mut pointers = Vec::new();
    list_parts(&document, String::new(), &mut pointers);
    if let Some(part) = pointers.choose(random).and_then(|pointer| document.pointer_mut(pointer)) {
        *part = replacements(part, random).choose(random).cloned().unwrap_or_default();
    }
    document
}

fn replacements(part: &Value, random: &mut StdRng) -> Vec<Value> {
    let mut all = vec![Value::Null];
    match part {
        Value::String(text) => {
            let (start, end) = text.split_at(text.floor_char_boundary(random.random_range(0..=text.len())));
            let awkward = AWKWARD_TEXT.choose(random).copied().unwrap_or_default();
            let texts = [start, end, "", "0.0.0.0/0", "255.255.255.255/32", "::/0", "-1", "9999-12-31T23:59:59Z"];
            all.extend(texts.map(Value::from));
            all.extend([format!("{start}{awkward}{end}"), "é".repeat(300), u64::MAX.to_string()].map(Value::from));
        }
        Value::Number(_) => {
            all.extend([json!(0), json!(-1), json!(65535), json!(u32::MAX), json!(u64::MAX), json!(1e300)])
        }
        Value::Bool(flag) => all.push(json!(!flag)),
        Value::Array(items) => all.extend([json!([]), json!([&items[..], items].concat()), json!([{}])]),
        Value::Object(_) | Value::Null => all.extend([json!({}), json!([]), json!("")]),
    }
    all
}

fn list_parts(value: &Value, pointer: String, all: &mut Vec<String>) {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        list_parts(item, format!("{pointer}/{index}"), all);
    }
    for (key, field) in value.as_object().into_iter().flatten() {
        list_parts(field, format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1")), all);
    }
    all.push(pointer);
}
