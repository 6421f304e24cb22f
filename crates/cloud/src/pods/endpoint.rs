//! The endpoint: a Service whose targets are the cluster's control-plane pods.

use std::collections::BTreeSet;

use capstan_api::capi::ApiEndpoint;
use capstan_api::infrastructure::Protocol;
use capstan_api::meta::Meta;
use k8s_openapi::api::core::v1::{Pod, Service};

use super::Pods;
use super::host::{PODS, SERVICES};
use super::names::label;
use super::targets::{HostService, ingress, is_target};
use crate::membership::{self, Candidate, Membership};
use crate::{ClusterRequest, ClusterResources, Error, ErrorKind, Ingress, Result, ServicePort, resource};

const PORT: u16 = 6443;

impl Pods {
    /// The rehearsal finds a missing namespace and missing rights, so it serves a user's own endpoint too.
    pub(super) async fn check_endpoint(&self, request: &ClusterRequest<'_>) -> Result<()> {
        match self.own::<Service>(SERVICES, &self.names.endpoint()).await? {
            Some(_) => Ok(()),
            None => self.host.rehearse(SERVICES, &self.endpoint_service(&ports(request)).manifest()).await,
        }
    }

    pub(super) async fn ensure_endpoint(&self, request: &ClusterRequest<'_>) -> Result<ClusterResources> {
        let name = self.names.endpoint();
        let live = self.own::<Service>(SERVICES, &name).await?;
        if request.published.is_some() && live.as_ref().is_none_or(Meta::is_deleting) {
            return Err(self.endpoint_is_gone());
        }
        let service = self.apply(&self.endpoint_service(&ports(request)), live).await?;
        let at = |point| {
            let host = match point {
                Ingress::Address(address) | Ingress::ProxiedAddress(address) => address.to_string(),
                Ingress::Hostname(name) => name,
            };
            ApiEndpoint { host, port: PORT.into() }
        };
        let (offered, id) = (Vec::from_iter(ingress(&service).into_iter().map(at)), format!("{}/{name}", service.ns()));
        let waiting =
            || ErrorKind::Pending.with(format!("Waiting for the host cluster to give Service {id} an address"));
        let first = offered.first().ok_or_else(waiting)?;
        let endpoint = request.published.unwrap_or(first);
        if !offered.contains(endpoint) {
            return Err(
                ErrorKind::Gone.with(format!("the cluster's endpoint is {endpoint}, but Service {id} is at {first}"))
            );
        }
        Ok(ClusterResources { endpoint: Some(endpoint.clone()), resources: vec![resource("service", id)] })
    }

    /// A Service cannot close connections, so those to a pod that leaves last until its API server stops.
    pub(super) async fn sync_members(&self, leaving: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        let selector = format!("{},{}", self.names.selector(), label::CONTROL_PLANE);
        let pods = self.host.list::<Pod>(PODS, &selector).await?;
        let service = self.names.endpoint();
        let candidates = pods.iter().map(|pod| Candidate {
            id: pod.name(),
            machine: pod.annotation(label::MACHINE).unwrap_or_default().to_owned(),
            is_member: is_target(pod, &service),
            can_join: true,
            is_ready: is_target(pod, &service) && is_ready(pod),
        });
        let Membership { members, lingering } = membership::plan(candidates.collect(), leaving);
        self.set_targets(&service, &pods, &members).await?;
        Ok(lingering)
    }

    fn endpoint_service<'a>(&'a self, ports: &'a [ServicePort]) -> HostService<'a> {
        let settings = self.settings.load_balancer.as_ref();
        HostService {
            name: self.names.endpoint(),
            labels: self.names.labels(&[]),
            annotations: settings.and_then(|settings| settings.annotations.as_ref()),
            type_: self.settings.endpoint_type(),
            ports,
            source_ranges: self.settings.allowed_api_ranges.clone().unwrap_or_default(),
            client_affinity: false,
        }
    }

    fn endpoint_is_gone(&self) -> Error {
        let name = self.names.endpoint();
        ErrorKind::Gone
            .with(format!("the endpoint's Service {name} was removed from the host cluster, and is not made again"))
    }
}

fn ports(request: &ClusterRequest<'_>) -> [ServicePort; 1] {
    [ServicePort { protocol: Protocol::Tcp, port: PORT, node_port: request.api_server_port }]
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    !pod.is_deleting() && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
