//! The HTTP client for clouds and stores.

use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::{Client, redirect, retry};
use rustls::ClientConfig;

/// Shorter than the time for which servers commonly keep an idle connection.
const IDLE_LIFETIME: Duration = Duration::from_secs(20);

/// It takes its proxy from the environment. Deadlines and retries are the caller's, who knows what is safe to repeat.
pub fn client(tls: ClientConfig) -> Result<Client> {
    Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(format!("capstan/{}", crate::VERSION))
        .http1_only()
        .pool_idle_timeout(IDLE_LIFETIME)
        // A redirect would take a signed request to another host.
        .redirect(redirect::Policy::none())
        .retry(retry::never())
        .build()
        .context("the HTTP client cannot be set up")
}
