//! What a control plane would be after `kubectl apply`.

use anyhow::{Context, Result};
use capstan_api::control_plane::CapstanControlPlane;
use capstan_api::meta::Meta;
use serde_json::{Value, json};

use crate::kinds;
use crate::manifest::Object;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub fn applied(
    file: &Object,
    live: Option<&CapstanControlPlane>,
    warnings: &mut Vec<String>,
) -> Result<CapstanControlPlane> {
    let wanted = spec_of(file, warnings).context("admission would refuse this")?;
    let mut object = live.cloned().unwrap_or_else(|| CapstanControlPlane::new(file.name(), Default::default()));
    let mut spec = live.map_or(json!({}), |live| json!(live.spec));
    merge(&mut spec, &live.map_or(Value::Null, previous_spec), &wanted);
    object.spec = serde_json::from_value(spec).context("admission would refuse this: spec")?;
    Ok(object)
}

fn spec_of(object: &Object, warnings: &mut Vec<String>) -> Result<Value> {
    Ok(kinds::current(object, warnings)?.get("spec").cloned().unwrap_or(json!({})))
}

/// The spec as the file last had it. If kubectl kept no record, the file is taken to have held all but the fields that
/// other tools set: to foresee a rollout that does not come is the lesser mistake.
fn previous_spec(live: &CapstanControlPlane) -> Value {
    let recorded = live.annotation(LAST_APPLIED).and_then(|text| serde_json::from_str(text).ok());
    let recorded = recorded.and_then(|value| spec_of(&Object { value, place: String::new() }, &mut Vec::new()).ok());
    recorded.unwrap_or_else(|| {
        let mut spec = live.spec.clone();
        (spec.replicas, spec.rollout.after) = (None, None);
        json!(spec)
    })
}

/// Sets what `wanted` has, removes what only `previous` had, and leaves the rest. Lists are replaced whole.
fn merge(live: &mut Value, previous: &Value, wanted: &Value) {
    let (Some(fields), Some(wanted_fields)) = (live.as_object_mut(), wanted.as_object()) else {
        return live.clone_from(wanted);
    };
    fields.retain(|key, _| previous.get(key).is_none() || wanted_fields.contains_key(key));
    for (key, value) in wanted_fields {
        merge(fields.entry(key).or_insert(Value::Null), previous.get(key).unwrap_or(&Value::Null), value);
    }
}
