//! Reading and writing JSON by dotted paths, in which a number indexes a list.

use serde_json::{Map, Value};

pub fn steps(path: &str) -> Vec<&str> {
    walk(path).collect()
}

fn walk(path: &str) -> impl Iterator<Item = &str> {
    path.split('.').filter(|step| !step.is_empty())
}

pub fn join(base: &str, path: &str) -> String {
    let mut joined = String::with_capacity(base.len() + path.len() + 1);
    for step in walk(base).chain(walk(path)) {
        joined.extend((!joined.is_empty()).then_some('.'));
        joined.push_str(step);
    }
    joined
}

pub fn is_hollow(value: &Value) -> bool {
    value.is_null() || value.as_object().is_some_and(Map::is_empty)
}

pub fn is_object(root: &Value, path: &str) -> bool {
    get(root, path).is_some_and(Value::is_object)
}

pub fn get<'a>(root: &'a Value, path: &str) -> Option<&'a Value> {
    walk(path).try_fold(root, |value, step| match value {
        Value::Array(items) => items.get(step.parse::<usize>().ok()?),
        _ => value.get(step),
    })
}

fn child<'a>(value: &'a mut Value, step: &str) -> Option<&'a mut Value> {
    match value {
        Value::Array(items) => items.get_mut(step.parse::<usize>().ok()?),
        _ => value.get_mut(step),
    }
}

/// Removes a value, and each object below `base` that this leaves empty.
pub fn take(root: &mut Value, path: &str, base: &str) -> Option<Value> {
    take_at(root, &steps(path), walk(base).count())
}

/// The objects at the first `kept` steps stay even when empty.
pub fn take_at(root: &mut Value, path: &[&str], kept: usize) -> Option<Value> {
    let (step, rest) = path.split_first()?;
    if rest.is_empty() {
        return root.as_object_mut()?.shift_remove(*step);
    }
    let inner = child(root, step)?;
    let taken = take_at(inner, rest, kept.saturating_sub(1))?;
    if kept == 0 && is_hollow(inner) {
        root.as_object_mut()?.shift_remove(*step);
    }
    Some(taken)
}

/// Sets a value, making the objects above it.
pub fn put(root: &mut Value, path: &str, value: Value) {
    put_at(root, &steps(path), value);
}

pub fn put_if_absent(root: &mut Value, path: &str, value: Value) {
    if get(root, path).is_none() {
        put(root, path, value);
    }
}

pub fn put_at(root: &mut Value, path: &[&str], value: Value) {
    let Some((step, rest)) = path.split_first() else {
        *root = value;
        return;
    };
    if root.is_null() {
        *root = Map::new().into();
    }
    if let Some(object) = root.as_object_mut() {
        object.entry(*step).or_insert(Value::Null);
    }
    if let Some(inner) = child(root, step) {
        put_at(inner, rest, value);
    }
}
