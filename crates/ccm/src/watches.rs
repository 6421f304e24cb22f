//! What is watched in the cluster, and which changes need a pass. A kind is watched only once a controller asks.

use std::sync::{Arc, OnceLock};

use capstan_api::meta::Meta;
use capstan_runtime::{Cache, CacheOptions, Connection, Object, Trouble, TroubleKind};
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use k8s_openapi::api::core::v1::{Node, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::runtime::watcher;

use crate::matching::{addresses, condition, is_ready};
use crate::route::NETWORK_UNAVAILABLE;
use crate::service::plan::{self, SERVICE_NAME};
use crate::{Lane, certificate, trim};

type Wake = Arc<dyn Fn(Lane) + Send + Sync>;

pub struct Watches {
    pub connection: Connection,
    pub nodes: Cache<Node>,
    services: OnceLock<Cache<Service>>,
    endpoints: OnceLock<Cache<EndpointSlice>>,
    certificate_requests: OnceLock<Cache<CertificateSigningRequest>>,
    wake: Wake,
}

impl Watches {
    pub fn start(connection: Connection, wake: Wake) -> Self {
        let nodes = connection.cache(CacheOptions::default().trimmed(trim::node));
        follow(&nodes, &wake, Lane::Nodes, |old, new| old.map(identity) != new.map(identity));
        follow(&nodes, &wake, Lane::Services, |old, new| old.map(plan::as_target) != new.map(plan::as_target));
        // A Service may select its Nodes by label.
        follow(&nodes, &wake, Lane::Services, |old, new| old.map(labels) != new.map(labels));
        let (services, endpoints, certificate_requests) = Default::default();
        Self { connection, nodes, services, endpoints, certificate_requests, wake }
    }

    pub fn refusal(&self) -> Option<Trouble> {
        let healths = [
            ("Nodes", Some(self.nodes.health())),
            ("Services", self.services.get().map(Cache::health)),
            ("EndpointSlices", self.endpoints.get().map(Cache::health)),
            ("CertificateSigningRequests", self.certificate_requests.get().map(Cache::health)),
        ];
        healths.into_iter().find_map(|(kinds, health)| {
            let Trouble { kind, cause } = health?.err()?;
            let is_refusal = matches!(kind, TroubleKind::PastLimit | TroubleKind::UnreadableObject);
            is_refusal.then(|| Trouble { kind, cause: format!("{kinds}: {cause}") })
        })
    }

    pub fn services(&self) -> &Cache<Service> {
        self.services.get_or_init(|| {
            let services = self.connection.cache(CacheOptions::default().trimmed(trim::service));
            follow(&services, &self.wake, Lane::Services, |old, new| old.into_iter().chain(new).any(plan::is_ours));
            services
        })
    }

    pub fn endpoints(&self) -> &Cache<EndpointSlice> {
        self.endpoints.get_or_init(|| {
            let options = CacheOptions::labelled(SERVICE_NAME).trimmed(trim::endpoints);
            let (endpoints, services) = (self.connection.cache(options), self.services().clone());
            follow(&endpoints, &self.wake, Lane::Services, move |old, new| {
                let service = new.or(old).and_then(|slice| services.get(slice.ns(), slice.label(SERVICE_NAME)?));
                service.is_some_and(|service| plan::is_ours(&service) && plan::health_check_port(&service).is_some())
            });
            endpoints
        })
    }

    pub fn certificate_requests(&self) -> &Cache<CertificateSigningRequest> {
        self.certificate_requests.get_or_init(|| {
            let watch = watcher::Config::default().fields(&format!("spec.signerName={}", certificate::SIGNER));
            let requests =
                self.connection.cache(CacheOptions { watch, ..CacheOptions::default() }.trimmed(trim::request));
            follow(&requests, &self.wake, Lane::Nodes, |_, new| new.is_some_and(certificate::is_pending));
            requests
        })
    }
}

fn follow<K: Object>(
    cache: &Cache<K>,
    wake: &Wake,
    lane: Lane,
    matters: impl Fn(Option<&K>, Option<&K>) -> bool + Send + Sync + 'static,
) {
    let (on_change, on_health_change) = (wake.clone(), wake.clone());
    cache.on_change(move |old, new| {
        if matters(old, new) {
            on_change(lane);
        }
    });
    cache.on_health_change(move || on_health_change(lane));
}

fn labels(node: &Node) -> &impl PartialEq {
    &node.metadata.labels
}

/// All that the controllers read of a Node. Heartbeats change none of it.
fn identity(node: &Node) -> impl PartialEq {
    let metadata = (&node.metadata.uid, &node.metadata.labels, &node.metadata.annotations);
    (metadata, &node.spec, addresses(node), is_ready(node), condition(node, NETWORK_UNAVAILABLE))
}
