//! What an unfinished attempt to create a replica leaves behind.
//!
//! The config is created first and deleted last, so it is the record of the attempt. The next attempt takes up its
//! name, and then even a request that reaches the API server late can only create the same Machine.

use std::sync::Arc;

use anyhow::{Context, Result};
use capstan_api::bootstrap::ConfigSpec;
use capstan_api::capi::Machine;
use capstan_api::contract::CORE_GROUP;
use capstan_api::meta::Meta;
use capstan_planner::observe::{self, Opaque};
use capstan_runtime::Cache;

use super::blueprint;
use crate::objects::{Config, config_name};
use crate::subject::Subject;

/// An attempt whose config exists.
pub struct Unfinished {
    pub name: String,
    pub has_infrastructure: bool,
}

/// An attempt that was making just this replica. Any other is discarded.
pub async fn resume(subject: &Subject<'_>, wanted: &ConfigSpec) -> Result<Option<Unfinished>> {
    let cluster = &subject.cluster;
    let infrastructure = infrastructure_machines(subject).await?;
    let configs = subject.stores.configs.list_live(cluster.ns(), &observe::selector(cluster.name())).await;
    let configs = configs.context("the bootstrap provider's configs cannot be read")?;
    let machines: Vec<_> = subject.replicas.iter().map(|replica| replica.machine.clone()).collect();
    let mut resumed = None;
    for config in configs.iter().filter(|config| is_leftover(subject, config, &machines)) {
        let made = infrastructure.get_live(config.ns(), config.name()).await?;
        let fits = config.spec == *wanted && made.as_ref().is_none_or(|made| is_of_template(subject, made));
        if fits && resumed.is_none() {
            resumed = Some(Unfinished { name: config.name().to_owned(), has_infrastructure: made.is_some() });
        } else {
            discard(subject, config).await?;
        }
    }
    Ok(resumed)
}

/// Deletes what an attempt left behind that is no longer wanted, as when replicas fell meanwhile.
pub async fn discard_leftovers(subject: &Subject<'_>) -> Result<()> {
    let Subject { stores, cluster, .. } = subject;
    let mut configs = stores.configs.in_cluster(cluster.ns(), cluster.name());
    let known = stores.machines.in_cluster(cluster.ns(), cluster.name());
    configs.retain(|config| is_leftover(subject, config, &known));
    if !configs.is_empty() {
        let machines = stores.live_machines(cluster).await?;
        configs.retain(|config| is_leftover(subject, config, &machines));
    }
    for config in configs {
        discard(subject, &config).await?;
    }
    Ok(())
}

/// The infrastructure machines that may have an instance, whether or not their Machines still exist.
pub async fn claimed_infrastructure(subject: &Subject<'_>) -> Result<Vec<String>> {
    let cluster = &subject.cluster;
    let cache = infrastructure_machines(subject).await?;
    let all = cache.list_live(cluster.ns(), &observe::selector(cluster.name())).await?;
    Ok(all.iter().filter(|made| !is_unclaimed(subject, *made)).map(|made| made.name().to_owned()).collect())
}

/// Of the kind that the spec's template makes.
pub async fn infrastructure_machines(subject: &Subject<'_>) -> Result<Cache<Opaque>> {
    let template = &subject.control_plane.spec.machine_template.spec.infrastructure_ref;
    subject.stores.infrastructure_machines(&template.api_group, blueprint::machine_kind(template)).await
}

fn is_leftover(subject: &Subject, config: &Config, machines: &[Arc<Machine>]) -> bool {
    is_unclaimed(subject, config)
        && !config.is_deleting()
        && machines.iter().all(|machine| config_name(machine, config.family) != Some(config.name()))
}

/// Whether we created this part and no Machine has ever had it. A restored part has another owner, or none.
fn is_unclaimed(subject: &Subject, part: &impl kube::Resource) -> bool {
    let us = subject.control_plane.metadata.uid.as_ref();
    let mut owners = part.meta().owner_references.iter().flatten();
    part.owner(CORE_GROUP, "Machine").is_none() && owners.any(|owner| Some(&owner.uid) == us)
}

fn is_of_template(subject: &Subject, made: &Opaque) -> bool {
    let template = &subject.control_plane.spec.machine_template.spec.infrastructure_ref;
    let has_source = observe::cloned_from(made) == Some((&template.group_kind(), &template.name));
    has_source && is_unclaimed(subject, made) && !made.is_deleting()
}

async fn discard(subject: &Subject<'_>, config: &Config) -> Result<()> {
    let infrastructure = infrastructure_machines(subject).await?;
    let made = infrastructure.get_live(config.ns(), config.name()).await?;
    if let Some(made) = made.filter(|made| is_unclaimed(subject, made)) {
        infrastructure.delete(&made).await?;
    }
    subject.stores.configs.delete(config).await
}
