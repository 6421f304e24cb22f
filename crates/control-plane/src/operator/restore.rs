//! A restore's part of a pass. Until the cluster only has to grow, it takes the ordinary planner's place.

mod first_machine;
mod obstacles;
mod readdress;
mod requests;
mod steps;
mod verify;

use std::sync::Arc;

use anyhow::{Context, Result};
use capstan_api::control_plane::{CapstanControlPlane, CapstanRestore, DOWNGRADE_FOR_RESTORE, annotation};
use capstan_api::meta::Meta;
use serde_json::json;

pub use self::requests::Requests;
pub use self::verify::Verification;
use super::execute::annotate;
use super::pass::{Decision, Pass};
use crate::plan::restore::{self, Phase, Record, Step, Wait};
use crate::plan::{self, Blocker, Desired, Workload};

const RECORD: &str = "capstan.cluster.x-k8s.io/restore";
/// `clusterctl move` waits while any object has this.
const BLOCK_MOVE: &str = "clusterctl.cluster.x-k8s.io/block-move";
const STEPS_PER_PASS: usize = 16;

pub enum Restoring {
    /// The ordinary planner may act.
    No,
    /// The control plane has changed meanwhile, which starts another pass.
    Outdated,
    Yes(Box<Decision>, Option<anyhow::Error>),
}

impl Pass<'_> {
    pub fn is_restoring(&self) -> bool {
        let control_plane = &self.management.control_plane;
        control_plane.annotation(RECORD).is_some() || !self.reconciler.requests.open(control_plane).is_empty()
    }

    pub async fn restore(&mut self, desired: &Desired) -> Result<Restoring> {
        if !self.is_restoring() {
            self.memory.verification = Verification::default();
            return Ok(Restoring::No);
        }
        if !self.is_current().await? {
            return Ok(Restoring::Outdated);
        }
        let admitted = self.admit_requests(desired).await;
        self.tolerate(admitted);
        for _ in 0..STEPS_PER_PASS {
            let Some(record) = self.record()? else { return Ok(Restoring::No) };
            self.load_live_machines().await?;
            // The old cluster is not asked: it may hang, and nothing that it says matters any more.
            let is_old = record.phase == Phase::DeletingMachines;
            let workload = if is_old { Workload::default() } else { self.observe_workload().await? };
            let Decision { mut observed, now, .. } = self.decide(desired, workload).await?;
            observed.restoring = !record.phase.can_be_called_off();
            let around = self.surroundings(&record, &observed).await?;
            let step = restore::plan(desired, &observed, &record, &around, now);
            let (state, failure) = match &step {
                Step::Grow => return Ok(Restoring::No),
                Step::Finish => return self.finish(&record).await.map(|()| Restoring::No),
                Step::Wait(why) => (why.clone(), None),
                step => match self.take_restore_step(&record, &around, step).await {
                    Ok(()) => {
                        tracing::info!("restore: {step}");
                        continue;
                    }
                    Err(error) => (Wait::Retry(Box::new(step.clone())), Some(error.context(format!("cannot {step}")))),
                },
            };
            let step = plan::Step::Wait(Blocker::Restore(Box::new(state)));
            return Ok(Restoring::Yes(Box::new(Decision { observed, step, now }), failure));
        }
        self.reconciler.stores.waker.wake(&self.cluster_key());
        Ok(Restoring::Outdated)
    }

    /// Shows the running restore's phase, and what the control plane says that it is doing.
    pub async fn report_restore(&self, activity: Option<&str>) -> Result<()> {
        let Ok(Some(record)) = self.record() else { return Ok(()) };
        let Some(request) = self.request_of(&record) else { return Ok(()) };
        self.reconciler.requests.report(&request, &record.phase.to_string(), activity.unwrap_or_default()).await
    }

    /// One runs at a time. A second is refused, since to run it afterwards would undo the first unasked.
    async fn admit_requests(&mut self, desired: &Desired) -> Result<()> {
        let control_plane = self.management.control_plane.clone();
        let record = self.record()?;
        if record.is_none() && control_plane.annotation(RECORD).is_some() {
            self.write_record(None).await?;
        }
        let requests = &self.reconciler.requests;
        let running = record.as_ref().and_then(|record| self.request_of(record));
        let open = requests.open(&control_plane);
        let Some(first) = running.as_ref().or(open.first()) else { return Ok(()) };
        for other in open.iter().filter(|other| other.name() != first.name()) {
            requests.refuse(other, &format!("CapstanRestore {} is running; delete that first", first.name())).await?;
        }
        // One that is being called off finishes that first.
        let may_begin = running.is_none() && record.as_ref().is_none_or(|record| !record.phase.can_be_called_off());
        let interrupted = record.map(|record| Box::new(Record { interrupted: None, ..record }));
        if may_begin && let Some(record) = self.verify(desired, first).await? {
            let record = Record { interrupted, ..record };
            self.write_record(Some(&record)).await?;
            self.memory.space = Default::default();
            self.tell("RestoreStarted", format!("Started to restore snapshot {}", record.snapshot));
        }
        Ok(())
    }

    /// The request ends first. The other way round, a crash in between would run it again.
    async fn finish(&mut self, record: &Record) -> Result<()> {
        if let Some(request) = self.request_of(record) {
            self.reconciler.requests.complete(&request).await?;
        }
        self.annotate(DOWNGRADE_FOR_RESTORE, None).await?;
        self.write_record(None).await?;
        self.tell("RestoreCompleted", format!("Restored snapshot {}", record.snapshot));
        Ok(())
    }

    /// `None` too for a record that a backup tool has copied from another control plane.
    pub fn record(&self) -> Result<Option<Record>> {
        let control_plane = &self.management.control_plane;
        let record = control_plane.annotation(RECORD).map(serde_json::from_str::<Record>).transpose();
        let record = record.with_context(|| format!("the annotation {RECORD} is damaged; remove it"))?;
        Ok(record.filter(|record| Some(&record.control_plane) == control_plane.metadata.uid.as_ref()))
    }

    fn request_of(&self, record: &Record) -> Option<Arc<CapstanRestore>> {
        let open = self.reconciler.requests.open(&self.management.control_plane);
        open.into_iter().find(|request| request.metadata.uid.as_ref() == Some(&record.request))
    }

    async fn write_record(&mut self, record: Option<&Record>) -> Result<()> {
        let write = |control_plane: &mut CapstanControlPlane| {
            let metadata = &mut control_plane.metadata;
            annotate(metadata, RECORD, record.map(|record| json!(record).to_string()));
            annotate(metadata, BLOCK_MOVE, record.map(|_| "a restore is running".into()));
            if record.is_some() {
                annotate(metadata, annotation::REMEDIATION_IN_PROGRESS, None);
            }
        };
        let (cache, control_plane) = (&self.reconciler.stores.control_planes, &mut self.management.control_plane);
        *control_plane = cache.edit(control_plane, write).await?;
        Ok(())
    }
}
