//! Draining a Node in a pre-drain hook, by Cluster API's rules.
//!
//! Core looks at an unfinished drain only every 20 s, and this looks sooner. Core drains after the hook whatever we
//! have done, so leaving the rest to it is always safe, and is the answer to anything out of the ordinary.

mod rules;

use std::fmt;

use capstan_api::capi::{DrainBehavior, Machine};
use capstan_api::contract::annotation::{PRE_DRAIN_HOOK_PREFIX, SKIP_DRAIN, SKIP_VOLUMES};
use capstan_api::control_plane::PRE_DRAIN_HOOK;
use capstan_api::meta::Meta;
use jiff::{SignedDuration, Timestamp};

pub use self::rules::{Rules, Tenant};
use crate::view::later;

/// Without a time-out, a drain that takes longer than this has little to gain from us.
const PATIENCE: SignedDuration = SignedDuration::from_mins(2);

/// What is on the Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Load {
    pub pods: Vec<Tenant>,
    pub has_volumes: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DrainStep {
    /// Cordon the Node, and make the time the hook's value.
    Begin,
    /// Read the Node's [`Load`], and plan again.
    Look,
    /// Ask for the eviction of these pods.
    Evict(Vec<Tenant>),
    Wait(Wait),
    /// Remove the hook.
    Release,
    /// The Machine's drain time-out is used up. Remove the hook, and keep core from starting that time again.
    GiveUp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    Core,
    OtherHooks(Vec<String>),
    /// By `namespace/name`.
    Pod(String),
    /// The API server has refused to evict it, with these words.
    Refused {
        pod: String,
        why: String,
    },
    Volumes,
}

impl Load {
    /// Whether core would finish with it in its first look.
    pub fn is_trivial(&self) -> bool {
        !self.has_volumes && self.pods.iter().all(|pod| pod.settings.behavior == DrainBehavior::Skip)
    }
}

/// For a Machine that has our hook, and a Node that can be reached.
pub fn plan(machine: &Machine, load: Option<&Load>, now: Timestamp) -> DrainStep {
    let is_excluded = machine.annotation(SKIP_DRAIN).is_some();
    if !machine.is_deleting() || machine.awaits_pre_terminate_hooks() || is_excluded {
        return DrainStep::Release;
    }
    if !machine.awaits_pre_drain_hooks() {
        return DrainStep::Wait(Wait::Core);
    }
    let other_hooks = machine.other_hooks(PRE_DRAIN_HOOK_PREFIX, PRE_DRAIN_HOOK);
    if !other_hooks.is_empty() {
        return DrainStep::Wait(Wait::OtherHooks(other_hooks));
    }
    let Some(began) = began(machine) else { return DrainStep::Begin };
    let Some(load) = load else { return DrainStep::Look };

    let timeouts = machine.spec.deletion.clone().unwrap_or_default();
    let is_past = |limit| now >= later(began, limit);
    if let Some(step) = next_pods(load) {
        return match timeout(timeouts.node_drain_timeout_seconds) {
            Some(limit) if is_past(limit) => DrainStep::GiveUp,
            None if is_past(PATIENCE) => DrainStep::Release,
            _ => step,
        };
    }
    // Core knows which volumes belong to the pods that stay, and counts their time-out from when it starts to wait.
    let is_for_core = load.pods.iter().any(|pod| pod.has_claim)
        || timeout(timeouts.node_volume_detach_timeout_seconds).is_some()
        || machine.annotation(SKIP_VOLUMES).is_some();
    if load.has_volumes && !is_for_core && !is_past(PATIENCE) {
        DrainStep::Wait(Wait::Volumes)
    } else {
        DrainStep::Release
    }
}

pub fn began(machine: &Machine) -> Option<Timestamp> {
    machine.annotation(PRE_DRAIN_HOOK)?.parse().ok()
}

/// Pods go in batches, the lowest order first. `None` once all have gone that are to go.
fn next_pods(load: &Load) -> Option<DrainStep> {
    let leaving = || load.pods.iter().filter(|pod| pod.settings.behavior != DrainBehavior::Skip);
    let first = leaving().min_by_key(|pod| pod.settings.order)?;
    let batch = leaving().filter(|pod| pod.settings.order == first.settings.order);
    let evicted: Vec<_> =
        batch.filter(|pod| pod.settings.behavior == DrainBehavior::Drain && !pod.is_terminating).cloned().collect();
    Some(if evicted.is_empty() { DrainStep::Wait(Wait::Pod(first.to_string())) } else { DrainStep::Evict(evicted) })
}

/// Zero is none.
fn timeout(seconds: Option<i32>) -> Option<SignedDuration> {
    seconds.filter(|seconds| *seconds > 0).map(|seconds| SignedDuration::from_secs(seconds.into()))
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Core => write!(f, "Cluster API has yet to begin"),
            Self::OtherHooks(hooks) => write!(f, "other pre-drain hooks come first: {}", hooks.join(", ")),
            Self::Pod(pod) => write!(f, "pod {pod} has not gone"),
            Self::Refused { pod, why } => write!(f, "pod {pod} cannot be evicted: {why}"),
            Self::Volumes => write!(f, "volumes are still attached"),
        }
    }
}
