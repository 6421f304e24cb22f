//! Replacing the workers that are older than a stage.

use std::collections::{BTreeMap, BTreeSet};

use capstan_api::meta::whole_seconds;
use jiff::{SignedDuration, Timestamp};

use super::{EarlierWorkers, Fleet, Group, Node, Record, RotationStep, Wait, Worker};
use crate::view::later;

/// Keeps a pass short, however large the pool.
const BATCH: usize = 50;

pub fn list(fleet: &Fleet) -> EarlierWorkers {
    // A Machine of no group may be made again under its name, so its Node speaks for it if it has one.
    let named = fleet.workers.iter().filter(|worker| worker.group != Group::Nothing || worker.node.is_none());
    EarlierWorkers {
        machines: named.map(|worker| worker.name.clone()).collect(),
        nodes: fleet.nodes.iter().map(|node| node.uid.clone()).collect(),
    }
}

/// `None` once none of them is left.
pub fn next(record: &Record, earlier: &EarlierWorkers, fleet: &Fleet, now: Timestamp) -> Option<RotationStep> {
    let word = format!("{}/{:?}", record.name, record.stage.phase());
    let vouched: BTreeSet<_> =
        fleet.nodes.iter().filter(|node| node.vouched_for.as_ref() == Some(&word)).map(|node| &node.name).collect();
    let old_nodes = fleet.nodes.iter().filter(|node| earlier.nodes.contains(&node.uid)).map(|node| &node.name);
    let mut old_nodes: BTreeSet<_> = old_nodes.filter(|name| !vouched.contains(name)).collect();
    let is_old = |worker: &&Worker| match &worker.node {
        Some(node) if vouched.contains(node) => false,
        Some(node) if old_nodes.contains(node) => true,
        _ => earlier.machines.contains(&worker.name),
    };
    let old: Vec<_> = fleet.workers.iter().filter(is_old).collect();
    for node in old.iter().filter_map(|worker| worker.node.as_ref()) {
        old_nodes.remove(node);
    }
    if old.is_empty() && old_nodes.is_empty() {
        return None;
    }

    // Core leaves such a Node if it had lost sight of the cluster, as it does when the CA that signs changes.
    let is_left_behind = |node: &&Node| node.machine.as_ref().is_some_and(|machine| record.outdates(machine));
    if let Some(node) = fleet.nodes.iter().filter(is_left_behind).find(|node| old_nodes.contains(&node.name)) {
        return Some(RotationStep::DeleteNode(node.name.clone()));
    }

    let staying: Vec<_> = old.iter().copied().filter(|worker| !worker.is_deleting).collect();
    let step = roll_deployment(&staying, now).or_else(|| mark(&staying)).or_else(|| delete(&staying, fleet));
    Some(step.unwrap_or_else(|| {
        let mut unrollable: BTreeSet<_> = staying.iter().filter_map(|worker| why_unrollable(worker)).collect();
        unrollable.extend(old_nodes.iter().map(|node| format!("Node {node}, which has no Machine")));
        let left = old.len() + old_nodes.len();
        Wait::Workers { left, unrollable: unrollable.into_iter().collect(), word }.into()
    }))
}

/// Core replaces the machines of a MachineSet that is older than `rollout.after`. A move makes both anew, so it may
/// take a second time.
fn roll_deployment(old: &[&Worker], now: Timestamp) -> Option<RotationStep> {
    let mut newest = BTreeMap::<&String, Timestamp>::new();
    for worker in old {
        if let Group::Deployment { name, rolled_at, is_held: false } = &worker.group
            && rolled_at.is_none_or(|time| time <= worker.created)
        {
            let time = newest.entry(name).or_insert(worker.created);
            *time = worker.created.max(*time);
        }
    }
    let (name, newest) = newest.pop_first()?;
    let after = whole_seconds(now).max(later(newest, SignedDuration::from_secs(1)));
    Some(RotationStep::RollDeployment { name: name.clone(), after })
}

fn mark(old: &[&Worker]) -> Option<RotationStep> {
    let unmarked = old.iter().filter(|worker| worker.group == Group::SurgingPool && !worker.is_marked);
    let machines: Vec<_> = unmarked.take(BATCH).map(|worker| worker.name.clone()).collect();
    (!machines.is_empty()).then_some(RotationStep::MarkWorkers(machines))
}

/// One at a time, and only from a pool that is whole.
fn delete(old: &[&Worker], fleet: &Fleet) -> Option<RotationStep> {
    let mut judged = BTreeSet::new();
    let can_go = |worker: &&&Worker| {
        let Group::Pool { name, replicas } = &worker.group else { return false };
        if !judged.insert(name.clone()) {
            return false;
        }
        let members: Vec<_> = fleet.workers.iter().filter(|other| other.group == worker.group).collect();
        let available = members.iter().filter(|member| member.is_available).count();
        available >= *replicas && members.iter().all(|member| !member.is_deleting)
    };
    old.iter().find(can_go).map(|worker| RotationStep::DeleteWorker(worker.name.clone()))
}

fn why_unrollable(worker: &Worker) -> Option<String> {
    match &worker.group {
        Group::Nothing => Some(format!("Machine {}, which nothing would make again", worker.name)),
        Group::Deployment { name, is_held: true, .. } => {
            Some(format!("MachineDeployment {name}, which is paused or has the strategy OnDelete"))
        }
        Group::Deployment { .. } | Group::SurgingPool | Group::Pool { .. } => None,
    }
}
