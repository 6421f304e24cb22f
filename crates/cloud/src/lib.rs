//! The backend trait and its backends. Nothing here knows Cluster API's core kinds or talks to Kubernetes.

mod backend;
mod error;
mod podman;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub use backend::*;
use capstan_api::infrastructure::CapstanClusterSpec;
pub use error::{Error, ErrorKind, Result};

/// The data of a credentials Secret.
pub type Credentials = BTreeMap<String, Vec<u8>>;

/// What whoever runs the operator allows its users.
#[derive(Clone, Debug)]
pub struct Policy {
    pub podman_enabled: bool,
    /// The one local socket that credentials may name. Whoever can use it is root on that host.
    pub podman_socket: Option<PathBuf>,
}

/// The backend that `spec` chooses, bound to that cluster. This makes no call.
pub fn open(spec: &CapstanClusterSpec, credentials: &Credentials, policy: &Policy) -> Result<Arc<dyn Backend>> {
    let cluster_id =
        spec.cluster_id.as_deref().ok_or_else(|| ErrorKind::InvalidSpec.with("spec.clusterID is not set"))?;
    let settings = spec.podman.as_ref().ok_or_else(|| ErrorKind::InvalidSpec.with("spec.podman is not set"))?;
    if !policy.podman_enabled {
        return Err(ErrorKind::BackendDisabled.with("the operator runs with --feature-gates=Podman=false"));
    }
    Ok(Arc::new(podman::Podman::new(cluster_id, settings, credentials, policy.podman_socket.as_deref())?))
}
