//! Clusters of three control-plane machines and a worker, on upstream's in-memory infrastructure.

use anyhow::Result;
use serde_json::Value;

use crate::kubectl;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavor {
    Plain,
    Class,
}

/// For a namespace of its own.
pub fn manifest(flavor: Flavor, name: &str) -> Result<Vec<Value>> {
    let cluster = match flavor {
        Flavor::Plain => include_str!("in_memory/plain.yaml"),
        Flavor::Class => include_str!("in_memory/class.yaml"),
    };
    kubectl::parse(&[include_str!("in_memory/templates.yaml"), cluster].join("---\n").replace("NAME", name))
}
