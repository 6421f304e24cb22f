//! The join tokens of one workload cluster.

use std::sync::Arc;

use anyhow::{Context, Result};
use capstan_api::meta::Meta;
use capstan_pki::BootstrapToken;
use capstan_pki::token::{EXPIRATION_KEY, SECRET_NAMESPACE, SECRET_TYPE, USAGE_KEYS};
use capstan_runtime::Cache;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use serde_json::json;

use crate::data;

/// The usages of a token that exists, and lets nobody in yet.
pub const CLOSED: &str = "false";

pub struct Workload {
    pub client: Client,
    pub tokens: Cache<Secret>,
}

impl Workload {
    /// When the token expires, if the cluster has it and it has been opened.
    pub async fn expiry(&self, token: &BootstrapToken) -> Result<Option<Timestamp>> {
        let is_closed = |secret: &Secret| USAGE_KEYS.iter().all(|key| data::entry(secret, key) == Some(CLOSED));
        let secret = self.find(token).await?.filter(|secret| !is_closed(secret));
        // A token whose expiry was removed or garbled gets one again.
        let expiry = |secret: &Secret| data::entry(secret, EXPIRATION_KEY)?.parse().ok();
        Ok(secret.map(|secret| expiry(&secret).unwrap_or(Timestamp::UNIX_EPOCH)))
    }

    /// Makes the token valid until `expires`, whether the cluster has it or not. One that we did not make keeps its
    /// groups and usages.
    pub async fn put(&self, token: &BootstrapToken, expires: Timestamp, is_own: bool) -> Result<()> {
        let mut secret = secret_of(token, expires);
        let existing = match self.tokens.get(SECRET_NAMESPACE, secret.name()).filter(|_| self.tokens.health().is_ok()) {
            Some(existing) => existing,
            None => match self.tokens.create(&secret).await {
                Err(error) if capstan_runtime::is_conflict(&error) => {
                    Arc::new(self.tokens.get_live(SECRET_NAMESPACE, secret.name()).await?.ok_or(error)?)
                }
                created => return created.map(drop).context("creating the join token in the workload cluster"),
            },
        };
        if !is_own {
            keep_only(&mut secret, &[EXPIRATION_KEY]);
        }
        self.renew(&existing, &secret).await
    }

    /// As [`Self::put`], for a token that must not be made again.
    pub async fn extend(&self, token: &BootstrapToken, expires: Timestamp) -> Result<()> {
        let existing = self.find(token).await?.context("the join token has just been deleted")?;
        self.renew(&existing, &secret_of(token, expires)).await
    }

    /// Gives `existing` the entries of `wanted`.
    pub async fn renew(&self, existing: &Secret, wanted: &Secret) -> Result<()> {
        let renewed = self.tokens.merge(existing, json!({"data": wanted.data})).await;
        renewed.map(drop).context("renewing the join token in the workload cluster")
    }

    async fn find(&self, token: &BootstrapToken) -> Result<Option<Arc<Secret>>> {
        let name = token.secret_name();
        if self.tokens.health().is_ok() {
            return Ok(self.tokens.get(SECRET_NAMESPACE, &name));
        }
        Ok(self.tokens.get_live(SECRET_NAMESPACE, &name).await.context("reading the join token")?.map(Arc::new))
    }
}

pub fn secret_of(token: &BootstrapToken, expires: Timestamp) -> Secret {
    let mut secret = Secret { type_: Some(SECRET_TYPE.to_owned()), ..Secret::default() };
    secret.metadata.namespace = Some(SECRET_NAMESPACE.to_owned());
    secret.metadata.name = Some(token.secret_name());
    token.secret_data(expires).into_iter().for_each(|(key, value)| data::set_entry(&mut secret, &key, Some(value)));
    secret
}

/// Leaves what a cache needs, which is not the secret.
pub fn trim(token: &mut Secret) {
    token.metadata.annotations = None;
    keep_only(token, &[EXPIRATION_KEY, USAGE_KEYS[0], USAGE_KEYS[1]]);
}

fn keep_only(token: &mut Secret, keys: &[&str]) {
    token.data.iter_mut().for_each(|entries| entries.retain(|key, _| keys.contains(&key.as_str())));
}
