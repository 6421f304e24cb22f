//! A control plane or a config of either family.

use std::borrow::Cow;

use kube::Resource;
use kube::api::ObjectMeta;
use kube::core::DynamicResourceScope;
use serde::de::{DeserializeOwned, Error};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::{Conventions, Family};
use crate::bootstrap::{CapstanConfigStatus, ConfigSpec};
use crate::conditions::Condition;
use crate::contract::{BOOTSTRAP_GROUP, CONTROL_PLANE_GROUP};
use crate::control_plane::{CapstanControlPlane, ControlPlaneSpec, ControlPlaneStatus};
use crate::meta::Kinded;

pub type ControlPlane = Member<ControlPlaneSpec>;
pub type Config = Member<ConfigSpec>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member<S: Shape> {
    pub family: Family,
    pub metadata: ObjectMeta,
    pub spec: S,
    pub status: Option<S::Status>,
    /// A field of the spec that this release lacks. Only a shared kind's is noted: ours are safe to pass over.
    pub unknown_field: Option<String>,
}

pub trait Shape: Serialize + DeserializeOwned + Default {
    type Status: Clone + std::fmt::Debug + PartialEq + Serialize + DeserializeOwned;
    const GROUP: &str;

    /// The kind and its plural.
    fn names(family: Family) -> [&'static str; 2];
}

impl Shape for ControlPlaneSpec {
    type Status = ControlPlaneStatus;
    const GROUP: &str = CONTROL_PLANE_GROUP;

    fn names(family: Family) -> [&'static str; 2] {
        match family {
            Family::Capstan => ["CapstanControlPlane", "capstancontrolplanes"],
            Family::Kubeadm => ["KubeadmControlPlane", "kubeadmcontrolplanes"],
        }
    }
}

impl Shape for ConfigSpec {
    type Status = CapstanConfigStatus;
    const GROUP: &str = BOOTSTRAP_GROUP;

    fn names(family: Family) -> [&'static str; 2] {
        match family {
            Family::Capstan => ["CapstanConfig", "capstanconfigs"],
            Family::Kubeadm => ["KubeadmConfig", "kubeadmconfigs"],
        }
    }
}

impl<S: Shape> Member<S> {
    /// One of Capstan's own family.
    pub fn new(name: &str, spec: S) -> Self {
        Self::of(Family::Capstan, ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() }, spec)
    }

    pub fn of(family: Family, metadata: ObjectMeta, spec: S) -> Self {
        Self { family, metadata, spec, status: None, unknown_field: None }
    }

    pub fn conventions(&self) -> &'static Conventions {
        self.family.conventions()
    }

    pub fn crd_name(family: Family) -> String {
        format!("{}.{}", Self::plural(&family), S::GROUP)
    }

    pub fn kind_name(&self) -> &'static str {
        let [kind, _] = S::names(self.family);
        kind
    }
}

impl ControlPlane {
    pub fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }
}

/// Admission has one set of rules for both families.
impl From<ControlPlane> for CapstanControlPlane {
    fn from(ControlPlane { metadata, spec, status, .. }: ControlPlane) -> Self {
        Self { metadata, spec, status }
    }
}

impl<S: Shape> Resource for Member<S> {
    type DynamicType = Family;
    type Scope = DynamicResourceScope;

    fn kind(family: &Family) -> Cow<'_, str> {
        let [kind, _] = S::names(*family);
        kind.into()
    }

    fn plural(family: &Family) -> Cow<'_, str> {
        let [_, plural] = S::names(*family);
        plural.into()
    }

    fn group(_: &Family) -> Cow<'_, str> {
        S::GROUP.into()
    }

    fn version(_: &Family) -> Cow<'_, str> {
        "v1beta2".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl<S: Shape> Kinded for Member<S> {
    fn dynamic_type(&self) -> Family {
        self.family
    }
}

impl<S: Shape> Serialize for Member<S> {
    fn serialize<Z: Serializer>(&self, serializer: Z) -> Result<Z::Ok, Z::Error> {
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("apiVersion", &Self::api_version(&self.family))?;
        object.serialize_entry("kind", self.kind_name())?;
        object.serialize_entry("metadata", &self.metadata)?;
        object.serialize_entry("spec", &self.spec)?;
        if let Some(status) = &self.status {
            object.serialize_entry("status", status)?;
        }
        object.end()
    }
}

#[derive(Deserialize)]
struct Stored<Status> {
    kind: String,
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    status: Option<Status>,
}

impl<'de, S: Shape> Deserialize<'de> for Member<S> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = Stored::<S::Status>::deserialize(deserializer)?;
        let family = Family::of_kind(&stored.kind).ok_or_else(|| D::Error::custom("its kind is unknown"))?;
        let spec = Option::<S>::deserialize(&stored.spec).map_err(D::Error::custom)?.unwrap_or_default();
        let mut unknown_field = None;
        if family.conventions().is_shared {
            unknown_field = dropped("spec", &stored.spec, &serde_json::to_value(&spec).map_err(D::Error::custom)?);
        }
        Ok(Self { family, metadata: stored.metadata, spec, status: stored.status, unknown_field })
    }
}

/// The path of a value that `given` has and `kept` lacks.
fn dropped(path: &str, given: &Value, kept: &Value) -> Option<String> {
    match given {
        Value::Object(fields) => fields.iter().find_map(|(key, it)| dropped(&format!("{path}.{key}"), it, &kept[key])),
        Value::Array(items) => (0..).zip(items).find_map(|(at, it)| dropped(&format!("{path}[{at}]"), it, &kept[at])),
        _ => (kept.is_null() && !given.is_null() && given != "").then(|| path.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_unknown_field_is_noted_only_on_upstreams_kinds() {
        let unknown = |kind: &str, file: Value| {
            let spec = json!({"files": [file], "ntp": {"servers": []}, "verbosity": 0});
            let config: Config = serde_json::from_value(json!({"kind": kind, "metadata": {}, "spec": spec})).unwrap();
            assert_eq!(json!(config)["kind"], kind);
            config.unknown_field
        };
        let newer = json!({"path": "/a", "sealed": false});
        assert_eq!(unknown("KubeadmConfig", json!({"path": "/a", "append": false})), None);
        assert_eq!(unknown("KubeadmConfig", newer.clone()).unwrap(), "spec.files[0].sealed");
        assert_eq!(unknown("CapstanConfig", newer), None);
    }
}
