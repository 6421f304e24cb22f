//! One cluster at a glance, from what its objects report. `capstan status` and the metrics both show this.

mod newcomers;

use capstan_api::capi::{Cluster, Machine};
use capstan_api::conditions::{self, Condition, READY};
use capstan_api::control_plane::{AUTHORITIES_EXPIRING, ControlPlaneStatus, ROTATING, SNAPSHOTS_HEALTHY};
use capstan_api::family::ControlPlane;
use capstan_api::meta::Meta;
use capstan_api::takeover::{self, IN_CHARGE, Stage};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::cluster_health::{COMPONENTS, ETCD};
use crate::expiry;
pub use crate::machine_health::ETCD_MEMBER;
use crate::view::later;

const ROLLING_OUT: &str = "RollingOut";
/// The conditions that say what is under way, and so also why it has stopped.
pub const PROGRESS: [&str; 5] = [ROLLING_OUT, "ScalingUp", "ScalingDown", "Remediating", "Deleting"];
const SNAPSHOT_GRACE: SignedDuration = SignedDuration::from_hours(1);

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Problem {
    Unreadable,
    Unavailable,
    EtcdUnhealthy,
    ComponentsUnhealthy,
    Stuck,
    CertificatesExpiring,
    WorkersUnavailable,
    SnapshotLate,
    AuthoritiesExpiring,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Count {
    pub ready: i64,
    pub desired: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// Worst first.
    pub problems: Vec<Problem>,
    /// The oldest that a control-plane machine runs.
    pub version: Option<String>,
    pub desired_version: Option<String>,
    pub control_plane: Count,
    pub workers: Count,
    /// Those that a rollout has yet to replace. A paused cluster has no rollout.
    pub outdated_workers: i64,
    /// Of the Machines that have joined. `None` for external etcd.
    pub etcd: Option<Count>,
    /// The types of the conditions that tell of work, or `Paused`.
    pub under_way: Vec<&'static str>,
    pub activity: Option<String>,
    pub has_snapshot_store: bool,
    pub last_snapshot: Option<Timestamp>,
    pub certificates_expire: Option<Timestamp>,
    pub authorities_expire: Option<Timestamp>,
}

impl Summary {
    /// With only what the Cluster itself says, as for another provider's control plane.
    pub fn of_cluster(cluster: &Cluster) -> Self {
        let status = cluster.status.clone().unwrap_or_default();
        let count = |ready: Option<i32>, desired: Option<i32>| Count {
            ready: ready.unwrap_or_default().into(),
            desired: desired.unwrap_or_default().into(),
        };
        let is_serving = cluster.control_plane_initialized() && !cluster.is_deleting();
        let fails = |type_| is_serving && is_false(&status.conditions, type_);
        let checks = [
            (Problem::Unavailable, fails("ControlPlaneAvailable")),
            (Problem::WorkersUnavailable, fails("WorkersAvailable")),
        ];
        let mut summary = Self {
            problems: those_that_hold(checks),
            version: status.control_plane.versions.first().map(|oldest| oldest.version.clone()),
            desired_version: cluster.spec.topology.as_ref().map(|topology| topology.version.clone()),
            control_plane: count(status.control_plane.ready_replicas, status.control_plane.desired_replicas),
            workers: count(status.workers.ready_replicas, status.workers.desired_replicas),
            ..Self::default()
        };
        let up_to_date = conditions::find(&status.conditions, "WorkerMachinesUpToDate");
        if cluster.spec.paused {
            summary.under_way.push(conditions::PAUSED);
        } else if let Some(outdated) = up_to_date.filter(|it| it.is_false()) {
            let all = i64::from(status.workers.replicas.unwrap_or_default());
            summary.outdated_workers = all - i64::from(status.workers.up_to_date_replicas.unwrap_or_default());
            summary.under_way.push(ROLLING_OUT);
            let since = outdated.last_transition_time.0;
            summary.activity = Some(format!("some workers have been out of date since {since}"));
        }
        summary
    }

    /// `machines` are the control plane's.
    pub fn new(cluster: &Cluster, control_plane: &ControlPlane, machines: &[&Machine], now: Timestamp) -> Self {
        let spec = &control_plane.spec;
        let status = control_plane.status.clone().unwrap_or_default();
        let is_paused = is_paused(cluster, control_plane);
        let is_true = |type_: &&str| conditions::is_true(&status.conditions, type_);
        let expiries = machines.iter().filter_map(|it| Some(it.status.as_ref()?.certificates_expiry_date.as_ref()?.0));
        let of_cluster = Self::of_cluster(cluster);
        let mut under_way = match is_paused {
            true => vec![conditions::PAUSED],
            false => PROGRESS.into_iter().chain([ROTATING]).filter(is_true).collect(),
        };
        for work in of_cluster.under_way {
            if !under_way.contains(&work) {
                under_way.push(work);
            }
        }
        let mut summary = Self {
            problems: of_cluster.problems.into_iter().filter(|it| *it == Problem::WorkersUnavailable).collect(),
            version: status.version.clone(),
            desired_version: of_cluster.desired_version.or_else(|| Some(spec.version.clone())),
            control_plane: Count {
                ready: status.ready_replicas.unwrap_or_default().into(),
                desired: spec.replicas.unwrap_or(1).into(),
            },
            workers: of_cluster.workers,
            outdated_workers: of_cluster.outdated_workers,
            etcd: spec.has_stacked_etcd().then(|| members(machines)),
            under_way,
            activity: activity(&status).or(of_cluster.activity),
            has_snapshot_store: spec.capstan.etcd.snapshots.is_some(),
            last_snapshot: status.capstan.last_snapshot.as_ref().map(|snapshot| snapshot.time.0),
            certificates_expire: expiries.min(),
            authorities_expire: status.capstan.authorities.as_ref().map(|authorities| authorities.expires.0),
        };
        let is_serving = status.initialization.control_plane_initialized == Some(true) && !control_plane.is_deleting();
        let fails = |type_| is_serving && is_false(&status.conditions, type_);
        let is_unhealthy = |type_| {
            let condition = conditions::find(&status.conditions, type_);
            fails(type_) && !condition.is_some_and(|it| newcomers::account_for(it, machines, now))
        };
        let is_past = |time: Option<Timestamp>| time.is_some_and(|time| time < now);
        // Upstream's provider has no condition for it.
        let certificates_expire_soon = match conditions::find(&status.conditions, expiry::CONDITION) {
            Some(condition) => condition.is_true(),
            None => is_past(summary.certificates_expire.map(|time| later(time, -expiry::LONGEST_WARNING))),
        };
        let is_snapshot_overdue = is_serving && is_past(snapshot_deadline(control_plane, summary.last_snapshot));
        summary.problems.extend(those_that_hold([
            (Problem::Unavailable, is_serving && !is_true(&"Available")),
            (Problem::EtcdUnhealthy, is_unhealthy(ETCD)),
            (Problem::ComponentsUnhealthy, is_unhealthy(COMPONENTS)),
            (Problem::Stuck, !is_paused && is_past(progress_deadline(control_plane, machines))),
            (Problem::CertificatesExpiring, certificates_expire_soon),
            (Problem::SnapshotLate, fails(SNAPSHOTS_HEALTHY) || is_snapshot_overdue),
            (Problem::AuthoritiesExpiring, is_true(&AUTHORITIES_EXPIRING)),
        ]));
        summary.problems.sort();
        summary
    }
}

/// A canary is paused only for upstream's provider.
pub fn is_paused(cluster: &Cluster, control_plane: &ControlPlane) -> bool {
    cluster.spec.paused || (cluster.pauses(control_plane) && takeover::stage(control_plane) != Stage::Active)
}

fn activity(status: &ControlPlaneStatus) -> Option<String> {
    let of_canary = || conditions::find(&status.conditions, IN_CHARGE).map(|it| it.message.clone());
    status.capstan.activity.clone().or_else(of_canary).filter(|activity| !activity.is_empty())
}

fn members(machines: &[&Machine]) -> Count {
    let joined = || machines.iter().filter(|machine| machine.node_name().is_some() && !machine.is_deleting());
    let healthy = joined().filter(|machine| conditions::is_true(machine.conditions(), ETCD_MEMBER));
    Count { ready: healthy.map(|_| 1).sum(), desired: joined().map(|_| 1).sum() }
}

/// Only a machine that turns Ready is progress, so that one which fails and is replaced for ever does not count.
fn progress_deadline(control_plane: &ControlPlane, machines: &[&Machine]) -> Option<Timestamp> {
    let turned_true = |all: &[Condition], type_: &str| {
        conditions::find(all, type_).filter(|it| it.is_true()).map(|it| it.last_transition_time.0)
    };
    let work = PROGRESS.into_iter().filter_map(|type_| turned_true(control_plane.conditions(), type_));
    let has_started = conditions::is_true(control_plane.conditions(), "Initialized");
    let began = work.chain(created(control_plane).filter(|_| !has_started)).min()?;
    let readied = machines.iter().filter_map(|machine| turned_true(machine.conditions(), READY));
    Some(later(readied.fold(began, Timestamp::max), control_plane.spec.capstan.progress_deadline()))
}

/// By the schedule alone, since a paused control plane's condition stands still.
fn snapshot_deadline(control_plane: &ControlPlane, newest: Option<Timestamp>) -> Option<Timestamp> {
    let due = control_plane.spec.capstan.etcd.snapshots.as_ref()?.next_due(newest).ok()??;
    Some(later(due.max(created(control_plane)?), SNAPSHOT_GRACE))
}

fn created(control_plane: &ControlPlane) -> Option<Timestamp> {
    control_plane.metadata.creation_timestamp.as_ref().map(|time| time.0)
}

fn is_false(all: &[Condition], type_: &str) -> bool {
    conditions::find(all, type_).is_some_and(Condition::is_false)
}

fn those_that_hold(checks: impl IntoIterator<Item = (Problem, bool)>) -> Vec<Problem> {
    checks.into_iter().filter(|(_, holds)| *holds).map(|(problem, _)| problem).collect()
}
