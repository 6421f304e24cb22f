//! The Kubernetes versions that users run, each compiled from its source.

#![allow(clippy::unwrap_used, reason = "these are tests")]

mod configurations;
#[expect(dead_code, reason = "the rendering tests use the rest")]
#[path = "../rendering/fixture.rs"]
mod fixture;
#[expect(dead_code, reason = "the rendering tests use the rest")]
#[path = "../rendering/node.rs"]
mod node;
mod upgrade;
