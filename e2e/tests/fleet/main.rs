//! What an operator sees of a fleet, and foresees of an edit, over the real core and in-memory machines.
#![cfg(test)]

mod alerts;
mod gitops;
mod plan;
mod prometheus;
mod status;

use capstan_lab::processes::Provider;
use serde_json::Value;

const PROVIDERS: [Provider; 4] = [Provider::Core, Provider::InMemory, Provider::Bootstrap, Provider::ControlPlane];

fn object<'a>(objects: &'a mut [Value], kind: &str) -> &'a mut Value {
    objects.iter_mut().find(|object| object["kind"] == kind).unwrap()
}
