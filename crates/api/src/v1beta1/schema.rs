//! The `v1beta1` schema, made by applying the table of differences to the `v1beta2` one.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

use super::{Error, Field, Form, Version, duration, fields, status::Status, tree};

/// Adds the deprecated `v1beta1` to a CRD that has only `v1beta2`. A kind that has no `v1beta1` is left alone.
pub fn add_version(crd: &mut CustomResourceDefinition) -> Result<(), Error> {
    let (group, kind) = (&crd.spec.group, &crd.spec.names.kind);
    let Some(fields) = fields::of(kind) else { return Ok(()) };
    let [current] = crd.spec.versions.as_slice() else {
        return Err(Error::Schema(format!("{kind} must have exactly one version")));
    };

    let mut version = serde_json::to_value(current)?;
    let schema = &mut version["schema"]["openAPIV3Schema"];
    for field in &fields {
        apply(schema, field)?;
    }
    version["name"] = "v1beta1".into();
    version["storage"] = false.into();
    version["deprecated"] = true.into();
    version["deprecationWarning"] = format!("{group}/v1beta1 {kind} is deprecated; use {group}/v1beta2").into();
    for column in version["additionalPrinterColumns"].as_array_mut().into_iter().flatten() {
        column["jsonPath"] = column_path(column["jsonPath"].as_str().unwrap_or_default(), &fields).into();
    }
    crd.spec.versions.insert(0, serde_json::from_value(version)?);
    Ok(())
}

fn column_path(path: &str, fields: &[Field]) -> String {
    let moves = fields.iter().flat_map(|field| match field.form {
        Form::Status(kind) => kind.moves(),
        _ => &[],
    });
    moves.fold(path.to_owned(), |path, (old, new)| path.replace(&format!(".status.{new}"), &format!(".status.{old}")))
}

fn apply(root: &mut Value, field: &Field) -> Result<(), Error> {
    let new = field.paths(Version::V1beta2).map(|path| take(root, &path, &field.base));
    let new = new.collect::<Result<Vec<_>, _>>()?;
    for (index, path) in field.paths(Version::V1beta1).enumerate() {
        let mut schema = new.get(index).cloned().unwrap_or_default();
        match field.form {
            Form::Same | Form::FalseIsUnset | Form::OnlyNew | Form::Layout | Form::Strategy => {}
            Form::OnlyOld => schema = without_effect(&path),
            Form::Arguments => {
                let about = "Command-line flags and their values, without dashes in front.";
                schema = json!({"type": "object", "additionalProperties": {"type": "string"}, "description": about});
            }
            Form::Duration | Form::SharedDuration => {
                let twin = field.paths(Version::V1beta2).next().unwrap_or_default();
                let twin = twin.rsplit('.').next().unwrap_or_default();
                schema = typed("string", &format!("A duration such as `90s` or `1h30m`. `v1beta2` calls it `{twin}`."));
                schema["pattern"] = duration::PATTERN.into();
            }
            Form::ZeroIsUnset => {
                let least = std::mem::replace(&mut schema["minimum"], 0.into()).as_f64().unwrap_or_default();
                if least > 1.0 {
                    let (rule, message) =
                        (format!("self == 0 || self >= {least}"), format!("must be at least {least}"));
                    schema["x-kubernetes-validations"] = json!([{"rule": rule, "message": message}]);
                }
            }
            Form::GroupAndKind if index == 0 => schema = typed("string", "The template's API group and version."),
            Form::GroupAndKind => {}
            Form::Status(kind) => status(&mut schema, kind)?,
        }
        put(root, &path, schema);
    }
    if field.form == Form::GroupAndKind {
        let machine = node(root, &field.base);
        machine["required"] = json!(["infrastructureRef"]);
        node(machine, "infrastructureRef")["x-kubernetes-map-type"] = "atomic".into();
    }
    Ok(())
}

fn without_effect(path: &str) -> Value {
    let kind = if path.ends_with("useExperimentalRetryJoin") { "boolean" } else { "string" };
    let advice = fields::advice(path).unwrap_or("the version of Kubernetes decides which kubeadm API is written");
    typed(kind, &format!("Has no effect: {advice}."))
}

fn status(schema: &mut Value, kind: Status) -> Result<(), Error> {
    for (old, new) in kind.moves() {
        let moved = take(schema, new, "")?;
        put(schema, old, moved);
    }
    schema["properties"].as_object_mut().and_then(|properties| properties.shift_remove("deprecated"));
    for (name, kind, about) in kind.legacy_fields() {
        put(schema, name, typed(kind, about));
    }
    node(schema, "conditions")["items"] = json!({
        "type": "object",
        "required": ["lastTransitionTime", "status", "type"],
        "properties": {
            "type": typed("string", "What the condition is about."),
            "status": typed("string", "`True`, `False` or `Unknown`."),
            "severity": typed("string", "How grave a `False` is."),
            "reason": typed("string", "The cause, in one word."),
            "message": typed("string", "The cause, for people."),
            "lastTransitionTime": {"type": "string", "format": "date-time", "description": "When the status changed."},
        },
    });
    if kind == Status::ControlPlane {
        node(schema, "lastRemediation")["required"] = json!(["machine", "retryCount", "timestamp"]);
    }
    Ok(())
}

fn typed(kind: &str, description: &str) -> Value {
    let mut schema = json!({"type": kind, "description": description});
    if kind == "integer" {
        schema["format"] = "int32".into();
    }
    schema
}

/// The schema of the field at `path`, with an object made for each step that is not there.
fn node<'a>(root: &'a mut Value, path: &str) -> &'a mut Value {
    tree::steps(path).into_iter().fold(root, |schema, step| {
        let inner = if step == "*" { &mut schema["items"] } else { &mut schema["properties"][step] };
        if inner.is_null() {
            *inner = typed("object", about_container(step));
        }
        inner
    })
}

fn about_container(name: &str) -> &'static str {
    match name {
        "infrastructureRef" => "The template that each machine's infrastructure is made from.",
        "machineNamingStrategy" => "How machines are named.",
        "networking" => "Has no effect: set spec.clusterNetwork on the Cluster.",
        "remediationStrategy" => "How unhealthy machines are replaced.",
        "rollingUpdate" => "The pace of a rollout.",
        "rolloutBefore" => "Replaces machines ahead of a deadline.",
        "rolloutStrategy" => "How outdated machines are replaced.",
        "v1beta2" => "Fields with the meaning that they have in `v1beta2`.",
        _ => "",
    }
}

fn put(root: &mut Value, path: &str, schema: Value) {
    *node(root, path) = schema;
}

/// Removes a field's schema, and each object below `base` that this leaves with no fields.
fn take(root: &mut Value, path: &str, base: &str) -> Result<Value, Error> {
    let (parent_path, name) = path.rsplit_once('.').unwrap_or(("", path));
    let parent = node(root, parent_path);
    let taken = parent["properties"].as_object_mut().and_then(|properties| properties.shift_remove(name));
    let taken = taken.ok_or_else(|| Error::Schema(format!("v1beta2 has no {path}")))?;
    if let Some(required) = parent.get_mut("required").and_then(Value::as_array_mut) {
        required.retain(|required| required != name);
    }
    if tree::is_hollow(&parent["properties"]) && parent_path != base {
        take(root, parent_path, base)?;
    }
    Ok(taken)
}
