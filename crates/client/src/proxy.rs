//! `HTTPS_PROXY` and `NO_PROXY`, for connections that no HTTP client makes. The rules are those of [`crate::http`].

use std::io;

use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use tokio::net::TcpStream;
use tower::ServiceExt;

/// Whether the environment has requests to this URL go through a proxy.
pub fn applies_to(url: &Uri) -> bool {
    Matcher::from_env().intercept(url).is_some()
}

/// A connection to `HOST:PORT` for TLS to run over.
pub async fn connect(authority: &str) -> io::Result<TcpStream> {
    let target: Uri = format!("https://{authority}").parse().map_err(io::Error::other)?;
    let Some(proxy) = Matcher::from_env().intercept(&target) else { return TcpStream::connect(authority).await };
    if proxy.uri().scheme_str() != Some("http") {
        return Err(io::Error::other("only an http:// proxy can carry this connection; list its host in NO_PROXY"));
    }
    let mut tunnel = Tunnel::new(proxy.uri().clone(), HttpConnector::new());
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    let stream = tunnel.oneshot(target).await.map_err(|error| io::Error::other(format!("the proxy: {error}")))?;
    Ok(stream.into_inner())
}
