//! Reads what only a restore's planner needs, and only in the phase that needs it.

use anyhow::Result;
use capstan_api::capi::Machine;
use capstan_api::meta::Meta;
use capstan_planner::Observed;
use capstan_planner::restore::{Phase, Record, Surroundings, Worker};
use capstan_planner::snapshots::Awaited;
use jiff::Timestamp;

use super::means::Means;
use super::{first_machine, readdress};
use crate::inspect::Sight;
use crate::machines;
use crate::stores::worker_selector;
use crate::subject::Subject;
use crate::workload::nodes;

pub async fn surroundings(
    subject: &Subject<'_>,
    means: Means<'_>,
    sight: &Sight,
    record: &Record,
    observed: &Observed,
    awaited: &Awaited,
) -> Result<Surroundings> {
    let cluster = &subject.cluster;
    let mut around = Surroundings::default();
    match record.phase {
        Phase::PreparingFirstMachine | Phase::TakingLastSnapshot => {
            around.report = first_machine::read_report(subject, means, record, observed).await;
            around.lacks_last_snapshot = awaited.holds_restore(&record.request, Timestamp::now());
            // Last, so that a deletion counts until the moment of the step.
            around.is_called_off = !means.requests.has_open(cluster.ns(), &record.request).await?;
        }
        Phase::DeletingMachines if observed.machines.iter().all(|it| Some(&it.name) == record.held.as_ref()) => {
            around.infrastructure = machines::claimed_infrastructure(subject).await?;
        }
        Phase::StartingFirstMachine if record.held.is_none() => {
            around.report = first_machine::read_report(subject, means, record, observed).await;
        }
        Phase::RemovingStaleNodes => {
            let Some(workload) = sight.reachable() else { return Ok(around) };
            // Nodes first: one whose Machine is missing from the later list has truly lost it.
            around.nodes = Some(nodes::list(&workload.client).await?);
            let workers = subject.stores.machines.list_live(cluster.ns(), &worker_selector(cluster)).await?;
            around.workers = workers.iter().map(worker).collect();
            around.old_endpoint = readdress::old_endpoint(subject, &workload.client).await?;
        }
        _ => {}
    }
    Ok(around)
}

fn worker(machine: &Machine) -> Worker {
    Worker {
        name: machine.name().to_owned(),
        created: machine.metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default(),
        node: machine.node_name().map(str::to_owned),
        provider_id: machine.spec.provider_id.clone().filter(|id| !id.is_empty()),
        has_controller: machine.controller().is_some(),
        is_deleting: machine.is_deleting(),
    }
}
