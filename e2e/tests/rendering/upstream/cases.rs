//! The specs to compare on.

use anyhow::{Context, Result};
use capstan_api::v1beta1;
use capstan_lab::corpus;
use capstan_lab::tools::NEW_KUBERNETES;
use capstan_render::Role;
use serde_json::{Value, json};

use crate::fixture::{self, ROLES};

pub const V1BETA3_KUBERNETES: &str = "v1.30.0";
/// Kept apart because the lab's kubeadm refuses any `expires`.
const EXPIRING_TOKEN: &str =
    "initConfiguration: {bootstrapTokens: [{token: bbbbbb.0123456789abcdef, expires: '2099-01-01T00:00:00Z'}]}";

pub struct Case {
    pub name: String,
    pub is_own: bool,
    pub role: Role,
    pub version: &'static str,
    /// In v1beta2.
    pub spec: Value,
    /// The API version and the spec as they were written, so that the two conversions are compared too.
    pub written: (&'static str, Value),
}

pub fn own() -> Vec<Case> {
    let specs = [
        ("an empty spec", "{}", NEW_KUBERNETES),
        ("cloud-config.yaml", fixture::CLOUD_CONFIG, NEW_KUBERNETES),
        ("cloud-config.yaml for v1beta3", fixture::CLOUD_CONFIG, V1BETA3_KUBERNETES),
        ("a token that expires", EXPIRING_TOKEN, V1BETA3_KUBERNETES),
        ("external-etcd.yaml", fixture::EXTERNAL_ETCD, NEW_KUBERNETES),
        ("ignition.yaml", fixture::IGNITION, NEW_KUBERNETES),
    ];
    let case = |(name, text, version): (&str, &str, &'static str), role| {
        let spec = fixture::spec(text, role);
        Case {
            name: format!("{name} ({role:?})"),
            is_own: true,
            role,
            version,
            written: ("v1beta2", spec.clone()),
            spec,
        }
    };
    specs.into_iter().flat_map(|spec| ROLES.map(|role| case(spec, role))).collect()
}

/// Some templates have a placeholder such as `replace_me`, which no Secret can be called.
fn with_valid_secret_names(mut spec: Value) -> Value {
    let files = spec.get_mut("files").and_then(Value::as_array_mut).into_iter().flatten();
    for name in files.filter_map(|file| file.pointer_mut("/contentFrom/secret/name")) {
        *name = name.as_str().map(|name| name.replace('_', "-")).into();
    }
    spec
}

pub fn from_corpus(objects: &[corpus::Object]) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for object in objects {
        let name = format!("{} {} {}", object.file, object.kind(), object.name());
        let spec_of = |value: &Value| {
            with_valid_secret_names(value.pointer(object.config_pointer()).cloned().unwrap_or(json!({})))
        };
        let converted = v1beta1::convert(object.as_capstan(), &object.current_api_version()).context(name.clone())?;
        let api_version =
            if object.value["apiVersion"] == object.current_api_version() { "v1beta2" } else { "v1beta1" };
        let roles = if object.kind().contains("ControlPlane") { &ROLES[..2] } else { &ROLES[2..] };
        cases.extend(roles.iter().map(|role| Case {
            name: format!("{name} ({role:?})"),
            is_own: false,
            role: *role,
            version: NEW_KUBERNETES,
            spec: spec_of(&converted),
            written: (api_version, spec_of(&object.value)),
        }));
    }
    Ok(cases)
}
