//! The backend trait and its backends. Nothing here knows Cluster API's core kinds.

mod backend;
mod budget;
mod cloudstack;
mod credentials;
mod error;
mod hetzner;
mod inventory;
mod membership;
mod names;
mod outscale;
mod podman;
mod pods;
mod service;
mod silence;
mod survey;
mod tls;
mod transport;
mod user_data;
mod wait;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

pub use backend::*;
pub use budget::urgently;
use capstan_api::infrastructure::{BackendKind, CapstanClusterSpec, CloudResource};
pub use credentials::Credentials;
pub use error::{Error, ErrorKind, Result};
pub use inventory::Inventory;
pub use service::*;
pub use survey::{Finding, MachineGroup, Survey, SurveyRequest, Topic, Verdict};

/// What whoever runs the operator allows its users.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub disabled: BTreeSet<BackendKind>,
    /// The one local socket that credentials may name. Whoever can use it is root on that host.
    pub podman_socket: Option<PathBuf>,
    /// The one namespace in which credentials may use this process's own service account, in place of a kubeconfig.
    pub pods_namespace: Option<String>,
    pub reach: Reach,
}

/// How much of the account the cloud controllers may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reach {
    /// What carries the cluster's ID, and the load balancers that its spec allows by name.
    #[default]
    Cluster,
    /// Any instance, and any load balancer that no other cluster of ours made. This is for `capstan-ccm`, whose
    /// cluster holds the keys anyway, and whose instances need not be ours.
    Account,
}

/// What a backend is opened with, beside its own settings.
struct Context<'a> {
    cluster_id: &'a str,
    spec: &'a CapstanClusterSpec,
    credentials: &'a Credentials,
    policy: &'a Policy,
}

impl Context<'_> {
    fn failure_domains(&self) -> Vec<String> {
        self.spec.failure_domains.iter().flatten().map(|domain| domain.name.clone()).collect()
    }

    fn adoptable(&self) -> Adoptable {
        let allowed = self.spec.cloud_controllers.as_ref().and_then(|it| it.allowed_load_balancers.clone());
        Adoptable((self.policy.reach == Reach::Cluster).then(|| allowed.unwrap_or_default()))
    }
}

/// The load balancers that a Service may use although they were not made for it. `None` stands for all.
#[derive(Clone, Debug)]
struct Adoptable(Option<Vec<String>>);

impl Adoptable {
    fn require(&self, name: &str) -> Result<()> {
        match self.0.as_ref().is_none_or(|names| names.iter().any(|allowed| allowed == name)) {
            true => Ok(()),
            false => Err(ErrorKind::NotAllowed.with(format!(
                "the load balancer {name:?} is not this Service's, and the CapstanCluster's \
                 spec.cloudControllers.allowedLoadBalancers does not list it"
            ))),
        }
    }
}

fn resource(kind: &str, id: impl ToString) -> CloudResource {
    CloudResource { kind: kind.to_owned(), id: id.to_string() }
}

/// The backend that `spec` chooses, bound to that cluster. This makes no call.
pub fn open(spec: &CapstanClusterSpec, credentials: &Credentials, policy: &Policy) -> Result<Arc<dyn Backend>> {
    let cluster_id =
        spec.cluster_id.as_deref().ok_or_else(|| ErrorKind::InvalidSpec.with("spec.clusterID is not set"))?;
    if let Some(backend) = spec.backend().filter(|backend| policy.disabled.contains(backend)) {
        let problem = format!("the operator runs with --feature-gates={}=false", backend.gate());
        return Err(ErrorKind::BackendDisabled.with(problem));
    }
    let context = Context { cluster_id, spec, credentials, policy };
    Ok(match spec {
        CapstanClusterSpec { pods: Some(it), .. } => Arc::new(pods::Pods::new(it, &context)?),
        CapstanClusterSpec { cloudstack: Some(it), .. } => Arc::new(cloudstack::CloudStack::new(it, &context)?),
        CapstanClusterSpec { podman: Some(it), .. } => Arc::new(podman::Podman::new(it, &context)?),
        CapstanClusterSpec { outscale: Some(it), .. } => Arc::new(outscale::Outscale::new(it, &context)?),
        CapstanClusterSpec { hetzner: Some(it), .. } => Arc::new(hetzner::Hetzner::new(it, &context)?),
        _ => return Err(ErrorKind::InvalidSpec.with("the spec names no backend")),
    })
}
