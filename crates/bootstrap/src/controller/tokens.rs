//! The connections to workload clusters. Each lasts only while one of its configs has a token to look after.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use capstan_api::meta::Meta;
use capstan_pki::BootstrapToken;
use capstan_pki::token::{SECRET_NAMESPACE, SECRET_TYPE};
use capstan_runtime::{Cache, CacheOptions, Connection, Key, Operator, Queue, TroubleKind, Workloads};
use k8s_openapi::api::core::v1::Secret;
use kube::runtime::watcher;
use parking_lot::Mutex;

use super::workload::{Workload, trim};

#[derive(Debug, thiserror::Error)]
#[error("the workload cluster gives {0}")]
pub struct ClusterIsSilent(String);

/// The configs that need each cluster's connection, with the names of the tokens that each has asked about.
type Users = Arc<Mutex<HashMap<Key, HashMap<Key, Vec<String>>>>>;

pub struct Tokens {
    workloads: Workloads<Workload>,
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

    /// The config has no token to look after any more.
    pub fn release(&self, config: &Key) {
        self.users.lock().retain(|cluster, configs| {
            if configs.remove(config).is_some() && configs.is_empty() {
                self.workloads.close(cluster);
            }
            !configs.is_empty()
        });
    }

    /// From now on a change to the token wakes the config.
    pub async fn connect(&self, config: &Key, cluster: &Key, token: &BootstrapToken) -> Result<Arc<Workload>> {
        self.note_interest(config, cluster, token);
        let workload = self.workloads.get(cluster).await?;
        let workload = workload.with_context(|| {
            format!("a join token needs the Secret {}-kubeconfig, which does not exist", cluster.name)
        })?;
        match workload.tokens.health() {
            Err(trouble) if trouble.kind == TroubleKind::Silent => Err(ClusterIsSilent(trouble.cause).into()),
            _ => Ok(workload),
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

fn watch(connection: Connection, queue: &Queue, users: &Users) -> Workload {
    let client = connection.client.clone();
    let only_tokens = watcher::Config::default().fields(&format!("type={SECRET_TYPE}"));
    // Until the watch works, tokens are read one by one.
    let options = CacheOptions { watch: only_tokens, is_awaited: false, ..CacheOptions::default() };
    let tokens = connection.cache(options.within(SECRET_NAMESPACE).trimmed(trim));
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
    Workload { client, tokens }
}
