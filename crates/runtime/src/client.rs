//! Kubernetes clients whose every request is bounded and counted.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use futures::FutureExt;
use futures::future::BoxFuture;
use http::{HeaderValue, Request, StatusCode, header};
use kube::client::{Body, ClientBuilder};
use kube::{Client, Config};
use secrecy::ExposeSecret;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout, timeout_at};
use tower::util::{BoxService, ServiceExt};
use tower::{BoxError, Service};

use crate::Confidential;
use crate::limits::{Breach, Limits};
use crate::metrics::Metrics;
use crate::replies::{self, Reply};

type Transport = BoxService<Request<Body>, Reply, BoxError>;

pub fn build(mut config: Config, agent: &str, limits: Limits, metrics: Metrics) -> Result<Client> {
    // The API server takes the field manager's name from the agent.
    let agent = HeaderValue::from_str(&format!("{agent}/{}", crate::VERSION))?;
    config.headers.push((header::USER_AGENT, agent));
    let token = bearer_token(&config);
    let layer = tower::layer::layer_fn(|transport: Transport| {
        Observed { transport, limits, token: token.clone(), metrics: metrics.clone(), large_turn: Arc::default() }
            .boxed()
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
