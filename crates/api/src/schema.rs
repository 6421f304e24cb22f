//! Pieces of CRD schemas that the derives cannot express.
//!
//! A list's merge rule needs no helper:
//! `#[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]`.

use schemars::{Schema, SchemaGenerator, json_schema};

/// An object whose fields the API server keeps without knowing them. Use with `#[schemars(schema_with)]`.
pub fn free_form(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
