//! Mutual TLS before Podman's socket, which has none of its own before version 5.7.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use capstan_pki::{Authority, KeyAlgorithm, KeyPair};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, UnixStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, crypto};

use crate::cmd;
use crate::command::Run;
use crate::netns::Namespace;

/// An address of the namespace itself, which processes and containers both reach.
pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 86, 0, 1);

/// The first line of a request to Podman.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub method: String,
    /// With the query.
    pub path: String,
}

impl Request {
    pub fn is_write(&self) -> bool {
        !matches!(self.method.as_str(), "GET" | "HEAD")
    }

    /// A client sends a request only once the last is answered, so a request always starts a chunk.
    fn starting(chunk: &[u8]) -> Option<Self> {
        let line = std::str::from_utf8(chunk.split(|byte| *byte == b'\r').next()?).ok()?;
        let (method, path) = line.strip_suffix(" HTTP/1.1")?.split_once(' ')?;
        Some(Self { method: method.into(), path: path.into() })
    }
}

/// What becomes of a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Forward,
    /// The connection closes and Podman never sees the request.
    DropRequest,
    /// Podman carries the request out, and the connection closes in place of the reply.
    DropReply,
}

type Hook = Arc<dyn Fn(&Request) -> Verdict + Send + Sync>;

/// A running proxy, which stops when this is dropped.
pub struct Proxy {
    address: SocketAddr,
    authority: String,
    client: KeyPair,
    runtime: Option<Runtime>,
}

impl Proxy {
    pub fn start(namespace: &Namespace, socket: &Path) -> Result<Self> {
        Self::with_hook(namespace, socket, |_| Verdict::Forward)
    }

    /// Starts a proxy that asks `hook` about every request.
    pub fn with_hook(
        namespace: &Namespace,
        socket: &Path,
        hook: impl Fn(&Request) -> Verdict + Send + Sync + 'static,
    ) -> Result<Self> {
        cmd!("ip", "-n", namespace.name(), "address", "replace", format!("{ADDRESS}/32"), "dev", "lo").run()?;
        let listener = namespace.within(|| Ok(std::net::TcpListener::bind((ADDRESS, 0))?))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;

        let (algorithm, now, year) = (KeyAlgorithm::EcdsaP256, Timestamp::now(), SignedDuration::from_hours(24 * 365));
        let ca = capstan_pki::generate_ca("podman", algorithm, 366, now)?;
        let authority = Authority::load(&ca, now)?;
        let server = authority.issue_server("podman", &[&ADDRESS.to_string()], algorithm, year, now)?;
        let client = authority.issue_client("capstan", &[], algorithm, year, now)?;

        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = {
            let _context = runtime.enter();
            TcpListener::from_std(listener)?
        };
        runtime.spawn(serve(listener, acceptor(Some(&ca.cert), &server)?, socket.into(), Arc::new(hook)));
        Ok(Self { address, authority: ca.cert, client, runtime: Some(runtime) })
    }

    /// The Secret that a CapstanCluster's `identityRef` names.
    pub fn credentials(&self, name: &str) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name},
            "stringData": {
                "url": format!("https://{}", self.address),
                "ca.crt": self.authority,
                "tls.crt": self.client.cert,
                "tls.key": self.client.key,
            },
        })
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        // A plain drop would panic in an async test.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// A server's side of TLS. With an `authority`, clients must show a certificate that it issued.
pub fn acceptor(authority: Option<&str>, server: &KeyPair) -> Result<TlsAcceptor> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let mut clients = WebPkiClientVerifier::no_client_auth();
    if let Some(authority) = authority {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority.as_bytes())?)?;
        clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
    }
    let chain = vec![CertificateDer::from_pem_slice(server.cert.as_bytes())?];
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(chain, PrivateKeyDer::from_pem_slice(server.key.as_bytes())?)?;
    Ok(Arc::new(config).into())
}

async fn serve(listener: TcpListener, tls: TlsAcceptor, socket: PathBuf, hook: Hook) {
    while let Ok((connection, _)) = listener.accept().await {
        let (tls, socket, hook) = (tls.clone(), socket.clone(), hook.clone());
        tokio::spawn(async move {
            connection.set_nodelay(true)?;
            let client = tls.accept(connection).await?;
            relay(client, UnixStream::connect(socket).await.context("Podman is not listening")?, &hook).await
        });
    }
}

/// Copies bytes and parses no HTTP, since an exec session takes over its connection.
async fn relay(client: impl AsyncRead + AsyncWrite, podman: impl AsyncRead + AsyncWrite, hook: &Hook) -> Result<()> {
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (mut from_podman, mut to_podman) = tokio::io::split(podman);
    let drop_reply = AtomicBool::new(false);
    let requests = async {
        let mut buffer = vec![0; 64 << 10];
        while let length @ 1.. = from_client.read(&mut buffer).await? {
            match Request::starting(&buffer[..length]).map_or(Verdict::Forward, |request| hook(&request)) {
                Verdict::Forward => {}
                Verdict::DropRequest => return Ok(()),
                Verdict::DropReply => drop_reply.store(true, Ordering::Relaxed),
            }
            to_podman.write_all(&buffer[..length]).await?;
        }
        to_podman.shutdown().await?;
        std::future::pending().await
    };
    let replies = async {
        let mut buffer = vec![0; 64 << 10];
        while let length @ 1.. = from_podman.read(&mut buffer).await? {
            if drop_reply.load(Ordering::Relaxed) {
                return Ok(());
            }
            to_client.write_all(&buffer[..length]).await?;
            to_client.flush().await?;
        }
        Ok(to_client.shutdown().await?)
    };
    tokio::select! {
        result = requests => result,
        result = replies => result,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REQUEST: &[u8] = b"POST /containers/create?name=a HTTP/1.1\r\nhost: podman\r\n\r\n{}";

    /// Whether Podman saw the request, and whether the client saw the reply.
    async fn exchange(verdict: Verdict) -> (bool, bool) {
        let ((mut client, near), (far, mut podman)) = (tokio::io::duplex(1024), tokio::io::duplex(1024));
        let hook: Hook = Arc::new(move |request| {
            assert_eq!((request.is_write(), request.path.as_str()), (true, "/containers/create?name=a"));
            verdict
        });
        let relay = tokio::spawn(async move { relay(near, far, &hook).await });
        client.write_all(REQUEST).await.unwrap();
        let seen = podman.read_exact(&mut [0; REQUEST.len()]).await.is_ok();
        let _ = podman.write_all(b"reply").await;
        drop(podman);
        let mut reply = Vec::new();
        client.read_to_end(&mut reply).await.unwrap();
        relay.await.unwrap().unwrap();
        (seen, reply == b"reply")
    }

    #[tokio::test]
    async fn the_hook_decides_how_far_a_request_gets() {
        assert_eq!(exchange(Verdict::Forward).await, (true, true));
        assert_eq!(exchange(Verdict::DropReply).await, (true, false));
        assert_eq!(exchange(Verdict::DropRequest).await, (false, false));
    }
}
