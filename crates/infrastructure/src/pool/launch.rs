//! What a member was made from. Core leaves all of it out of a pool's Machines, so the CapstanMachine carries it.

use std::sync::Arc;

use capstan_api::capi::Machine;
use capstan_api::contract::label;
use capstan_api::infrastructure::{CapstanMachine, CapstanMachineSpec};
use capstan_api::meta::Meta;
use serde::{Deserialize, Serialize};

/// On a pool's CapstanMachine: its [`Launch`], as JSON.
pub const LAUNCH: &str = "capstan.cluster.x-k8s.io/launch";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Launch {
    /// A copy, because a pool that compared its members' own specs would never get past a webhook that edits them.
    pub template: CapstanMachineSpec,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    pub data_secret_name: String,
    pub bootstrap_revision: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_domain: Option<String>,
}

impl Launch {
    pub fn of(member: &CapstanMachine) -> Option<Self> {
        member.label(label::POOL_NAME)?;
        serde_json::from_str(member.annotation(LAUNCH)?).ok()
    }
}

/// A pool member's Machine, as it would be outside a pool. Any other Machine stays as it is.
pub fn as_launched(object: &CapstanMachine, mut machine: Arc<Machine>) -> Arc<Machine> {
    if let Some(launch) = Launch::of(object) {
        let spec = &mut Arc::make_mut(&mut machine).spec;
        spec.bootstrap.data_secret_name = Some(launch.data_secret_name);
        spec.version = launch.version;
        spec.failure_domain = launch.failure_domain;
    }
    machine
}
