//! Reads a pool's goal and its members.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use capstan_api::capi::{Machine, MachinePool};
use capstan_api::conditions::{self, READY};
use capstan_api::contract::{annotation, label, label_value};
use capstan_api::infrastructure::{CapstanMachine, CapstanMachinePool};
use capstan_api::lineage::HAS_EARLIER_KEYS;
use capstan_api::meta::Meta;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};

use super::Controller;
use super::launch::Launch;
use super::plan::{Goal, Target, Wait};
use super::revision::{BOOTSTRAP_REVISION, Revision, digest};
use crate::fleet::{Family, Fleet};

/// The labels that core finds a MachinePool's members by. Unlike owner references, they outlive a restore.
pub struct Identity {
    namespace: String,
    pub cluster: String,
    pub pool: String,
}

/// One place in a pool. Core makes the Machine after the CapstanMachine, and removes it after it too.
#[derive(Clone, Default)]
pub struct Member {
    pub name: String,
    pub object: Option<Arc<CapstanMachine>>,
    pub machine: Option<Arc<Machine>>,
    pub launch: Option<Launch>,
}

impl Member {
    pub fn provider_id(&self) -> Option<&str> {
        self.object.as_ref()?.spec.provider_id.as_deref()
    }

    pub fn failure_domain(&self) -> Option<&str> {
        self.launch.as_ref()?.failure_domain.as_deref()
    }

    /// Whether its deletion has begun. Core deletes the CapstanMachine once the Node is drained.
    pub fn is_leaving(&self) -> bool {
        match &self.machine {
            Some(machine) => machine.is_deleting(),
            None => self.object.as_ref().is_none_or(|object| object.is_deleting()),
        }
    }

    pub fn has_lost_its_object(&self) -> bool {
        self.object.as_ref().is_none_or(|object| object.is_deleting())
    }

    pub fn is_available(&self) -> bool {
        self.machine.as_ref().is_some_and(|machine| conditions::is_true(machine.conditions(), "Available"))
    }

    pub fn is_marked_for_deletion(&self) -> bool {
        self.machine.as_ref().is_some_and(|machine| machine.annotation(annotation::DELETE_MACHINE).is_some())
    }

    pub fn has_earlier_keys(&self) -> bool {
        self.machine.as_ref().is_some_and(|machine| machine.annotation(HAS_EARLIER_KEYS).is_some())
    }

    /// A MachineHealthCheck asks the Machine's owner to replace it, and core leaves that to the pool's provider.
    pub fn awaits_remediation(&self) -> bool {
        let conditions = self.machine.as_ref().map_or(&[][..], |machine| machine.conditions());
        let is_false = |type_| conditions::find(conditions, type_).is_some_and(|condition| condition.is_false());
        is_false("HealthCheckSucceeded") && is_false("OwnerRemediated")
    }

    /// Why it is not available, as far as its CapstanMachine can tell.
    pub fn hindrance(&self) -> &str {
        let status = self.object.as_ref().and_then(|object| object.status.as_ref());
        match status.and_then(|status| conditions::find(&status.conditions, READY)) {
            _ if self.machine.is_none() => "it has no Machine yet",
            Some(ready) if !ready.is_true() => &ready.reason,
            _ => "its Machine is not Available",
        }
    }
}

impl Identity {
    pub fn new(namespace: &str, cluster: &str, machine_pool: &str) -> Self {
        Self { namespace: namespace.to_owned(), cluster: cluster.to_owned(), pool: label_value(machine_pool) }
    }

    pub fn members(&self, fleet: &Fleet) -> Vec<Member> {
        let objects = fleet.capstan_machines.in_cluster(&self.namespace, &self.cluster);
        self.pair(objects, fleet.machines.in_cluster(&self.namespace, &self.cluster))
    }

    pub async fn live_members(&self, fleet: &Fleet) -> Result<Vec<Member>> {
        let labels = format!("{}={},{}={}", label::CLUSTER_NAME, self.cluster, label::POOL_NAME, self.pool);
        // In this order, a Machine that was made between the two lists does not look as if it had lost its object.
        let machines = fleet.machines.list_live(&self.namespace, &labels).await?;
        let objects = fleet.capstan_machines.list_live(&self.namespace, &labels).await?;
        Ok(self.pair(objects.into_iter().map(Arc::new).collect(), machines.into_iter().map(Arc::new).collect()))
    }

    fn pair(&self, objects: Vec<Arc<CapstanMachine>>, machines: Vec<Arc<Machine>>) -> Vec<Member> {
        let mut members = BTreeMap::<String, Member>::new();
        for object in objects.into_iter().filter(|object| object.label(label::POOL_NAME) == Some(&self.pool)) {
            let member = members.entry(object.name_any()).or_default();
            (member.launch, member.object) = (Launch::of(&object), Some(object.clone()));
        }
        for machine in machines.iter().filter(|machine| machine.label(label::POOL_NAME) == Some(&self.pool)) {
            if let Some(name) = machine.spec.infrastructure_ref.name_if::<CapstanMachine>() {
                members.entry(name.to_owned()).or_default().machine = Some(machine.clone());
            }
        }
        members.into_iter().map(|(name, member)| Member { name, ..member }).collect()
    }
}

impl Controller {
    pub async fn goal(&self, pool: &mut Arc<CapstanMachinePool>, owner: &MachinePool, family: &Family) -> Result<Goal> {
        if !family.cluster.as_ref().is_some_and(|cluster| cluster.infrastructure_provisioned()) {
            return Ok(Goal::Hold(Wait::Cluster));
        }
        let wanted = &owner.spec.template.spec;
        let replicas = usize::try_from(owner.spec.replicas.unwrap_or(1)).unwrap_or_default();
        let launch = self.bootstrap(pool, owner).await?.map(|(data_secret_name, revision)| Launch {
            template: pool.spec.template.clone(),
            version: wanted.version.clone(),
            data_secret_name,
            bootstrap_revision: revision.config,
            failure_domain: None,
        });
        let failure_domains = match &owner.spec.failure_domains[..] {
            [] => wanted.failure_domain.iter().cloned().collect(),
            listed => listed.to_vec(),
        };
        let pace = pool.spec.rollout.clone().unwrap_or_default().pace(replicas);
        Ok(Goal::Keep(Box::new(Target { replicas, pace, failure_domains, launch })))
    }

    /// The name and revision of the bootstrap data, if there is any.
    async fn bootstrap(
        &self,
        pool: &mut Arc<CapstanMachinePool>,
        owner: &MachinePool,
    ) -> Result<Option<(String, Revision)>> {
        let (operator, bootstrap) = (&self.fleet.operator, &owner.spec.template.spec.bootstrap);
        let Some(name) = bootstrap.data_secret_name.clone().filter(|name| !name.is_empty()) else { return Ok(None) };
        let secrets = Api::<Secret>::namespaced(operator.client.clone(), pool.ns());
        let secret = secrets.get_opt(&name).await.with_context(|| format!("reading Secret {name}"))?;
        let Some(value) = secret.and_then(|secret| secret.data?.remove("value")) else { return Ok(None) };
        let data = digest(&name, &value.0);
        if let Some(revision) = Revision::still_valid(pool.annotation(BOOTSTRAP_REVISION), &data) {
            return Ok(Some((name, revision)));
        }
        let config = match &bootstrap.config_ref {
            Some(reference) => {
                let Some(mut config) = operator.references.get(pool.ns(), reference).await? else { return Ok(None) };
                config.data.sort_all_objects();
                digest(&reference.name, config.data["spec"].to_string().as_bytes())
            }
            None => data.clone(),
        };
        let revision = Revision { config, data };
        let record = |pool: &mut CapstanMachinePool| {
            pool.annotations_mut().insert(BOOTSTRAP_REVISION.to_owned(), revision.to_string());
        };
        *pool = self.pools.edit(pool, record).await?;
        Ok(Some((name, revision)))
    }
}
