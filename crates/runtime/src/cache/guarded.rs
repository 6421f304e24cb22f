//! Reads an object so that one that does not parse cannot hide the others.
//!
//! kube's `DeserializeGuard` does that too, but builds each object three times over, managed fields included. They are
//! half of its bytes, and nothing here reads them.

use std::borrow::Cow;
use std::fmt;

use kube::api::ObjectMeta;
use kube::core::error_boundary::InvalidObject;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::{Map, Value};

use super::Object;

/// Its scope is chosen at run time, so that one cache type serves Nodes and Machines alike.
#[derive(Clone, Debug)]
pub struct Guarded<K>(pub Result<K, InvalidObject>);

impl<'de, K: Object> Deserialize<'de> for Guarded<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = Without(&["metadata", "managedFields"]).deserialize(deserializer)?;
        match K::deserialize(&object) {
            Ok(object) => Ok(Self(Ok(object))),
            Err(error) => {
                let metadata = ObjectMeta::deserialize(&object["metadata"]).map_err(D::Error::custom)?;
                Ok(Self(Err(InvalidObject { error: error.to_string(), metadata })))
            }
        }
    }
}

/// Reads a JSON object, and skips what is at this path.
struct Without<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for Without<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Without<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let mut kept = Map::new();
        while let Some(key) = fields.next_key::<String>()? {
            let value = match self.0 {
                [last] if *last == key => {
                    fields.next_value::<IgnoredAny>()?;
                    continue;
                }
                [first, rest @ ..] if *first == key => fields.next_value_seed(Without(rest))?,
                _ => fields.next_value()?,
            };
            kept.insert(key, value);
        }
        Ok(Value::Object(kept))
    }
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
    use kube::api::WatchEvent;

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
}
