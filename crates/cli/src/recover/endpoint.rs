//! Whether the old cluster still answers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use capstan_client::tls::{Pem, client_config};
use capstan_pki::Purpose;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;

use super::source::Found;

const PATIENCE: Duration = Duration::from_secs(10);
/// A load balancer may try a dead machine first.
const TRIES: usize = 3;
/// kubeadm puts it in every API server's certificate.
const SERVER_NAME: &str = "kubernetes";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Answer {
    Silence,
    /// A server whose certificate is not valid under the cluster's CAs.
    Stranger,
    TheCluster,
}

/// Says what was found instead.
pub async fn require_silence(found: &Found) -> Result<String> {
    let keyrings = || [&found.keyring].into_iter().chain(&found.latest);
    let authorities: Vec<_> = keyrings().map(|it| it.keys().bundle(Purpose::ClusterCa).to_owned()).collect();
    let mut endpoints: Vec<_> = keyrings().filter_map(|keyring| keyring.endpoint.as_deref()).collect();
    endpoints.dedup();
    let mut findings = Vec::new();
    for endpoint in endpoints {
        findings.push(match ask(endpoint, &authorities.join("\n")).await? {
            Answer::Silence => format!("Nothing answers at {endpoint}."),
            Answer::Stranger => format!("A server with another CA answers at {endpoint}; is it this cluster, rotated?"),
            Answer::TheCluster => {
                bail!("the cluster still answers at {endpoint}, and no second copy is started. Stop its machines first")
            }
        });
    }
    Ok(findings.join(" "))
}

async fn ask(endpoint: &str, authorities: &str) -> Result<Answer> {
    let tls = client_config(Some(Pem::new("the cluster's CA", authorities)), None)?;
    let connector = TlsConnector::from(Arc::new(tls));
    let name = ServerName::try_from(SERVER_NAME).context("no name for the API server")?;
    let once = async || {
        let greet = async { connector.connect(name.clone(), capstan_client::proxy::connect(endpoint).await?).await };
        match tokio::time::timeout(PATIENCE, greet).await {
            Ok(Ok(_)) => Answer::TheCluster,
            Ok(Err(error)) if error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>()) => Answer::Stranger,
            _ => Answer::Silence,
        }
    };
    let answers = futures::future::join_all((0..TRIES).map(|_| once())).await;
    Ok(answers.into_iter().max().unwrap_or(Answer::Silence))
}
