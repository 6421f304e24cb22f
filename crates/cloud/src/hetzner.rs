//! Machines as Hetzner Cloud servers on a private network, behind one of Hetzner's load balancers.
//!
//! Everything gets its labels in the call that creates it, and names are unique in a project. So whatever a lost reply
//! leaves behind is found again, and a repeated call cannot make a second.

mod adoption;
mod annotations;
mod balancer;
mod catalogue;
mod certificates;
mod client;
mod endpoint;
mod firewall;
mod labels;
mod network;
mod placement;
mod routes;
mod server;
mod servers;
mod services;
mod survey;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use capstan_api::infrastructure::{CapstanMachineSpec, HetznerCluster};
use ipnet::IpNet;
use parking_lot::Mutex;

use self::certificates::CertificateWish;
use self::client::Client;
use self::labels::Owner;
use self::network::Network;
use self::server::{Server, provider_id, server_id};
use crate::{
    Adoptable, Backend, Balancer, BalancerRequest, Capacity, ClusterRequest, ClusterResources, Context, Error,
    ErrorKind, Instance, InstanceRequest, Pace, Reach, Result, Route, ServiceRef, Survey, SurveyRequest, credentials,
    resource,
};

type Id = i64;

pub struct Hetzner {
    client: Client,
    owner: Owner,
    settings: HetznerCluster,
    failure_domains: Vec<String>,
    is_routed: bool,
    reach: Reach,
    adoptable: Adoptable,
    /// The name or ID that `capstan-ccm`'s Secret gives, as the vendor's does.
    named_network: Option<String>,
    /// As last read. Its ID and subnets seldom change, and most calls need them.
    known_network: Mutex<Option<Network>>,
    /// Held from the choice of a placement group until the server is in it.
    placement_turn: tokio::sync::Mutex<()>,
}

impl Hetzner {
    pub(crate) fn new(settings: &HetznerCluster, context: &Context<'_>) -> Result<Self> {
        let reach = context.policy.reach;
        let named_network = credentials::optional_text(context.credentials, "network")?;
        Ok(Self {
            client: Client::new(context.credentials)?,
            owner: Owner::new(context.cluster_id),
            settings: settings.clone(),
            failure_domains: context.failure_domains(),
            is_routed: context.spec.is_routed(),
            reach,
            adoptable: context.adoptable(),
            named_network: named_network.filter(|_| reach == Reach::Account).map(str::to_owned),
            known_network: Mutex::default(),
            placement_turn: tokio::sync::Mutex::default(),
        })
    }

    fn chosen_location(&self) -> Option<&str> {
        self.settings.location.as_ref().or(self.failure_domains.first()).map(String::as_str)
    }

    fn location(&self) -> &str {
        self.chosen_location().unwrap_or("fsn1")
    }
}

#[async_trait]
impl Backend for Hetzner {
    fn pace(&self) -> Pace {
        self.client.pace()
    }

    async fn survey(&self, request: &SurveyRequest<'_>, survey: &mut Survey) {
        self.survey_project(request, survey).await;
    }

    async fn check_cluster(&self, request: &ClusterRequest<'_>) -> Result<()> {
        self.check_network(request.pod_ranges).await?;
        match self.settings.has_load_balancer() {
            true => self.require_balancer_type(self.settings.load_balancer_type()).await,
            false => Ok(()),
        }
    }

    async fn ensure_cluster(&self, request: &ClusterRequest<'_>) -> Result<ClusterResources> {
        // The servers need their firewall even when the network is lost.
        let firewall = self.ensure_firewall(request).await?;
        let network = self.ensure_network(request).await?;
        let mut resources = vec![resource("firewall", firewall)];
        resources.extend(self.settings.network_id().is_none().then(|| resource("network", network.id)));
        if !self.settings.has_load_balancer() {
            return Ok(ClusterResources { endpoint: None, resources });
        }
        let (balancer, endpoint) = self.ensure_endpoint(request, &network).await?;
        resources.push(resource("load-balancer", balancer));
        Ok(ClusterResources { endpoint: Some(endpoint), resources })
    }

    async fn delete_cluster(&self) -> Result<()> {
        self.delete_balancers().await?;
        self.delete_certificates().await?;
        self.delete_machines(&self.owner.selector(&[])).await?;
        self.delete_pod_routes().await?;
        self.delete_firewall().await?;
        self.delete_network().await
    }

    async fn sync_endpoint(&self, _api_server_port: u16, leaving: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        self.sync_members(leaving).await
    }

    async fn capacity(&self, spec: &CapstanMachineSpec) -> Result<Capacity> {
        Ok(self.server_type(servers::settings(spec)?.server_type()).await?.capacity())
    }

    async fn check_instance(&self, request: &InstanceRequest<'_>) -> Result<()> {
        self.design(request).await.map(drop)
    }

    async fn create_instance(&self, request: &InstanceRequest<'_>) -> Result<Instance> {
        self.describe(&self.launch(request).await?).await
    }

    async fn repair_instance(&self, request: &InstanceRequest<'_>, instance: &Instance) -> Result<()> {
        self.repair_server(request, instance).await
    }

    async fn instance(&self, machine: &str) -> Result<Option<Instance>> {
        match self.server(machine).await? {
            Some(server) => self.describe(&server).await.map(Some),
            None => Ok(None),
        }
    }

    async fn instances(&self) -> Result<Vec<Instance>> {
        let servers: Vec<Server> = match self.reach {
            Reach::Cluster => self.client.labelled(&self.owner.selector(&[])).await?,
            Reach::Account => self.client.list(&[]).await?,
        };
        let network = self.network_for_addresses(&servers).await?;
        Ok(servers.iter().map(|server| server.as_instance(&self.owner, network)).collect())
    }

    fn parse_provider_id(&self, id: &str) -> Option<String> {
        server_id(id).map(provider_id)
    }

    async fn is_gone(&self, provider_id: &str) -> Result<bool> {
        let unknown = || ErrorKind::InvalidSpec.with(format!("{provider_id:?} names no Hetzner Cloud server"));
        Ok(self.client.get::<Server>(server_id(provider_id).ok_or_else(unknown)?).await?.is_none())
    }

    async fn delete_instance(&self, machine: &str) -> Result<()> {
        self.delete_machines(&self.owner.machine_selector(machine)).await
    }

    async fn set_routes(&self, routes: &BTreeSet<Route>, pod_ranges: &[IpNet]) -> Result<BTreeMap<String, Error>> {
        self.sync_routes(routes, pod_ranges).await
    }

    fn node_selector_annotation(&self) -> Option<&'static str> {
        Some("load-balancer.hetzner.cloud/node-selector")
    }

    async fn ensure_service(&self, request: &BalancerRequest<'_>) -> Result<Balancer> {
        self.serve(request).await
    }

    async fn delete_service(&self, service: &ServiceRef) -> Result<()> {
        self.withdraw(&self.balancers_for(&service.uid).await?, &service.uid).await?;
        self.prune_certificates(&service.uid, &CertificateWish::None).await
    }

    async fn service_uids(&self) -> Result<BTreeSet<String>> {
        let balancers = self.client.list(&[]).await?;
        let balanced = balancers.iter().flat_map(|balancer| self.services_of(balancer));
        Ok(balanced.chain(self.services_with_certificates().await?).collect())
    }
}
