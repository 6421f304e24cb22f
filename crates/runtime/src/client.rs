//! Kubernetes clients whose every request has a deadline and is counted.

use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use http::{HeaderValue, Request, Response, header};
use kube::client::{Body, ClientBuilder, DynBody};
use kube::core::Status;
use kube::{Client, Config};
use tower::util::{BoxService, ServiceExt};
use tower::{BoxError, Service};

use crate::metrics::Metrics;

type Transport = BoxService<Request<Body>, Response<Box<DynBody>>, BoxError>;

/// `deadline` bounds the wait for a response to begin. `target` labels the metrics.
pub fn build(
    mut config: Config,
    agent: &str,
    target: &'static str,
    deadline: Duration,
    metrics: Metrics,
) -> Result<Client> {
    // The library would repeat a create whose reply was lost. A new pass looks first.
    config.default_retry = false;
    // The API server takes the field manager's name from the agent.
    let agent = HeaderValue::from_str(&format!("{agent}/{}", env!("CARGO_PKG_VERSION")))?;
    config.headers.push((header::USER_AGENT, agent));
    let layer = tower::layer::layer_fn(|transport: Transport| {
        Observed { transport, target, deadline, metrics: metrics.clone() }.boxed()
    });
    Ok(ClientBuilder::try_from(config)?.with_layer(&layer).build())
}

struct Observed {
    transport: Transport,
    target: &'static str,
    deadline: Duration,
    metrics: Metrics,
}

impl Service<Request<Body>> for Observed {
    type Response = Response<Box<DynBody>>;
    type Error = BoxError;
    type Future = futures::future::BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, context: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), BoxError>> {
        self.transport.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (target, deadline, metrics) = (self.target, self.deadline, self.metrics.clone());
        let (method, resource) = (request.method().clone(), resource_of(request.uri().path()).to_owned());
        tokio::time::timeout(deadline, self.transport.call(request))
            .map(move |answer| {
                let response = answer.unwrap_or_else(|_| Err(format!("no answer in {} s", deadline.as_secs()).into()));
                let status = response.as_ref().map(Response::status);
                metrics.requested(target, method.as_str(), resource, status.as_ref().map_or("none", |s| s.as_str()));
                response
            })
            .boxed()
    }
}

fn resource_of(path: &str) -> &str {
    match path.split('/').collect::<Vec<_>>()[..] {
        ["", "api", _, "namespaces", _, resource, ..]
        | ["", "apis", _, _, "namespaces", _, resource, ..]
        | ["", "api", _, resource, ..]
        | ["", "apis", _, _, resource, ..] => resource,
        _ => "other",
    }
}

/// The API server's answer, if that is what the error is.
pub fn status_of(error: &anyhow::Error) -> Option<&Status> {
    error.chain().find_map(|cause| match cause.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(&**status),
        _ => None,
    })
}

pub fn is_not_found(error: &anyhow::Error) -> bool {
    status_of(error).is_some_and(|status| status.code == 404)
}

/// The object changed since it was read, or exists already.
pub fn is_conflict(error: &anyhow::Error) -> bool {
    status_of(error).is_some_and(|status| status.code == 409)
}

#[cfg(test)]
mod tests {
    use super::resource_of;

    #[test]
    fn the_metric_label_is_never_an_objects_name() {
        assert_eq!(resource_of("/api/v1/namespaces/team/secrets/prod-ca"), "secrets");
        assert_eq!(resource_of("/api/v1/namespaces/team"), "namespaces");
        assert_eq!(resource_of("/api/v1/nodes/worker-1/status"), "nodes");
        assert_eq!(resource_of("/apis/cluster.x-k8s.io/v1beta2/namespaces/team/machines/a/status"), "machines");
        assert_eq!(resource_of("/apis/cluster.x-k8s.io/v1beta2/clusters"), "clusters");
        assert_eq!(resource_of("/readyz"), "other");
    }
}
