//! Kubernetes clients whose every request has a deadline and is counted.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures::{FutureExt, StreamExt, stream};
use http::{HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use kube::client::{Body, ClientBuilder, DynBody};
use kube::{Client, Config};
use secrecy::ExposeSecret;
use tokio::time::Instant;
use tower::util::{BoxService, ServiceExt};
use tower::{BoxError, Service};

use crate::Confidential;
use crate::metrics::Metrics;
use crate::watch_lines::WatchLines;

const SHORTEST_WATCH: Duration = Duration::from_secs(2);

type Transport = BoxService<Request<Body>, Response<Box<DynBody>>, BoxError>;

/// `deadline` bounds the wait for a response to begin. `target` labels the metrics.
pub fn build(
    mut config: Config,
    agent: &str,
    target: &'static str,
    deadline: Duration,
    metrics: Metrics,
) -> Result<Client> {
    // The API server takes the field manager's name from the agent.
    let agent = HeaderValue::from_str(&format!("{agent}/{}", crate::VERSION))?;
    config.headers.push((header::USER_AGENT, agent));
    let token = bearer_token(&config);
    let layer = tower::layer::layer_fn(|transport: Transport| {
        Observed { transport, target, deadline, token: token.clone(), metrics: metrics.clone() }.boxed()
    });
    Ok(client_builder(config)?.with_layer(&layer).build())
}

/// Its errors are our own words, since the library's quote keys and proxies' passwords.
pub fn client_builder(mut config: Config) -> Result<ClientBuilder<Transport>> {
    // The library would repeat a create whose reply was lost. A new pass looks first.
    config.default_retry = false;
    if let Some(token) = bearer_token(&config) {
        // The library would panic.
        ensure!(HeaderValue::from_str(&token).is_ok(), "its token holds characters that HTTP forbids");
        config.auth_info.token = Some(token.into());
    }
    let has_proxy = config.proxy_url.is_some();
    ClientBuilder::try_from(config).map_err(|error| match error {
        kube::Error::RustlsTls(_) => anyhow!("its client certificate, key or certificate authority is not valid PEM"),
        _ if has_proxy => anyhow!("a proxy is set, by proxy-url or HTTPS_PROXY, and cannot be used"),
        _ => anyhow!("its credentials cannot be used"),
    })
}

/// Without the line break that it has if it was read from a file.
pub fn bearer_token(config: &Config) -> Option<String> {
    config.auth_info.token.as_ref().map(|token| token.expose_secret().trim().to_owned())
}

struct Observed {
    transport: Transport,
    target: &'static str,
    deadline: Duration,
    token: Option<String>,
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
        let is_watch = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
        let confidential = Confidential::of(&method, &resource, self.token.as_deref());
        let sent = self.transport.call(request);
        let answer = async move {
            let response = sent.await?;
            match response.status().as_u16() {
                400.. => as_status(response, &confidential).await,
                _ if is_watch => Ok(response.map(|body| lasting(one_event_a_line(body)))),
                _ => Ok(response),
            }
        };
        tokio::time::timeout(deadline, answer)
            .map(move |answer| {
                let response = answer.unwrap_or_else(|_| Err(format!("no answer in {} s", deadline.as_secs()).into()));
                let status = response.as_ref().map(Response::status);
                metrics.requested(target, method.as_str(), resource, status.as_ref().map_or("none", |s| s.as_str()));
                response
            })
            .boxed()
    }
}

async fn as_status(
    response: Response<Box<DynBody>>,
    confidential: &Confidential,
) -> Result<Response<Box<DynBody>>, BoxError> {
    let (head, body) = response.into_parts();
    let status = confidential.status(head.status, &BodyExt::collect(body).await?.to_bytes());
    Ok(Response::from_parts(head, Box::new(Full::from(serde_json::to_vec(&status)?).map_err(BoxError::from))))
}

fn one_event_a_line(body: Box<DynBody>) -> Box<DynBody> {
    let mut lines = WatchLines::default();
    Box::new(body.map_frame(move |frame| frame.map_data(|chunk| lines.reflow(&chunk))))
}

/// kube renews a watch as soon as it ends, so a server or proxy that ends each at once would be asked without a pause.
fn lasting(body: Box<DynBody>) -> Box<DynBody> {
    let earliest_end = Instant::now() + SHORTEST_WATCH;
    let frames = BodyStream::new(body).map(Some).chain(stream::iter([None])).filter_map(move |frame| async move {
        if !matches!(frame, Some(Ok(_))) {
            tokio::time::sleep_until(earliest_end).await;
        }
        frame
    });
    Box::new(StreamBody::new(Box::pin(frames)))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_watch_gives_its_events_at_once_and_does_not_end_at_once() {
        for end in [None, Some(Err(BoxError::from("cut")))] {
            let frames = BodyStream::new(Full::from("event").map_err(BoxError::from)).chain(stream::iter(end));
            let (began, mut body) = (Instant::now(), lasting(Box::new(StreamBody::new(frames))));
            assert!(matches!(body.frame().now_or_never(), Some(Some(Ok(_)))));
            assert!(!matches!(body.frame().await, Some(Ok(_))));
            assert!(began.elapsed() >= SHORTEST_WATCH);
        }
    }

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
