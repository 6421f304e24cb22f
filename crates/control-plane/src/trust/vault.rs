//! The Secret that holds a rotation: the old keys, the new ones, and the record of its progress.

use std::sync::Arc;

use anyhow::{Context, Result};
use capstan_api::lineage::rotation_secret;
use capstan_api::meta::Meta;
use capstan_pki::KeySet;
use capstan_planner::rotation::Record;
use capstan_runtime::certificates::{cluster_secret, entry, key_set, set_entries};
use capstan_runtime::owners;
use k8s_openapi::api::core::v1::Secret;

use crate::subject::Subject;

const RECORD: &str = "record";
const OLD: &str = "old";
const NEW: &str = "new";

pub struct Vault {
    secret: Arc<Secret>,
    pub record: Record,
    pub old: KeySet,
    pub new: KeySet,
}

/// As the cache has it.
pub fn secret(subject: &Subject) -> Option<Arc<Secret>> {
    subject.stores.secrets.get(subject.cluster.ns(), &rotation_secret(subject.cluster.name()))
}

/// A cached record is good enough to replace machines by, since one that it lists never comes off the list.
pub fn cached_record(subject: &Subject) -> Option<Record> {
    record_of(&*secret(subject)?).ok()
}

/// One with no content yet.
pub fn new_secret(subject: &Subject) -> Secret {
    let owner = owners::controller(&*subject.control_plane);
    cluster_secret(&subject.cluster_key(), &rotation_secret(subject.cluster.name()), owner, [])
}

fn record_of(secret: &Secret) -> Result<Record> {
    let record = serde_json::from_slice(entry(secret, RECORD).unwrap_or_default());
    record.with_context(|| format!("the key {RECORD} of the Secret {} is damaged", secret.name()))
}

impl Vault {
    /// From the API server.
    pub async fn read(subject: &Subject<'_>) -> Result<Option<Self>> {
        let name = rotation_secret(subject.cluster.name());
        let Some(secret) = subject.stores.secrets.get_live(subject.cluster.ns(), &name).await? else { return Ok(None) };
        let secret = super::own(subject, Arc::new(secret)).await?;
        let record = record_of(&secret)?;
        Ok(Some(Self { record, old: key_set(&secret, OLD), new: key_set(&secret, NEW), secret }))
    }

    pub async fn create(subject: &Subject<'_>, record: &Record, old: &KeySet, new: &KeySet) -> Result<()> {
        let mut secret = new_secret(subject);
        set_entries(&mut secret, old.entries(OLD));
        set_entries(&mut secret, new.entries(NEW));
        set_entries(&mut secret, [(RECORD.to_owned(), serde_json::to_string(record)?)]);
        subject.stores.secrets.create(&secret).await.map(drop)
    }

    /// It fails with a conflict if the Secret has changed since it was read.
    pub async fn write(&self, subject: &Subject<'_>, record: &Record) -> Result<()> {
        let entry = (RECORD.to_owned(), serde_json::to_string(record)?);
        subject.stores.secrets.edit(&self.secret, |secret| set_entries(secret, [entry])).await.map(drop)
    }

    pub async fn delete(&self, subject: &Subject<'_>) -> Result<()> {
        subject.stores.secrets.delete(&self.secret).await
    }

    /// The keys of the record's stage.
    pub fn wanted(&self) -> Result<KeySet> {
        let stage = self.record.stage;
        let (signing, other) = if stage.signs_with_new() { (&self.new, &self.old) } else { (&self.old, &self.new) };
        Ok(if stage.trusts_both() { signing.trusting(other)? } else { signing.clone() })
    }

    pub fn both(&self) -> Result<KeySet> {
        Ok(self.old.trusting(&self.new)?)
    }
}
