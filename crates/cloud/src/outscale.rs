//! Machines as VMs in an OUTSCALE Net, behind one of its load balancers.
//!
//! Little here takes tags when it is made, so each kind has its own way to be found after a crash: VMs by tags in their
//! user data, security groups by their description, subnets, route tables and NAT services by their place in our Net,
//! and the rest through the account's API log.

mod adoption;
mod allocation;
mod annotations;
mod balancers;
mod bastion;
mod catalogue;
mod client;
mod cluster;
mod egress;
mod elb;
mod endpoint;
mod firewall;
mod groups;
mod machines;
mod model;
mod placement;
mod routes;
mod services;
mod signature;
mod subnets;
mod survey;
mod tags;
mod vms;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;

use async_trait::async_trait;
use capstan_api::infrastructure::{CapstanMachineSpec, OutscaleCluster};
use ipnet::IpNet;
use serde_json::json;
use tokio::sync::{Mutex, OnceCell};

use self::allocation::Horizon;
use self::client::Client;
use self::model::Vm;
use crate::{
    Adoptable, Backend, Balancer, BalancerRequest, Capacity, ClusterRequest, ClusterResources, Context, Error,
    Instance, InstanceRequest, Pace, Reach, Result, Route, ServiceRef, Survey, SurveyRequest,
};

pub struct Outscale {
    client: Client,
    id: String,
    settings: OutscaleCluster,
    domains: Vec<String>,
    is_routed: bool,
    reach: Reach,
    adoptable: Adoptable,
    account_id: OnceCell<String>,
    horizon: Mutex<Horizon>,
    refuses_ipsec: AtomicBool,
}

impl Outscale {
    pub(crate) fn new(settings: &OutscaleCluster, context: &Context<'_>) -> Result<Self> {
        Ok(Self {
            client: Client::new(context.credentials)?,
            id: context.cluster_id.to_owned(),
            settings: settings.clone(),
            domains: context.failure_domains(),
            is_routed: context.spec.cloud_controllers.as_ref().is_some_and(|it| it.route == Some(true)),
            reach: context.policy.reach,
            adoptable: context.adoptable(),
            account_id: OnceCell::new(),
            horizon: Mutex::new(Horizon::now()),
            refuses_ipsec: AtomicBool::new(false),
        })
    }
}

#[async_trait]
impl Backend for Outscale {
    fn pace(&self) -> Pace {
        self.client.transport.budget.pace()
    }

    async fn survey(&self, request: &SurveyRequest<'_>, survey: &mut Survey) {
        self.survey_account(request, survey).await;
    }

    async fn check_cluster(&self, request: &ClusterRequest<'_>) -> Result<()> {
        self.check(request).await
    }

    async fn ensure_cluster(&self, request: &ClusterRequest<'_>) -> Result<ClusterResources> {
        self.ensure(request).await
    }

    async fn delete_cluster(&self) -> Result<()> {
        self.delete().await
    }

    async fn sync_endpoint(&self, _api_server_port: u16, leaving: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        self.sync_control_plane(leaving).await
    }

    async fn capacity(&self, spec: &CapstanMachineSpec) -> Result<Capacity> {
        let settings = machines::settings(spec)?;
        let (cores, memory_bytes) = self.size_of(settings.vm_type()).await?;
        let disk_bytes = Some(u64::from(settings.root_volume().size_gib) * catalogue::GIB);
        Ok(Capacity { cpu_millis: cores.saturating_mul(1000), memory_bytes, disk_bytes, architecture: "amd64".into() })
    }

    async fn check_instance(&self, request: &InstanceRequest<'_>) -> Result<()> {
        self.check_machine(request).await.map(drop)
    }

    async fn create_instance(&self, request: &InstanceRequest<'_>) -> Result<Instance> {
        self.create_machine(request).await
    }

    async fn repair_instance(&self, request: &InstanceRequest<'_>, instance: &Instance) -> Result<()> {
        self.repair_machine(request, instance).await
    }

    async fn instance(&self, machine: &str) -> Result<Option<Instance>> {
        Ok(self.machine_vm(machine).await?.map(|vm| self.as_instance(&vm)))
    }

    async fn instances(&self) -> Result<Vec<Instance>> {
        Ok(self.node_vms().await?.iter().map(|vm| self.as_instance(vm)).collect())
    }

    /// AWS's own IDs look the same but for the region, and this account would call any of those gone.
    fn parse_provider_id(&self, id: &str) -> Option<String> {
        let (subregion, vm) = id.strip_prefix("aws:///").or(id.strip_prefix("aws://"))?.split_once('/')?;
        let is_here = subregion.strip_prefix(self.client.region()).is_some_and(|letter| letter.len() == 1);
        let is_vm =
            vm.strip_prefix("i-").is_some_and(|digits| digits.len() == 8 && u32::from_str_radix(digits, 16).is_ok());
        (is_here && is_vm).then(|| format!("aws:///{subregion}/{vm}"))
    }

    async fn is_gone(&self, provider_id: &str) -> Result<bool> {
        Ok(self.client.list::<Vm>(json!({"VmIds": [machines::vm_id(provider_id)]})).await?.is_empty())
    }

    async fn boot_log(&self, instance: &Instance) -> Result<String> {
        self.console(instance).await
    }

    async fn delete_instance(&self, machine: &str) -> Result<()> {
        self.delete_machine(machine).await
    }

    async fn set_routes(&self, routes: &BTreeSet<Route>, pod_ranges: &[IpNet]) -> Result<BTreeMap<String, Error>> {
        self.sync_routes(routes, pod_ranges).await
    }

    async fn ensure_service(&self, request: &BalancerRequest<'_>) -> Result<Balancer> {
        self.ensure_service_balancer(request).await
    }

    async fn delete_service(&self, service: &ServiceRef) -> Result<()> {
        self.delete_service_balancer(&service.uid).await
    }

    async fn service_uids(&self) -> Result<BTreeSet<String>> {
        self.services_with_groups().await
    }
}
