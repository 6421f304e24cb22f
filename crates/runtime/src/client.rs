//! Kubernetes clients whose every request has a deadline and is counted.

use std::time::Duration;

use anyhow::Result;
use futures::{FutureExt, StreamExt, stream};
use http::{HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use kube::client::{Body, ClientBuilder, DynBody};
use kube::core::Status;
use kube::{Client, Config};
use tokio::time::Instant;
use tower::util::{BoxService, ServiceExt};
use tower::{BoxError, Service};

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
    // The library would repeat a create whose reply was lost. A new pass looks first.
    config.default_retry = false;
    // The API server takes the field manager's name from the agent.
    let agent = HeaderValue::from_str(&format!("{agent}/{}", crate::VERSION))?;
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
        let is_watch = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
        let sent = self.transport.call(request);
        let answer = async move {
            let response = sent.await?;
            match response.status().as_u16() {
                400.. => with_status_code(response).await,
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

/// kube takes an error's code from its body, and reads any JSON object that is not a Status as one with no code.
async fn with_status_code(response: Response<Box<DynBody>>) -> Result<Response<Box<DynBody>>, BoxError> {
    let (head, body) = response.into_parts();
    let mut body = BodyExt::collect(body).await?.to_bytes();
    if serde_json::from_slice::<Status>(&body).is_ok_and(|status| status.code == 0) {
        let status = Status::failure(&String::from_utf8_lossy(&body), "").with_code(head.status.as_u16());
        body = serde_json::to_vec(&status)?.into();
    }
    Ok(Response::from_parts(head, Box::new(Full::new(body).map_err(BoxError::from))))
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
    async fn an_error_that_is_not_a_status_keeps_its_http_code() {
        let text = r#"{"ErrStatus": {"code": 404}}"#;
        let body: Box<DynBody> = Box::new(Full::from(text).map_err(BoxError::from));
        let response = with_status_code(Response::builder().status(404).body(body).unwrap()).await.unwrap();
        let status: Status = serde_json::from_slice(&response.collect().await.unwrap().to_bytes()).unwrap();
        assert_eq!((status.code, status.message.as_str()), (404, text));
    }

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
