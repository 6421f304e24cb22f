//! Connections to workload clusters, made from their kubeconfig Secrets.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use capstan_api::meta::Meta;
use capstan_client::kubernetes::config_from_secret;
use futures::FutureExt;
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::cache::{Share, Side, Source};
use crate::{Cache, CacheOptions, Events, Key, Metrics, Object, Operator, client, limits};

const SECRET_SUFFIX: &str = "-kubeconfig";

/// A way to one workload cluster. Making it sends nothing, so the cluster need not be up.
#[derive(Clone)]
pub struct Connection {
    pub cluster: Key,
    pub client: Client,
    /// Records events in this cluster.
    pub events: Events,
    source: Source,
}

impl Connection {
    /// `reporter` signs the events. Cancelling `closed` ends the watches.
    pub fn new(cluster: Key, client: Client, reporter: &str, metrics: &Metrics, closed: CancellationToken) -> Self {
        let events = Events::new(client.clone(), reporter, metrics);
        let queued = events.clone();
        tokio::spawn(closed.clone().cancelled_owned().map(move |()| queued.discard()));
        let side = Side::Workload { cluster: cluster.clone(), share: Share::default() };
        let source =
            Source { client: client.clone(), events: events.clone(), metrics: metrics.clone(), stop: closed, side };
        Self { cluster, client, events, source }
    }

    /// Watches a kind for as long as the connection is open, retrying until the cluster answers.
    /// Check [`Cache::health`] before trusting what it holds.
    pub fn cache<K: Object<DynamicType = ()>>(&self, options: CacheOptions<K>) -> Cache<K> {
        Cache::start(self.source.clone(), (), options)
    }
}

/// One connection for each workload cluster, with whatever `W` an operator builds on it: a client, caches, tasks.
pub struct Workloads<W> {
    operator: Operator,
    secrets: Cache<Secret>,
    build: Box<dyn Fn(Connection) -> W + Send + Sync>,
    open: Arc<Mutex<HashMap<Key, Open<W>>>>,
}

struct Open<W> {
    kubeconfig: Vec<u8>,
    built: Arc<W>,
    _closes: DropGuard,
}

impl<W: Send + Sync + 'static> Workloads<W> {
    /// `secrets` has to hold the kubeconfig Secrets with their data. A connection closes when its Secret is deleted.
    pub fn new(
        operator: &Operator,
        secrets: &Cache<Secret>,
        build: impl Fn(Connection) -> W + Send + Sync + 'static,
    ) -> Self {
        let open = Arc::new(Mutex::new(HashMap::new()));
        let closable = open.clone();
        secrets.on_change(move |old, new| {
            if let (Some(old), None) = (old, new)
                && let Some(cluster) = old.name().strip_suffix(SECRET_SUFFIX)
            {
                closable.lock().remove(&Key::new(old.ns(), cluster));
            }
        });
        Self { operator: operator.clone(), secrets: secrets.clone(), build: Box::new(build), open }
    }

    /// The cluster's connection, made anew if its kubeconfig has changed. `None` while it has no kubeconfig.
    pub async fn get(&self, cluster: &Key) -> Result<Option<Arc<W>>> {
        let name = format!("{}{SECRET_SUFFIX}", cluster.name);
        let Some(secret) = self.secrets.get(&cluster.namespace, &name) else { return Ok(None) };
        let kubeconfig = secret.data.as_ref().and_then(|data| data.get("value"));
        let kubeconfig = &kubeconfig.with_context(|| format!("the Secret {name} has no key \"value\""))?.0;
        let current = |open: &HashMap<Key, Open<W>>| {
            open.get(cluster).filter(|open| open.kubeconfig == *kubeconfig).map(|open| open.built.clone())
        };
        if let Some(built) = current(&self.open.lock()) {
            return Ok(Some(built));
        }
        let client = self.client(kubeconfig).await.with_context(|| format!("the Secret {name} is unusable"))?;
        let mut open = self.open.lock();
        // Another pass may have connected meanwhile.
        Ok(current(&open).or_else(|| {
            let closed = self.operator.shutdown.child_token();
            let Operator { name, metrics, .. } = &self.operator;
            let connection = Connection::new(cluster.clone(), client, name, metrics, closed.clone());
            let built = Arc::new((self.build)(connection));
            let entry = Open { kubeconfig: kubeconfig.clone(), built: built.clone(), _closes: closed.drop_guard() };
            open.insert(cluster.clone(), entry);
            Some(built)
        }))
    }

    /// Stops the cluster's watches and tasks, as when it is paused or deleted.
    pub fn close(&self, cluster: &Key) {
        self.open.lock().remove(cluster);
    }

    async fn client(&self, kubeconfig: &[u8]) -> Result<Client> {
        let mut config = config_from_secret(kubeconfig).await?;
        // Fails a watch that has gone silent. A quiet one is renewed sooner than this.
        let limits = limits::WORKLOAD;
        config.read_timeout = Some(Duration::from_secs(limits.watch_seconds.into()) + limits.patience);
        client::build(config, self.operator.name, limits, self.operator.metrics.clone())
    }
}
