//! Machines as VMs on Apache CloudStack, behind the load balancer of their network's virtual router.

mod addresses;
mod call;
mod catalogue;
mod client;
mod cluster;
mod failures;
mod firewall;
mod forwarding;
mod instances;
mod interfaces;
mod launch;
mod listeners;
mod marks;
mod model;
mod network;
mod opening;
mod services;
mod survey;
mod teardown;

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use capstan_api::capi::FailureDomain;
use capstan_api::infrastructure::{CapstanMachineSpec, CloudStackCluster};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use self::client::Client;
use self::marks::Marks;
use self::model::{Vm, Zone};
use crate::{
    Adoptable, Backend, Balancer, BalancerRequest, Capacity, ClusterRequest, ClusterResources, Context, Instance,
    InstanceRequest, Pace, Reach, Result, ServiceRef, Survey, SurveyRequest,
};

pub struct CloudStack {
    client: Client,
    marks: Marks,
    settings: CloudStackCluster,
    domains: Vec<FailureDomain>,
    reach: Reach,
    adoptable: Adoptable,
    home: OnceCell<Zone>,
    known_zones: Mutex<Vec<Zone>>,
    may_expunge: OnceCell<bool>,
    catalogue: catalogue::Remembered,
    /// The jobs of unfinished deployments, by machine. Only a job says why one failed.
    deployments: Mutex<BTreeMap<String, String>>,
    // Machines that start together would otherwise each make the same group, or take the same port.
    affinity_turn: tokio::sync::Mutex<()>,
    forwarding_turn: tokio::sync::Mutex<()>,
}

impl CloudStack {
    pub(crate) fn new(settings: &CloudStackCluster, context: &Context<'_>) -> Result<Self> {
        Ok(Self {
            client: Client::new(context.credentials, settings.project.clone())?,
            marks: Marks { cluster_id: context.cluster_id.to_owned() },
            settings: settings.clone(),
            domains: context.spec.failure_domains.clone().unwrap_or_default(),
            reach: context.policy.reach,
            adoptable: context.adoptable(),
            home: OnceCell::new(),
            known_zones: Mutex::default(),
            may_expunge: OnceCell::new(),
            catalogue: Mutex::default(),
            deployments: Mutex::default(),
            affinity_turn: Default::default(),
            forwarding_turn: Default::default(),
        })
    }
}

#[async_trait]
impl Backend for CloudStack {
    fn pace(&self) -> Pace {
        self.client.pace()
    }

    async fn survey(&self, request: &SurveyRequest<'_>, survey: &mut Survey) {
        self.survey_account(request, survey).await;
    }

    async fn check_cluster(&self, _request: &ClusterRequest<'_>) -> Result<()> {
        self.check_networks(&self.checked_zones().await?).await
    }

    async fn ensure_cluster(&self, request: &ClusterRequest<'_>) -> Result<ClusterResources> {
        self.ensure_shared(request).await
    }

    async fn delete_cluster(&self) -> Result<()> {
        self.tear_down().await
    }

    async fn sync_endpoint(&self, _api_server_port: u16, leaving: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        self.sync_control_plane(leaving).await
    }

    async fn capacity(&self, spec: &CapstanMachineSpec) -> Result<Capacity> {
        self.capacity_of(spec).await
    }

    async fn check_instance(&self, request: &InstanceRequest<'_>) -> Result<()> {
        self.plan(request).await.map(drop)
    }

    async fn create_instance(&self, request: &InstanceRequest<'_>) -> Result<Instance> {
        self.launch(request).await
    }

    async fn repair_instance(&self, request: &InstanceRequest<'_>, _instance: &Instance) -> Result<()> {
        self.repair(request).await
    }

    async fn instance(&self, machine: &str) -> Result<Option<Instance>> {
        let vm = self.vm_of(machine).await?;
        Ok(vm.map(|vm| Instance { machine: machine.to_owned(), ..vm.instance() }))
    }

    async fn instances(&self) -> Result<Vec<Instance>> {
        Ok(self.reachable_vms().await?.iter().map(Vm::instance).collect())
    }

    fn parse_provider_id(&self, id: &str) -> Option<String> {
        instances::normal_provider_id(id)
    }

    async fn is_gone(&self, provider_id: &str) -> Result<bool> {
        match instances::vm_id(provider_id) {
            Some(id) => self.is_absent(&id).await,
            None => Ok(false),
        }
    }

    async fn delete_instance(&self, machine: &str) -> Result<()> {
        self.delete_machine(machine).await
    }

    fn probes_node_health(&self) -> bool {
        false
    }

    async fn ensure_service(&self, request: &BalancerRequest<'_>) -> Result<Balancer> {
        self.balance(request).await
    }

    async fn delete_service(&self, service: &ServiceRef) -> Result<()> {
        self.withdraw(Some(&service.uid), None).await.map(drop)
    }

    async fn service_uids(&self) -> Result<BTreeSet<String>> {
        self.service_owners().await
    }
}
