//! Machines as privileged pods in one namespace of a host cluster, behind that cluster's Services.

mod boot;
mod capacity;
mod endpoint;
mod host;
mod instances;
mod manifest;
mod names;
mod services;
mod survey;
mod targets;

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;
use capstan_api::infrastructure::{CapstanMachineSpec, PodsCluster, PodsMachine};
use k8s_openapi::api::core::v1::Pod;

use self::host::{CLAIMS, Host, PODS, SECRETS, SERVICES};
use self::names::Names;
use crate::{
    Backend, Balancer, BalancerRequest, BootProgress, Capacity, ClusterRequest, ClusterResources, Context, ErrorKind,
    Instance, InstanceRequest, Pace, Reach, Result, ServiceRef, Survey, SurveyRequest, wait,
};

pub struct Pods {
    host: Host,
    names: Names,
    settings: PodsCluster,
    reach: Reach,
}

impl Pods {
    pub fn new(settings: &PodsCluster, context: &Context<'_>) -> Result<Self> {
        Ok(Self {
            host: Host::new(context, settings.namespace.as_deref())?,
            names: Names::new(context.cluster_id),
            settings: settings.clone(),
            reach: context.policy.reach,
        })
    }

    /// Every pod within reach.
    async fn pods(&self) -> Result<Vec<Pod>> {
        match self.reach {
            Reach::Cluster => self.host.list(PODS, &self.names.selector()).await,
            Reach::Account => self.host.list(PODS, "").await,
        }
    }

    /// Deletes what `selector` finds, and succeeds once all of it has gone.
    async fn remove(&self, kinds: &[&str], selector: &str) -> Result<()> {
        let mut lingering = Vec::new();
        for kind in kinds {
            for object in self.host.list_metadata(kind, selector).await? {
                if object.deletion_timestamp.is_some() || !self.host.delete(kind, &object).await? {
                    lingering.push((kind, object.name.unwrap_or_default()));
                }
            }
        }
        for (kind, name) in &lingering {
            let is_gone = || async { Ok(self.host.list_metadata(kind, selector).await?.is_empty().then_some(())) };
            wait::until(&format!("the host cluster to remove {kind}/{name}"), is_gone).await?;
        }
        Ok(())
    }
}

fn machine_settings(spec: &CapstanMachineSpec) -> Result<&PodsMachine> {
    spec.pods.as_ref().ok_or_else(|| ErrorKind::InvalidSpec.with("the cluster needs spec.pods on its machines"))
}

#[async_trait]
impl Backend for Pods {
    fn pace(&self) -> Pace {
        Pace { instances: Duration::from_secs(10), repair: Duration::from_secs(20) }
    }

    fn probes_node_health(&self) -> bool {
        false
    }

    async fn survey(&self, request: &SurveyRequest<'_>, survey: &mut Survey) {
        self.survey_namespace(request, survey).await;
    }

    async fn check_cluster(&self, request: &ClusterRequest<'_>) -> Result<()> {
        self.check_endpoint(request).await
    }

    async fn ensure_cluster(&self, request: &ClusterRequest<'_>) -> Result<ClusterResources> {
        if self.settings.has_load_balancer() {
            return self.ensure_endpoint(request).await;
        }
        // With nothing to make, this still shows whether the host answers.
        self.host.list_metadata(SERVICES, &self.names.selector()).await?;
        Ok(ClusterResources { endpoint: None, resources: Vec::new() })
    }

    async fn delete_cluster(&self) -> Result<()> {
        self.remove(&[SERVICES, PODS, SECRETS, CLAIMS], &self.names.selector()).await
    }

    async fn sync_endpoint(&self, _: u16, leaving: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        self.sync_members(leaving).await
    }

    async fn capacity(&self, spec: &CapstanMachineSpec) -> Result<Capacity> {
        self.capacity_of(machine_settings(spec)?).await
    }

    async fn check_instance(&self, request: &InstanceRequest<'_>) -> Result<()> {
        self.check_machine(request).await
    }

    async fn create_instance(&self, request: &InstanceRequest<'_>) -> Result<Instance> {
        self.launch(request).await
    }

    async fn instance(&self, machine: &str) -> Result<Option<Instance>> {
        Ok(self.own::<Pod>(PODS, &self.names.machine(machine)).await?.as_ref().map(instances::describe))
    }

    async fn instances(&self) -> Result<Vec<Instance>> {
        Ok(self.pods().await?.iter().map(instances::describe).collect())
    }

    fn parse_provider_id(&self, id: &str) -> Option<String> {
        names::split_provider_id(id).map(|_| id.to_owned())
    }

    async fn is_gone(&self, provider_id: &str) -> Result<bool> {
        match names::split_provider_id(provider_id) {
            Some((namespace, name)) if namespace == self.host.namespace().await? => {
                Ok(self.host.find::<Pod>(PODS, name).await?.is_none())
            }
            _ => Ok(false),
        }
    }

    async fn boot_progress(&self, instance: &Instance) -> Result<BootProgress> {
        Ok(boot::progress(&self.host.console(&instance.hostname).await?))
    }

    async fn boot_log(&self, instance: &Instance) -> Result<String> {
        Ok(boot::log(&self.host.console(&instance.hostname).await?))
    }

    async fn delete_instance(&self, machine: &str) -> Result<()> {
        self.remove(&[PODS, SECRETS, CLAIMS], &self.names.machine_selector(machine)).await
    }

    async fn ensure_service(&self, request: &BalancerRequest<'_>) -> Result<Balancer> {
        self.ensure_balancer(request).await
    }

    async fn delete_service(&self, service: &ServiceRef) -> Result<()> {
        self.delete_balancer(service).await
    }

    async fn service_uids(&self) -> Result<BTreeSet<String>> {
        let services = self.host.list_metadata(SERVICES, &self.names.selector()).await?;
        Ok(services.into_iter().filter_map(|service| service.labels?.remove(names::label::SERVICE_UID)).collect())
    }
}
