//! The deprecated `v1beta1` of the four kubeadm-shaped kinds.
//!
//! It has no structs. One table ([`fields`]) says how the two versions differ, and both the conversion and the schema
//! follow from it, so a field added to `v1beta2` appears in `v1beta1` by itself.
//!
//! Whatever the other version cannot express travels in annotations. A saved value comes back only while it still
//! converts to what the object holds, so it never undoes an edit. Server-side apply sends fragments of objects through
//! conversion, so no field may be assumed to be there.

pub mod duration;
mod empties;
mod fields;
mod form;
mod saved;
mod schema;
mod status;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::family::Family;
use fields::Field;
use form::Form;
use saved::Saved;
pub use schema::add_version;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot convert {kind:?} from {from:?} to {to:?}")]
    Unsupported { kind: String, from: String, to: String },
    #[error("{path}: {problem}")]
    Field { path: String, problem: &'static str },
    #[error("cannot derive the v1beta1 schema: {0}")]
    Schema(String),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Version {
    V1beta1,
    V1beta2,
}

impl Version {
    /// The group and version of an `apiVersion`.
    fn split(api_version: &str) -> Option<(&str, Self)> {
        let (group, version) = api_version.split_once('/')?;
        Some((group, serde_json::from_value(version.into()).ok()?))
    }

    fn other(self) -> Self {
        match self {
            Self::V1beta1 => Self::V1beta2,
            Self::V1beta2 => Self::V1beta1,
        }
    }
}

/// Converts a config, a control plane or a template of either to `to_api_version`.
pub fn convert(mut object: Value, to_api_version: &str) -> Result<Value, Error> {
    let (kind, from) = (object["kind"].as_str().unwrap_or_default(), object["apiVersion"].as_str().unwrap_or_default());
    if from == to_api_version {
        return Ok(object);
    }
    let (fields, to) = match (fields::of(kind), Version::split(from), Version::split(to_api_version)) {
        (Some(fields), Some((group, _)), Some((to_group, to))) if group == to_group => (fields, to),
        _ => return Err(Error::Unsupported { kind: kind.into(), from: from.into(), to: to_api_version.into() }),
    };
    let drops_empties = to == Version::V1beta2 && Family::of_kind(kind).is_some_and(|it| it.conventions().is_shared);
    let fields: Vec<Field> = fields.iter().flat_map(|field| field.for_each_item(&object)).collect();

    let saved = Saved::take(&mut object, to);
    let mut converted = rewrite(&object, &fields, to, &saved)?;
    let returned = rewrite(&converted, &fields, to.other(), &Saved::default())?;
    lost(&object, &returned, &fields, to.other()).put(&mut converted, to.other());
    converted.get_mut("spec").filter(|_| drops_empties).into_iter().for_each(empties::remove);
    tree::put(&mut converted, "apiVersion", to_api_version.into());
    Ok(converted)
}

/// Names each `v1beta1` field without effect that a `v1beta2` object with these annotations was given.
pub fn warnings(annotations: &BTreeMap<String, String>, namespace: Option<&str>) -> Vec<String> {
    let values = Saved::read(annotations.iter().map(|(key, text)| (key.as_str(), text.as_str())), Version::V1beta1);
    let warning = |(path, value): (&String, &Value)| {
        let advice = fields::advice(path)?;
        let is_own_namespace = path.ends_with(".namespace") && namespace.is_none_or(|own| value == own);
        let says_nothing = tree::is_hollow(value) || value == false || value == "" || is_own_namespace;
        (!says_nothing).then(|| format!("{path}: has no effect; {advice}"))
    };
    values.iter().filter_map(warning).collect()
}

fn rewrite(object: &Value, fields: &[Field], to: Version, saved: &Saved) -> Result<Value, Error> {
    let from = to.other();
    let fields: Vec<&Field> = fields.iter().filter(|field| tree::is_object(object, &field.base)).collect();
    let mut result = object.clone();

    for field in &fields {
        for path in field.paths(from) {
            tree::take(&mut result, &path, &field.base);
        }
        for path in field.own_containers(from) {
            if tree::get(&result, &path).is_some_and(tree::is_hollow) {
                tree::take(&mut result, &path, &field.base);
            }
        }
    }

    for field in &fields {
        let given = field.read(object, from);
        let before: Vec<_> = field.paths(to).map(|path| saved.get(&path).cloned()).collect();
        let is_unedited = before.iter().any(Option::is_some)
            && field.form.translate(&before, from).is_ok_and(|converted| converted == given);
        let values = if is_unedited { Ok(before) } else { field.form.translate(&given, to) };
        let values =
            values.map_err(|problem| Error::Field { path: field.paths(from).next().unwrap_or_default(), problem })?;
        for (path, value) in field.paths(to).zip(values) {
            value.into_iter().for_each(|value| tree::put(&mut result, &path, value));
        }
    }

    for field in &fields {
        // Saved values come back only into a block that is still there, so the block must outlive its last field.
        let holds_a_hollow =
            field.own_containers(from).any(|path| tree::get(object, &path).is_some_and(tree::is_hollow));
        if holds_a_hollow || field.read(object, from).iter().any(Option::is_some) {
            tree::put_if_absent(&mut result, &field.base, Value::Object(Default::default()));
        }
    }
    for field in &fields {
        for path in field.possible_hollows(to) {
            let was_deleted =
                field.shared_containers().any(|it| path.starts_with(&it) && tree::get(object, &it).is_none());
            if let Some(hollow) = saved.get(&path).filter(|value| tree::is_hollow(value) && !was_deleted) {
                tree::put_if_absent(&mut result, &path, hollow.clone());
            }
        }
    }
    Ok(result)
}

/// What `original` has that `returned`, the same after a trip to the other version, does not.
fn lost(original: &Value, returned: &Value, fields: &[Field], version: Version) -> Saved {
    let mut values = Saved::default();
    for field in fields {
        let given = field.read(original, version);
        if given != field.read(returned, version) {
            for (path, value) in field.paths(version).zip(given) {
                value.into_iter().for_each(|value| values.insert(&path, value));
            }
        }
        for path in field.possible_hollows(version) {
            let hollow = tree::get(original, &path).filter(|value| tree::is_hollow(value));
            if let Some(hollow) = hollow.filter(|hollow| tree::get(returned, &path) != Some(hollow)) {
                values.insert(&path, hollow.clone());
            }
        }
    }
    values
}
