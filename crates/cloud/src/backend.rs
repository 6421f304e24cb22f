use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use async_trait::async_trait;
use capstan_api::capi::ApiEndpoint;
use capstan_api::infrastructure::{CapstanMachineSpec, CloudResource};
use capstan_api::version::Version;
use ipnet::IpNet;

use crate::Result;

/// One cluster's part of a cloud.
///
/// Every method has a deadline, touches only what carries the cluster's ID, and may be repeated after a crash at
/// any point. Once all is as asked, a repeated call only reads.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Finds what would stop [`Self::ensure_cluster`], and creates nothing that would need deleting.
    async fn check_cluster(&self) -> Result<()>;

    /// Creates or repairs what the machines share. Given the `published` endpoint, it never makes a different one.
    async fn ensure_cluster(&self, published: Option<&ApiEndpoint>) -> Result<ClusterResources>;

    /// Deletes everything that carries the cluster's ID, stray instances included.
    async fn delete_cluster(&self) -> Result<()>;

    /// Puts each control-plane instance behind the endpoint, where it gets traffic while it is ready, and drains
    /// those of the `leaving` machines. One that leaves stays until another is ready; returns the machines that did.
    /// Calls for one cluster must not overlap.
    async fn sync_endpoint(&self, api_server_port: u16, leaving: &BTreeSet<String>) -> Result<BTreeSet<String>>;

    /// Finds what would stop [`Self::create_instance`], and creates nothing that would need deleting.
    async fn check_instance(&self, request: &InstanceRequest<'_>) -> Result<()>;

    /// Creates and starts the machine's instance, or finishes an earlier attempt.
    async fn create_instance(&self, request: &InstanceRequest<'_>, user_data: &[u8]) -> Result<Instance>;

    /// `None` only if the backend says for certain that the machine has no instance.
    async fn instance(&self, machine: &str) -> Result<Option<Instance>>;

    async fn instances(&self) -> Result<Vec<Instance>>;

    /// How far a running instance has come with its user data.
    async fn boot_progress(&self, instance: &Instance) -> Result<BootProgress>;

    /// The last whole lines of the instance's boot log. They may hold secrets.
    async fn boot_log(&self, instance: &Instance) -> Result<String>;

    /// Deletes the machine's instance and whatever was made for it, even by an attempt that failed.
    async fn delete_instance(&self, machine: &str) -> Result<()>;

    /// Makes `routes` the cluster's only pod routes. Returns why not, by machine, for those that lack theirs.
    async fn set_routes(&self, routes: &BTreeSet<Route>) -> Result<BTreeMap<String, crate::Error>>;
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterResources {
    pub endpoint: ApiEndpoint,
    pub resources: Vec<CloudResource>,
}

#[derive(Clone, Debug)]
pub struct InstanceRequest<'a> {
    /// The CapstanMachine's name, by which the instance is found again.
    pub machine: &'a str,
    pub spec: &'a CapstanMachineSpec,
    pub kubernetes_version: Option<Version>,
    pub control_plane: bool,
    pub failure_domain: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    pub machine: String,
    pub provider_id: String,
    pub hostname: String,
    pub internal_ip: IpAddr,
    pub failure_domain: Option<String>,
    pub running: bool,
    pub resources: Vec<CloudResource>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BootProgress {
    Running,
    Succeeded,
    /// The user data has run to its end without reporting success.
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub destination: IpNet,
    /// The address of one of the cluster's instances.
    pub gateway: IpAddr,
}
