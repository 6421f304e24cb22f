//! One pass over a control plane: observe, plan and execute until there is something to wait for, then report.
//!
//! This is the only place that knows every part, and the order in which they work.

use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow};
use capstan_api::capi::{Cluster, Machine};
use capstan_api::meta::Meta;
use capstan_planner::restore::{Phase, RestoreStep, Wait};
use capstan_planner::{self as plan, Blocker, Desired, Observed, Step};
use capstan_runtime::{Next, Workloads};
use jiff::Timestamp;

use crate::cadence::{Cadence, RETRY_STEP};
use crate::decision::Decision;
use crate::drain::Drainer;
use crate::etcd::{Archives, Circumstances, SnapshotFleet, Snapshotter, Space};
use crate::execute::{Progress, execute};
use crate::inspect::{Inspector, Sight};
use crate::job::Tolerated;
use crate::machines::{self, ContentCheck, Expiries, Propagation};
use crate::objects::ControlPlane;
use crate::report::{self, Remarks, Report, Reporter};
use crate::restore::{self, Means, Requests, Restorer};
use crate::rotation::Rotator;
use crate::stores::Stores;
use crate::subject::Subject;
use crate::trust::{Authorities, Trust, vault};
use crate::upkeep::{self, Upkeep};
use crate::workload::Watched;

/// Status is written between runs of steps, and a run must end even if something keeps undoing them.
const STEPS_PER_PASS: usize = 8;
const RESTORE_STEPS_PER_PASS: usize = 16;

/// What every control plane's passes share.
pub struct Shared {
    pub stores: Stores,
    pub workloads: Workloads<Watched>,
    pub services: Arc<Services>,
}

/// What a process has once, whichever kinds it watches.
pub struct Services {
    pub requests: Arc<Requests>,
    pub archives: Archives,
    pub snapshots: SnapshotFleet,
}

/// One control plane's parts. A restart loses them, along with the jobs that they run, and that harms nothing.
#[derive(Default)]
pub struct Parts {
    trust: Trust,
    inspector: Inspector,
    propagation: Propagation,
    expiries: Expiries,
    content: ContentCheck,
    drainer: Drainer,
    snapshots: Snapshotter,
    space: Space,
    restorer: Restorer,
    rotator: Rotator,
    upkeep: Upkeep,
    reporter: Reporter,
    cadence: Cadence,
}

struct Pass<'a> {
    shared: &'a Shared,
    parts: &'a mut Parts,
    subject: Subject<'a>,
    authorities: Authorities,
    sight: Sight,
    tolerated: Tolerated,
}

/// How a run of steps ends.
enum End {
    /// The last decision, and why its step failed if it did.
    Decided(Box<Decision>, Option<Error>),
    /// There is nothing to report, since the control plane has changed or gone meanwhile.
    Outdated,
}

pub async fn run(
    shared: &Shared,
    parts: &mut Parts,
    control_plane: Arc<ControlPlane>,
    cluster: Arc<Cluster>,
) -> Result<Next> {
    let mut pass = Pass {
        shared,
        parts,
        subject: Subject { stores: &shared.stores, control_plane, cluster, replicas: Vec::new() },
        authorities: Authorities::default(),
        sight: Sight::default(),
        tolerated: Tolerated::default(),
    };
    let end = pass.advance().await;
    // While machines come and go, passes follow one another closely enough to share their connections.
    if !matches!(&end, Ok(End::Decided(last, None)) if last.step.is_action() || report::is_routine(&last.step)) {
        pass.parts.inspector.hang_up();
    }
    match end {
        Ok(End::Decided(decision, failure)) => pass.conclude(&decision, failure).await,
        Ok(End::Outdated) => Ok(Next::After(RETRY_STEP)),
        Err(error) => {
            report::write_failure(&pass.subject, &error).await;
            Err(error)
        }
    }
}

impl Pass<'_> {
    async fn advance(&mut self) -> Result<End> {
        let desired = Desired::new(&self.subject.control_plane).map_err(|problem| anyhow!(problem))?;
        // Before etcd is read, or the next chore would be planned from the sizes before the last.
        self.parts.space.collect(&self.subject);
        self.parts.snapshots.collect(&self.subject, &self.shared.services.snapshots);
        self.load_cached_machines().await?;
        if !self.subject.control_plane.is_deleting() {
            self.authorities = self.parts.trust.prepare(&self.subject, &mut self.tolerated).await?;
            self.tolerated.note(upkeep::own_template(&self.subject).await);
            if let Some(end) = self.take_restore_steps(&desired).await? {
                return Ok(end);
            }
        }
        self.take_steps(&desired).await
    }

    async fn take_steps(&mut self, desired: &Desired) -> Result<End> {
        let mut taken = Vec::new();
        loop {
            self.look_inside().await?;
            let mut decision = self.decide(desired).await?;
            if needs_confirming(&decision.step, taken.last()) {
                // A cache cannot show a write whose reply was lost, so only the API server's word is acted on.
                if !self.subject.is_current().await? {
                    return Ok(End::Outdated);
                }
                self.load_live_machines().await?;
                decision = self.decide(desired).await?;
            }
            if !decision.step.is_action() || taken.len() == STEPS_PER_PASS {
                return Ok(End::Decided(Box::new(decision), None));
            }
            let outcome = execute(&mut self.subject, &self.authorities, &self.sight, &decision).await;
            match outcome.with_context(|| format!("cannot {}", decision.step)) {
                Ok(Progress::Made) => self.load_cached_machines().await?,
                Ok(Progress::NotYet) => return Ok(End::Decided(Box::new(decision), None)),
                Ok(Progress::Finished) => return Ok(End::Outdated),
                Err(error) => return Ok(End::Decided(Box::new(decision), Some(error))),
            }
            taken.push(decision.step);
        }
    }

    /// Until the cluster only has to grow, a restore takes the ordinary planner's place. `None` if it does not.
    async fn take_restore_steps(&mut self, desired: &Desired) -> Result<Option<End>> {
        if !self.is_restoring() {
            self.parts.restorer = Restorer::default();
            return Ok(None);
        }
        if !self.subject.is_current().await? {
            return Ok(Some(End::Outdated));
        }
        let authorities = self.authorities.clone();
        let means = Means {
            requests: &self.shared.services.requests,
            archives: &self.shared.services.archives,
            authorities: &authorities,
        };
        let has_begun = self.parts.restorer.admit(&mut self.subject, means, &mut self.parts.snapshots, desired).await;
        if self.tolerated.note(has_begun) == Some(true) {
            self.parts.space = Space::default();
        }
        for _ in 0..RESTORE_STEPS_PER_PASS {
            let Some(record) = restore::record::read(&self.subject.control_plane)? else { return Ok(None) };
            self.load_live_machines().await?;
            match record.phase {
                // The old cluster is not asked: it may hang, and nothing that it says matters any more.
                Phase::DeletingMachines => self.sight = Sight::default(),
                _ => self.look_inside().await?,
            }
            let mut observed = self.observe().await?;
            observed.restoring = !record.phase.can_be_called_off();
            let awaited = self.parts.snapshots.awaited();
            let around = restore::surroundings(&self.subject, means, &self.sight, &record, &observed, awaited).await?;
            let now = Timestamp::now();
            let step = plan::restore::plan(desired, &observed, &record, &around, now);
            let end_with = |wait, failure| {
                let step = Step::Wait(Blocker::Restore(Box::new(wait)));
                End::Decided(Box::new(Decision { desired: desired.clone(), observed, step, now }), failure)
            };
            if let RestoreStep::Wait(wait) = step {
                return Ok(Some(end_with(wait, None)));
            }
            let turn = restore::Turn { means, sight: &self.sight, awaited, record: &record, around: &around };
            if let Err(error) = turn.take(&mut self.subject, &step).await {
                let failure = error.context(format!("cannot {step}"));
                return Ok(Some(end_with(Wait::Retry(Box::new(step)), Some(failure))));
            }
            match step {
                RestoreStep::Grow | RestoreStep::Finish => return Ok(None),
                // What it remembers was of the etcd that goes.
                RestoreStep::Enter(_) => self.parts.upkeep = Upkeep::default(),
                _ => {}
            }
            tracing::info!("restore: {step}");
        }
        Ok(Some(End::Outdated))
    }

    /// Does the work that needs no step, reports, and says when to come back.
    async fn conclude(mut self, decision: &Decision, failure: Option<Error>) -> Result<Next> {
        let is_restoring = self.is_restoring();
        let Self { shared, parts, subject, authorities, sight, tolerated } = &mut self;
        parts.cadence.end_with(&decision.step);
        tolerated.note(parts.drainer.tend(subject, sight).await);

        let is_still = matches!(decision.step, Step::Settled | Step::Wait(Blocker::MaintenanceWindow { .. }));
        if let Some(workload) = sight.reachable().filter(|_| is_still) {
            tolerated.note(machines::discard_leftovers(subject).await);
            tolerated.note(machines::tidy_copies(subject).await);
            tolerated.note(machines::record_expiries(subject, authorities, sight).await);
            if decision.step == Step::Settled {
                tolerated.note(parts.upkeep.follow_spec(subject, workload).await);
                tolerated.note(parts.upkeep.update_addons(subject, workload).await);
            }
        }
        if subject.control_plane.conventions().acts_unasked {
            tolerated.note(parts.content.compare(subject).await);
        }

        let record = restore::record::read(&subject.control_plane).unwrap_or_default();
        let circumstances = Circumstances {
            archives: &shared.services.archives,
            fleet: &shared.services.snapshots,
            authorities,
            etcd: sight.etcd.as_ref(),
            is_restoring,
            restore_request: record.as_ref().map(|record| record.request.as_str()),
            has_chore: parts.space.is_busy(),
        };
        parts.snapshots.tend(subject, circumstances, decision).await;
        // A defragmentation would wait for a snapshot's end, with the member stopped.
        if !parts.snapshots.is_busy() {
            parts.space.tend(subject, sight.etcd.as_ref(), decision);
        }

        // Last, since its step may change the keys that the others were given.
        if !is_restoring && !subject.control_plane.is_deleting() {
            parts.rotator.tend(subject, authorities, sight, decision).await;
        }

        let failure = failure.or(tolerated.take());
        let remarks = Remarks {
            failure: failure.as_ref(),
            unreachable: sight.unreachable.as_deref(),
            chore: parts.space.activity(),
            drain: parts.drainer.activity(),
            addon_refusal: parts.upkeep.addon_refusal(),
            content: parts.content.condition(subject),
            snapshots: parts.snapshots.report(subject),
            keys: parts.rotator.report(subject, authorities, decision.now),
        };
        let report = Report::new(decision, remarks);
        let told = restore::report(subject, &shared.services.requests, record.as_ref(), report.activity()).await;
        let report_due = parts.reporter.write(subject, report, decision.now).await?;
        told?;
        if let Some(error) = failure {
            return Err(error);
        }
        let deadlines = [
            report_due,
            parts.drainer.next_look(),
            parts.snapshots.next_look(),
            parts.space.next_look(),
            parts.restorer.next_look(),
            parts.rotator.next_look(),
        ];
        Ok(Next::After(parts.cadence.rest(decision, sight.etcd.is_some(), &deadlines)))
    }

    fn is_restoring(&self) -> bool {
        restore::is_under_way(&self.subject.control_plane, &self.shared.services.requests)
    }

    async fn load_cached_machines(&mut self) -> Result<()> {
        let cluster = &self.subject.cluster;
        self.load_machines(self.shared.stores.machines.in_cluster(cluster.ns(), cluster.name())).await
    }

    async fn load_live_machines(&mut self) -> Result<()> {
        let machines = self.shared.stores.live_machines(&self.subject.cluster).await?;
        self.load_machines(machines).await
    }

    async fn load_machines(&mut self, machines: Vec<Arc<Machine>>) -> Result<()> {
        self.subject.replicas = self.shared.stores.replicas(machines).await?;
        // What is not understood is not touched either.
        if self.subject.control_plane.is_deleting() || !self.subject.management().obstacles().is_empty() {
            return Ok(());
        }
        let is_restoring = self.is_restoring();
        self.parts.propagation.update(&mut self.subject, is_restoring, &mut self.tolerated).await
    }

    async fn look_inside(&mut self) -> Result<()> {
        self.sight = self.parts.inspector.look(&self.subject, &self.shared.workloads, &self.authorities).await?;
        Ok(())
    }

    async fn observe(&self) -> Result<Observed> {
        let mut observed = self.subject.management().observed();
        observed.certificates_problem.clone_from(&self.authorities.problem);
        observed.workload = self.sight.workload.clone();
        observed.match_nodes();
        observed.awaits_restore = self.authorities.lineage.awaits_restore;
        let rotation = vault::cached_record(&self.subject);
        for machine in &mut observed.machines {
            machine.has_earlier_keys = rotation.as_ref().is_some_and(|record| record.outdates(&machine.name));
            machine.honours_staging = machines::honours_staging(&self.subject, &machine.name);
        }
        observed.upgrade_snapshot = self.parts.snapshots.before_upgrade(&self.subject.control_plane.spec);
        observed.defragmenting = self.parts.space.defragmenting();
        if observed.deleting {
            observed.workers = self.shared.stores.count_workers(&self.subject.cluster).await?;
        }
        Ok(observed)
    }

    async fn decide(&mut self, desired: &Desired) -> Result<Decision> {
        let mut observed = self.observe().await?;
        self.parts
            .expiries
            .verify(&self.subject, &self.authorities, &self.sight, desired, &mut observed.machines)
            .await;
        let now = Timestamp::now();
        let step = plan::plan(desired, &observed, now);
        Ok(Decision { desired: desired.clone(), observed, step, now })
    }
}

/// Whether a write that the caches have missed could make this step harmful. `last` is this pass's previous one.
fn needs_confirming(step: &Step, last: Option<&Step>) -> bool {
    match (step, last) {
        // Any member may lead.
        (Step::MoveLeader { .. }, _) => false,
        // It rests on this one Machine, and its write fails if that has changed.
        (Step::EndStaging { .. }, _) => false,
        // It completes the removal that was just confirmed, on the word of etcd alone.
        (Step::ReleaseHook { .. }, Some(Step::RemoveMember { .. })) => false,
        _ => step.is_action(),
    }
}
