//! One row for each cluster.

use capstan_api::meta::Meta;
use capstan_planner::summary::{Count, Problem, Summary};
use jiff::Timestamp;
use serde::Serialize;

use super::fleet::{Fleet, Member};
use crate::table;

const HEADER: [&str; 12] = [
    "NAMESPACE",
    "NAME",
    "STATUS",
    "VERSION",
    "DESIRED",
    "CONTROL-PLANE",
    "WORKERS",
    "ETCD",
    "SNAPSHOT",
    "CERTS",
    "CAS",
    "ACTIVITY",
];
pub const UNKNOWN: &str = "-";

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub namespace: String,
    pub name: String,
    pub control_plane_kind: Option<String>,
    #[serde(flatten)]
    pub summary: Summary,
    /// Only a watch shows such a row.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
}

/// Worst first, and then the busy ones.
pub fn of(fleet: &Fleet, now: Timestamp) -> Vec<Row> {
    let mut rows: Vec<_> = fleet.members().iter().map(|member| Row::new(member, now)).collect();
    rows.sort_by_cached_key(|row| {
        let Summary { problems, under_way, .. } = &row.summary;
        (problems.is_empty(), problems.first().copied(), under_way.is_empty(), row.key())
    });
    rows
}

/// The header comes first.
pub fn lines(rows: &[Row], now: Timestamp) -> Vec<String> {
    table::lines(HEADER, rows.iter().map(|row| row.cells(now)))
}

impl Row {
    pub fn new(member: &Member, now: Timestamp) -> Self {
        let cluster = &member.cluster;
        let machines: Vec<_> = member.machines.iter().filter(|machine| machine.is_control_plane()).collect();
        let mut summary = match &member.control_plane {
            Some(control_plane) => Summary::new(cluster, control_plane, &machines, now),
            None => Summary::of_cluster(cluster),
        };
        if let Some(why) = member.unreadable.first() {
            summary.problems.insert(0, Problem::Unreadable);
            summary.activity = Some(why.clone());
        }
        Self {
            namespace: cluster.ns().to_owned(),
            name: cluster.name().to_owned(),
            control_plane_kind: cluster.spec.control_plane_ref.as_ref().map(|reference| reference.kind.clone()),
            summary,
            deleted: false,
        }
    }

    pub fn key(&self) -> (String, String) {
        (self.namespace.clone(), self.name.clone())
    }

    pub fn deleted(&self) -> Self {
        Self { summary: Summary::default(), deleted: true, ..self.clone() }
    }

    fn status(&self) -> String {
        let Summary { problems, under_way, control_plane, .. } = &self.summary;
        let problems: Vec<_> = problems.iter().map(|problem| format!("{problem:?}")).collect();
        match under_way.first() {
            _ if self.deleted => "Deleted".into(),
            _ if !problems.is_empty() => problems.join(","),
            Some(work) => (*work).to_owned(),
            None if control_plane.ready < control_plane.desired || self.control_plane_kind.is_none() => {
                "NotReady".into()
            }
            None => "Healthy".into(),
        }
    }

    fn cells(&self, now: Timestamp) -> [String; 12] {
        let summary = &self.summary;
        let or_unknown = |text: Option<String>| text.unwrap_or_else(|| UNKNOWN.to_owned());
        let count = |count: Count| format!("{}/{}", count.ready, count.desired);
        let days_left = |time: Timestamp| format!("{}d", time.duration_since(now).as_hours() / 24);
        let snapshot = match summary.last_snapshot {
            Some(time) => age(time, now),
            None if summary.has_snapshot_store => "never".into(),
            None => "no store".into(),
        };
        [
            self.namespace.clone(),
            self.name.clone(),
            self.status(),
            or_unknown(summary.version.clone()),
            or_unknown(summary.desired_version.clone()),
            count(summary.control_plane),
            count(summary.workers),
            or_unknown(summary.etcd.map(count)),
            snapshot,
            or_unknown(summary.certificates_expire.map(days_left)),
            or_unknown(summary.authorities_expire.map(days_left)),
            summary.activity.iter().flat_map(|activity| activity.lines()).take(1).collect(),
        ]
    }
}

pub fn age(since: Timestamp, now: Timestamp) -> String {
    match now.duration_since(since).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
