//! Carries out the chores that keep etcd within its quota, one at a time.

use anyhow::Context;
use jiff::Timestamp;

use super::job::{Job, Setback};
use super::pass::{Decision, Pass};
use crate::plan::Desired;
use crate::plan::space::{self, Chore};

#[derive(Default)]
pub struct State {
    job: Option<(Chore, Job<()>)>,
    setback: Option<Setback>,
    compacted: Option<i64>,
    full: Option<Chore>,
}

impl State {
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
}

impl Pass<'_> {
    /// Takes in a finished job. Do so before etcd is read, or the next chore would be planned from old sizes.
    pub fn collect_chore(&mut self) {
        let state = &mut self.memory.space;
        let Some(outcome) = state.job.as_mut().and_then(|(_, job)| job.outcome()) else { return };
        let Some((chore, _)) = state.job.take() else { return };
        let previous = state.setback.take();
        match (outcome.with_context(|| format!("{chore} failed")), chore) {
            (Err(error), _) => state.setback = Some(Setback::after(previous, &error)),
            (Ok(()), Chore::Compact { revision }) => state.compacted = Some(revision),
            (Ok(()), Chore::Defragment { member }) => self.tell("EtcdDefragmented", format!("Defragmented {member}")),
            (Ok(()), _) => self.tell("EtcdAlarmCleared", "Cleared the NOSPACE alarm".into()),
        }
    }

    pub fn tend_space(&mut self, desired: &Desired, decision: &Decision) {
        // A defragmentation would wait for a snapshot's end, with the member stopped.
        if self.memory.space.is_busy() || self.memory.snapshots.is_busy() {
            return;
        }
        let state = &mut self.memory.space;
        let chore = space::plan(desired, &decision.observed, &decision.step, state.compacted, decision.now);
        let chore = match chore {
            None => return (state.full, state.setback) = (None, None),
            Some(full @ Chore::Full { .. }) => {
                if state.full.replace(full.clone()).is_none() {
                    self.warn("EtcdFull", full.to_string());
                }
                return;
            }
            Some(chore) => chore,
        };
        // Expiring keys move the revision on, and it is still full after most compactions.
        state.full.take_if(|_| !matches!(chore, Chore::Compact { .. }));
        if state.setback.as_ref().is_some_and(|setback| !setback.is_over()) {
            return;
        }
        let Some(session) = self.etcd.take() else { return };
        tracing::info!("{chore}");
        let task = chore.clone();
        let job = self.start_job(async move {
            match task {
                Chore::Compact { revision } => session.compact(revision).await,
                Chore::Defragment { member } => session.defragment(&member).await,
                Chore::ClearAlarm => session.clear_space_alarms().await,
                Chore::Full { .. } => Ok(()),
            }
        });
        self.memory.space.job = Some((chore, job));
    }
}
