//! Carries out the chores that keep etcd within its quota, one at a time.

use anyhow::Context;
use capstan_planner::space::{self, Chore};
use jiff::Timestamp;

use crate::decision::Decision;
use crate::job::{Job, Setback};
use crate::subject::Subject;
use crate::workload::etcd::Session;

#[derive(Default)]
pub struct Space {
    job: Option<(Chore, Job<()>)>,
    setback: Option<Setback>,
    /// The revision of the last compaction.
    compacted: Option<i64>,
    /// Set while no chore can help.
    full: Option<Chore>,
}

impl Space {
    pub fn is_busy(&self) -> bool {
        self.job.is_some()
    }

    pub fn defragmenting(&self) -> Option<String> {
        match &self.job {
            Some((Chore::Defragment { member }, _)) => Some(member.clone()),
            _ => None,
        }
    }

    pub fn next_look(&self) -> Option<Timestamp> {
        self.setback.as_ref().map(|setback| setback.retry_at)
    }

    pub fn activity(&self) -> Option<String> {
        let chore = self.full.as_ref().or(self.job.as_ref().map(|(chore, _)| chore));
        self.setback.as_ref().map(|setback| setback.message.clone()).or(chore.map(ToString::to_string))
    }

    /// Takes in a finished job.
    pub fn collect(&mut self, subject: &Subject) {
        let Some(outcome) = self.job.as_mut().and_then(|(_, job)| job.outcome()) else { return };
        let Some((chore, _)) = self.job.take() else { return };
        if let Err(error) = outcome.with_context(|| format!("{chore} failed")) {
            self.setback = Some(Setback::after(self.setback.take(), &error));
            return;
        }
        self.setback = None;
        match chore {
            Chore::Compact { revision } => self.compacted = Some(revision),
            Chore::Defragment { member } => subject.tell("EtcdDefragmented", format!("Defragmented {member}")),
            Chore::ClearAlarm => subject.tell("EtcdAlarmCleared", "Cleared the NOSPACE alarm"),
            Chore::Full { .. } => {}
        }
    }

    pub fn tend(&mut self, subject: &Subject, etcd: Option<&Session>, decision: &Decision) {
        if self.is_busy() {
            return;
        }
        let Decision { desired, observed, step, now } = decision;
        let Some(chore) = space::plan(desired, observed, step, self.compacted, *now) else {
            self.full = None;
            self.setback = None;
            return;
        };
        match chore {
            Chore::Full { .. } => {
                if self.full.is_none() {
                    subject.warn("EtcdFull", chore.to_string());
                }
                self.full = Some(chore);
                return;
            }
            // Expiring keys move the revision on, and it is still full after most compactions.
            Chore::Compact { .. } => {}
            Chore::Defragment { .. } | Chore::ClearAlarm => self.full = None,
        }
        if self.setback.as_ref().is_some_and(|setback| !setback.is_over()) {
            return;
        }
        let Some(session) = etcd.cloned() else { return };
        tracing::info!("{chore}");
        let task = chore.clone();
        let job = Job::start(subject, async move {
            match task {
                Chore::Compact { revision } => session.compact(revision).await,
                Chore::Defragment { member } => session.defragment(&member).await,
                Chore::ClearAlarm => session.clear_space_alarms().await,
                Chore::Full { .. } => Ok(()),
            }
        });
        self.job = Some((chore, job));
    }
}
