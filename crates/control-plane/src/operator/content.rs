//! The content that machines take from Secrets.
//!
//! An edit of such a Secret changes no spec, so it rolls nothing. A machine that differed from its peers could do harm:
//! with a new encryption key, it would write what they cannot read. So machines are made from a copy, and status says
//! when the original has moved on.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use aws_lc_rs::hmac;
use capstan_api::bootstrap::{CapstanConfigSpec, SECRETS_UP_TO_DATE, SecretKey};
use capstan_api::conditions::Condition;
use capstan_api::meta::{Meta, is_dns_subdomain};
use capstan_runtime::certificates::cluster_secret;
use capstan_runtime::owners;
use k8s_openapi::ByteString;
use serde_json::json;

use super::pass::Pass;
use crate::copies::{self, INFIX, SEPARATOR};
use crate::observe::Replica;

/// The originals have no label to be watched by. A settled control plane has a pass every five minutes.
const COMPARISON_LIFETIME: Duration = Duration::from_secs(10);
const LONGEST_KEY: usize = 253;
const LARGEST_SECRET: usize = 1 << 20;

/// By the original entry.
pub type Content = BTreeMap<SecretKey, Vec<u8>>;

pub struct Comparison {
    at: Instant,
    /// The machines with earlier content, and the Secrets that it is of.
    stale: BTreeMap<String, BTreeSet<String>>,
}

impl Pass<'_> {
    /// Points `spec` at its peers' copy, or else at a new one. It stays as it is while an original is missing or they
    /// are too large, for the bootstrap provider to name.
    pub async fn pin_content(&self, spec: &mut CapstanConfigSpec, peers: &[&str]) -> Result<()> {
        let wanted: BTreeSet<_> = spec.content_sources().cloned().collect();
        if wanted.is_empty() || wanted.iter().any(|entry| key_in_copy(entry).len() > LONGEST_KEY) {
            return Ok(());
        }
        let copy = match self.peers_copy(peers, &wanted).await? {
            Some(copy) => copy,
            None => {
                let content = self.read_content(wanted.iter()).await?;
                if content.len() < wanted.len() || size(&content) > LARGEST_SECRET {
                    return Ok(());
                }
                self.make_copy(content).await?
            }
        };
        for entry in spec.content_sources_mut() {
            *entry = SecretKey { name: copy.clone(), key: key_in_copy(entry) };
        }
        Ok(())
    }

    /// Those of the entries that exist, by their originals. It stops once no machine could be given them all.
    pub async fn read_content(&self, entries: impl Iterator<Item = &SecretKey>) -> Result<Content> {
        let entries: Vec<_> = entries.collect();
        let mut content = Content::new();
        for name in
            entries.iter().map(|entry| &entry.name).filter(|name| is_dns_subdomain(name)).collect::<BTreeSet<_>>()
        {
            let secret = self.reconciler.stores.secrets.get_live(self.management.cluster.ns(), name).await?;
            let data = secret.and_then(|secret| secret.data).unwrap_or_default();
            for entry in entries.iter().copied().filter(|entry| entry.name == *name) {
                let original = copies::original(entry).unwrap_or_else(|| entry.clone());
                content.extend(data.get(&entry.key).map(|value| (original, value.0.clone())));
            }
            if size(&content) > capstan_budget::MOST_BYTES {
                break;
            }
        }
        Ok(content)
    }

    pub async fn compare_content(&mut self) -> Result<()> {
        if self.memory.content.as_ref().is_some_and(|last| last.at.elapsed() < COMPARISON_LIFETIME) {
            return Ok(());
        }
        let mut changed_in = BTreeMap::<&str, BTreeSet<String>>::new();
        let mut stale = BTreeMap::new();
        for replica in self.management.replicas.iter().filter(|replica| !replica.machine.is_deleting()) {
            let Some((config, copy)) = replica.config.as_ref().zip(copy_of(replica)) else { continue };
            if !changed_in.contains_key(copy) {
                let given = self.read_content(config.spec.content_sources()).await?;
                let present = self.read_content(given.keys()).await?;
                let changed = present.iter().filter(|(entry, value)| given.get(entry) != Some(value));
                changed_in.insert(copy, changed.map(|(entry, _)| entry.name.clone()).collect());
            }
            let changed = changed_in.get(copy).filter(|changed| !changed.is_empty());
            stale.extend(changed.map(|changed| (replica.machine.name().to_owned(), changed.clone())));
        }
        self.memory.content = Some(Comparison { at: Instant::now(), stale });
        Ok(())
    }

    /// `None` until the content has been compared.
    pub fn content_condition(&self) -> Option<Condition> {
        let mut stale = self.memory.content.as_ref()?.stale.clone();
        stale.retain(|machine, _| self.management.replica(machine).is_ok());
        if stale.is_empty() {
            return Some(Condition::new(SECRETS_UP_TO_DATE, true, "UpToDate", ""));
        }
        let machines = stale.keys().cloned().collect::<Vec<_>>().join(", ");
        let secrets = Vec::from_iter(stale.into_values().flatten().collect::<BTreeSet<_>>()).join(", ");
        let namespace = self.management.control_plane.ns();
        let name = self.management.control_plane.name();
        let patch = r#"'{"spec":{"rollout":{"after":"'"$(date -u +%FT%TZ)"'"}}}'"#;
        let message = format!(
            "Secret {secrets} has changed. Its earlier content is on {machines}, and repair and scaling keep that. To \
             roll them: kubectl patch capstancontrolplane {name} -n {namespace} --type merge -p {patch}"
        );
        Some(Condition::new(SECRETS_UP_TO_DATE, false, "SecretChanged", message))
    }

    /// Deletes the copies that no machine has, and owns the others again after a backup tool has changed our UID.
    pub async fn tidy_copies(&self) -> Result<()> {
        let cluster = &self.management.cluster;
        let secrets = &self.reconciler.stores.secrets;
        let replicas = &self.management.replicas;
        let prefix = format!("{}{INFIX}", cluster.name());
        let all = secrets.in_cluster(cluster.ns(), cluster.name());
        for copy in all.iter().filter(|secret| secret.name().starts_with(&prefix)) {
            if replicas.iter().any(|replica| copy_of(replica) == Some(copy.name())) {
                let owner = owners::controller(&*self.management.control_plane);
                secrets.edit_metadata(copy, |metadata| owners::set(metadata, owner)).await?;
            } else if replicas.iter().all(|replica| replica.config.is_some()) {
                secrets.delete(copy).await?;
            }
        }
        Ok(())
    }

    async fn peers_copy(&self, peers: &[&str], wanted: &BTreeSet<SecretKey>) -> Result<Option<String>> {
        for copy in peers.iter().filter_map(|peer| copy_of(self.management.replica(peer).ok()?)) {
            let secret = self.reconciler.stores.secrets.get_live(self.management.cluster.ns(), copy).await?;
            let data = secret.and_then(|secret| secret.data).unwrap_or_default();
            if wanted.iter().all(|entry| data.contains_key(&key_in_copy(entry))) {
                return Ok(Some(copy.to_owned()));
            }
        }
        Ok(None)
    }

    /// The same content gives the same name, so a repeated attempt makes no second copy.
    async fn make_copy(&self, content: Content) -> Result<String> {
        let data: BTreeMap<_, _> =
            content.into_iter().map(|(entry, value)| (key_in_copy(&entry), ByteString(value))).collect();
        // Keyed, or whoever may read a config could try passwords against the name.
        let key = self.authorities.cluster.as_ref().map_or("", |ca| &ca.key);
        let digest = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), json!(data).to_string().as_bytes());
        let digest: String = digest.as_ref().iter().take(8).map(|byte| format!("{byte:02x}")).collect();
        let cluster = self.cluster_key();
        let name = format!("{}{INFIX}{digest}", cluster.name);
        let secrets = &self.reconciler.stores.secrets;
        if secrets.get_live(&cluster.namespace, &name).await?.is_none() {
            let mut copy = cluster_secret(&cluster, &name, owners::controller(&*self.management.control_plane), []);
            copy.data = Some(data);
            copy.immutable = Some(true);
            secrets.create(&copy).await?;
        }
        Ok(name)
    }
}

fn size(content: &Content) -> usize {
    content.values().map(Vec::len).sum()
}

fn key_in_copy(original: &SecretKey) -> String {
    format!("{}{SEPARATOR}{}", original.name, original.key)
}

/// `None` if what the machine got is unknown.
fn copy_of(replica: &Replica) -> Option<&str> {
    let entry = replica.config.as_ref()?.spec.content_sources().next()?;
    copies::original(entry).map(|_| entry.name.as_str())
}
