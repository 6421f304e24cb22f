//! Tells core which instances a pool has, and users what it is doing.

use std::sync::Arc;

use anyhow::Result;
use capstan_api::conditions::{self, Condition, READY};
use capstan_api::infrastructure::{CapstanMachine, CapstanMachinePool, Initialization};
use jiff::Timestamp;
use kube::Resource;

use super::Controller;
use super::observe::Member;
use super::plan::{Cause, Goal, PoolStep, Wait};

impl Controller {
    pub async fn report_pause(&self, pool: &Arc<CapstanMachinePool>) -> Result<()> {
        self.pools.edit_status(pool, |pool| set(pool, Condition::paused(true))).await.map(drop)
    }

    /// `goal` is `None` for a pool that no longer answers for any members.
    pub async fn report(
        &self,
        pool: &Arc<CapstanMachinePool>,
        members: &[Member],
        step: &PoolStep,
        goal: Option<&Goal>,
    ) -> Result<Arc<CapstanMachinePool>> {
        // Core deletes a Node as soon as its ID leaves the list, so an ID stays until its instance has gone.
        let started: Vec<_> = members.iter().filter(|member| member.provider_id().is_some()).collect();
        let ids = started.iter().filter_map(|member| member.provider_id()).map(String::from).collect();
        let pool = self.pools.edit(pool, |pool| pool.spec.provider_id_list = ids).await?;

        let is_current = |member: &Member| match goal {
            Some(Goal::Keep(target)) => !member.is_leaving() && target.drift(member).is_none(),
            _ => !member.is_leaving(),
        };
        let update = |pool: &mut CapstanMachinePool| {
            let status = pool.status.get_or_insert_default();
            if !started.is_empty() || *step == PoolStep::Settled {
                (status.initialization, status.ready) = (Some(Initialization { provisioned: true }), Some(true));
            }
            status.replicas = started.len().try_into().ok();
            status.up_to_date_replicas = started.iter().filter(|member| is_current(member)).count().try_into().ok();
            status.infrastructure_machine_kind = Some(CapstanMachine::kind(&()).into_owned());
            set(pool, ready(members, step, goal));
            set(pool, Condition::paused(false));
        };
        self.pools.edit_status(&pool, update).await
    }
}

fn set(pool: &mut CapstanMachinePool, condition: Condition) {
    let all = &mut pool.status.get_or_insert_default().conditions;
    conditions::set(all, condition, pool.metadata.generation, Timestamp::now());
}

pub fn ready(members: &[Member], step: &PoolStep, goal: Option<&Goal>) -> Condition {
    let (reason, message) = match step {
        PoolStep::Settled => return Condition::new(READY, true, READY, ""),
        PoolStep::Finish => ("Deleting", "Every machine has gone".to_owned()),
        PoolStep::Add(launches) => ("ScalingUp", format!("Creating machines: {}", launches.len())),
        PoolStep::Remove(names, cause) => {
            let reason =
                if matches!(cause, Cause::Unhealthy | Cause::Orphaned) { "Remediating" } else { "ScalingDown" };
            (reason, format!("Deleting {}: {cause}", names.join(", ")))
        }
        PoolStep::Wait(wait) => {
            let reason = match wait {
                Wait::Cluster => "WaitingForCluster",
                Wait::BootstrapData => "WaitingForBootstrapData",
                Wait::Superseded => "Superseded",
                Wait::Available(..) => "WaitingForMachines",
                Wait::Gone(_) => "ScalingDown",
            };
            (reason, wait.to_string())
        }
    };
    let (reason, message) = match goal {
        Some(Goal::Delete) => ("Deleting", message),
        Some(Goal::Keep(target)) => {
            match members.iter().filter(|member| member.object.is_some()).find_map(|member| target.drift(member)) {
                Some(what) => ("RollingOut", format!("Replacing machines, because {what} changed. {message}")),
                None => (reason, message),
            }
        }
        _ => (reason, message),
    };
    Condition::new(READY, false, reason, message)
}
