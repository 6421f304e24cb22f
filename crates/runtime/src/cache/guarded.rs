//! Reads an object so that one that does not parse cannot hide the others.
//!
//! kube's `DeserializeGuard` does that too, but builds each object three times over, managed fields included. They are
//! half of its bytes, and nothing here reads them.

use std::borrow::Cow;

use kube::api::ObjectMeta;
use kube::core::error_boundary::InvalidObject;
use serde::de::{Deserialize, Deserializer};
use serde_json::Value;

use super::Object;
use crate::shallow::{self, MOST_DEPTH, Shallow};
use capstan_client::shortened;

/// Its scope is chosen at run time, so that one cache type serves Nodes and Machines alike.
#[derive(Clone, Debug)]
pub struct Guarded<K>(pub Result<K, InvalidObject>);

impl<'de, K: Object> Deserialize<'de> for Guarded<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Shallow { value, is_cut } = shallow::read(deserializer, &["metadata", "managedFields"])?;
        let object = match is_cut {
            true => Err(format!("it is nested more than {MOST_DEPTH} deep")),
            false => K::deserialize(&value).map_err(|error| shortened(error.to_string())),
        };
        Ok(Self(object.map_err(|error| InvalidObject { error, metadata: identity(&value["metadata"]) })))
    }
}

/// The fault may be in the metadata itself.
fn identity(metadata: &Value) -> ObjectMeta {
    let text = |field: &str| metadata[field].as_str().map(str::to_owned);
    ObjectMeta::deserialize(metadata).unwrap_or_else(|_| ObjectMeta {
        name: text("name"),
        namespace: text("namespace"),
        uid: text("uid"),
        resource_version: text("resourceVersion"),
        labels: Deserialize::deserialize(&metadata["labels"]).ok(),
        ..ObjectMeta::default()
    })
}

impl<K: Object> kube::Resource for Guarded<K> {
    type DynamicType = K::DynamicType;
    type Scope = kube::core::DynamicResourceScope;

    fn kind(kind: &Self::DynamicType) -> Cow<'_, str> {
        K::kind(kind)
    }

    fn group(kind: &Self::DynamicType) -> Cow<'_, str> {
        K::group(kind)
    }

    fn version(kind: &Self::DynamicType) -> Cow<'_, str> {
        K::version(kind)
    }

    fn plural(kind: &Self::DynamicType) -> Cow<'_, str> {
        K::plural(kind)
    }

    fn metadata_api() -> bool {
        K::metadata_api()
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.as_ref().map_or_else(|invalid| &invalid.metadata, K::meta)
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.as_mut().map_or_else(|invalid| &mut invalid.metadata, K::meta_mut)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use kube::Resource;
    use kube::api::{ObjectList, WatchEvent};

    use super::*;

    #[test]
    fn an_object_loses_only_its_managed_fields_and_a_bad_one_keeps_its_name() {
        let read = |data: &str| {
            let object = format!(r#"{{"metadata": {{"managedFields": [{{}}], "name": "a"}}, "data": {data}}}"#);
            match serde_json::from_str(&format!(r#"{{"object": {object}, "type": "ADDED"}}"#)).unwrap() {
                WatchEvent::Added(Guarded::<ConfigMap>(object)) => object.map_err(Box::new),
                other => panic!("{other:?}"),
            }
        };
        let (good, bad) = (read(r#"{"managedFields": "b"}"#).unwrap(), read("7").unwrap_err());
        assert_eq!(good.metadata, ObjectMeta { name: Some("a".into()), ..ObjectMeta::default() });
        assert_eq!(good.data.unwrap()["managedFields"], "b");
        assert_eq!(bad.metadata, good.metadata);
        assert!(bad.error.contains("integer `7`"), "{bad}");
    }

    #[test]
    fn no_depth_and_no_metadata_hides_the_rest_of_a_list() {
        let nested =
            |depth| format!(r#"{{"metadata": {{"name": "a"}}, "x": {}{}}}"#, "[".repeat(depth), "]".repeat(depth));
        let late = r#"{"metadata": {"name": "a", "deletionTimestamp": "12026-01-01T00:00:00Z"}}"#;
        let items = [nested(MOST_DEPTH), nested(100_000), late.into(), nested(MOST_DEPTH - 1)].join(",");
        let list: ObjectList<Guarded<ConfigMap>> =
            serde_json::from_str(&format!(r#"{{"metadata": {{}}, "items": [{items}]}}"#)).unwrap();
        assert!(list.iter().all(|item| item.meta().name.as_deref() == Some("a")));
        assert_eq!(Vec::from_iter(list.iter().map(|item| item.0.is_ok())), [false, false, false, true]);
    }
}
