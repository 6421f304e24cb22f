//! What an operator sees of a fleet, and foresees of an edit, over the real core and in-memory machines.
#![cfg(test)]

mod alerts;
mod gitops;
mod plan;
mod prometheus;
mod status;

use anyhow::{Context, Result};
use capstan_lab::processes::Provider;
use capstan_lab::{kubectl, tools};
use serde_json::Value;

const PROVIDERS: [Provider; 4] = [Provider::Core, Provider::InMemory, Provider::Bootstrap, Provider::ControlPlane];

/// The one document of a file under `deploy`.
fn shipped(file: &str) -> Result<Value> {
    let text = std::fs::read_to_string(tools::repository().join("deploy").join(file))?;
    kubectl::parse(&text)?.pop().context("it is empty")
}

fn object<'a>(objects: &'a mut [Value], kind: &str) -> &'a mut Value {
    objects.iter_mut().find(|object| object["kind"] == kind).unwrap()
}
