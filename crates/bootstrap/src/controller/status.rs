//! Turns the end of a pass into a status.

use std::sync::Arc;

use anyhow::Result;
use capstan_api::bootstrap::{CERTIFICATES_AVAILABLE, DATA_SECRET_AVAILABLE};
use capstan_api::conditions::{self, Condition, ConditionStatus, READY};
use capstan_api::deprecated::{self, Fault, V1Beta1Condition};
use capstan_api::family::Config;
use jiff::Timestamp;
use tracing::info;

use super::Controller;
use crate::plan::Blocker;

#[derive(Clone, Copy)]
pub enum Report<'a> {
    Paused,
    Waiting(&'a Blocker),
    /// The Secret of this name is usable. The condition says whether its sources have changed since.
    Ready(&'a str, Option<&'a Condition>),
}

impl Controller {
    pub(super) async fn report(&self, config: &Arc<Config>, report: Report<'_>) -> Result<()> {
        let reported = self.configs.edit_status(config, |config| apply(config, report, Timestamp::now())).await?;
        if let Report::Waiting(blocker) = report
            && explanation(config, READY) != explanation(&reported, READY)
        {
            if blocker.needs_attention() {
                self.operator.events.warning(&**config, blocker.reason(), blocker.to_string());
            } else {
                info!(reason = blocker.reason(), "{blocker}");
            }
        }
        if let Report::Ready(_, Some(sources)) = report
            && sources.is_false()
            && explanation(config, &sources.type_) != Some(&sources.message)
        {
            self.operator.events.warning(&**config, &sources.reason, &sources.message);
        }
        Ok(())
    }
}

fn explanation<'a>(config: &'a Config, type_: &str) -> Option<&'a str> {
    Some(&conditions::find(&config.status.as_ref()?.conditions, type_)?.message)
}

fn apply(config: &mut Config, report: Report<'_>, now: Timestamp) {
    let generation = config.metadata.generation;
    let has_deprecated_status = config.conventions().has_deprecated_status;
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
        Report::Ready(secret, sources) => {
            sources.cloned().into_iter().for_each(&mut set);
            set(Condition::new(READY, true, "Ready", ""));
            set(Condition::new(DATA_SECRET_AVAILABLE, true, "Available", ""));
            set(Condition::new(CERTIFICATES_AVAILABLE, true, "Available", ""));
            status.data_secret_name = Some(secret.to_owned());
            status.initialization.data_secret_created = Some(true);
        }
    }
    for condition in deprecated_conditions(report).into_iter().filter(|_| has_deprecated_status) {
        deprecated::set(&mut status.deprecated.v1beta1.conditions, condition, now);
    }
    status.observed_generation = generation;
}

/// With upstream's reasons.
fn deprecated_conditions(report: Report<'_>) -> Vec<V1Beta1Condition> {
    let Report::Waiting(blocker) = report else {
        return [READY, DATA_SECRET_AVAILABLE, CERTIFICATES_AVAILABLE].map(V1Beta1Condition::holds).into();
    };
    let (cause, fault) = match blocker {
        Blocker::Certificates(_) => (CERTIFICATES_AVAILABLE, Fault::Error("CertificatesCorrupted")),
        Blocker::Infrastructure => (DATA_SECRET_AVAILABLE, Fault::Info("WaitingForClusterInfrastructure")),
        _ if blocker.needs_attention() => (DATA_SECRET_AVAILABLE, Fault::Warning("DataSecretGenerationFailed")),
        _ => (DATA_SECRET_AVAILABLE, Fault::Info("WaitingForControlPlaneAvailable")),
    };
    [READY, cause].map(|type_| V1Beta1Condition::fails(type_, fault, &blocker.to_string())).into()
}
