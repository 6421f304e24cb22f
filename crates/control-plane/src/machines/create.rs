//! Creates a replica, so that a crash or a lost reply after any write gives no duplicate and leaks nothing.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use capstan_api::bootstrap::{ConfigSpec, Restore};
use capstan_api::lineage::MADE_IN_ROTATION;
use capstan_api::meta::Meta;
use capstan_planner::{self as plan, Role};
use capstan_runtime::{Cache, Object, random_suffix, status_of};
use kube::api::DynamicObject;
use serde::Serialize;

use super::blueprint::Blueprint;
use super::{content, leftovers};
use crate::objects::{self, Replica};
use crate::subject::Subject;
use crate::trust::{Authorities, vault};
use crate::workload::{Watched, kubeadm};

/// What sets a new replica apart from the spec.
pub struct Order<'a> {
    pub role: Role,
    pub failure_domain: Option<&'a str>,
    /// The machines whose Secrets' content it is to get.
    pub peers: &'a [&'a str],
    /// For the Machine.
    pub annotations: BTreeMap<String, String>,
    /// The name that its links were made for, and the links.
    pub restore: Option<(String, Restore)>,
}

/// Gives the new Machine's name. The subject's Machines must have come from the API server.
pub async fn create(subject: &Subject<'_>, authorities: &Authorities, order: Order<'_>) -> Result<String> {
    let spec = &subject.control_plane.spec;
    let template = template(subject).await?;
    let (given_name, restore) = order.restore.unzip();
    let mut config_spec = plan::config_for(spec, order.role);
    config_spec.capstan.restore = restore;
    let conventions = subject.control_plane.conventions();
    if conventions.acts_unasked {
        content::pin(subject, authorities, &mut config_spec, order.peers).await?;
    }

    let resumed = leftovers::resume(subject, &config_spec).await?;
    let name = match resumed.as_ref().map(|attempt| attempt.name.clone()).or(given_name) {
        Some(name) => name,
        None => new_name(subject)?,
    };
    let blueprint = blueprint(subject, &name);
    let infrastructure = blueprint.infrastructure(&template)?;
    let configs = &subject.stores.configs;
    let infrastructure_machines = leftovers::infrastructure_machines(subject).await?;
    if resumed.is_none() {
        let created = make(subject, configs, &blueprint.config(config_spec)).await;
        created.map_err(|error| refused_config(error, &name))?;
    }
    if !resumed.is_some_and(|attempt| attempt.has_infrastructure) {
        make(subject, &infrastructure_machines, &infrastructure).await?;
    }
    // Their labels and annotations pass to the other manager, or none could ever be removed.
    if let Some(managers) = conventions.managers {
        configs.disown_metadata(subject.cluster.ns(), &name, managers.main).await?;
        infrastructure_machines.disown_metadata(subject.cluster.ns(), &name, managers.main).await?;
    }
    let mut annotations = order.annotations;
    annotations.extend(vault::secret(subject).map(|_| (MADE_IN_ROTATION.to_owned(), String::new())));
    make(subject, &subject.stores.machines, &blueprint.machine(order.failure_domain, annotations)).await?;
    Ok(name)
}

async fn make<K: Object>(subject: &Subject<'_>, cache: &Cache<K>, object: &impl Serialize) -> Result<()> {
    match subject.control_plane.conventions().managers {
        Some(managers) => cache.apply(managers.main, object).await?,
        None => cache.create(object).await?,
    };
    Ok(())
}

/// Gives the cluster what `kubeadm join` looks for there.
pub async fn prepare_join(subject: &Subject<'_>, workload: Option<&Watched>) -> Result<()> {
    let workload = workload.context("the cluster has no kubeconfig")?;
    let bound = kubeadm::ensure_role_bindings(&workload.client, &subject.control_plane.spec.version.parse()?).await;
    bound.context("cannot create kubeadm's role bindings")?;
    follow_spec(subject, workload).await
}

/// Brings `kubeadm-config`, which a joining machine reads, in line with what has changed in the spec.
pub async fn follow_spec(subject: &Subject<'_>, workload: &Watched) -> Result<()> {
    fn made_from(replica: &Replica) -> Option<(&ConfigSpec, &str)> {
        Some((&replica.config.as_ref()?.spec, replica.machine.spec.version.as_deref()?))
    }
    let spec = &subject.control_plane.spec;
    let machines: Vec<_> = subject.replicas.iter().filter_map(made_from).collect();
    let config = plan::config_for(spec, Role::Join);
    let is_shared = subject.control_plane.conventions().is_shared;
    kubeadm::follow_spec(&workload.client, &config, &spec.version, &machines, is_shared).await
}

/// Finds out, without creating it, whether a replica's template is there and its config would be accepted.
pub async fn rehearse(subject: &Subject<'_>, restore: Option<Restore>) -> Result<()> {
    let name = new_name(subject)?;
    let blueprint = blueprint(subject, &name);
    blueprint.infrastructure(&template(subject).await?)?;
    let role = if restore.is_some() { Role::Init } else { Role::Join };
    let mut spec = plan::config_for(&subject.control_plane.spec, role);
    spec.capstan.restore = restore;
    let outcome = objects::rehearse_config(&subject.stores.operator, &blueprint.config(spec)).await;
    outcome.map_err(|error| refused_config(error, &name))
}

pub fn new_name(subject: &Subject) -> Result<String> {
    let Subject { control_plane, cluster, .. } = subject;
    let name = control_plane.spec.machine_naming.name(cluster.name(), control_plane.name(), &random_suffix());
    name.map_err(|problem| anyhow!("spec.machineNaming.template: {problem}"))
}

fn blueprint<'a>(subject: &'a Subject, name: &'a str) -> Blueprint<'a> {
    Blueprint { control_plane: &subject.control_plane, cluster: subject.cluster.name(), name }
}

async fn template(subject: &Subject<'_>) -> Result<DynamicObject> {
    let reference = &subject.control_plane.spec.machine_template.spec.infrastructure_ref;
    let template = subject.stores.operator.references.get(subject.control_plane.ns(), reference).await?;
    template.with_context(|| format!("{} {} does not exist", reference.kind, reference.name))
}

/// Says why a config was refused, without the name that changes at every try.
fn refused_config(error: anyhow::Error, name: &str) -> anyhow::Error {
    let Some(status) = status_of(&error) else { return error };
    let message = status.message.replace(name, "(new)");
    if message.contains("unknown field") || message.contains("not declared in schema") {
        anyhow!("the bootstrap provider is too old for this spec and has to be upgraded first: {message}")
    } else {
        anyhow!("the config was refused: {message}")
    }
}
