//! Failure domains that are down.
//!
//! A failure everywhere, such as a full quota, looks the same from one machine. So only a minority of the domains is
//! ever avoided, and not for long.

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};

use super::view::{View, is_marked, is_released, later};
use super::{Machine, Step};

/// How long a provider may go on failing to make an instance.
const INSTANCE_PATIENCE: SignedDuration = SignedDuration::from_mins(5);
/// How long it may take to destroy one.
const DELETION_PATIENCE: SignedDuration = SignedDuration::from_mins(10);
const AVOIDED_FOR: SignedDuration = SignedDuration::from_hours(1);

/// The domains that get no new machine.
pub fn avoided<'a>(view: &View<'a>) -> Vec<&'a String> {
    let last_failure = |domain: &String| {
        let mut there = view.seen.machines.iter().filter(|it| it.failure_domain.as_ref() == Some(domain));
        if there.any(|machine| is_stranded(view, machine)) { Some(view.now) } else { recent_failure(view, domain) }
    };
    let mut failed: Vec<_> = view.seen.failure_domains.iter().filter(|domain| last_failure(domain).is_some()).collect();
    failed.sort_by_key(|domain| (Reverse(last_failure(domain)), *domain));
    failed.truncate(most_avoided(view));
    failed
}

/// Records a domain in which a machine has failed to come up.
pub fn note_failure(view: &View) -> Option<Step> {
    let has_room = avoided(view).len() < most_avoided(view);
    view.staying().find_map(|machine| {
        let domain = machine.failure_domain.as_ref().filter(|domain| view.seen.failure_domains.contains(domain))?;
        let is_noted = recent_failure(view, domain).is_some_and(|time| time >= machine.created);
        // One boot that fails says little about its domain. A replacement that fails too does.
        let failed_twice = is_marked(machine) && machine.node.is_none() && machine.remediation_for.is_some();
        let has_failed = (failed_twice && most_avoided(view) > 0) || (is_refused(view, machine) && has_room);
        (has_failed && !is_noted).then(|| Step::AvoidDomain { domain: domain.clone(), machine: machine.name.clone() })
    })
}

/// A machine that will get no instance where it is, and whose replacement would go elsewhere.
pub fn misplaced<'a>(view: &View<'a>) -> Option<&'a Machine> {
    let avoided = avoided(view);
    let is_avoided = |machine: &Machine| machine.failure_domain.as_ref().is_some_and(|it| avoided.contains(&it));
    view.staying().find(|machine| is_refused(view, machine) && is_avoided(machine) && !is_marked(machine))
}

/// Whether it has left the cluster, and only its instance cannot be destroyed. It holds nothing up.
pub fn is_stranded(view: &View, machine: &Machine) -> bool {
    most_avoided(view) > 0
        && is_released(machine)
        && view.member(machine).is_none()
        && deadline(machine).is_some_and(|time| time <= view.now)
}

/// When patience with this machine's domain ends.
pub fn deadline(machine: &Machine) -> Option<Timestamp> {
    machine.failure_domain.as_ref()?;
    match &machine.deletion {
        Some(_) => Some(later(machine.infrastructure_deleted?, DELETION_PATIENCE)),
        None => machine.lacks_instance.then(|| later(machine.created, INSTANCE_PATIENCE)),
    }
}

fn is_refused(view: &View, machine: &Machine) -> bool {
    machine.node.is_none() && deadline(machine).is_some_and(|time| time <= view.now)
}

fn recent_failure(view: &View, domain: &str) -> Option<Timestamp> {
    view.seen.failed_domains.get(domain).copied().filter(|time| view.now < later(*time, AVOIDED_FOR))
}

fn most_avoided(view: &View) -> usize {
    if view.desired.acts_unasked { view.seen.failure_domains.len() / 2 } else { 0 }
}
