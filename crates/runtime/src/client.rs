//! Kubernetes clients whose every request is bounded and counted.

use std::sync::Arc;

use anyhow::Result;
use capstan_client::Confidential;
use capstan_client::kubernetes::{Transport, bearer_token, client_builder};
use futures::FutureExt;
use futures::future::BoxFuture;
use http::{HeaderValue, Request, StatusCode, header};
use kube::client::Body;
use kube::{Client, Config};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout, timeout_at};
use tower::{BoxError, Service, ServiceExt};

use crate::limits::{Breach, Limits};
use crate::metrics::Metrics;
use crate::replies::{self, Reply};

pub fn build(mut config: Config, agent: &str, limits: Limits, metrics: Metrics) -> Result<Client> {
    // The API server takes the field manager's name from the agent.
    let agent = HeaderValue::from_str(&format!("{agent}/{}", capstan_client::VERSION))?;
    config.headers.push((header::USER_AGENT, agent));
    let token = bearer_token(&config);
    let is_proxied = config.proxy_url.is_some();
    let layer = tower::layer::layer_fn(|transport: Transport| {
        let transport = if is_proxied { transport.map_err(name_the_proxy).boxed() } else { transport };
        Observed { transport, limits, token: token.clone(), metrics: metrics.clone(), large_turn: Arc::default() }
            .boxed()
    });
    Ok(client_builder(config)?.with_layer(&layer).build())
}

/// A proxy that is down would otherwise read as a cluster that is. Its URL is left out, since that may hold a password.
fn name_the_proxy(error: BoxError) -> BoxError {
    format!("through the proxy: {}", anyhow::Error::from_boxed(error).root_cause()).into()
}

struct Observed {
    transport: Transport,
    limits: Limits,
    token: Option<String>,
    metrics: Metrics,
    large_turn: Arc<Mutex<()>>,
}

impl Service<Request<Body>> for Observed {
    type Response = Reply;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Reply, BoxError>>;

    fn poll_ready(&mut self, context: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), BoxError>> {
        self.transport.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let limits = self.limits;
        let metrics = self.metrics.clone();
        let large_turn = self.large_turn.clone();
        let method = request.method().clone();
        let resource = resource_of(request.uri().path()).to_owned();
        let is_watch = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
        let confidential = Confidential::of(&method, &resource, self.token.as_deref());
        let sent = self.transport.call(request);
        let answer = answer(sent, is_watch, limits, confidential, large_turn);
        let count = move |outcome: &Result<Reply, BoxError>| {
            let status = outcome.as_ref().map(Reply::status);
            let code = status.as_ref().map_or("none", |status| status.as_str());
            metrics.requested(limits.target, method.as_str(), resource, code);
        };
        answer.inspect(count).boxed()
    }
}

async fn answer(
    sent: BoxFuture<'static, Result<Reply, BoxError>>,
    is_watch: bool,
    limits: Limits,
    confidential: Confidential,
    large_turn: Arc<Mutex<()>>,
) -> Result<Reply, BoxError> {
    let deadline = Instant::now() + 2 * limits.patience;
    let reply = timeout(limits.patience, sent).await.map_err(|_| Breach::Silence(limits.patience))??;
    let read = match reply.status() {
        status if status.as_u16() >= 400 => timeout_at(deadline, replies::refusal(reply, limits, &confidential)).await,
        _ if is_watch => return Ok(replies::watch(reply, limits)),
        StatusCode::SWITCHING_PROTOCOLS => return Ok(reply),
        _ => timeout_at(deadline, replies::whole(reply, limits, &large_turn)).await,
    };
    read.map_err(|_| Breach::Time(2 * limits.patience))?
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
