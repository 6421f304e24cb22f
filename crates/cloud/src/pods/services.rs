//! Services' load balancers: each is a Service of the host's that leads to the machines' node ports.

use std::collections::BTreeSet;

use capstan_api::infrastructure::HostServiceType;
use capstan_api::meta::{Meta, is_label_value};

use super::Pods;
use super::host::SERVICES;
use super::names::label;
use super::targets::{HostService, ingress};
use crate::names::SERVICE_ANNOTATIONS;
use crate::{Balancer, BalancerRequest, ErrorKind, Result, ServiceRef};

impl Pods {
    pub(super) async fn ensure_balancer(&self, request: &BalancerRequest<'_>) -> Result<Balancer> {
        let service = request.service;
        let is_internal = service.flag(SERVICE_ANNOTATIONS, "internal")? == Some(true);
        let type_ = if is_internal { HostServiceType::ClusterIP } else { self.settings.service_type() };
        let is_unenforceable = type_ == HostServiceType::ClusterIP && !request.source_ranges.is_empty();
        if is_unenforceable || request.ports.is_empty() {
            self.delete_balancer(service).await?;
            let problem = match is_unenforceable {
                true => "source ranges cannot be enforced by a host Service of type ClusterIP, so there is none",
                false => "the Service has no port that can be served",
            };
            return Err(ErrorKind::Unsupported.with(problem));
        }
        let wanted = HostService {
            name: self.names.balancer(&service.uid),
            labels: self.names.labels(&[(label::SERVICE_UID, uid(service)?)]),
            annotations: self.settings.service_load_balancers.as_ref().and_then(|it| it.annotations.as_ref()),
            type_,
            ports: request.ports,
            source_ranges: request.source_ranges.iter().map(|range| range.trunc().to_string()).collect(),
            client_affinity: request.client_affinity,
        };
        let live = self.apply(&wanted, self.own(SERVICES, &wanted.name).await?).await?;
        let targets = request.targets.iter().map(|target| target.hostname.as_str()).collect();
        self.set_targets(&wanted.name, &self.pods().await?, &targets).await?;

        let ingress = ingress(&live);
        if ingress.is_empty() || live.is_deleting() {
            let waiting = format!("Waiting for the host cluster to give Service {} an address", wanted.name);
            return Err(ErrorKind::Pending.with(waiting));
        }
        let mut warnings = service.unhonoured(SERVICE_ANNOTATIONS, &["internal"]);
        warnings.extend(request.address.map(|_| "loadBalancerIP has no effect: the host cluster chooses".to_owned()));
        Ok(Balancer { ingress, warnings })
    }

    /// The Service goes last, since it is what shows that something is left.
    pub(super) async fn delete_balancer(&self, service: &ServiceRef) -> Result<()> {
        let selector = format!("{},{}={}", self.names.selector(), label::SERVICE_UID, uid(service)?);
        self.set_targets(&self.names.balancer(&service.uid), &self.pods().await?, &BTreeSet::new()).await?;
        self.remove(&[SERVICES], &selector).await
    }
}

fn uid(service: &ServiceRef) -> Result<&str> {
    let uid = Some(service.uid.as_str()).filter(|uid| !uid.is_empty() && is_label_value(uid));
    uid.ok_or_else(|| ErrorKind::InvalidSpec.with("the Service's UID is malformed"))
}
