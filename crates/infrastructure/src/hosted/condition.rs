//! Says on the CapstanCluster when its cloud controllers cannot take in what the workload cluster holds.

use std::sync::Arc;

use anyhow::Result;
use capstan_api::conditions::{self, Condition};
use capstan_api::infrastructure::CapstanCluster;
use capstan_runtime::{Trouble, TroubleKind};
use jiff::Timestamp;

use crate::fleet::Fleet;

const CONDITION: &str = "WorkloadClusterRefused";

/// The condition is there only while it is true.
pub async fn report(fleet: &Fleet, infrastructure: &Arc<CapstanCluster>, refusal: Option<Trouble>) -> Result<()> {
    let update = |object: &mut CapstanCluster| match refusal {
        Some(Trouble { kind, cause }) => {
            let reason = if kind == TroubleKind::PastLimit { "PastLimit" } else { "UnreadableObject" };
            let all = &mut object.status.get_or_insert_default().conditions;
            conditions::set(
                all,
                Condition::new(CONDITION, true, reason, cause),
                object.metadata.generation,
                Timestamp::now(),
            );
        }
        None => object.status.iter_mut().for_each(|status| status.conditions.retain(|it| it.type_ != CONDITION)),
    };
    fleet.capstan_clusters.edit_shared_status(infrastructure, update).await.map(drop)
}
