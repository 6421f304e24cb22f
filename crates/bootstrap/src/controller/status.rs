//! Turns the end of a pass into a status.

use std::sync::Arc;

use anyhow::Result;
use capstan_api::bootstrap::{CERTIFICATES_AVAILABLE, CapstanConfig, DATA_SECRET_AVAILABLE};
use capstan_api::conditions::{self, Condition, ConditionStatus, READY};
use jiff::Timestamp;
use tracing::info;

use super::Controller;
use crate::plan::Blocker;

#[derive(Clone, Copy)]
pub enum Report<'a> {
    Paused,
    Waiting(&'a Blocker),
    /// The Secret of this name is usable.
    Ready(&'a str),
}

impl Controller {
    pub(super) async fn report(&self, config: &Arc<CapstanConfig>, report: Report<'_>) -> Result<()> {
        let reported = self.configs.edit_status(config, |config| apply(config, report, Timestamp::now())).await?;
        if let Report::Waiting(blocker) = report
            && explanation(config) != explanation(&reported)
        {
            if blocker.needs_attention() {
                self.operator.events.warning(&**config, blocker.reason(), blocker.to_string());
            } else {
                info!(reason = blocker.reason(), "{blocker}");
            }
        }
        Ok(())
    }
}

fn explanation(config: &CapstanConfig) -> Option<&str> {
    Some(&conditions::find(&config.status.as_ref()?.conditions, READY)?.message)
}

fn apply(config: &mut CapstanConfig, report: Report<'_>, now: Timestamp) {
    let generation = config.metadata.generation;
    let status = config.status.get_or_insert_default();
    let mut set = |condition| conditions::set(&mut status.conditions, condition, generation, now);
    set(Condition::paused(matches!(report, Report::Paused)));
    match report {
        Report::Paused => return,
        Report::Waiting(blocker) => {
            let blocked = |type_| Condition::new(type_, false, blocker.reason(), blocker.to_string());
            set(blocked(READY));
            set(blocked(DATA_SECRET_AVAILABLE));
            set(match blocker {
                Blocker::Certificates(_) => blocked(CERTIFICATES_AVAILABLE),
                _ => Condition::new(CERTIFICATES_AVAILABLE, ConditionStatus::Unknown, "NotChecked", ""),
            });
        }
        Report::Ready(secret) => {
            set(Condition::new(READY, true, "Ready", ""));
            set(Condition::new(DATA_SECRET_AVAILABLE, true, "Available", ""));
            set(Condition::new(CERTIFICATES_AVAILABLE, true, "Available", ""));
            status.data_secret_name = Some(secret.to_owned());
            status.initialization.data_secret_created = Some(true);
        }
    }
    status.observed_generation = generation;
}
