//! When a control plane's next pass comes, if no event brings it sooner.

use std::time::{Duration, Instant};

use capstan_planner::{self as plan, Blocker, Observed, Step};
use jiff::Timestamp;

use crate::decision::Decision;

pub const RETRY_STEP: Duration = Duration::from_secs(1);
/// etcd's alarms are the one thing that can change in a settled cluster without any event.
const HEALTH_CHECK: Duration = Duration::from_secs(300);
const SHORTEST_POLL: Duration = Duration::from_secs(2);
const LONGEST_POLL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Cadence {
    last_step: Option<Step>,
    polling_since: Option<Instant>,
}

impl Cadence {
    /// Notes how a pass has ended, and logs that if it is news.
    pub fn end_with(&mut self, step: &Step) {
        if self.last_step.as_ref() != Some(step) {
            tracing::info!("{step}");
            self.last_step = Some(step.clone());
            self.polling_since = None;
        }
    }

    /// `has_asked_etcd` tells an etcd that did not answer from one that was not asked. `deadlines` are the parts' own.
    pub fn rest(&mut self, decision: &Decision, has_asked_etcd: bool, deadlines: &[Option<Timestamp>]) -> Duration {
        let Decision { desired, observed, step, now } = decision;
        let has_no_watch = matches!(step, Step::Wait(blocker) if !is_watched(blocker, observed));
        let poll = if step.is_action() {
            RETRY_STEP
        } else if has_no_watch || is_etcd_unwell(observed, has_asked_etcd) {
            // Soon at first, and less often while it stays stuck.
            let since = self.polling_since.get_or_insert_with(Instant::now);
            (since.elapsed() / 20).clamp(SHORTEST_POLL, LONGEST_POLL)
        } else {
            self.polling_since = None;
            plan::space::time_to_fill(desired, observed).map_or(HEALTH_CHECK, |time| time.min(HEALTH_CHECK))
        };
        let planners = plan::next_deadline(desired, observed, *now);
        let deadline = deadlines.iter().copied().chain([planners]).flatten().filter(|at| at > now).min();
        deadline.map_or(poll, |at| poll.min(at.duration_since(*now).unsigned_abs()))
    }
}

/// A member can recover without any event.
fn is_etcd_unwell(observed: &Observed, has_asked_etcd: bool) -> bool {
    let Some(etcd) = observed.etcd() else { return has_asked_etcd };
    etcd.members.iter().any(|it| it.learner || !it.alarms.is_empty() || !etcd.answering.contains(&it.name))
}

/// Whether an event or the planner's own deadline ends this wait. The others may hang on etcd, which has no watch.
fn is_watched(blocker: &Blocker, observed: &Observed) -> bool {
    if let Blocker::Joining { machine } = blocker {
        return observed.machines.iter().any(|it| it.name == *machine && it.node.is_none() && it.deletion.is_none());
    }
    matches!(
        blocker,
        Blocker::Infrastructure
            | Blocker::Endpoint
            | Blocker::Naming(_)
            | Blocker::NotUnderstood(_)
            | Blocker::ForeignMachine { .. }
            | Blocker::NotAdoptable { .. }
            | Blocker::NoMachines
            | Blocker::AwaitsRestore
            | Blocker::PendingVersion(_)
            | Blocker::Downgrade { .. }
            | Blocker::Deleting { .. }
            | Blocker::OtherHooks { .. }
            | Blocker::RetryPeriod { .. }
            | Blocker::RetriesExhausted { .. }
            | Blocker::MaintenanceWindow { .. }
            | Blocker::Snapshot
            | Blocker::Defragmenting { .. }
    )
}
