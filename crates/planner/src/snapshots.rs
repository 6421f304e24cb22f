//! When etcd is snapshotted, and from which member. This runs beside the plan for the machines.

mod awaited;

use std::fmt;

use capstan_api::control_plane::{ScheduleError, Snapshots};
use capstan_api::version::Version;
use jiff::Timestamp;

pub use self::awaited::{Awaited, Occasion};
use crate::{Desired, Observed};

/// What is known of the store and of the work on it. No other work on it is under way.
#[derive(Clone, Copy, Debug, Default)]
pub struct Situation<'a> {
    /// The store has been listed, so `newest` is more than what status remembers.
    pub is_listed: bool,
    pub newest: Option<Timestamp>,
    /// The last attempt failed, and the next is due then.
    pub retry_at: Option<Timestamp>,
    pub occasion: Option<&'a Occasion>,
    pub is_restoring: bool,
    /// etcd is being compacted or defragmented.
    pub has_chore: bool,
}

/// With `prune`, the snapshots past retention are deleted too.
#[derive(Clone, Debug, PartialEq)]
pub enum SnapshotStep {
    List { prune: bool },
    Take { member: String, version: Version, prune: bool },
    Blocked(Obstacle),
    Rest { until: Option<Timestamp> },
}

/// Why a snapshot that is due cannot be taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Restore,
    EtcdUnreachable,
    Alarm,
}

pub fn plan(
    spec: &Snapshots,
    desired: &Desired,
    seen: &Observed,
    situation: Situation,
    now: Timestamp,
) -> Result<SnapshotStep, ScheduleError> {
    if situation.retry_at.is_some_and(|time| now < time) {
        return Ok(SnapshotStep::Rest { until: situation.retry_at });
    }
    let due = spec.next_due(situation.newest)?;
    let is_due = situation.occasion.is_some() || (seen.initialized && due.is_some_and(|due| due <= now));
    if !situation.is_listed {
        return Ok(SnapshotStep::List { prune: false });
    }
    // A failure with nothing due was the store's, or retention's.
    if !is_due && situation.retry_at.is_some() {
        return Ok(SnapshotStep::List { prune: !situation.is_restoring });
    }
    if !is_due || situation.has_chore {
        return Ok(SnapshotStep::Rest { until: due });
    }
    let is_last = matches!(situation.occasion, Some(Occasion::Restore(_)));
    if situation.is_restoring && !is_last {
        return Ok(SnapshotStep::Blocked(Obstacle::Restore));
    }
    Ok(match source(seen, is_last) {
        // Retention must not delete what is about to be restored.
        Ok(member) => SnapshotStep::Take { member, version: newest_version(desired, seen), prune: !is_last },
        Err(obstacle) => SnapshotStep::Blocked(obstacle),
    })
}

/// A follower if there is one, since the leader has enough to do.
fn source(seen: &Observed, is_last: bool) -> Result<String, Obstacle> {
    let etcd = seen.etcd().ok_or(Obstacle::EtcdUnreachable)?;
    // The last before a restore is better than none, even with an alarm.
    if !is_last && etcd.members.iter().any(|member| !member.alarms.is_empty()) {
        return Err(Obstacle::Alarm);
    }
    let voters = etcd.members.iter().filter(|member| !member.learner && etcd.answering.contains(&member.name));
    let chosen = voters.min_by_key(|member| member.id == etcd.leader).ok_or(Obstacle::EtcdUnreachable)?;
    Ok(chosen.name.clone())
}

/// The newest that can have written to etcd.
fn newest_version(desired: &Desired, seen: &Observed) -> Version {
    let joined = seen.machines.iter().filter(|machine| machine.node.is_some());
    joined.filter_map(|machine| machine.version.parse().ok()).max().unwrap_or_else(|| desired.version.clone())
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Restore => "none is taken during a restore",
            Self::EtcdUnreachable => "etcd cannot be reached",
            Self::Alarm => "etcd has an alarm, which a snapshot would carry into the restored cluster",
        })
    }
}
