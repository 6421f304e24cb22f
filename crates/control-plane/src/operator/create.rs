//! Creates a replica, so that a crash or a lost reply after any write gives no duplicate and leaks nothing.
//!
//! The config is created first and deleted last, so it is the record of an unfinished attempt. The next attempt takes
//! up its name, and then even a request that reaches the API server late can only create the same Machine.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use capstan_api::bootstrap::{CapstanConfig, Restore};
use capstan_api::capi::Machine;
use capstan_api::contract::CORE_GROUP;
use capstan_api::meta::Meta;
use capstan_runtime::{Cache, random_suffix, status_of};
use kube::Api;
use kube::api::{DynamicObject, Patch, PatchParams};

use super::pass::Pass;
use crate::observe::{self, Opaque};
use crate::plan::{self, Role};
use crate::replica::{self, Blueprint};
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

impl Pass<'_> {
    /// Gives the new Machine's name. The pass's Machines must have come from the API server.
    pub async fn create_replica(&self, order: Order<'_>) -> Result<String> {
        let (stores, management) = (&self.reconciler.stores, &self.management);
        let (spec, cluster) = (&management.control_plane.spec, &management.cluster);
        let template = self.template().await?;
        let (given_name, restore) = order.restore.unzip();
        let mut config_spec = plan::config_for(spec, order.role);
        config_spec.capstan.restore = restore;
        self.pin_content(&mut config_spec, order.peers).await?;
        if order.role == Role::Join {
            let workload = self.workload.as_ref().context("the cluster has no kubeconfig")?;
            let bound = kubeadm::ensure_role_bindings(&workload.client, &spec.version.parse()?).await;
            bound.context("cannot create kubeadm's role bindings")?;
            self.follow_spec(workload).await?;
        }

        let infrastructure = self.infrastructure_machines().await?;
        let configs = stores.configs.list_live(cluster.ns(), &observe::selector(cluster.name())).await;
        let configs = configs.context("the Capstan bootstrap provider's configs cannot be read")?;
        let machines: Vec<_> = management.replicas.iter().map(|replica| replica.machine.clone()).collect();
        let mut resumed = None;
        for config in configs.iter().filter(|config| self.is_leftover(config, &machines)) {
            let made = infrastructure.get_live(config.ns(), config.name()).await?;
            if resumed.is_none()
                && config.spec == config_spec
                && made.as_ref().is_none_or(|made| self.is_of_template(made))
            {
                resumed = Some((config.name().to_owned(), made.is_some()));
            } else {
                self.discard(config).await?;
            }
        }

        let (name, has_config, has_infrastructure) = match resumed {
            Some((name, has_infrastructure)) => (name, true, has_infrastructure),
            None => (given_name.map_or_else(|| self.new_name(), Ok)?, false, false),
        };
        let blueprint = Blueprint { management, name: &name };
        let infrastructure_machine = blueprint.infrastructure(&template)?;
        if !has_config {
            stores
                .configs
                .create(&blueprint.config(config_spec))
                .await
                .map_err(|error| refused_config(error, &name))?;
        }
        if !has_infrastructure {
            infrastructure.create(&infrastructure_machine).await?;
        }
        stores.machines.create(&blueprint.machine(order.failure_domain, order.annotations)).await?;
        Ok(name)
    }

    /// Brings `kubeadm-config` in line with what has changed in the spec.
    pub async fn follow_spec(&self, workload: &Watched) -> Result<()> {
        let spec = &self.management.control_plane.spec;
        let replicas = self.management.replicas.iter();
        let machines: Vec<_> =
            replicas.filter_map(|it| Some((&it.config.as_ref()?.spec, it.machine.spec.version.as_deref()?))).collect();
        kubeadm::follow_spec(&workload.client, &plan::config_for(spec, Role::Join), &spec.version, &machines).await
    }

    /// Finds out, without creating it, whether a replica's template is there and its config would be accepted.
    pub async fn rehearse_replica(&self, restore: Option<Restore>) -> Result<()> {
        let (operator, name) = (&self.reconciler.stores.operator, self.new_name()?);
        let blueprint = Blueprint { management: &self.management, name: &name };
        blueprint.infrastructure(&self.template().await?)?;
        let api = Api::<CapstanConfig>::namespaced(operator.client.clone(), self.management.cluster.ns());
        let dry_run = PatchParams::apply(operator.name).dry_run().validation_strict();
        let role = if restore.is_some() { Role::Init } else { Role::Join };
        let mut spec = plan::config_for(&self.management.control_plane.spec, role);
        spec.capstan.restore = restore;
        let outcome = api.patch(&name, &dry_run, &Patch::Apply(blueprint.config(spec))).await;
        outcome.map(drop).map_err(|error| refused_config(error.into(), &name))
    }

    /// Deletes what an attempt left behind that is no longer wanted, as when replicas fell meanwhile.
    pub async fn discard_leftovers(&self) -> Result<()> {
        let (stores, cluster) = (&self.reconciler.stores, &self.management.cluster);
        let mut configs = stores.configs.in_cluster(cluster.ns(), cluster.name());
        let known = stores.machines.in_cluster(cluster.ns(), cluster.name());
        configs.retain(|config| self.is_leftover(config, &known));
        if !configs.is_empty() {
            let machines = stores.live_machines(cluster).await?;
            configs.retain(|config| self.is_leftover(config, &machines));
        }
        for config in configs {
            self.discard(&config).await?;
        }
        Ok(())
    }

    /// The infrastructure machines that may have an instance, whether or not their Machines still exist.
    pub async fn claimed_infrastructure(&self) -> Result<Vec<String>> {
        let (cache, cluster) = (self.infrastructure_machines().await?, &self.management.cluster);
        let all = cache.list_live(cluster.ns(), &observe::selector(cluster.name())).await?;
        Ok(all.iter().filter(|made| !self.is_unclaimed(*made)).map(|made| made.name().to_owned()).collect())
    }

    fn is_leftover(&self, config: &CapstanConfig, machines: &[Arc<Machine>]) -> bool {
        self.is_unclaimed(config)
            && !config.is_deleting()
            && machines.iter().all(|machine| observe::config_name(machine) != Some(config.name()))
    }

    /// Whether we created this part and no Machine has ever had it. A restored part has another owner, or none.
    fn is_unclaimed(&self, part: &impl kube::Resource) -> bool {
        let us = self.management.control_plane.metadata.uid.as_ref();
        let mut owners = part.meta().owner_references.iter().flatten();
        part.owner(CORE_GROUP, "Machine").is_none() && owners.any(|owner| Some(&owner.uid) == us)
    }

    fn is_of_template(&self, made: &Opaque) -> bool {
        let template = &self.management.control_plane.spec.machine_template.spec.infrastructure_ref;
        let source = Some((&*replica::group_kind(template), &*template.name)) == observe::cloned_from(made);
        source && self.is_unclaimed(made) && !made.is_deleting()
    }

    async fn discard(&self, config: &CapstanConfig) -> Result<()> {
        let infrastructure = self.infrastructure_machines().await?;
        let made = infrastructure.get_live(config.ns(), config.name()).await?;
        if let Some(made) = made.filter(|made| self.is_unclaimed(made)) {
            infrastructure.delete(&made).await?;
        }
        self.reconciler.stores.configs.delete(config).await
    }

    async fn infrastructure_machines(&self) -> Result<Cache<Opaque>> {
        let template = &self.management.control_plane.spec.machine_template.spec.infrastructure_ref;
        self.reconciler.stores.infrastructure_machines(&template.api_group, replica::machine_kind(template)).await
    }

    async fn template(&self) -> Result<DynamicObject> {
        let control_plane = &self.management.control_plane;
        let reference = &control_plane.spec.machine_template.spec.infrastructure_ref;
        let template = self.reconciler.stores.operator.references.get(control_plane.ns(), reference).await?;
        template.with_context(|| format!("{} {} does not exist", reference.kind, reference.name))
    }

    pub fn new_name(&self) -> Result<String> {
        let (control_plane, cluster) = (&self.management.control_plane, &self.management.cluster);
        let name = control_plane.spec.machine_naming.name(cluster.name(), control_plane.name(), &random_suffix());
        name.map_err(|problem| anyhow!("spec.machineNaming.template: {problem}"))
    }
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
