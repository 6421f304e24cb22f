//! `capstan-ccm`: the controllers inside the cluster that they serve.

mod configuration;
mod selection;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use capstan_runtime::{Connection, Flags, Key, LogFormat, Operator, Webhooks, explain, is_conflict};
use clap::Parser;
use ipnet::IpNet;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tracing::level_filters::LevelFilter;
use tracing::{debug, warn};

use self::configuration::Configuration;
use self::selection::Selection;
use crate::{Lane, Manager, Report, lease};

const PASS_DEADLINE: Duration = Duration::from_secs(180);
/// The credentials are read at each pass, so this is also how long a change to them can go unnoticed.
const LONGEST_REST: Duration = Duration::from_secs(60);

/// Capstan's cloud-controller-manager.
#[derive(Parser)]
#[command(name = "capstan-ccm", version = capstan_client::VERSION)]
pub struct Options {
    /// A YAML file with the clusterID and one backend's settings, as in a CapstanCluster's spec
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Holds a file for each key of the backend's credentials Secret. They are read again when they change
    #[arg(long, value_name = "DIR")]
    credentials_dir: PathBuf,
    /// Of node, lifecycle, service, route and serving-certificates. * is the first three, and route if
    /// --cluster-cidr is given and the backend has routes. -NAME leaves one out
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', default_value = "*", allow_hyphen_values = true)]
    controllers: Vec<String>,
    /// The pod network. Only ranges within it are routed, and only routes within it are removed
    #[arg(long, value_name = "CIDR,...", value_delimiter = ',')]
    cluster_cidr: Vec<IpNet>,
    /// The cluster's kubeconfig [default: $KUBECONFIG, ~/.kube/config, then the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Work only while holding the Lease kube-system/cloud-controller-manager
    #[arg(long, num_args = 0..=1, require_equals = true, default_value_t = true, default_missing_value = "true")]
    #[arg(action = clap::ArgAction::Set, value_name = "BOOL")]
    leader_elect: bool,
    /// Serves /healthz and /readyz
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:10258")]
    health_addr: SocketAddr,
    /// Serves /metrics
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:10268")]
    metrics_addr: SocketAddr,
    /// How log lines are written
    #[arg(long, value_enum, default_value = "text")]
    log_format: LogFormat,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

pub fn run(options: Options) -> ExitCode {
    // Before the Lease is taken, since that makes hosted controllers stand down.
    let (configuration, selection) = match options.read() {
        Ok(read) => read,
        Err(error) => {
            eprintln!("error: {error:#}");
            return ExitCode::FAILURE;
        }
    };
    capstan_runtime::main(lease::NAME, options.flags(), Webhooks::default(), async |operator| {
        let shutdown = operator.shutdown.clone();
        shutdown.run_until_cancelled(serve(operator, configuration, selection)).await;
        Ok(())
    })
}

impl Options {
    fn read(&self) -> Result<(Configuration, Selection)> {
        let mut configuration = Configuration::read(&self.config, &self.credentials_dir)?;
        let selection = Selection::parse(&self.controllers, &self.cluster_cidr, configuration.has_routes())?;
        configuration.set_routed(selection.nodes.route.is_some());
        configuration.check()?;
        Ok((configuration, selection))
    }

    fn flags(&self) -> Flags {
        Flags {
            kubeconfig: self.kubeconfig.clone(),
            namespace: None,
            watch_filter: None,
            leader_elect: self.leader_elect,
            leader_election_namespace: Some(lease::NAMESPACE.to_owned()),
            health_addr: self.health_addr,
            metrics_addr: self.metrics_addr,
            // Without certificates nothing listens there.
            webhook_addr: self.health_addr,
            webhook_cert_dir: None,
            log_format: self.log_format,
            log_level: self.log_level,
            concurrency: NonZeroUsize::MIN,
        }
    }
}

async fn serve(operator: Operator, configuration: Configuration, selection: Selection) {
    let (nodes, services) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
    let bells = (nodes.clone(), services.clone());
    let Operator { client, metrics, shutdown, .. } = operator;
    let connection = Connection::new(Key::new("", ""), client, "capstan-ccm", &metrics, shutdown);
    let manager = Manager::watch(connection, move |lane| match lane {
        Lane::Nodes => bells.0.notify_one(),
        Lane::Services => bells.1.notify_one(),
    });
    let node_pass = async || manager.serve_nodes(&configuration.cloud().await?, &selection.nodes, Instant::now()).await;
    let service_pass = async || manager.serve_services(&configuration.cloud().await?, Instant::now()).await;
    tokio::join!(
        repeat(selection.nodes != Default::default(), &nodes, node_pass),
        repeat(selection.service, &services, service_pass),
    );
}

async fn repeat(is_selected: bool, woken: &Notify, pass: impl AsyncFn() -> Result<Report>) {
    if !is_selected {
        return;
    }
    let mut failures = 0;
    loop {
        let outcome = timeout(PASS_DEADLINE, pass()).await.unwrap_or_else(|late| Err(late.into()));
        let report =
            outcome.unwrap_or_else(|error| Report { next: LONGEST_REST, errors: vec![error], ..Report::default() });
        for error in &report.errors {
            if is_conflict(error) { debug!("{}", explain(error)) } else { warn!("{}", explain(error)) }
        }
        if let Some(cause) = report.unwatched.filter(|cause| !cause.ends_with("connecting")) {
            warn!("cannot watch {cause}");
        }
        failures = if report.errors.is_empty() { 0 } else { (failures + 1).min(8) };
        let rest = match failures {
            0 => report.next,
            _ => Duration::from_millis(250 << failures),
        };
        let _ = timeout(rest.min(LONGEST_REST), woken.notified()).await;
    }
}
