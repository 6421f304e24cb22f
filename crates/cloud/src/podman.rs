//! Machines as containers on one Podman host, behind an HAProxy container on a bridge network of their own.
//!
//! This speaks libpod's own API: the Docker-compatible one leaves systemd mode and a network's isolation to the
//! server.

mod addresses;
mod balancer;
mod client;
mod containers;
mod drain;
mod exec;
mod haproxy;
mod host;
mod instances;
mod listeners;
mod names;
mod network;
mod node_proxy;
mod preload;
mod routes;
mod services;
mod survey;
mod transport;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_trait::async_trait;
use capstan_api::infrastructure::{CapstanMachineSpec, PodmanCluster};
use ipnet::IpNet;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use self::addresses::Owner;
use self::client::Client;
use self::names::Names;
use self::node_proxy::NodeProxy;
use crate::{
    Backend, Balancer, BalancerRequest, BootProgress, Capacity, ClusterRequest, ClusterResources, Context, Error,
    ErrorKind, Instance, InstanceRequest, Pace, Reach, Result, Route, ServiceRef, State, Survey, SurveyRequest,
    resource, user_data,
};

pub struct Podman {
    client: Client,
    names: Names,
    settings: PodmanCluster,
    reach: Reach,
    node_proxy: Option<NodeProxy>,
    info: OnceCell<host::Info>,
    // Reading HAProxy's members or a node's routes takes an exec, so what was last applied is remembered.
    applied_members: Mutex<Option<balancer::Applied>>,
    applied_routes: Mutex<routes::Applied>,
}

impl Podman {
    pub fn new(settings: &PodmanCluster, context: &Context<'_>) -> Result<Self> {
        Ok(Self {
            client: Client::new(transport::Transport::new(
                context.credentials,
                context.policy.podman_socket.as_deref(),
            )?),
            names: Names::new(context.cluster_id, settings.existing_network()),
            settings: settings.clone(),
            reach: context.policy.reach,
            node_proxy: NodeProxy::read(context.credentials)?,
            info: OnceCell::new(),
            applied_members: Mutex::default(),
            applied_routes: Mutex::default(),
        })
    }

    /// Removes a container if it is this cluster's, and then its owner's volumes.
    async fn remove(&self, name: &str, owner: Owner<'_>) -> Result<()> {
        match self.container(name).await {
            Ok(Some(container)) => self.remove_container(&container).await?,
            Err(error) if error.kind != ErrorKind::NameTaken => return Err(error),
            Ok(None) | Err(_) => {}
        }
        self.remove_volumes(Some(owner), None).await
    }
}

#[async_trait]
impl Backend for Podman {
    /// Calls cost nothing, and a machine that restarts is without its routes until the next repair.
    fn pace(&self) -> Pace {
        Pace { instances: Duration::from_secs(10), repair: Duration::from_secs(15) }
    }

    async fn survey(&self, request: &SurveyRequest<'_>, survey: &mut Survey) {
        self.survey_host(request, survey).await;
    }

    async fn check_cluster(&self, _: &ClusterRequest<'_>) -> Result<()> {
        self.require_root().await?;
        if self.settings.existing_network().is_some() {
            self.subnet().await?;
        }
        let (image, policy) = self.settings.load_balancer_image();
        if self.settings.has_load_balancer() { self.require_image(image, policy).await } else { Ok(()) }
    }

    async fn ensure_cluster(&self, request: &ClusterRequest<'_>) -> Result<ClusterResources> {
        let has_balancer = self.settings.has_load_balancer();
        // The user's own endpoint is published from the start, and does not depend on the network.
        let subnet = self.ensure_network(request.published.is_none() || !has_balancer).await?;
        let network = self.settings.existing_network().is_none().then(|| resource("network", self.names.network()));
        let mut made = ClusterResources { endpoint: None, resources: Vec::from_iter(network) };
        if has_balancer {
            made.endpoint = Some(self.ensure_balancer(subnet, request.published).await?);
            made.resources.push(resource("container", self.names.balancer()));
        }
        Ok(made)
    }

    async fn delete_cluster(&self) -> Result<()> {
        for container in self.containers().await? {
            self.remove_container(&container).await?;
        }
        self.remove_volumes(None, None).await?;
        self.remove_network().await
    }

    async fn sync_endpoint(&self, api_server_port: u16, leaving: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        self.sync_members(api_server_port, leaving).await
    }

    async fn check_instance(&self, request: &InstanceRequest<'_>) -> Result<()> {
        user_data::require_cloud_init(request)?;
        let (settings, image) = instances::settings(request)?;
        for image in [&image].into_iter().chain(settings.preloaded_images()) {
            self.require_image(image, settings.image_pull_policy.unwrap_or_default()).await?;
        }
        Ok(())
    }

    async fn create_instance(&self, request: &InstanceRequest<'_>) -> Result<Instance> {
        self.launch(request).await
    }

    async fn instance(&self, machine: &str) -> Result<Option<Instance>> {
        let container = self.container(&self.names.machine(machine)).await?;
        container.map(|container| self.as_instance(&container)).transpose()
    }

    async fn instances(&self) -> Result<Vec<Instance>> {
        self.machines().await?.iter().map(|container| self.as_instance(container)).collect()
    }

    async fn boot_progress(&self, instance: &Instance) -> Result<BootProgress> {
        self.read_boot_progress(&instance.hostname).await
    }

    async fn boot_log(&self, instance: &Instance) -> Result<String> {
        match instance.state == State::Running && self.can_exec_in(&instance.hostname).await? {
            true => self.cloud_init_log(&instance.hostname).await,
            false => self.console_log(&instance.hostname).await,
        }
    }

    async fn delete_instance(&self, machine: &str) -> Result<()> {
        self.remove(&self.names.machine(machine), Owner::Machine(machine)).await
    }

    async fn set_routes(&self, routes: &BTreeSet<Route>, pod_ranges: &[IpNet]) -> Result<BTreeMap<String, Error>> {
        self.sync_routes(routes, pod_ranges).await
    }

    fn parse_provider_id(&self, id: &str) -> Option<String> {
        names::container_of(id).map(|_| id.to_owned())
    }

    async fn is_gone(&self, provider_id: &str) -> Result<bool> {
        let Some(name) = names::container_of(provider_id) else { return Ok(false) };
        Ok(self.client.find_bytes(&format!("/containers/{name}/exists")).await?.is_none())
    }

    async fn capacity(&self, spec: &CapstanMachineSpec) -> Result<Capacity> {
        self.capacity_of(spec).await
    }

    async fn ensure_service(&self, request: &BalancerRequest<'_>) -> Result<Balancer> {
        self.ensure_service_balancer(request).await
    }

    async fn delete_service(&self, service: &ServiceRef) -> Result<()> {
        self.remove(&self.names.service_balancer(&service.uid), Owner::Service(&service.uid)).await
    }

    async fn service_uids(&self) -> Result<BTreeSet<String>> {
        let containers = self.containers().await?.into_iter();
        let uids = containers.filter_map(|mut container| container.labels.remove(names::label::SERVICE_UID));
        Ok(uids.chain(self.claiming_services().await?).collect())
    }
}
