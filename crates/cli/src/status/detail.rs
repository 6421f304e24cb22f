//! One cluster's machines and members, and the reason for each wait.

use capstan_api::capi::Machine;
use capstan_api::conditions::{self, Condition, PAUSED, READY};
use capstan_api::control_plane::{AUTHORITIES_EXPIRING, ROTATING};
use capstan_api::meta::Meta;
use capstan_planner::expiry;
use capstan_planner::summary::{ETCD_MEMBER, PROGRESS};
use jiff::Timestamp;
use serde::Serialize;

use super::fleet::Fleet;
use super::rows::{self, Row, UNKNOWN};
use crate::table;

/// The control plane's other conditions have something to tell when they are true.
const ALSO_TRUE: [&str; 5] = [ROTATING, PAUSED, expiry::CONDITION, AUTHORITIES_EXPIRING, "WorkloadClusterRefused"];
/// What the control plane does not say itself.
const OF_CLUSTER: [&str; 3] = ["InfrastructureReady", "TopologyReconciled", "WorkersAvailable"];

#[derive(PartialEq, Serialize)]
pub struct Detail {
    #[serde(flatten)]
    row: Row,
    machines: Vec<MachineRow>,
    reasons: Vec<Reason>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct MachineRow {
    name: String,
    role: &'static str,
    node: Option<String>,
    version: Option<String>,
    failure_domain: Option<String>,
    ready: bool,
    up_to_date: bool,
    /// The reason of its member's condition.
    etcd_member: Option<String>,
    created: Option<Timestamp>,
}

#[derive(PartialEq, Serialize)]
struct Reason {
    object: String,
    condition: String,
    reason: String,
    message: String,
    since: Timestamp,
}

impl Detail {
    pub fn of(fleet: &Fleet, now: Timestamp) -> Option<Self> {
        let mut member = fleet.members().pop()?;
        member.machines.sort_by_cached_key(|machine| (!machine.is_control_plane(), machine.name().to_owned()));
        let of_cluster =
            member.cluster.conditions().iter().filter(|it| it.is_false() && OF_CLUSTER.contains(&&*it.type_));
        let mut reasons: Vec<_> = of_cluster.map(|it| Reason::new("Cluster", member.cluster.name(), it)).collect();
        if let Some(control_plane) = &member.control_plane {
            let telling = control_plane.conditions().iter().filter(|condition| has_something_to_tell(condition));
            reasons.extend(telling.map(|it| Reason::new(control_plane.kind_name(), control_plane.name(), it)));
        }
        for machine in &member.machines {
            let type_ = if machine.is_deleting() { "Deleting" } else { READY };
            let telling = conditions::find(machine.conditions(), type_).filter(|it| has_something_to_tell(it));
            reasons.extend(telling.map(|condition| Reason::new("Machine", machine.name(), condition)));
        }
        Some(Self {
            row: Row::new(&member, now),
            machines: member.machines.iter().map(MachineRow::new).collect(),
            reasons,
        })
    }

    pub fn text(&self, now: Timestamp) -> String {
        let mut parts = vec![rows::lines(std::slice::from_ref(&self.row), now).concat()];
        let header = ["MACHINE", "ROLE", "NODE", "VERSION", "DOMAIN", "READY", "UP-TO-DATE", "ETCD-MEMBER", "AGE"];
        parts.push(table::text(header, self.machines.iter().map(|machine| machine.cells(now))));
        parts.extend(self.reasons.iter().map(|reason| reason.text(now)));
        parts.join("\n")
    }
}

fn has_something_to_tell(condition: &Condition) -> bool {
    let is_event = PROGRESS.into_iter().chain(ALSO_TRUE).any(|type_| type_ == condition.type_);
    condition.is_true() == is_event || condition.reason == "WaitingForMaintenanceWindow"
}

impl MachineRow {
    fn new(machine: &Machine) -> Self {
        let running = machine.status.as_ref().and_then(|status| status.node_info.as_ref());
        Self {
            name: machine.name().to_owned(),
            role: if machine.is_control_plane() { "control-plane" } else { "worker" },
            node: machine.node_name().map(str::to_owned),
            version: running.map(|node| node.kubelet_version.clone()).or_else(|| machine.spec.version.clone()),
            failure_domain: machine.spec.failure_domain.clone(),
            ready: conditions::is_true(machine.conditions(), READY),
            up_to_date: conditions::is_true(machine.conditions(), "UpToDate"),
            etcd_member: conditions::find(machine.conditions(), ETCD_MEMBER).map(|member| member.reason.clone()),
            created: machine.metadata.creation_timestamp.as_ref().map(|time| time.0),
        }
    }

    fn cells(&self, now: Timestamp) -> [String; 9] {
        let or_unknown = |text: &Option<String>| text.as_deref().unwrap_or(UNKNOWN).to_owned();
        let word = |holds| if holds { "yes" } else { "no" }.to_owned();
        [
            self.name.clone(),
            self.role.to_owned(),
            or_unknown(&self.node),
            or_unknown(&self.version),
            or_unknown(&self.failure_domain),
            word(self.ready),
            word(self.up_to_date),
            or_unknown(&self.etcd_member),
            or_unknown(&self.created.map(|time| rows::age(time, now))),
        ]
    }
}

impl Reason {
    fn new(kind: &str, name: &str, condition: &Condition) -> Self {
        Self {
            object: format!("{kind} {name}"),
            condition: condition.type_.clone(),
            reason: condition.reason.clone(),
            message: condition.message.clone(),
            since: condition.last_transition_time.0,
        }
    }

    fn text(&self, now: Timestamp) -> String {
        let Self { object, condition, reason, message, since } = self;
        let heading = table::one_line(&format!("{object}, {condition}: {reason}, for {}", rows::age(*since, now)));
        message.lines().fold(heading + "\n", |text, line| format!("{text}  {}\n", table::one_line(line)))
    }
}
