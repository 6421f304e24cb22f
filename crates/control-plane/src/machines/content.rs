//! The content that machines take from Secrets.
//!
//! An edit of such a Secret changes no spec, so it rolls nothing. A machine that differed from its peers could do harm:
//! with a new encryption key, it would write what they cannot read. So machines are made from a copy, and status says
//! when the original has moved on.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use aws_lc_rs::hmac;
use capstan_api::bootstrap::{ConfigSpec, SecretKey};
use capstan_api::meta::{Meta, is_dns_subdomain};
use capstan_planner::copies::{self, INFIX, SEPARATOR};
use capstan_runtime::certificates::cluster_secret;
use capstan_runtime::owners;
use k8s_openapi::ByteString;

use crate::objects::Replica;
use crate::subject::Subject;
use crate::trust::Authorities;

const LONGEST_KEY: usize = 253;
const LARGEST_SECRET: usize = 1 << 20;

/// By the original entry.
pub type Content = BTreeMap<SecretKey, Vec<u8>>;

/// Points `spec` at its peers' copy, or else at a new one. It stays as it is while an original is missing or they are
/// too large, for the bootstrap provider to name.
pub async fn pin(
    subject: &Subject<'_>,
    authorities: &Authorities,
    spec: &mut ConfigSpec,
    peers: &[&str],
) -> Result<()> {
    let wanted: BTreeSet<_> = spec.content_sources().cloned().collect();
    if wanted.is_empty() || wanted.iter().any(|entry| key_in_copy(entry).len() > LONGEST_KEY) {
        return Ok(());
    }
    let copy = match peers_copy(subject, peers, &wanted).await? {
        Some(copy) => copy,
        None => {
            let can_be_copied = |content: &Content| content.len() >= wanted.len() && size(content) <= LARGEST_SECRET;
            let Some(content) = read_content(subject, wanted.iter()).await?.filter(can_be_copied) else {
                return Ok(());
            };
            make_copy(subject, authorities, content).await?
        }
    };
    for entry in spec.content_sources_mut() {
        *entry = SecretKey { name: copy.clone(), key: key_in_copy(entry) };
    }
    Ok(())
}

/// Those of the entries that exist, by their originals. `None` if no machine could be given so much.
pub async fn read_content(subject: &Subject<'_>, entries: impl Iterator<Item = &SecretKey>) -> Result<Option<Content>> {
    let entries: Vec<_> = entries.collect();
    let names: BTreeSet<_> = entries.iter().map(|entry| &entry.name).filter(|name| is_dns_subdomain(name)).collect();
    let mut content = Content::new();
    for name in names {
        let secret = subject.stores.secrets.get_live(subject.cluster.ns(), name).await?;
        let data = secret.and_then(|secret| secret.data).unwrap_or_default();
        for entry in entries.iter().copied().filter(|entry| entry.name == *name) {
            let original = copies::original(entry).unwrap_or_else(|| entry.clone());
            content.extend(data.get(&entry.key).map(|value| (original, value.0.clone())));
        }
        if size(&content) > capstan_budget::MOST_BYTES {
            return Ok(None);
        }
    }
    Ok(Some(content))
}

/// Deletes the copies that no machine has, and owns the others again after a backup tool has changed our UID.
pub async fn tidy_copies(subject: &Subject<'_>) -> Result<()> {
    let Subject { stores, control_plane, cluster, replicas } = subject;
    let prefix = format!("{}{INFIX}", cluster.name());
    let all = stores.secrets.in_cluster(cluster.ns(), cluster.name());
    for copy in all.iter().filter(|secret| secret.name().starts_with(&prefix)) {
        if replicas.iter().any(|replica| copy_of(replica) == Some(copy.name())) {
            let owner = owners::controller(&**control_plane);
            stores.secrets.edit_metadata(copy, |metadata| owners::set(metadata, owner)).await?;
        } else if replicas.iter().all(|replica| replica.config.is_some()) {
            stores.secrets.delete(copy).await?;
        }
    }
    Ok(())
}

async fn peers_copy(subject: &Subject<'_>, peers: &[&str], wanted: &BTreeSet<SecretKey>) -> Result<Option<String>> {
    for copy in peers.iter().filter_map(|peer| copy_of(subject.replica(peer).ok()?)) {
        let secret = subject.stores.secrets.get_live(subject.cluster.ns(), copy).await?;
        let data = secret.and_then(|secret| secret.data).unwrap_or_default();
        if wanted.iter().all(|entry| data.contains_key(&key_in_copy(entry))) {
            return Ok(Some(copy.to_owned()));
        }
    }
    Ok(None)
}

/// The same content gives the same name, so a repeated attempt makes no second copy.
async fn make_copy(subject: &Subject<'_>, authorities: &Authorities, content: Content) -> Result<String> {
    let entries = content.into_iter().map(|(entry, value)| (key_in_copy(&entry), ByteString(value)));
    let data: BTreeMap<_, _> = entries.collect();
    // Keyed, or whoever may read a config could try passwords against the name.
    let key = authorities.cluster.as_ref().map_or("", |ca| &ca.key);
    let digest = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), &serde_json::to_vec(&data)?);
    let digest: String = digest.as_ref().iter().take(8).map(|byte| format!("{byte:02x}")).collect();
    let cluster = subject.cluster_key();
    let name = format!("{}{INFIX}{digest}", cluster.name);
    let secrets = &subject.stores.secrets;
    if secrets.get_live(&cluster.namespace, &name).await?.is_none() {
        let mut copy = cluster_secret(&cluster, &name, owners::controller(&*subject.control_plane), []);
        copy.data = Some(data);
        copy.immutable = Some(true);
        secrets.create(&copy).await?;
    }
    Ok(name)
}

fn size(content: &Content) -> usize {
    content.values().map(Vec::len).sum()
}

fn key_in_copy(original: &SecretKey) -> String {
    format!("{}{SEPARATOR}{}", original.name, original.key)
}

/// `None` if what the machine got is unknown.
pub fn copy_of(replica: &Replica) -> Option<&str> {
    let entry = replica.config.as_ref()?.spec.content_sources().next()?;
    copies::original(entry).map(|_| entry.name.as_str())
}
