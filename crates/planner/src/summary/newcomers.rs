//! A new machine's etcd member and pods turn healthy some time after its Node appears, which is no fault.

use capstan_api::capi::Machine;
use capstan_api::conditions::Condition;
use capstan_api::meta::Meta;
use jiff::{SignedDuration, Timestamp};

use super::is_false;
use crate::cluster_health::NOT_HEALTHY;
use crate::machine_health::readiness_gates;
use crate::view::later;

const TIME_TO_START: SignedDuration = SignedDuration::from_mins(2);

/// Whether a false condition of the control plane can be put down to machines that have just joined.
pub fn account_for(condition: &Condition, machines: &[&Machine], now: Timestamp) -> bool {
    let joined = machines.iter().copied().filter(|machine| machine.node_name().is_some() && !machine.is_deleting());
    let (newcomers, established): (Vec<_>, Vec<_>) = joined.partition(|machine| has_just_joined(machine, now));
    condition.reason == NOT_HEALTHY && !newcomers.is_empty() && !established.into_iter().any(is_ailing)
}

/// A Machine's phase changes when core finds its Node.
fn has_just_joined(machine: &Machine, now: Timestamp) -> bool {
    let phase_changed = machine.status.as_ref().and_then(|status| status.last_updated.as_ref());
    phase_changed.is_some_and(|time| now < later(time.0, TIME_TO_START))
}

fn is_ailing(machine: &Machine) -> bool {
    readiness_gates(false).iter().any(|gate| is_false(machine.conditions(), gate))
}
