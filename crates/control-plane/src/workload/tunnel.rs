//! TLS connections to a workload cluster's static pods.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use capstan_api::capi::{ApiEndpoint, Cluster};
use capstan_api::meta::Meta;
use k8s_openapi::api::core::v1::Pod;
use kube::api::Portforwarder;
use kube::{Api, Client};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::SYSTEM_NAMESPACE;

/// Keeps a port-forward open.
pub struct Forward(Option<Portforwarder>);

impl Drop for Forward {
    /// A forward closes itself once its stream is dropped, but would wait for ever for a peer that has died.
    fn drop(&mut self) {
        if let Some(forwarder) = self.0.take() {
            tokio::spawn(async move {
                tokio::time::sleep(Duration::from_secs(2)).await;
                forwarder.abort();
            });
        }
    }
}

/// On a Cluster whose endpoint answers for its static pods, as upstream's in-memory backend does.
const DIAL_ENDPOINT: &str = "capstan.cluster.x-k8s.io/dial-endpoint";

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub struct Target<'a> {
    pub pod: &'a str,
    pub port: u16,
    /// The name that kubeadm puts in the pod's certificate.
    pub server_name: &'a str,
    /// The name by which an endpoint that answers for several pods picks this one.
    pub name_at_endpoint: &'a str,
}

/// How a cluster's static pods are reached.
#[derive(Clone)]
pub enum Route {
    PortForward(Client),
    Endpoint(ApiEndpoint),
}

impl Route {
    pub fn to(cluster: &Cluster, client: &Client) -> Self {
        match cluster.endpoint().filter(|_| cluster.annotation(DIAL_ENDPOINT) == Some("true")) {
            Some(endpoint) => Self::Endpoint(endpoint.clone()),
            None => Self::PortForward(client.clone()),
        }
    }

    pub async fn open(
        &self,
        target: Target<'_>,
        tls: Arc<ClientConfig>,
    ) -> Result<(TlsStream<Box<dyn Stream>>, Forward)> {
        let pod = target.pod;
        let handshake = |name: &str, stream: Box<dyn Stream>| {
            let name = ServerName::try_from(name.to_owned());
            async move {
                let secured = TlsConnector::from(tls).connect(name?, stream).await;
                secured.with_context(|| format!("cannot connect to {pod}"))
            }
        };
        let client = match self {
            Self::PortForward(client) => client,
            Self::Endpoint(endpoint) => {
                let stream = capstan_client::proxy::connect(&endpoint.to_string()).await;
                let stream = stream.with_context(|| format!("cannot connect to {endpoint}"))?;
                return Ok((handshake(target.name_at_endpoint, Box::new(stream)).await?, Forward(None)));
            }
        };
        let pods = Api::<Pod>::namespaced(client.clone(), SYSTEM_NAMESPACE);
        let ports = [target.port];
        let mut forwarder = pods.portforward(pod, &ports).await.with_context(|| format!("cannot forward to {pod}"))?;
        let stream = forwarder.take_stream(target.port);
        let refusal = forwarder.take_error(target.port);
        let forward = Forward(Some(forwarder));
        let (stream, refusal) = stream.zip(refusal).context("the port-forward has no stream")?;
        tokio::select! {
            stream = handshake(target.server_name, Box::new(stream)) => Ok((stream?, forward)),
            Some(refusal) = refusal => anyhow::bail!("cannot connect to {pod}: {refusal}"),
        }
    }
}
