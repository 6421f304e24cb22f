//! The infrastructure kinds. Each spec holds one backend's settings under that backend's name.

mod cloudstack;
mod cluster;
mod controllers;
mod hetzner;
mod machine;
mod outscale;
mod podman;
mod pods;
mod pool;
mod quantity;
mod settings;
mod template;
#[cfg(test)]
mod tests;

pub use cloudstack::*;
pub use cluster::*;
pub use controllers::*;
pub use hetzner::*;
pub use machine::*;
pub use outscale::*;
pub use podman::*;
pub use pods::*;
pub use pool::*;
pub use settings::*;
pub use template::*;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// On a CapstanCluster, from just before its first resource is created. Status would not survive a move.
pub const HAS_RESOURCES: &str = "capstan.cluster.x-k8s.io/has-resources";
/// Set by the user on a CapstanCluster: deletion may finish although the backend cannot clean up.
pub const ABANDON_RESOURCES: &str = "capstan.cluster.x-k8s.io/abandon-resources";
/// On a CapstanMachine, once bootstrap has succeeded. The machine's own record of that is lost at a reboot.
pub const BOOTSTRAPPED: &str = "capstan.cluster.x-k8s.io/bootstrapped";

/// How far the first set-up has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Initialization {
    /// True once the infrastructure exists. It never goes back to false; see the Ready condition for health.
    #[serde(default)]
    pub provisioned: bool,
}

/// Something that was created in the backend.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CloudResource {
    /// What it is, such as `network` or `container`.
    pub kind: String,
    /// What the backend's own tools call it.
    pub id: String,
}

/// A reason of the Ready condition that, like the next, does not mean that a machine has failed.
pub const BOOTING: &str = "Booting";
pub const BACKEND_UNREACHABLE: &str = "BackendUnreachable";
