//! The HTTP server before an account's API. It logs each call and applies the faults.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::{Result, bail};
use async_trait::async_trait;
pub use axum::body::Body;
use axum::response::IntoResponse;
use bytes::Bytes;
use capstan_pki::{Authority, KeyAlgorithm, KeyPair};
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper_util::rt::TokioIo;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::{AbortHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use crate::Site;
use crate::calls::{Calls, Fault, Kind, Refusal};

/// A whole request. `hyper::upgrade::on` works on it.
pub type Request = http::Request<Bytes>;
pub type Reply = http::Response<Body>;

/// A cloud's wire format, for one account.
#[async_trait]
pub trait Api: Send + Sync {
    /// The [name](crate::calls::Call::name) and kind of a call, however malformed it is.
    fn classify(&self, request: &Request) -> (String, Kind);

    /// An error in the cloud's own format.
    fn refuse(&self, request: &Request, refusal: Refusal) -> Reply;

    /// Checks the credentials and the rate limit, and carries the call out. It runs to its end even if the client goes.
    async fn handle(&self, request: Request) -> Reply;
}

pub fn json(status: u16, body: &Value) -> Reply {
    (StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), axum::Json(body)).into_response()
}

/// The decoded pairs of a query or a form, in order.
pub fn form(encoded: &str) -> Vec<(String, String)> {
    let decode = |text: &str| percent_encoding::percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into();
    let pairs = encoded.split('&').filter(|pair| !pair.is_empty());
    pairs
        .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
        .map(|(key, value)| (decode(key), decode(value)))
        .collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Security {
    Plain,
    /// TLS under a CA made for this server.
    PrivateCa,
    /// The same, and the client must show a certificate from that CA.
    MutualTls,
}

/// How to reach a server.
#[derive(Clone, Default)]
pub struct Endpoint {
    /// Scheme, address and port, with no slash at the end.
    pub url: String,
    /// The CA's certificate as PEM, unless the server is plain.
    pub authority: Option<String>,
    /// With mutual TLS, a certificate that the server accepts.
    pub client: Option<KeyPair>,
}

/// Serves until the handle is aborted.
pub(crate) fn start(
    site: &Site,
    api: Arc<dyn Api>,
    calls: Arc<Calls>,
    security: Security,
) -> Result<(Endpoint, AbortHandle)> {
    let address = site.address();
    let listener = site.block_on(async move { Ok(TcpListener::bind((address, 0)).await?) })?;
    let scheme = if security == Security::Plain { "http" } else { "https" };
    let mut endpoint = Endpoint { url: format!("{scheme}://{}", listener.local_addr()?), ..Endpoint::default() };
    let mut tls = None;
    if security != Security::Plain {
        let (algorithm, now, year) = (KeyAlgorithm::EcdsaP256, Timestamp::now(), SignedDuration::from_hours(24 * 365));
        let ca = capstan_pki::generate_ca("simulator", algorithm, 366, now)?;
        let authority = Authority::load(&ca, now)?;
        let server = authority.issue_server("api", &[&address.to_string()], algorithm, year, now)?;
        if security == Security::MutualTls {
            endpoint.client = Some(authority.issue_client("capstan", &[], algorithm, year, now)?);
        }
        tls = Some(capstan_lab::proxy::acceptor(endpoint.client.as_ref().map(|_| ca.cert.as_str()), &server)?);
        endpoint.authority = Some(ca.cert);
    }
    Ok((endpoint, site.tasks().spawn(accept(listener, tls, Server { api, calls })).abort_handle()))
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, server: Server) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let (tls, server) = (tls.clone(), server.clone());
        connections.spawn(async move {
            stream.set_nodelay(true)?;
            match tls {
                Some(tls) => server.converse(tls.accept(stream).await?).await,
                None => server.converse(stream).await,
            }
        });
    }
}

#[derive(Clone)]
struct Server {
    api: Arc<dyn Api>,
    calls: Arc<Calls>,
}

impl Server {
    async fn converse(self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<()> {
        let service = hyper::service::service_fn(move |request| {
            let answer = tokio::spawn(self.clone().answer(request));
            async move { answer.await? }
        });
        let connection = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service);
        Ok(connection.with_upgrades().await?)
    }

    /// An error closes the connection.
    async fn answer(self, request: http::Request<Incoming>) -> Result<Reply> {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect().await?.to_bytes());
        let (name, kind) = self.api.classify(&request);
        let mut record = request.clone();
        record.extensions_mut().clear();
        let mut ticket = self.calls.begin(name, kind, record);

        let reply = match ticket.fault {
            Some(Fault::Refuse(refusal)) => self.api.refuse(&request, refusal),
            Some(Fault::Hang) => {
                ticket.until_cleared().await;
                bail!("the call hung");
            }
            _ => self.api.handle(request).await,
        };
        let (mut head, mut body) = reply.into_parts();
        let mut content = Bytes::new();
        if body.size_hint().exact().is_some() {
            content = body.collect().await?.to_bytes();
            if let Some(Fault::Garble { seed }) = ticket.fault {
                content = garbled(content, seed.wrapping_add(ticket.index as u64));
                head.headers.remove(http::header::CONTENT_LENGTH);
            }
            body = content.clone().into();
        }
        self.calls.finish(&ticket, head.status.as_u16(), content);
        match ticket.fault {
            Some(Fault::LoseReply) => bail!("the reply was lost"),
            Some(Fault::HoldReply) => ticket.until_cleared().await,
            _ => {}
        }
        Ok(Reply::from_parts(head, body))
    }
}

fn garbled(content: Bytes, seed: u64) -> Bytes {
    match serde_json::from_slice(&content) {
        Ok(reply) if seed.is_multiple_of(3) => capstan_fuzz::damaged_json(reply, seed).to_string().into(),
        _ => content,
    }
}
