use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use async_trait::async_trait;
use capstan_api::capi::ApiEndpoint;
use capstan_api::infrastructure::{CapstanMachineSpec, CloudResource};
use capstan_api::version::Version;
use ipnet::IpNet;

use crate::{Balancer, BalancerRequest, Error, ErrorKind, Result, ServiceRef, Survey, SurveyRequest};

/// One cluster's part of a cloud.
///
/// Every method has a deadline, touches only what carries the cluster's ID, and may be repeated after a crash at
/// any point. Once all is as asked, a repeated call only reads. Where the cloud takes long, a method returns
/// [`ErrorKind::Pending`] and is called again.
#[async_trait]
pub trait Backend: Send + Sync {
    /// How often this backend can afford to be asked when nothing is going on.
    fn pace(&self) -> Pace {
        Pace { instances: Duration::from_secs(30), repair: Duration::from_secs(30) }
    }

    /// Finds all that can be known against a whole new cluster, with calls that change nothing.
    async fn survey(&self, request: &SurveyRequest<'_>, survey: &mut Survey);

    /// Finds what would stop [`Self::ensure_cluster`], and creates nothing that would need deleting.
    async fn check_cluster(&self, request: &ClusterRequest<'_>) -> Result<()>;

    /// Creates or repairs what the machines share, and leaves alone what Services and pod routes have added. Once an
    /// endpoint is published, a missing load balancer or network is [`ErrorKind::Gone`] and is never made again.
    async fn ensure_cluster(&self, request: &ClusterRequest<'_>) -> Result<ClusterResources>;

    /// Deletes everything that carries the cluster's ID: stray instances, Services' load balancers and routes too.
    async fn delete_cluster(&self) -> Result<()>;

    /// Puts each control-plane instance behind the endpoint, where it gets traffic while it is ready, and drains
    /// those of the `leaving` machines. One that leaves stays until another is ready; returns the machines that did.
    /// Calls for one cluster must not overlap. It is not called if the user supplies the endpoint.
    async fn sync_endpoint(&self, api_server_port: u16, leaving: &BTreeSet<String>) -> Result<BTreeSet<String>>;

    /// What a machine made from `spec` has.
    async fn capacity(&self, spec: &CapstanMachineSpec) -> Result<Capacity>;

    /// Finds what would stop [`Self::create_instance`], and creates nothing that would need deleting.
    async fn check_instance(&self, request: &InstanceRequest<'_>) -> Result<()>;

    /// Creates and starts the machine's instance, or finishes an earlier attempt. It is not called again once it has
    /// succeeded, so all that the instance needs is in place by then, though it may still be starting.
    async fn create_instance(&self, request: &InstanceRequest<'_>) -> Result<Instance>;

    /// Restores the rules and links of a machine whose instance exists, and never makes an instance. It is called at
    /// the pace of repairs, without user data, and makes no call for a machine that has nothing to repair.
    async fn repair_instance(&self, _request: &InstanceRequest<'_>, _instance: &Instance) -> Result<()> {
        Ok(())
    }

    /// `None` only if the backend says for certain that the machine has no instance.
    async fn instance(&self, machine: &str) -> Result<Option<Instance>>;

    /// Every instance within [`crate::Reach`], in whatever state, by as few calls as possible.
    async fn instances(&self) -> Result<Vec<Instance>>;

    /// `id` as [`Instance::provider_id`] would spell it, or `None` if it is not one of this backend's.
    fn parse_provider_id(&self, id: &str) -> Option<String>;

    /// True only if the backend says for certain that no instance, of any cluster, has this parsed provider ID.
    async fn is_gone(&self, provider_id: &str) -> Result<bool>;

    /// How far a running instance has come with its user data.
    async fn boot_progress(&self, _instance: &Instance) -> Result<BootProgress> {
        Ok(BootProgress::Unknown)
    }

    /// The last whole lines of the instance's boot log. They may hold secrets.
    async fn boot_log(&self, _instance: &Instance) -> Result<String> {
        Err(ErrorKind::Unsupported.with("this backend cannot read an instance's log"))
    }

    /// Deletes the machine's instance and whatever was made for it, even by an attempt that failed. It succeeds only
    /// once the instance is gone.
    async fn delete_instance(&self, machine: &str) -> Result<()>;

    /// Makes `routes` the cluster's only routes within `pod_ranges`. It never removes a route outside them, or one to
    /// another cluster's live instance. Returns why not, by [`Instance::machine`], for those that lack theirs.
    async fn set_routes(&self, _routes: &BTreeSet<Route>, _pod_ranges: &[IpNet]) -> Result<BTreeMap<String, Error>> {
        Err(ErrorKind::Unsupported.with("this backend has no routes"))
    }

    /// Whether Services' load balancers can honour [`BalancerRequest::health_check_port`]. If not, they are never
    /// given one: their targets are then only the Nodes that have a ready pod of the Service.
    fn probes_node_health(&self) -> bool {
        true
    }

    /// The annotation whose label selector limits the Nodes that get a Service's traffic.
    fn node_selector_annotation(&self) -> Option<&'static str> {
        None
    }

    /// Creates, updates or repairs a Service's load balancer. Source ranges that cannot be enforced are
    /// [`ErrorKind::Unsupported`], and the Service's ports are then not left open. A load balancer that the
    /// annotations name and that is out of [`crate::Reach`] is [`ErrorKind::NotAllowed`], and nothing changes.
    /// Calls for one cluster's Services must not overlap.
    async fn ensure_service(&self, request: &BalancerRequest<'_>) -> Result<Balancer>;

    /// Removes what was made for the Service, except a rule that another still needs. An adopted load balancer stays,
    /// with the listeners that it came with.
    async fn delete_service(&self, service: &ServiceRef) -> Result<()>;

    /// The UIDs of the Services that have anything in the cloud.
    async fn service_uids(&self) -> Result<BTreeSet<String>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    /// Between two calls of [`Backend::instances`].
    pub instances: Duration,
    /// Between two searches for drift, which take many calls.
    pub repair: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct ClusterRequest<'a> {
    /// The endpoint that clients already use: the one that an earlier call returned, or the user's own.
    pub published: Option<&'a ApiEndpoint>,
    /// Where the API servers listen on their instances.
    pub api_server_port: u16,
    pub pod_ranges: &'a [IpNet],
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterResources {
    /// `None` if the user supplies it.
    pub endpoint: Option<ApiEndpoint>,
    pub resources: Vec<CloudResource>,
}

#[derive(Clone)]
pub struct InstanceRequest<'a> {
    /// The CapstanMachine's name, by which the instance is found again.
    pub machine: &'a str,
    pub spec: &'a CapstanMachineSpec,
    pub kubernetes_version: Option<Version>,
    pub control_plane: bool,
    pub api_server_port: u16,
    /// The ranges, domains and endpoint by which the cluster's parts reach each other.
    pub cluster_addresses: Vec<String>,
    /// Machines that should not share a host have this in common: it names their control plane, deployment or pool.
    pub group: Option<&'a str>,
    pub failure_domain: Option<&'a str>,
    pub user_data: &'a [u8],
    /// The user data is for Ignition, not cloud-init.
    pub ignition: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance {
    /// The CapstanMachine's name, or the instance's own where the backend does not hold that.
    pub machine: String,
    pub provider_id: String,
    pub hostname: String,
    /// A name that the cloud resolves to the internal address.
    pub internal_dns: Option<String>,
    pub internal_ip: Option<IpAddr>,
    pub external_ips: Vec<IpAddr>,
    pub failure_domain: Option<String>,
    pub region: Option<String>,
    pub instance_type: Option<String>,
    /// Further Node labels, as the vendor's cloud-controller-manager would set them. They may replace the zone's.
    pub labels: BTreeMap<String, String>,
    pub state: State,
    /// Why it is not running, if the backend says.
    pub detail: Option<String>,
    pub resources: Vec<CloudResource>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    Starting,
    #[default]
    Running,
    /// It is off, on its way there, or has failed.
    Stopped,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Capacity {
    pub cpu_millis: u64,
    pub memory_bytes: u64,
    pub disk_bytes: Option<u64>,
    /// As Kubernetes names it, such as `amd64`.
    pub architecture: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BootProgress {
    Running,
    Succeeded,
    /// The user data has run to its end without reporting success.
    Failed,
    /// The backend cannot look inside an instance.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub destination: IpNet,
    /// The address of one of the cluster's instances.
    pub gateway: IpAddr,
}
