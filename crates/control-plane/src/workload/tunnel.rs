//! TLS connections to static pods, through the workload cluster's API server.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use capstan_pki::KeyPair;
use k8s_openapi::api::core::v1::Pod;
use kube::api::Portforwarder;
use kube::{Api, Client};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::DuplexStream;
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

/// Where to connect, and the name that kubeadm puts in the certificate there.
pub struct Target<'a> {
    pub pod: &'a str,
    pub port: u16,
    pub server_name: &'static str,
}

pub async fn open(
    client: &Client,
    target: Target<'_>,
    tls: Arc<ClientConfig>,
) -> Result<(TlsStream<DuplexStream>, Forward)> {
    let Target { pod, port, server_name } = target;
    let pods = Api::<Pod>::namespaced(client.clone(), SYSTEM_NAMESPACE);
    let mut forwarder = pods.portforward(pod, &[port]).await.with_context(|| format!("cannot forward to {pod}"))?;
    let stream = forwarder.take_stream(port);
    let refusal = forwarder.take_error(port);
    let forward = Forward(Some(forwarder));
    let (stream, refusal) = stream.zip(refusal).context("the port-forward has no stream")?;
    let handshake = TlsConnector::from(tls).connect(ServerName::try_from(server_name)?, stream);
    tokio::select! {
        stream = handshake => Ok((stream.with_context(|| format!("cannot connect to {pod}"))?, forward)),
        Some(refusal) = refusal => anyhow::bail!("cannot connect to {pod}: {refusal}"),
    }
}

pub fn tls_config(ca: &str, identity: Option<&KeyPair>) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(ca.as_bytes()) {
        roots.add(certificate?)?;
    }
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
    let Some(identity) = identity else { return Ok(builder.with_no_client_auth()) };
    let chain = CertificateDer::pem_slice_iter(identity.cert.as_bytes()).collect::<Result<_, _>>()?;
    Ok(builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?)?)
}
