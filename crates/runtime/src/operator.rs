//! The process around an operator's controllers.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use capstan_api::contract::label;
use capstan_api::meta::Meta;
use capstan_budget::STACK_BYTES;
use capstan_client::{References, kubernetes};
use kube::config::Kubeconfig;
use kube::{Api, Client, Config, Resource};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

use crate::cache::{Cache, CacheOptions, Object, Side, Source};
use crate::leader::Election;
use crate::unreadable::Register;
use crate::{Events, Flags, Metrics, Webhooks, client, diagnostics, limits};

/// Any step is safe to cut short, so this is only a courtesy to passes that are nearly done.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

/// What an operator's controllers are built from. It exists only while this replica is the leader.
#[derive(Clone)]
pub struct Operator {
    pub name: &'static str,
    /// The management cluster.
    pub client: Client,
    pub events: Events,
    pub metrics: Metrics,
    pub references: References,
    pub shutdown: CancellationToken,
    pub(crate) flags: Flags,
    pub(crate) unreadable: Register,
}

/// Runs an operator until it is told to stop or loses its Lease. `work` builds caches and awaits controllers.
pub fn main(
    name: &'static str,
    flags: Flags,
    webhooks: Webhooks,
    work: impl AsyncFnOnce(Operator) -> Result<()>,
) -> ExitCode {
    // Fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    diagnostics::start_logging(&flags);
    // One thread serves a large fleet. More would each cost an allocator's arena, and time spent waking one another.
    let runtime = tokio::runtime::Builder::new_current_thread().thread_stack_size(STACK_BYTES).enable_all().build();
    let outcome = runtime.context("starting the async runtime").and_then(|runtime| {
        let outcome = runtime.block_on(run(name, flags, webhooks, work));
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => {
            info!("stopped");
            ExitCode::SUCCESS
        }
        Err(cause) => {
            error!("{cause:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(
    name: &'static str,
    mut flags: Flags,
    webhooks: Webhooks,
    work: impl AsyncFnOnce(Operator) -> Result<()>,
) -> Result<()> {
    info!(version = capstan_client::VERSION, "starting {name}");
    // clusterctl leaves unset variables empty.
    flags.namespace.take_if(|namespace| namespace.is_empty());
    flags.watch_filter.take_if(|filter| filter.is_empty());
    let shutdown = shutdown_on_signal()?;
    let metrics = Metrics::default();
    let client = client::build(management_config(&flags).await?, name, limits::MANAGEMENT, metrics.clone())?;

    if let Some(directory) = &flags.webhook_cert_dir {
        webhooks.serve(flags.webhook_addr, directory, client.clone(), metrics.clone()).await?;
    }
    diagnostics::serve_metrics(flags.metrics_addr, metrics.clone()).await?;
    // Last, so that a ready pod answers webhooks.
    diagnostics::serve_probes(flags.health_addr, shutdown.clone()).await?;

    let mut election = flags.leader_elect.then(|| {
        let namespace = flags.leader_election_namespace.as_deref().unwrap_or(client.default_namespace());
        Election::new(Api::namespaced(client.clone(), namespace), lease_name(name, &flags))
    });
    if let Some(election) = &mut election
        && shutdown.run_until_cancelled(election.win()).await.is_none()
    {
        return Ok(());
    }
    metrics.leader.set(1);

    let events = Events::new(client.clone(), name, &metrics);
    let operator = Operator {
        name,
        references: References::new(client.clone()),
        client,
        events: events.clone(),
        metrics,
        shutdown: shutdown.clone(),
        flags,
        unreadable: Register::default(),
    };
    let finished = async {
        work(operator).await?;
        events.flush().await;
        Ok(())
    };
    let lost_lease = async {
        match &mut election {
            Some(election) => election.hold().await,
            None => std::future::pending().await,
        }
    };
    let out_of_grace = async {
        shutdown.cancelled().await;
        tokio::time::sleep(SHUTDOWN_GRACE).await;
    };
    let outcome = tokio::select! {
        outcome = finished => outcome,
        () = out_of_grace => Ok(()),
        cause = lost_lease => bail!("stopping, since {cause}"),
    };
    if let Some(election) = election {
        election.resign().await;
    }
    outcome
}

async fn management_config(flags: &Flags) -> Result<Config> {
    if let Some(path) = &flags.kubeconfig {
        let context = || format!("reading --kubeconfig {}", path.display());
        let kubeconfig = Kubeconfig::read_from(path).with_context(context)?;
        return kubernetes::config(kubeconfig, None).await.with_context(context);
    }
    match Kubeconfig::read() {
        Ok(kubeconfig) => kubernetes::config(kubeconfig, None).await.context("reading the management cluster's file"),
        Err(cause) => Config::incluster().with_context(|| format!("finding the management cluster: {cause}")),
    }
}

fn shutdown_on_signal() -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = CancellationToken::new();
    let token = shutdown.clone();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        info!("shutting down");
        token.cancel();
    });
    Ok(shutdown)
}

/// Operators that share a fleet between them each need a Lease of their own.
fn lease_name(operator: &str, flags: &Flags) -> String {
    let mut name = operator.to_owned();
    if let Some(namespace) = &flags.namespace {
        name += &format!(".in-{namespace}");
    }
    if let Some(filter) = &flags.watch_filter {
        // A label's value may hold characters that a name may not.
        name += ".for-";
        name.extend(filter.bytes().map(|byte| format!("{byte:02x}")));
    }
    name
}

impl Operator {
    /// Starts to watch every object of a kind that `--namespace` allows.
    pub fn cache<K: Object<DynamicType = ()>>(&self) -> Cache<K> {
        self.cache_with((), CacheOptions::default())
    }

    /// As [`Self::cache`], with a selector or trimming. `kind` is `()`, or the `ApiResource` of a dynamic object.
    pub fn cache_with<K: Object>(&self, kind: K::DynamicType, mut options: CacheOptions<K>) -> Cache<K> {
        options.namespace = options.namespace.or(self.flags.namespace.clone());
        Cache::start(self.source(), kind, options)
    }

    pub(crate) fn source(&self) -> Source {
        Source {
            client: self.client.clone(),
            events: self.events.clone(),
            metrics: self.metrics.clone(),
            stop: self.shutdown.clone(),
            side: Side::Management { unreadable: self.unreadable.clone() },
        }
    }

    /// Whether `--watch-filter` gives this object to us.
    pub fn handles(&self, object: &impl Resource) -> bool {
        self.flags.watch_filter.as_deref().is_none_or(|filter| object.label(label::WATCH_FILTER) == Some(filter))
    }
}
