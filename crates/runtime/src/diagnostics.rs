//! How an operator shows its state: logs, probes and the metrics page.

use std::io::IsTerminal;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::flags::{Flags, LogFormat};
use crate::metrics::Metrics;

pub fn start_logging(flags: &Flags) {
    // Libraries log whole request and response bodies, Secrets among them. Their errors reach us as values.
    let only_ours = Targets::new().with_default(LevelFilter::OFF).with_target("capstan", flags.log_level);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match flags.log_format {
        LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(lines.with_filter(only_ours)).init();
}

/// Readiness says nothing of leadership: a standby replica serves webhooks too.
pub async fn serve_probes(address: SocketAddr, shutdown: CancellationToken) -> Result<()> {
    let ready = move || {
        std::future::ready(match shutdown.is_cancelled() {
            true => (StatusCode::SERVICE_UNAVAILABLE, "shutting down"),
            false => (StatusCode::OK, "ok"),
        })
    };
    let routes = Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(ready));
    serve("--health-addr", address, routes).await
}

pub async fn serve_metrics(address: SocketAddr, metrics: Metrics) -> Result<()> {
    const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let page = move || std::future::ready(([(header::CONTENT_TYPE, OPEN_METRICS)], metrics.page()));
    serve("--metrics-addr", address, Router::new().route("/metrics", get(page))).await
}

async fn serve(flag: &str, address: SocketAddr, routes: Router) -> Result<()> {
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {flag} {address}"))?;
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}
