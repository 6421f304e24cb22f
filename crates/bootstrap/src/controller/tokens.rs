//! Join tokens in workload clusters. A cluster is connected to only while one of its configs has a token to look after.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use capstan_api::meta::Meta;
use capstan_pki::BootstrapToken;
use capstan_pki::token::{EXPIRATION_KEY, SECRET_NAMESPACE, SECRET_TYPE};
use capstan_runtime::{Cache, CacheOptions, Connection, Key, Operator, Queue, TroubleKind, Workloads};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::runtime::watcher;
use parking_lot::Mutex;
use serde_json::json;

use crate::data;

#[derive(Debug, thiserror::Error)]
#[error("the workload cluster gives {0}")]
pub struct ClusterIsSilent(String);

/// The configs that need each cluster's connection, with the names of the tokens that each has asked about.
type Users = Arc<Mutex<HashMap<Key, HashMap<Key, Vec<String>>>>>;

pub struct Tokens {
    workloads: Workloads<Cache<Secret>>,
    users: Users,
}

impl Tokens {
    pub fn new(operator: &Operator, secrets: &Cache<Secret>, queue: &Queue) -> Self {
        let users = Users::default();
        let (queue, woken) = (queue.clone(), users.clone());
        Self {
            workloads: Workloads::new(operator, secrets, move |connection| watch(connection, &queue, &woken)),
            users,
        }
    }

    /// When the token expires, if the cluster has it.
    pub async fn expiry(&self, config: &Key, cluster: &Key, token: &BootstrapToken) -> Result<Option<Timestamp>> {
        let (tokens, name) = (self.connect(config, cluster, token).await?, token.secret_name());
        let secret = match tokens.health() {
            Ok(()) => tokens.get(SECRET_NAMESPACE, &name),
            Err(_) => tokens.get_live(SECRET_NAMESPACE, &name).await.context("reading the join token")?.map(Arc::new),
        };
        // A token whose expiry was removed or garbled gets one again.
        let expiry = |secret: &Secret| data::entry(secret, EXPIRATION_KEY)?.parse().ok();
        Ok(secret.map(|secret| expiry(&secret).unwrap_or(Timestamp::UNIX_EPOCH)))
    }

    /// Makes the token valid until `expires`, whether the cluster has it or not. One that we did not make keeps its
    /// groups and usages.
    pub async fn put(
        &self,
        config: &Key,
        cluster: &Key,
        token: &BootstrapToken,
        expires: Timestamp,
        is_own: bool,
    ) -> Result<()> {
        let mut secret = Secret { type_: Some(SECRET_TYPE.to_owned()), ..Secret::default() };
        secret.metadata.namespace = Some(SECRET_NAMESPACE.to_owned());
        secret.metadata.name = Some(token.secret_name());
        token.secret_data(expires).into_iter().for_each(|(key, value)| data::set_entry(&mut secret, &key, Some(value)));

        let tokens = self.connect(config, cluster, token).await?;
        let existing = match tokens.get(SECRET_NAMESPACE, &token.secret_name()).filter(|_| tokens.health().is_ok()) {
            Some(existing) => existing,
            None => match tokens.create(&secret).await {
                Err(error) if capstan_runtime::is_conflict(&error) => {
                    Arc::new(tokens.get_live(SECRET_NAMESPACE, &token.secret_name()).await?.ok_or(error)?)
                }
                created => return created.map(drop).context("creating the join token in the workload cluster"),
            },
        };
        if !is_own {
            keep_only_expiry(&mut secret);
        }
        let renewed = tokens.merge(&existing, json!({"data": secret.data})).await;
        renewed.map(drop).context("renewing the join token in the workload cluster")
    }

    /// The config has no token to look after any more.
    pub fn release(&self, config: &Key) {
        self.users.lock().retain(|cluster, configs| {
            if configs.remove(config).is_some() && configs.is_empty() {
                self.workloads.close(cluster);
            }
            !configs.is_empty()
        });
    }

    async fn connect(&self, config: &Key, cluster: &Key, token: &BootstrapToken) -> Result<Arc<Cache<Secret>>> {
        self.note_interest(config, cluster, token);
        let tokens = self.workloads.get(cluster).await?;
        let tokens = tokens.with_context(|| {
            format!("a join token needs the Secret {}-kubeconfig, which does not exist", cluster.name)
        })?;
        match tokens.health() {
            Err(trouble) if trouble.kind == TroubleKind::Silent => Err(ClusterIsSilent(trouble.cause).into()),
            _ => Ok(tokens),
        }
    }

    fn note_interest(&self, config: &Key, cluster: &Key, token: &BootstrapToken) {
        let mut users = self.users.lock();
        let names = users.entry(cluster.clone()).or_default().entry(config.clone()).or_default();
        let name = token.secret_name();
        if !names.contains(&name) {
            // A pool has two tokens at a time, and goes through many.
            names.truncate(1);
            names.insert(0, name);
        }
    }
}

fn watch(connection: Connection, queue: &Queue, users: &Users) -> Cache<Secret> {
    let only_tokens = watcher::Config::default().fields(&format!("type={SECRET_TYPE}"));
    // Until the watch works, tokens are read one by one.
    let options = CacheOptions { watch: only_tokens, is_awaited: false, ..CacheOptions::default() };
    let tokens = connection.cache(options.within(SECRET_NAMESPACE).trimmed(keep_only_expiry));
    let (queue, users) = (queue.clone(), users.clone());
    let wake = move |token: Option<&str>| {
        let users = users.lock();
        for (config, names) in users.get(&connection.cluster).into_iter().flatten() {
            if token.is_none_or(|token| names.iter().any(|name| name == token)) {
                queue.add(config.clone());
            }
        }
    };
    let wake_all = wake.clone();
    tokens.on_health_change(move || wake_all(None));
    tokens.on_change(move |old, _| {
        if let Some(token) = old {
            wake(Some(token.name()));
        }
    });
    tokens
}

fn keep_only_expiry(token: &mut Secret) {
    token.metadata.annotations = None;
    token.data.iter_mut().for_each(|entries| entries.retain(|key, _| key == EXPIRATION_KEY));
}
