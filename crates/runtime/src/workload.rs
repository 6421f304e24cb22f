//! Connections to workload clusters, made from their kubeconfig Secrets.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use capstan_api::meta::Meta;
use capstan_budget::Budget;
use futures::FutureExt;
use k8s_openapi::api::core::v1::Secret;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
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
        let mut config = config_from_kubeconfig(kubeconfig).await?;
        // Fails a watch that has gone silent. A quiet one is renewed sooner than this.
        let limits = limits::WORKLOAD;
        config.read_timeout = Some(Duration::from_secs(limits.watch_seconds.into()) + limits.patience);
        client::build(config, self.operator.name, limits, self.operator.metrics.clone())
    }
}

/// Reads a kubeconfig that came from a Secret. Whoever wrote it must not gain the operator's files or processes.
pub async fn config_from_kubeconfig(text: &[u8]) -> Result<Config> {
    capstan_budget::yaml::spend(&Budget::default(), text)
        .map_err(|limit| anyhow!("its kubeconfig is refused: {limit}"))?;
    // The parser's own message can quote a key.
    let kubeconfig = str::from_utf8(text).ok().and_then(|text| Kubeconfig::from_yaml(text).ok());
    let kubeconfig = kubeconfig.ok_or_else(|| anyhow!("it does not hold a kubeconfig"))?;
    let users = kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref()).flat_map(|user| {
        [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
        ]
    });
    let clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
    let clusters = clusters.map(|cluster| ("certificate-authority", cluster.certificate_authority.is_some()));
    for (field, is_set) in users.chain(clusters) {
        ensure!(!is_set, "its kubeconfig sets {field}, but may not run commands or name files");
    }
    Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.map_err(|error| match error {
        KubeconfigError::CurrentContextNotSet
        | KubeconfigError::LoadContext(_)
        | KubeconfigError::LoadClusterOfContext(_) => anyhow!("its kubeconfig's current-context leads to no cluster"),
        KubeconfigError::MissingClusterUrl | KubeconfigError::ParseClusterUrl(_) => {
            anyhow!("its kubeconfig's server is not a URL")
        }
        KubeconfigError::ParseProxyUrl(_) => anyhow!("its kubeconfig's proxy-url is not a URL"),
        _ => anyhow!("its kubeconfig's certificate authority is not valid PEM in base64"),
    })
}

#[cfg(test)]
mod tests {
    use super::config_from_kubeconfig;

    async fn read(cluster: &str, user: &str) -> Result<String, String> {
        let text = format!(
            "current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
             clusters: [{{name: c, cluster: {{server: 'https://127.0.0.1:1', {cluster}}}}}]\n\
             users: [{{name: u, user: {{{user}}}}}]"
        );
        let config = config_from_kubeconfig(text.as_bytes()).await;
        config.map(|config| config.cluster_url.to_string()).map_err(|error| format!("{error:#}"))
    }

    #[tokio::test]
    async fn a_kubeconfig_from_a_secret_runs_no_command_and_names_no_file() {
        assert_eq!(read("", "token: abc").await.unwrap(), "https://127.0.0.1:1/");
        for (cluster, user, field) in [
            ("", "exec: {command: id}", "exec"),
            ("", "auth-provider: {name: gcp}", "auth-provider"),
            ("", "tokenFile: token", "tokenFile"),
            ("", "client-certificate: tls.crt", "client-certificate"),
            ("", "client-key: tls.key", "client-key"),
            ("certificate-authority: ca.crt", "", "certificate-authority"),
        ] {
            let refusal = format!("its kubeconfig sets {field}, but may not run commands or name files");
            assert_eq!(read(cluster, user).await, Err(refusal));
        }
    }

    #[tokio::test]
    async fn a_broken_kubeconfig_is_not_quoted() {
        assert_eq!(read("", "exec: secret-value").await, Err("it does not hold a kubeconfig".into()));
    }
}
