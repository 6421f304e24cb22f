use capstan_api::capi::{Cluster, Machine};
use capstan_api::infrastructure::{CapstanCluster, CapstanMachine};
use capstan_api::meta::Meta;
use jiff::{SignedDuration, Timestamp};

use crate::fleet::Family;
use crate::machine::is_dead;

pub const HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/capstan-load-balancer";
/// Core waits for a hook for ever, and a repair may be waiting behind it.
const DEADLINE: SignedDuration = SignedDuration::from_secs(60);

pub struct Observed<'a> {
    pub machine: &'a Machine,
    pub capstan_machine: Option<&'a CapstanMachine>,
    pub family: &'a Family,
    /// The cluster has a control-plane Machine that is not being deleted.
    pub has_successor: bool,
}

pub enum HookStep<'a> {
    Nothing,
    Add,
    Release,
    /// Release once the machine has left the load balancer, or after the last try whatever comes of it.
    Drain {
        cluster: &'a Cluster,
        infrastructure: &'a CapstanCluster,
        last_try: bool,
    },
}

pub fn plan<'a>(seen: &Observed<'a>, now: Timestamp) -> HookStep<'a> {
    let Observed { machine, capstan_machine, family, has_successor } = *seen;
    if family.pauses(machine) || capstan_machine.is_some_and(|object| family.pauses(object)) {
        return HookStep::Nothing;
    }
    let has_instance = capstan_machine.is_some_and(|object| object.spec.provider_id.is_some() && !object.is_deleting());
    let cluster = family.cluster.as_deref().filter(|cluster| !cluster.is_deleting());
    let infrastructure =
        family.infrastructure.as_deref().filter(|it| !it.is_externally_managed() && it.spec.has_load_balancer());
    let balanced =
        cluster.zip(infrastructure).filter(|_| has_instance && machine.is_control_plane() && family.original.is_none());
    match (machine.annotation(HOOK), balanced, &machine.metadata.deletion_timestamp) {
        (None, Some(_), None) => HookStep::Add,
        (None, ..) | (Some(_), Some(_), None) => HookStep::Nothing,
        (Some(_), Some((cluster, infrastructure)), Some(since))
            if has_successor && !capstan_machine.is_some_and(is_dead) =>
        {
            HookStep::Drain { cluster, infrastructure, last_try: now.duration_since(since.0) >= DEADLINE }
        }
        (Some(_), ..) => HookStep::Release,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::World;

    /// Deletions happen at second 0.
    fn check(facts: &str, second: i64, has_successor: bool, expected: &str) {
        let World { machine, capstan_machine, family, .. } = &World::with(facts);
        let seen = Observed {
            machine: machine.as_ref().unwrap(),
            capstan_machine: capstan_machine.as_ref(),
            family,
            has_successor,
        };
        let step = match plan(&seen, Timestamp::from_second(second).unwrap()) {
            HookStep::Nothing => "Nothing",
            HookStep::Add => "Add",
            HookStep::Release => "Release",
            HookStep::Drain { last_try: false, .. } => "Drain",
            HookStep::Drain { last_try: true, .. } => "Last try",
        };
        assert_eq!(step, expected, "{facts}");
    }

    #[test]
    fn only_a_member_of_our_load_balancer_gets_the_hook() {
        check("", 0, true, "Add");
        for facts in ["hooked", "worker", "no instance", "externally managed", "paused", "Machine deleted"] {
            check(facts, 0, true, "Nothing");
        }
    }

    #[test]
    fn a_deleted_machine_is_drained_until_the_deadline() {
        check("hooked, Machine deleted", 59, true, "Drain");
        check("hooked, Machine deleted", 60, true, "Last try");
    }

    #[test]
    fn the_hook_never_holds_up_what_it_cannot_help() {
        for fact in ["Cluster deleted", "no Cluster", "no CapstanCluster", "no CapstanMachine", "instance gone"] {
            check(&format!("hooked, Machine deleted, {fact}"), 0, true, "Release");
        }
        check("hooked, Machine deleted", 0, false, "Release");
    }
}
