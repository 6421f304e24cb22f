//! An HTTPS server that takes up a renewed certificate without a restart.

use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum_server::tls_rustls::RustlsConfig;
use tracing::{info, warn};

const CHECK_EVERY: Duration = Duration::from_secs(5);

pub async fn serve(address: SocketAddr, directory: &Path, routes: Router) -> Result<()> {
    let (certificate, key) = read(directory).await?;
    let config = RustlsConfig::from_pem(certificate.clone(), key.clone())
        .await
        .with_context(|| format!("{} does not hold a certificate and its key", directory.display()))?;
    let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on --webhook-addr {address}"))?;
    listener.set_nonblocking(true)?;
    tokio::spawn(axum_server::from_tcp_rustls(listener, config.clone())?.serve(routes.into_make_service()));
    tokio::spawn(reload(directory.to_owned(), config, (certificate, key)));
    Ok(())
}

async fn reload(directory: PathBuf, config: RustlsConfig, mut tried: (Vec<u8>, Vec<u8>)) {
    loop {
        tokio::time::sleep(CHECK_EVERY).await;
        let outcome = match read(&directory).await {
            Ok(pair) if pair == tried => continue,
            Ok(pair) => {
                tried = pair.clone();
                config.reload_from_pem(pair.0, pair.1).await.map_err(Into::into)
            }
            Err(error) => Err(error),
        };
        match outcome {
            Ok(()) => info!("serving a new webhook certificate"),
            Err(error) => warn!("keeping the old webhook certificate: {error:#}"),
        }
    }
}

async fn read(directory: &Path) -> Result<(Vec<u8>, Vec<u8>)> {
    let file = |name: &str| {
        let path = directory.join(name);
        async move { tokio::fs::read(&path).await.with_context(|| format!("reading {}", path.display())) }
    };
    Ok((file("tls.crt").await?, file("tls.key").await?))
}
