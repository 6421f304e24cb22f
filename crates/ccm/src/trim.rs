//! What the caches keep of a cluster's objects: only what a controller reads.

use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec};
use k8s_openapi::api::core::v1::{Node, NodeStatus, Service};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::certificate;
use crate::matching::PROVIDED_NODE_IP;
use crate::service::plan::{SERVICE_NAME, is_ours};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub fn node(node: &mut Node) {
    node.metadata.annotations.iter_mut().for_each(|annotations| annotations.retain(|key, _| key == PROVIDED_NODE_IP));
    if let Some(NodeStatus { addresses, conditions, .. }) = node.status.take() {
        node.status = Some(NodeStatus { addresses, conditions, ..NodeStatus::default() });
    }
}

pub fn service(service: &mut Service) {
    if is_ours(service) {
        service.metadata.annotations.iter_mut().for_each(|annotations| drop(annotations.remove(LAST_APPLIED)));
    } else {
        *service = Service { metadata: identity(&service.metadata), ..Service::default() };
    }
}

pub fn endpoints(slice: &mut EndpointSlice) {
    let mut labels = slice.metadata.labels.take();
    labels.iter_mut().for_each(|labels| labels.retain(|key, _| key == SERVICE_NAME));
    slice.metadata = ObjectMeta { labels, ..identity(&slice.metadata) };
    slice.ports = None;
    for endpoint in &mut slice.endpoints {
        let Endpoint { conditions, node_name, .. } = std::mem::take(endpoint);
        *endpoint = Endpoint { conditions, node_name, ..Endpoint::default() };
    }
}

pub fn request(request: &mut CertificateSigningRequest) {
    request.metadata = identity(&request.metadata);
    if !certificate::is_pending(request) {
        request.spec = CertificateSigningRequestSpec::default();
        request.status.iter_mut().for_each(|status| status.certificate = None);
    }
}

fn identity(metadata: &ObjectMeta) -> ObjectMeta {
    ObjectMeta {
        namespace: metadata.namespace.clone(),
        name: metadata.name.clone(),
        uid: metadata.uid.clone(),
        resource_version: metadata.resource_version.clone(),
        deletion_timestamp: metadata.deletion_timestamp.clone(),
        ..ObjectMeta::default()
    }
}
