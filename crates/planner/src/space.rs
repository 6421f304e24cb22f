//! Giving etcd's unused space back.

use std::fmt;
use std::time::Duration;

use capstan_api::control_plane::WindowState;
use capstan_api::version::Version;
use jiff::Timestamp;

use super::view::View;
use super::{Desired, Etcd, Member, Observed, Size, Step};

const ALARM: &str = "NOSPACE";
/// Less than this is not worth a member's pause.
const WORTH_RECLAIMING: i64 = 100 << 20;
/// Bytes a second by which a busy cluster's etcd may grow.
const FAST_GROWTH: i64 = 1 << 20;
const SHORTEST_LOOK: i64 = 15;

#[derive(Clone, Debug, PartialEq)]
pub enum Chore {
    /// Drop old revisions. The API server cannot while the alarm is raised.
    Compact {
        revision: i64,
    },
    Defragment {
        member: String,
    },
    ClearAlarm,
    /// Nothing helps until keys are deleted or the quota is raised.
    Full {
        quota: i64,
    },
}

/// What to do beside `step`. `compacted` is the revision of this process's last compaction.
pub fn plan(desired: &Desired, seen: &Observed, step: &Step, compacted: Option<i64>, now: Timestamp) -> Option<Chore> {
    let view = &View::new(desired, seen, now);
    let etcd = view.etcd().filter(|_| desired.defragment != Some(false) && !seen.deleting)?;
    // With a member missing, or a machine coming or going, one more pause could cost the quorum.
    let is_still = view.all().all(|machine| machine.deletion.is_none() && view.has_joined(machine))
        && etcd.members.iter().all(|member| etcd.sizes.contains_key(&member.name) && !member.learner)
        && etcd.members.iter().flat_map(|member| &member.alarms).all(|alarm| alarm == ALARM);
    if !is_still {
        return None;
    }
    let exceeds = |size: &Size, bytes: i64, percent: i64| bytes > quota(desired, size) / 100 * percent;
    if etcd.members.iter().all(|member| member.alarms.is_empty()) {
        let is_open = desired.window.as_ref().is_none_or(|it| matches!(it.state(now), Ok(WindowState::Open { .. })));
        let is_wasteful = |size: &Size| {
            let free = size.file.saturating_sub(size.used);
            (free >= WORTH_RECLAIMING && free >= size.used) || (exceeds(size, size.file, 80) && exceeds(size, free, 20))
        };
        let is_allowed = desired.defragment == Some(true) || is_harmless(etcd);
        return defragment(etcd, is_wasteful).filter(|_| *step == Step::Settled && is_open && is_allowed);
    }
    // The alarm stops every rollout, so one that is merely due does not count.
    if !matches!(step, Step::Settled | Step::Wait(_)) {
        return None;
    }
    if !etcd.sizes.values().any(|size| exceeds(size, size.file, 90)) {
        return Some(Chore::ClearAlarm);
    }
    match etcd.sizes.values().find(|size| exceeds(size, size.used, 85)) {
        Some(_) if compacted != Some(etcd.revision) => Some(Chore::Compact { revision: etcd.revision }),
        Some(size) => Some(Chore::Full { quota: quota(desired, size) }),
        None => defragment(etcd, |size| exceeds(size, size.file, 90)),
    }
}

/// A lone member's pause is the whole cluster's. Before 3.5.23 and 3.6.5, a member that gets a snapshot from the leader
/// while it is defragmented can corrupt its data.
fn is_harmless(etcd: &Etcd) -> bool {
    let is_mended = |version: Version| match version.release() {
        (3, 5) => version.0.patch >= 23,
        (3, 6) => version.0.patch >= 5,
        release => release > (3, 6),
    };
    let version = |member: &Member| etcd.versions.get(&member.name)?.parse::<Version>().ok();
    etcd.members.len() > 1 && etcd.members.iter().all(|member| version(member).is_some_and(is_mended))
}

/// How soon etcd could be full. It then takes no write, so no watch would tell of it.
pub fn time_to_fill(desired: &Desired, seen: &Observed) -> Option<Duration> {
    let room = |size: &Size| quota(desired, size).saturating_sub(size.file);
    let least = seen.etcd()?.sizes.values().map(room).min()?;
    Some(Duration::from_secs((least / FAST_GROWTH).max(SHORTEST_LOOK).unsigned_abs()))
}

/// Before etcd 3.6, a member does not report its own.
fn quota(desired: &Desired, size: &Size) -> i64 {
    size.quota.unwrap_or(desired.etcd_quota)
}

/// The leader goes last. The order is fixed, so a restarted operator waits for the member that it had begun.
fn defragment(etcd: &Etcd, is_due: impl Fn(&Size) -> bool) -> Option<Chore> {
    let due = etcd.members.iter().filter(|member| etcd.sizes.get(&member.name).is_some_and(&is_due));
    let next: &Member = due.min_by_key(|member| (member.id == etcd.leader, member.id))?;
    Some(Chore::Defragment { member: next.name.clone() })
}

impl fmt::Display for Chore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Compact { .. } => write!(f, "compacting etcd"),
            Self::Defragment { member } => write!(f, "defragmenting etcd member {member}"),
            Self::ClearAlarm => write!(f, "clearing etcd's NOSPACE alarm"),
            Self::Full { quota } => write!(
                f,
                "live data fills etcd's quota of {} MiB, so the NOSPACE alarm stays until objects are deleted",
                quota >> 20
            ),
        }
    }
}
