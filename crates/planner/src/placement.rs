//! Where a machine is added, and which one is taken away.

use std::cmp::Reverse;

use super::rollout::is_outdated;
use super::view::View;
use super::{Machine, domains};

/// Of the failure domains that are not down, the one with the fewest up-to-date machines, then with the fewest of any kind.
pub fn domain_for_new(view: &View) -> Option<String> {
    let load = |domain: &String| {
        let there = || view.staying().filter(|machine| machine.failure_domain.as_ref() == Some(domain));
        (there().filter(|machine| !is_outdated(view, machine)).count(), there().count())
    };
    let avoided = domains::avoided(view);
    let usable = view.seen.failure_domains.iter().filter(|domain| !avoided.contains(domain));
    usable.min_by_key(|domain| (load(domain), *domain)).cloned()
}

/// The machine to remove: of those most deserving, the oldest in the most crowded failure domain.
pub fn victim<'a>(view: &View<'a>) -> Option<&'a Machine> {
    let rank = |machine: &Machine| {
        (!machine.delete_requested, !is_outdated(view, machine), view.contributes(machine), view.is_healthy(machine))
    };
    let best = view.staying().map(rank).min()?;
    let candidates: Vec<_> = view.staying().filter(|machine| rank(machine) == best).collect();
    candidates.iter().copied().min_by_key(|machine| {
        let known = machine.failure_domain.as_ref().is_some_and(|domain| view.seen.failure_domains.contains(domain));
        let beside = |other: &&Machine| other.failure_domain == machine.failure_domain;
        let crowding = || (candidates.iter().copied().filter(beside).count(), view.staying().filter(beside).count());
        // `None` sorts first: a machine outside every current domain goes before the rest.
        known.then(|| Reverse(crowding()))
    })
}
