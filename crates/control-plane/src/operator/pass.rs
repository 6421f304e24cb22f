//! One pass over a control plane: observe, plan and execute until there is something to wait for, then report.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use capstan_api::capi::{Cluster, Machine};
use capstan_api::control_plane::CapstanControlPlane;
use capstan_api::meta::Meta;
use capstan_runtime::{Key, Next};
use jiff::Timestamp;

use super::Reconciler;
use super::execute::Progress;
use super::memory::Memory;
use super::restore::Restoring;
use super::secrets::Authorities;
use crate::observe::Management;
use crate::plan::{self, Blocker, Desired, Inside, Observed, Step, Workload};
use crate::workload::etcd::{Credential, Session};
use crate::workload::tunnel::Route;
use crate::workload::{Watched, kubeadm};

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
        let mut steps = 0;
        loop {
            let workload = self.observe_workload().await?;
            let mut decision = self.decide(&desired, workload).await?;
            if is_action(&decision.step) {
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
            match self.execute(&decision).await.with_context(|| format!("cannot {}", decision.step)) {
                Ok(Progress::Made) => self.load_cached_machines().await?,
                Ok(Progress::NotYet) => return Ok(Some((desired, decision, None))),
                Ok(Progress::Finished) => return Ok(None),
                Err(error) => return Ok(Some((desired, decision, Some(error)))),
            }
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
        self.tend_snapshots(decision).await;
        self.tend_space(desired, decision);
        let failure = failure.or(self.setback.take());
        self.write_status(desired, decision, failure.as_ref()).await?;
        if let Some(error) = failure {
            return Err(error);
        }
        let poll = if is_action(step) {
            RETRY_STEP
        } else if matches!(step, Step::Wait(blocker) if !is_watched(blocker)) || self.etcd_is_unwell(observed) {
            self.memory.poll_delay()
        } else {
            self.memory.reset_polling();
            plan::space::time_to_fill(desired, observed).map_or(HEALTH_CHECK, |time| time.min(HEALTH_CHECK))
        };
        let deadlines = [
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
        observed.lacks_upgrade_snapshot = self.lacks_upgrade_snapshot();
        observed.defragmenting = self.memory.space.defragmenting();
        if observed.deleting {
            observed.workers = self.reconciler.stores.count_workers(&self.management.cluster).await?;
        }
        let now = Timestamp::now();
        Ok(Decision { step: plan::plan(desired, &observed, now), observed, now })
    }

    pub async fn observe_workload(&mut self) -> Result<Workload> {
        let Management { control_plane, replicas, .. } = &self.management;
        let inside = if control_plane.is_deleting() || replicas.is_empty() {
            self.reconciler.workloads.close(&self.cluster_key());
            Err(anyhow!("the control plane has no machine to ask"))
        } else {
            self.workload = self.reconciler.workloads.get(&self.cluster_key()).await?;
            self.look_inside().await
        };
        self.unreachable = inside.as_ref().err().map(|error| error.root_cause().to_string());
        Ok(match inside {
            Ok(inside) => {
                self.memory.reached_workload();
                Workload::Reachable(inside)
            }
            Err(_) => Workload::Unreachable { last_seen: Some(self.memory.lost_workload(Timestamp::now())) },
        })
    }

    async fn look_inside(&mut self) -> Result<Inside> {
        let workload = self.workload.clone().context("it has no kubeconfig Secret")?;
        workload.first_list().await;
        workload.health().map_err(|cause| anyhow!(cause))?;
        let has_kubeadm_config = self.management.has_run() || kubeadm::has_config(&workload.client).await?;
        let expected = self.management.replicas.iter().filter_map(|replica| replica.machine.node_name());
        let nodes = workload.nodes(expected.collect()).await?;
        let mut inside = Inside { has_kubeadm_config, nodes, etcd: None };
        if has_kubeadm_config && self.management.control_plane.spec.has_stacked_etcd() {
            if self.etcd.is_none() {
                let route = Route::to(&self.management.cluster, &workload.client);
                self.etcd = self.etcd_credential()?.map(|credential| Session::new(route, credential));
            }
            let hosts = inside.nodes.iter().filter(|(_, node)| node.etcd != plan::Pod::Missing);
            let hosts = hosts.map(|(name, _)| name.clone()).collect();
            if let Some(session) = &mut self.etcd {
                inside.etcd = session.read(hosts).await;
            }
        }
        Ok(inside)
    }

    fn etcd_credential(&mut self) -> Result<Option<Credential>> {
        let (Some(ca), now) = (&self.authorities.etcd, Timestamp::now()) else { return Ok(None) };
        if !self.memory.credential.as_ref().is_some_and(|credential| credential.is_current(ca, now)) {
            self.memory.credential = Some(Credential::issue(ca, now).context("cannot issue a certificate for etcd")?);
        }
        Ok(self.memory.credential.clone())
    }
}

fn is_action(step: &Step) -> bool {
    !matches!(step, Step::Wait(_) | Step::Settled)
}

/// Whether an event or the planner's own deadline ends this wait. The others may hang on etcd, which has no watch.
fn is_watched(blocker: &Blocker) -> bool {
    matches!(
        blocker,
        Blocker::Infrastructure
            | Blocker::Endpoint
            | Blocker::ForeignMachine { .. }
            | Blocker::NotAdoptable { .. }
            | Blocker::NoMachines
            | Blocker::PendingVersion(_)
            | Blocker::Deleting { .. }
            | Blocker::OtherHooks { .. }
            | Blocker::RetryPeriod { .. }
            | Blocker::RetriesExhausted { .. }
            | Blocker::MaintenanceWindow { .. }
            | Blocker::Snapshot
            | Blocker::Defragmenting { .. }
    )
}
