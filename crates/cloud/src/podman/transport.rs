//! From a credentials Secret to a byte stream.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::Uri;
use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio_rustls::TlsConnector;

use crate::credentials::{bytes, invalid};
use crate::{Credentials, Result, tls};

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub enum Transport {
    Tls { authority: String, server: ServerName<'static>, connector: TlsConnector },
    Socket(PathBuf),
}

impl Transport {
    pub fn new(credentials: &Credentials, allowed_socket: Option<&Path>) -> Result<Self> {
        // The URL is never quoted back, as it could hold a password.
        let bad_url = || invalid("`url` must look like https://HOST:PORT");
        let url = str::from_utf8(bytes(credentials, "url")?).map_err(|_| bad_url())?.trim();
        if let Some(path) = url.strip_prefix("unix://") {
            let allowed = allowed_socket.filter(|allowed| *allowed == Path::new(path));
            let refusal = || invalid("`url` names a socket that the operator's --allow-podman-socket does not");
            return allowed.map(|path| Self::Socket(path.to_owned())).ok_or_else(refusal);
        }
        let url: Uri = url.parse().map_err(|_| bad_url())?;
        let authority = url.authority().filter(|authority| !authority.as_str().contains('@')).ok_or_else(bad_url)?;
        let host = authority.host();
        let port = if authority.as_str() == host { 443 } else { authority.port_u16().ok_or_else(bad_url)? };
        if url.scheme_str() != Some("https") || url.path() != "/" || url.query().is_some() {
            return Err(bad_url());
        }
        Ok(Self::Tls {
            authority: format!("{host}:{port}"),
            server: host.trim_matches(['[', ']']).to_owned().try_into().map_err(|_| bad_url())?,
            connector: Arc::new(tls_config(credentials)?).into(),
        })
    }

    pub async fn connect(&self) -> io::Result<Box<dyn Stream>> {
        match self {
            Self::Socket(path) => Ok(Box::new(UnixStream::connect(path).await?)),
            Self::Tls { authority, server, connector } => {
                let tcp = capstan_client::proxy::connect(authority).await?;
                tcp.set_nodelay(true)?;
                Ok(Box::new(connector.connect(server.clone(), tcp).await?))
            }
        }
    }

    /// The value of the Host header.
    pub fn host(&self) -> &str {
        match self {
            Self::Socket(_) => "localhost",
            Self::Tls { authority, .. } => authority,
        }
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Socket(path) => write!(f, "unix://{}", path.display()),
            Self::Tls { authority, .. } => write!(f, "https://{authority}"),
        }
    }
}

fn tls_config(credentials: &Credentials) -> Result<ClientConfig> {
    // No public authority vouches for a Podman host.
    bytes(credentials, "ca.crt")?;
    let mut config = tls::config(credentials)?;
    bytes(credentials, "tls.crt")?;
    // A proxy built on OpenSSL, such as socat, may fail a handshake that resumes a session with a client certificate.
    config.resumption = Resumption::disabled();
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(entries: &[(&str, &str)], socket: Option<&str>) -> String {
        let credentials = entries.iter().map(|(key, value)| (key.to_string(), value.as_bytes().to_vec())).collect();
        Transport::new(&credentials, socket.map(Path::new)).map_or_else(|error| error.message, |ok| ok.to_string())
    }

    #[test]
    fn a_socket_needs_the_operators_consent_to_that_very_path() {
        let url = [("url", "unix:///tmp/a.sock\n")];
        assert_eq!(outcome(&url, Some("/tmp/a.sock")), "unix:///tmp/a.sock");
        for allowed in [None, Some("/tmp/b.sock")] {
            assert!(outcome(&url, allowed).contains("--allow-podman-socket"));
        }
    }

    #[test]
    fn only_a_plain_https_address_is_accepted() {
        for url in [
            "http://localhost:1",
            "localhost:1",
            "https://a:b@localhost",
            "https://localhost/a",
            "https://localhost:99999",
            "",
        ] {
            assert_eq!(outcome(&[("url", url)], None), "`url` must look like https://HOST:PORT", "{url}");
        }
    }

    #[test]
    fn a_missing_or_garbled_key_is_named() {
        assert_eq!(outcome(&[], None), "the key `url` is missing");
        assert_eq!(outcome(&[("url", "https://[::1]:1")], None), "the key `ca.crt` is missing");
        let garbled = [("url", "https://localhost:1"), ("ca.crt", "hunter2")];
        assert_eq!(outcome(&garbled, None), "`ca.crt` holds no certificate in PEM form");
    }
}
