//! The rotation of a cluster's keys, which runs beside the plan for the machines.
//!
//! The cluster moves through the [`Stage`]s one at a time, and parties in neighbouring stages trust each other. A move
//! writes the keys, lists the machines that are older than they, and has those replaced: the control plane first, since
//! a worker gets its trust and its certificate from that. The lists hold names and UIDs, which no clock or move upsets.

mod record;
mod report;
mod step;
mod surroundings;
mod workers;

use jiff::Timestamp;

pub use self::record::{EarlierWorkers, Record, Stage};
pub use self::report::{condition, expiry_condition, status};
pub use self::step::{RotationStep, Topic, Wait};
pub use self::surroundings::{Fleet, Group, Node, Pin, Published, Request, Surroundings, Worker};
use crate::{Desired, Observed, Step, rollout};

/// A value, or the step that has to come first.
type Or<T> = Result<T, RotationStep>;

/// What the machines' planner was given, and what it has decided.
#[derive(Clone, Copy)]
pub struct Machines<'a> {
    pub desired: &'a Desired,
    pub seen: &'a Observed,
    pub step: &'a Step,
    pub now: Timestamp,
}

pub fn plan(machines: Machines, around: &Surroundings) -> RotationStep {
    let step = match &around.record {
        None => begin(machines, around),
        Some(record) => match record.next_stage(around.goal()) {
            Some(next) => enter(machines, around, record, next),
            None => reach(machines, around, record),
        },
    };
    step.unwrap_or_else(|step| step)
}

fn begin(machines: Machines, around: &Surroundings) -> Or<RotationStep> {
    let Some(request) = around.new_request() else { return Ok(RotationStep::Idle) };
    require_start(machines)?;
    Ok(RotationStep::Begin(Record::new(&request.name)))
}

fn enter(machines: Machines, around: &Surroundings, record: &Record, next: Stage) -> Or<RotationStep> {
    let pins = around.pins.as_ref().ok_or(RotationStep::Read(Topic::Pins))?;
    let pinned: Vec<_> = pins.iter().filter(|pin| !pin.allows(next)).map(|pin| pin.object.clone()).collect();
    if !pinned.is_empty() {
        return Err(Wait::Pinned { objects: pinned, stage: next }.into());
    }
    // A move that is under way may be stuck, so turning it round waits for nothing.
    if record.is_complete {
        require_start(machines)?;
    }
    Ok(RotationStep::Record(record.entering(next)))
}

fn reach(machines: Machines, around: &Surroundings, record: &Record) -> Or<RotationStep> {
    if !around.are_keys_written {
        // Something has undone them, and machines may have been made meanwhile.
        let has_begun = record.earlier_control_plane.is_some();
        return Ok(if has_begun { RotationStep::Record(record.afresh()) } else { RotationStep::WriteKeys });
    }
    if record.is_complete {
        return Err(Wait::User(record.stage).into());
    }
    if record.earlier_control_plane.is_none() {
        return publish(machines, around);
    }
    let left = machines.seen.machines.iter().filter(|machine| record.outdates(&machine.name)).count();
    if left > 0 {
        return Err(Wait::ControlPlane { left }.into());
    }
    let Some(earlier) = &record.earlier_workers else { return list_workers(machines, around, record) };
    if let Some(step) = workers::next(record, earlier, fleet(machines, around)?, machines.now) {
        return Ok(step);
    }
    Ok(match record.stage.outcome() {
        Some(outcome) => RotationStep::End(outcome),
        None => RotationStep::Record(Record { is_complete: true, ..record.clone() }),
    })
}

/// Clients and joining machines must know a stage before any machine is made in it.
fn publish(machines: Machines, around: &Surroundings) -> Or<RotationStep> {
    if around.kubeconfig_lags {
        return Err(Wait::Kubeconfig.into());
    }
    if published(machines, around)?.cluster_info_lags {
        return Ok(RotationStep::WriteClusterInfo);
    }
    Ok(RotationStep::ListControlPlane)
}

fn list_workers(machines: Machines, around: &Surroundings, record: &Record) -> Or<RotationStep> {
    require_settled(machines)?;
    let published = published(machines, around)?;
    if published.aggregation_lags {
        return Ok(RotationStep::WriteAggregation);
    }
    if published.pods_lag {
        return Err(Wait::PodsTrust.into());
    }
    let earlier = workers::list(fleet(machines, around)?);
    if earlier != EarlierWorkers::default() {
        require_window(machines)?;
    }
    Ok(RotationStep::Record(Record { earlier_workers: Some(earlier), ..record.clone() }))
}

fn require_start(machines: Machines) -> Or<()> {
    // Any controller manager may sign a new machine's kubelet, and only its own API server is sure to trust them all.
    if !machines.desired.has_local_kubelets {
        return Err(Wait::KubeletsNotLocal.into());
    }
    require_window(machines)?;
    require_settled(machines)
}

fn require_settled(machines: Machines) -> Or<()> {
    if *machines.step == Step::Settled { Ok(()) } else { Err(Wait::Busy.into()) }
}

fn require_window(machines: Machines) -> Or<()> {
    match rollout::closed_window(machines.desired, machines.now) {
        Some(blocker) => Err(Wait::Window(blocker).into()),
        None => Ok(()),
    }
}

fn published(machines: Machines, around: &Surroundings) -> Or<Published> {
    machines.seen.workload.inside().ok_or(Wait::Unreachable)?;
    around.published.ok_or(RotationStep::Read(Topic::Published))
}

fn fleet<'a>(machines: Machines, around: &'a Surroundings) -> Or<&'a Fleet> {
    machines.seen.workload.inside().ok_or(Wait::Unreachable)?;
    around.fleet.as_ref().ok_or(RotationStep::Read(Topic::Fleet))
}
