//! The way to the management cluster.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use capstan_client::{kubernetes, within};
use kube::Client;
use kube::config::{Kubeconfig, KubeconfigError};

const DEADLINE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The management cluster's kubeconfig [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace of objects that name none [default: the context's]
    #[arg(long, short, value_name = "NAME")]
    pub namespace: Option<String>,
}

impl Arguments {
    pub fn namespace<'a>(&'a self, client: &'a Client) -> &'a str {
        self.namespace.as_deref().unwrap_or(client.default_namespace())
    }

    /// This makes no request.
    pub async fn connect(&self) -> Result<Client> {
        let kubeconfig = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let kubeconfig = kubeconfig.map_err(|error| match error {
            // The parser's own message can quote a key.
            KubeconfigError::Parse(_) => anyhow!("the kubeconfig is not valid"),
            error => anyhow!("{error}"),
        })?;
        let config = kubernetes::config(kubeconfig, self.context.as_deref()).await;
        let client = config.and_then(kubernetes::client_builder).context("cannot use the kubeconfig")?;
        Ok(client.build())
    }
}

/// Waits a limited time for `request`. A refusal comes in the server's words, since the library prints all its fields.
pub async fn answer<T, E: Into<anyhow::Error>>(request: impl Future<Output = Result<T, E>>) -> Result<T> {
    let outcome = within(DEADLINE, async { request.await.map_err(Into::into) }).await;
    outcome.map_err(|error| match error.downcast_ref() {
        Some(kube::Error::Api(status)) => anyhow!("{}", status.message),
        _ => error,
    })
}
