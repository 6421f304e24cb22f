//! Cloud controllers over any backend.
//!
//! A Node says whatever its cluster's users want it to. So addresses come from the backend, never from a Node,
//! and a Node that cannot be served is refused without holding up the others.

mod lease;
mod matching;
pub mod node;
pub mod route;
#[cfg(test)]
mod tests;

use ipnet::IpNet;
pub use lease::has_other_manager;

/// Why a Node is not served.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Refusal {
    #[error("none of the cluster's instances has its provider ID, name or address")]
    NoInstance,
    #[error("its instance already belongs to Node {0}")]
    InstanceTaken(String),
    #[error("its kubelet's --node-ip is not its instance's address")]
    ForeignAddress,
    #[error("its pod range {0} is not within the Cluster's spec.clusterNetwork.pods")]
    OutsidePodNetwork(String),
    #[error("its pod range {0} overlaps another Node's, or covers an instance's address")]
    Overlap(IpNet),
    #[error("its instance has no address of the same family as its pod range {0}")]
    NoGateway(IpNet),
}

/// What one pass left undone.
#[derive(Debug, Default)]
pub struct Report {
    /// By Node name.
    pub refusals: Vec<(String, Refusal)>,
    /// Failures that another pass may get past.
    pub errors: Vec<anyhow::Error>,
}
