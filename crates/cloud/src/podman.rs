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
mod instances;
mod names;
mod network;
mod routes;
mod transport;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use async_trait::async_trait;
use capstan_api::capi::ApiEndpoint;
use capstan_api::infrastructure::{CloudResource, PodmanCluster};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::OnceCell;

use self::client::Client;
use self::names::Names;
use crate::{
    Backend, BootProgress, ClusterResources, Credentials, Error, ErrorKind, Instance, InstanceRequest, Result, Route,
};

pub struct Podman {
    client: Client,
    names: Names,
    settings: PodmanCluster,
    host: OnceCell<Host>,
    // Reading HAProxy's members or a node's routes takes an exec, so what was last applied is remembered.
    applied_members: Mutex<Option<balancer::Applied>>,
    applied_routes: Mutex<routes::Applied>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Host {
    cgroup_version: String,
    security: Security,
}

#[derive(Deserialize)]
struct Security {
    rootless: bool,
}

impl Podman {
    pub fn new(id: &str, settings: &PodmanCluster, credentials: &Credentials, socket: Option<&Path>) -> Result<Self> {
        Ok(Self {
            client: Client::new(transport::Transport::new(credentials, socket)?),
            names: Names::new(id),
            settings: settings.clone(),
            host: OnceCell::new(),
            applied_members: Mutex::default(),
            applied_routes: Mutex::default(),
        })
    }

    async fn host(&self) -> Result<&Host> {
        #[derive(Deserialize)]
        struct Info {
            host: Host,
        }
        self.host.get_or_try_init(async || Ok(self.client.get::<Info>("/info").await?.host)).await
    }
}

fn resource(kind: &str, id: impl Into<String>) -> CloudResource {
    CloudResource { kind: kind.to_owned(), id: id.into() }
}

#[async_trait]
impl Backend for Podman {
    async fn check_cluster(&self) -> Result<()> {
        if self.host().await?.security.rootless {
            let problem = "this Podman runs rootless, so nothing outside it could reach the cluster's endpoint";
            return Err(ErrorKind::InvalidCredentials.with(problem));
        }
        let (image, policy) = self.settings.load_balancer_image();
        self.require_image(image, policy).await
    }

    async fn ensure_cluster(&self, published: Option<&ApiEndpoint>) -> Result<ClusterResources> {
        let subnet = self.ensure_network(published.is_none()).await?;
        let address = subnet.balancer_address();
        let endpoint = ApiEndpoint { host: address.to_string(), port: haproxy::PORT.into() };
        if let Some(published) = published.filter(|published| **published != endpoint) {
            let problem = format!("the cluster's endpoint is {published}, but its network would put it at {endpoint}");
            return Err(ErrorKind::InvalidSpec.with(problem));
        }
        self.ensure_balancer(address).await?;
        let resources = vec![resource("network", self.names.network()), resource("container", self.names.balancer())];
        Ok(ClusterResources { endpoint, resources })
    }

    async fn delete_cluster(&self) -> Result<()> {
        for container in self.containers().await? {
            self.remove_container(&container).await?;
        }
        self.remove_volumes(None).await?;
        self.remove_network().await
    }

    async fn sync_endpoint(&self, api_server_port: u16, leaving: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        self.sync_members(api_server_port, leaving).await
    }

    async fn check_instance(&self, request: &InstanceRequest<'_>) -> Result<()> {
        let (settings, image) = instances::settings(request)?;
        self.require_image(&image, settings.image_pull_policy.unwrap_or_default()).await
    }

    async fn create_instance(&self, request: &InstanceRequest<'_>, user_data: &[u8]) -> Result<Instance> {
        self.launch(request, user_data).await
    }

    async fn instance(&self, machine: &str) -> Result<Option<Instance>> {
        let container = self.container(&self.names.machine(machine)).await?;
        container.map(|container| self.as_instance(&container)).transpose()
    }

    async fn instances(&self) -> Result<Vec<Instance>> {
        let containers = self.containers().await?;
        Ok(containers.iter().filter_map(|container| self.as_instance(container).ok()).collect())
    }

    async fn boot_progress(&self, instance: &Instance) -> Result<BootProgress> {
        self.read_boot_progress(&instance.hostname).await
    }

    async fn boot_log(&self, instance: &Instance) -> Result<String> {
        match instance.running {
            true => self.cloud_init_log(&instance.hostname).await,
            false => self.console_log(&instance.hostname).await,
        }
    }

    async fn delete_instance(&self, machine: &str) -> Result<()> {
        match self.container(&self.names.machine(machine)).await {
            Ok(Some(container)) => self.remove_container(&container).await?,
            Err(error) if error.kind != ErrorKind::NameTaken => return Err(error),
            Ok(None) | Err(_) => {}
        }
        self.remove_volumes(Some(machine)).await
    }

    async fn set_routes(&self, routes: &BTreeSet<Route>) -> Result<BTreeMap<String, Error>> {
        self.sync_routes(routes).await
    }
}
