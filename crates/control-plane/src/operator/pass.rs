//! One pass over a control plane: observe, plan and execute until there is something to wait for, then report.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use capstan_api::capi::{Cluster, Machine};
use capstan_api::control_plane::CapstanControlPlane;
use capstan_api::meta::Meta;
use capstan_runtime::{Key, Next};
use jiff::Timestamp;

use super::execute::Progress;
use super::memory::Memory;
use super::restore::Restoring;
use super::secrets::Authorities;
use super::{Reconciler, pacing};
use crate::observe::Management;
use crate::plan::{self, Blocker, Desired, Observed, Step, Workload};
use crate::workload::Watched;
use crate::workload::etcd::Session;

/// Status is written between runs of steps, and a run must end even if something keeps undoing them.
const STEPS_PER_PASS: usize = 8;
const RETRY_STEP: Duration = Duration::from_secs(1);
/// etcd's alarms are the one thing that can change in a settled cluster without any event.
const HEALTH_CHECK: Duration = Duration::from_secs(300);

pub struct Pass<'a> {
    pub reconciler: &'a Reconciler,
    pub memory: &'a mut Memory,
    pub management: Management,
    pub authorities: Authorities,
    pub workload: Option<Arc<Watched>>,
    pub etcd: Option<Session>,
    /// Why the workload cluster cannot be read, if it cannot.
    pub unreachable: Option<String>,
    /// The first failure of upkeep. It is reported, but must not hold up repair.
    pub setback: Option<anyhow::Error>,
}

/// A snapshot and the step planned from it.
pub struct Decision {
    pub observed: Observed,
    pub step: Step,
    pub now: Timestamp,
}

impl<'a> Pass<'a> {
    pub fn new(
        reconciler: &'a Reconciler,
        memory: &'a mut Memory,
        control_plane: Arc<CapstanControlPlane>,
        cluster: Arc<Cluster>,
    ) -> Self {
        let management = Management { control_plane, cluster, replicas: Vec::new() };
        let authorities = Authorities::default();
        Self {
            reconciler,
            memory,
            management,
            authorities,
            workload: None,
            etcd: None,
            unreachable: None,
            setback: None,
        }
    }

    pub async fn run(mut self) -> Result<Next> {
        match self.advance().await {
            Ok(Some((desired, decision, failure))) => self.conclude(&desired, &decision, failure).await,
            Ok(None) => Ok(Next::OnChange),
            Err(error) => {
                self.report_failure(&error).await;
                Err(error)
            }
        }
    }

    /// Takes steps while there are any. Gives the last decision and its step's failure, or `None` if the control plane
    /// has changed or gone meanwhile, which starts another pass.
    async fn advance(&mut self) -> Result<Option<(Desired, Decision, Option<anyhow::Error>)>> {
        let desired = Desired::new(&self.management.control_plane.spec).map_err(|problem| anyhow!(problem))?;
        self.collect_snapshot();
        self.collect_chore();
        self.load_cached_machines().await?;
        if !self.management.control_plane.is_deleting() {
            self.prepare_secrets().await?;
            let owned = self.own_template().await;
            self.tolerate(owned);
            match self.restore(&desired).await? {
                Restoring::No => {}
                Restoring::Outdated => return Ok(None),
                Restoring::Yes(decision, failure) => return Ok(Some((desired, *decision, failure))),
            }
        }
        let (mut steps, mut last_step) = (0, None);
        loop {
            let workload = self.observe_workload().await?;
            self.reread_certificates(&desired, &workload).await;
            let mut decision = self.decide(&desired, workload).await?;
            if needs_confirming(&decision.step, last_step.as_ref()) {
                // A cache cannot show a write whose reply was lost, so only the API server's word is acted on.
                if !self.is_current().await? {
                    return Ok(None);
                }
                self.load_live_machines().await?;
                decision = self.decide(&desired, decision.observed.workload).await?;
            }
            if !is_action(&decision.step) || steps == STEPS_PER_PASS {
                return Ok(Some((desired, decision, None)));
            }
            steps += 1;
            match self.execute(&desired, &decision).await.with_context(|| format!("cannot {}", decision.step)) {
                Ok(Progress::Made) => self.load_cached_machines().await?,
                Ok(Progress::NotYet) => return Ok(Some((desired, decision, None))),
                Ok(Progress::Finished) => return Ok(None),
                Err(error) => return Ok(Some((desired, decision, Some(error)))),
            }
            last_step = Some(decision.step);
        }
    }

    async fn conclude(
        mut self,
        desired: &Desired,
        decision: &Decision,
        failure: Option<anyhow::Error>,
    ) -> Result<Next> {
        let Decision { observed, step, now } = decision;
        if self.memory.ended_with(step) {
            tracing::info!("{step}");
            self.memory.reset_polling();
        }
        self.tend_workload(decision).await;
        let compared = self.compare_content().await;
        self.tolerate(compared);
        self.tend_snapshots(decision).await;
        self.tend_space(desired, decision);
        let failure = failure.or(self.setback.take());
        let report_due = self.write_status(desired, decision, failure.as_ref()).await?;
        if let Some(error) = failure {
            return Err(error);
        }
        let poll = if is_action(step) {
            RETRY_STEP
        } else if matches!(step, Step::Wait(blocker) if !is_watched(blocker, observed)) || self.etcd_is_unwell(observed)
        {
            self.memory.poll_delay()
        } else {
            self.memory.reset_polling();
            plan::space::time_to_fill(desired, observed).map_or(HEALTH_CHECK, |time| time.min(HEALTH_CHECK))
        };
        let session = self.etcd.take().filter(|_| is_action(step) || pacing::is_routine(step));
        self.memory.etcd_connections = session.map(Session::into_connections).unwrap_or_default();
        let deadlines = [
            report_due,
            plan::next_deadline(desired, observed, *now),
            self.memory.snapshots.next_look,
            self.memory.space.next_look(),
            self.memory.verification.setback.as_ref().map(|setback| setback.retry_at),
        ];
        let deadline = deadlines.into_iter().flatten().filter(|at| at > now).min();
        let until_deadline = deadline.and_then(|at| Duration::try_from(at.duration_since(*now)).ok());
        Ok(Next::After(until_deadline.map_or(poll, |until| poll.min(until))))
    }

    /// A member can recover without any event.
    fn etcd_is_unwell(&self, observed: &Observed) -> bool {
        let Workload::Reachable(inside) = &observed.workload else { return false };
        let Some(etcd) = &inside.etcd else { return self.etcd.is_some() };
        etcd.members.iter().any(|it| it.learner || !it.alarms.is_empty() || !etcd.answering.contains(&it.name))
    }

    pub fn tolerate(&mut self, outcome: Result<()>) {
        self.setback = self.setback.take().or(outcome.err());
    }

    pub fn cluster_key(&self) -> Key {
        Key::of(&*self.management.cluster)
    }

    /// Whether the control plane is, on the API server, as this pass has it.
    pub async fn is_current(&self) -> Result<bool> {
        let ours = &self.management.control_plane;
        let live = self.reconciler.stores.control_planes.get_live(ours.ns(), ours.name()).await?;
        Ok(live.is_some_and(|live| live.metadata.resource_version == ours.metadata.resource_version))
    }

    async fn load_cached_machines(&mut self) -> Result<()> {
        let cluster = &self.management.cluster;
        self.load_machines(self.reconciler.stores.machines.in_cluster(cluster.ns(), cluster.name())).await
    }

    pub async fn load_live_machines(&mut self) -> Result<()> {
        self.load_machines(self.reconciler.stores.live_machines(&self.management.cluster).await?).await
    }

    async fn load_machines(&mut self, machines: Vec<Arc<Machine>>) -> Result<()> {
        self.management.replicas = self.reconciler.stores.replicas(machines).await?;
        if self.management.control_plane.is_deleting() { Ok(()) } else { self.update_in_place().await }
    }

    pub async fn decide(&self, desired: &Desired, workload: Workload) -> Result<Decision> {
        let mut observed = self.management.observed();
        observed.certificates_problem.clone_from(&self.authorities.problem);
        observed.workload = workload;
        observed.match_nodes();
        self.add_readings(&mut observed.machines);
        observed.upgrade_snapshot = self.upgrade_snapshot();
        observed.defragmenting = self.memory.space.defragmenting();
        if observed.deleting {
            observed.workers = self.reconciler.stores.count_workers(&self.management.cluster).await?;
        }
        let now = Timestamp::now();
        Ok(Decision { step: plan::plan(desired, &observed, now), observed, now })
    }
}

fn is_action(step: &Step) -> bool {
    !matches!(step, Step::Wait(_) | Step::Settled)
}

/// Whether a write that the caches have missed could make this step harmful. `last` is this pass's previous one.
fn needs_confirming(step: &Step, last: Option<&Step>) -> bool {
    match (step, last) {
        // Any member may lead.
        (Step::MoveLeader { .. }, _) => false,
        // It completes the removal that was just confirmed, on the word of etcd alone.
        (Step::ReleaseHook { .. }, Some(Step::RemoveMember { .. })) => false,
        _ => is_action(step),
    }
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
            | Blocker::ForeignMachine { .. }
            | Blocker::NotAdoptable { .. }
            | Blocker::NoMachines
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
