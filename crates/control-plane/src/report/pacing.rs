//! Gathers the reports of routine progress.
//!
//! While a machine joins or leaves, its conditions and the control plane's change every second or two, and core answers
//! each write with several of its own. No step depends on these reports, so most of them can wait for the next.

use std::collections::BTreeMap;

use capstan_api::bootstrap::SECRETS_UP_TO_DATE;
use capstan_api::conditions::{self, Condition, PAUSED};
use capstan_api::control_plane::{AUTHORITIES_EXPIRING, ControlPlaneStatus, SNAPSHOTS_HEALTHY};
use jiff::{SignedDuration, Timestamp};

use capstan_planner::{self as plan, Blocker, Step};

/// How far the status of a busy control plane, and of a machine on its way in or out, may lag.
const LAG: SignedDuration = SignedDuration::from_secs(20);

/// When each report that is being held back falls due, by the UID of its object.
#[derive(Default)]
pub struct Held(BTreeMap<String, Timestamp>);

impl Held {
    /// Whether a report may go on waiting. `before` is what the last pass held.
    pub fn hold(&mut self, before: &Self, uid: Option<&String>, now: Timestamp) -> bool {
        let uid = uid.cloned().unwrap_or_default();
        let due = before.0.get(&uid).copied().or(now.checked_add(LAG).ok()).filter(|due| now < *due);
        self.0.extend(due.map(|due| (uid, due)));
        due.is_some()
    }

    /// A report that could not be written does not start its wait again.
    pub fn keep_due(&mut self, uid: Option<&String>, now: Timestamp) {
        self.0.insert(uid.cloned().unwrap_or_default(), now);
    }

    pub fn next_due(&self, now: Timestamp) -> Option<Timestamp> {
        self.0.values().copied().filter(|due| now < *due).min()
    }
}

/// Whether every creation and rollout passes through this wait.
pub fn is_routine(step: &Step) -> bool {
    use Blocker::{Deleting, Initialization, Joining, OtherHooks, Unhealthy};
    matches!(step, Step::Wait(Initialization | Joining { .. } | Unhealthy { .. } | Deleting { .. } | OtherHooks { .. }))
}

/// Whether `old` says already that the control plane is busy, and has all that core or an alert would act on.
pub fn status_can_wait(old: &ControlPlaneStatus, new: &ControlPlaneStatus) -> bool {
    let is_same = |type_| is_true(&old.conditions, type_) == is_true(&new.conditions, type_);
    old.capstan.activity.is_some()
        && (old.observed_generation, &old.initialization, &old.version)
            == (new.observed_generation, &new.initialization, &new.version)
        && old.capstan.newest_joined_version == new.capstan.newest_joined_version
        && old.capstan.rotation == new.capstan.rotation
        && ["Available", "CertificatesAvailable", "RollingOut", "Remediating", SNAPSHOTS_HEALTHY, PAUSED]
            .into_iter()
            .chain([SECRETS_UP_TO_DATE, plan::expiry::CONDITION, AUTHORITIES_EXPIRING])
            .all(is_same)
}

/// Whether a Machine's conditions only trace its way in or out. Turning healthy or unhealthy is told at once.
pub fn machine_can_wait(is_deleting: bool, old: &[Condition], wanted: &[Condition]) -> bool {
    let is_gate = |condition: &&Condition| plan::readiness_gates(false).contains(&&*condition.type_);
    let (gates, others): (Vec<_>, Vec<_>) = wanted.iter().partition(is_gate);
    let was_healthy = gates.iter().all(|gate| conditions::is_true(old, &gate.type_));
    let is_no_news = |new: &&Condition| match conditions::find(old, &new.type_) {
        Some(old) => (old.status, &old.reason) == (new.status, &new.reason),
        None => new.is_true(),
    };
    !gates.iter().all(|gate| gate.is_true()) && (is_deleting || !was_healthy) && others.iter().all(is_no_news)
}

fn is_true(conditions: &[Condition], type_: &str) -> Option<bool> {
    conditions::find(conditions, type_).map(Condition::is_true)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Conditions are named, with `!` before those that are false.
    fn parse(text: &str) -> Vec<Condition> {
        let condition = |word: &str| Condition::new(word.trim_start_matches('!'), !word.starts_with('!'), word, "");
        text.split_whitespace().map(condition).collect()
    }

    #[test]
    fn a_report_is_held_from_its_first_change_and_no_longer_than_the_lag() {
        let uid = "1".to_owned();
        let mut held = Held::default();
        let mut is_held_at = |second| {
            let before = std::mem::take(&mut held);
            held.hold(&before, Some(&uid), Timestamp::from_second(second).unwrap())
        };
        assert_eq!([100, 119, 120, 121].map(&mut is_held_at), [true, true, false, true]);
        let now = Timestamp::from_second(122).unwrap();
        assert_eq!(held.next_due(now).map(Timestamp::as_second), Some(141));
        held.keep_due(Some(&uid), now);
        assert!(!Held::default().hold(&held, Some(&uid), now));
    }

    #[test]
    fn only_a_machines_way_in_or_out_can_wait() {
        for (is_deleting, old, wanted, can_wait) in [
            (false, "", "!EtcdPodHealthy UpToDate", true),
            (false, "!EtcdPodHealthy !EtcdMemberHealthy", "EtcdPodHealthy !EtcdMemberHealthy", true),
            (true, "EtcdPodHealthy !UpToDate", "!EtcdPodHealthy !UpToDate", true),
            (false, "!EtcdPodHealthy", "EtcdPodHealthy", false),
            (false, "EtcdPodHealthy", "!EtcdPodHealthy", false),
            (false, "!EtcdPodHealthy UpToDate", "!EtcdPodHealthy !UpToDate", false),
            (true, "!EtcdPodHealthy", "!EtcdPodHealthy !OwnerRemediated", false),
            (false, "", "UpToDate", false),
        ] {
            assert_eq!(machine_can_wait(is_deleting, &parse(old), &parse(wanted)), can_wait, "{old} to {wanted}");
        }
    }

    #[test]
    fn what_core_or_an_alert_acts_on_never_waits() {
        let mut busy = ControlPlaneStatus { conditions: parse("Available !ScalingDown"), ..Default::default() };
        busy.capstan.activity = Some("joining".into());
        let can_wait = |change: fn(&mut ControlPlaneStatus)| {
            let mut changed = busy.clone();
            change(&mut changed);
            status_can_wait(&changed, &busy)
        };
        assert!(can_wait(|status| status.replicas = Some(4)));
        assert!(can_wait(|status| status.conditions = parse("Available ScalingDown")));
        assert!(!can_wait(|status| status.conditions = parse("!Available !ScalingDown")));
        assert!(!can_wait(|status| status.capstan.activity = None));
        assert!(!can_wait(|status| status.observed_generation = Some(2)));
        assert!(!can_wait(|status| status.version = Some("v1.34.3".into())));
        assert!(!can_wait(|status| status.initialization.control_plane_initialized = Some(true)));
    }
}
