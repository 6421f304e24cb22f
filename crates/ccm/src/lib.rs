//! Cloud controllers over any backend.
//!
//! Nodes and Services say whatever their cluster's users want them to. So addresses come from the backend, never from
//! a Node, and an object that cannot be served is refused without holding up the others.
//!
//! The controllers work in two [`Lane`]s, so that a slow load balancer never keeps a new Node waiting. A pass is told
//! the time and says when the next is due. It calls the cloud only if something has changed or is due by that time.

mod backoff;
mod certificate;
mod lease;
mod lifecycle;
mod lookout;
mod matching;
mod node;
mod node_lane;
mod route;
mod service;
pub mod standalone;
#[cfg(test)]
mod testing;
mod trim;
mod watches;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use capstan_cloud::{Backend, Inventory};
use capstan_runtime::{Connection, Events, Trouble};
use ipnet::IpNet;
use tokio::sync::Mutex;
use tokio::time::Instant;

use self::watches::Watches;

/// One cluster's controllers.
pub struct Manager {
    watches: Watches,
    events: Events,
    node_lane: Mutex<node_lane::NodeLane>,
    service_lane: Mutex<service::ServiceController>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Nodes,
    Services,
}

#[derive(Clone)]
pub struct Cloud {
    pub backend: Arc<dyn Backend>,
    pub inventory: Arc<Inventory>,
}

/// Which controllers of [`Lane::Nodes`] run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeControllers {
    pub node: bool,
    pub lifecycle: bool,
    /// The pod network, within which Nodes' ranges are routed.
    pub route: Option<Vec<IpNet>>,
    pub serving_certificates: bool,
}

/// What a pass left undone.
#[derive(Debug, Default)]
pub struct Report {
    /// When the next pass is due, unless the lane is woken sooner.
    pub next: Duration,
    /// The Nodes that this pass was the first to refuse, by name.
    pub refusals: Vec<(String, Refusal)>,
    /// Failures that another pass may get past.
    pub errors: Vec<anyhow::Error>,
    /// Why nothing was done: an empty or stale cache would look like a cluster whose resources should all go.
    pub unwatched: Option<String>,
}

impl Manager {
    /// Starts to watch the cluster. `wake` is called whenever a lane needs a pass.
    pub fn watch(connection: Connection, wake: impl Fn(Lane) + Send + Sync + 'static) -> Self {
        Self {
            events: connection.events.clone(),
            watches: Watches::start(connection, Arc::new(wake)),
            node_lane: Mutex::default(),
            service_lane: Mutex::default(),
        }
    }

    /// False until the cluster has answered, and while it does not. Both lanes are woken when this changes.
    pub fn is_connected(&self) -> bool {
        self.watches.nodes.health().is_ok()
    }

    /// Why the controllers stand still although the cluster answers: it is past a limit, or holds an unreadable object.
    pub fn refusal(&self) -> Option<Trouble> {
        self.watches.refusal()
    }

    /// Whether this lane's work is for a cloud-controller-manager inside the cluster.
    pub async fn has_rival(&self, lane: Lane) -> Result<bool> {
        lease::is_taken(&self.watches.connection.client, lane).await
    }

    pub async fn serve_nodes(&self, cloud: &Cloud, controllers: &NodeControllers, now: Instant) -> Result<Report> {
        self.node_lane.lock().await.pass(self, cloud, controllers, now).await
    }

    pub async fn serve_services(&self, cloud: &Cloud, now: Instant) -> Result<Report> {
        self.service_lane.lock().await.pass(self, cloud, now).await
    }
}

impl Cloud {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self { inventory: Arc::new(Inventory::new(backend.clone())), backend }
    }

    fn provider_ids(&self) -> impl Fn(&str) -> Option<String> + Sync {
        |id| self.backend.parse_provider_id(id)
    }
}

impl Report {
    fn unwatched(cause: String) -> Self {
        Self { next: Duration::from_secs(30), unwatched: Some(cause), ..Self::default() }
    }

    fn until(due: Instant, now: Instant) -> Self {
        Self { next: due.duration_since(now), ..Self::default() }
    }
}

/// Why a Node is not served.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Refusal {
    #[error("none of the cluster's instances has its provider ID, name or address")]
    NoInstance,
    #[error("its provider ID is not one of this cloud's")]
    UnknownProviderId,
    #[error("its provider ID names an instance that is not this cluster's")]
    ForeignInstance,
    #[error("several instances have its name or address, so its kubelet needs --provider-id")]
    SeveralInstances,
    #[error("its instance already belongs to Node {0}")]
    InstanceTaken(String),
    #[error("its instance has no address yet")]
    NoAddress,
    #[error("its kubelet's --node-ip is not its instance's address")]
    ForeignAddress,
    #[error("its pod range {0} is not within the cluster's pod network")]
    OutsidePodNetwork(String),
    #[error("its pod range {0} overlaps another Node's, or covers an instance's address")]
    Overlap(IpNet),
    #[error("its instance has no address of the same family as its pod range {0}")]
    NoGateway(IpNet),
}
