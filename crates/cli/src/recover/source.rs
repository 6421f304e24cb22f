//! Finds the snapshot to recover from, and proves it.

use anyhow::{Context, Result, bail, ensure};
use capstan_api::control_plane::SnapshotStore;
use capstan_archive::{Keyring, Snapshot, Stored, name_of};
use capstan_pki::Purpose;
use capstan_store::Bucket;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use serde::Deserialize;
use serde_json::json;

use super::Arguments;
use super::manifests::Manifests;
use crate::check::{self, Library};
use crate::output;
use crate::store::{self, Identity};

pub struct Found {
    pub name: String,
    pub keyring: Keyring,
    /// That of a later snapshot of the same cluster, which may have another CA or endpoint. It is not proven.
    pub latest: Option<Keyring>,
    /// What the flags gave for the store's Secret, under its name.
    pub store_secret: Option<Secret>,
}

pub async fn find(arguments: &Arguments, manifests: &Manifests, identity: &Identity) -> Result<Found> {
    let library = Library::new(&manifests.objects, &arguments.management);
    let store = check::snapshot_store(&manifests.cluster, &library).await;
    let lack = "the cluster's control plane or class is missing, or names no store; `capstan check` tells which";
    let store = SnapshotStore::deserialize(store).ok().context(lack)?;
    let mut store_secret = arguments.access.secret()?;
    store_secret.iter_mut().for_each(|secret| secret.metadata.name = Some(store.secret_name.clone()));
    let bucket = match &store_secret {
        Some(secret) => store::open(&store, secret).await?,
        None => store::open(&store, &own_secret(&library, manifests, &store.secret_name).await?).await?,
    };

    let mut all = capstan_archive::list(&bucket, None).await?;
    all.retain(|snapshot| snapshot.is_encrypted && snapshot.cluster() == Some(manifests.cluster.name()));
    all.sort_by_key(|snapshot| std::cmp::Reverse(snapshot.time));
    let name = match &arguments.snapshot {
        Some(text) => name_of(text, store.prefix.as_deref()).to_owned(),
        None => newest_under(&bucket, &all, &arguments.ca_hash).await?,
    };
    output::note(format_args!("Reading snapshot {name}"));
    let proven = prove(&bucket, &name, manifests.cluster.name(), &arguments.ca_hash, identity).await;
    let keyring = proven.with_context(|| format!("snapshot {name} cannot be recovered from"))?;

    let latest = all.iter().find(|snapshot| name.starts_with(snapshot.folder())).filter(|latest| latest.name != name);
    let mut found = Found { name, keyring, latest: None, store_secret };
    if let Some(latest) = latest {
        output::warn(format_args!("the cluster has a later snapshot, {}", latest.name));
        let stored = Stored::find(&bucket, &latest.name).await;
        found.latest = async { stored?.keyring(&identity.keys).await }.await.ok();
    }
    Ok(found)
}

async fn own_secret(library: &Library<'_>, manifests: &Manifests, name: &str) -> Result<Secret> {
    let reference = json!({"apiVersion": "v1", "kind": "Secret", "name": name});
    let secret = library.find(&reference, Some(&manifests.namespace)).await;
    let secret = secret.context("without --store-url, the store's Secret is needed")?;
    let entry = |key: &str| {
        let value = secret.secret_entry(key)?.with_context(|| format!("key {key} of Secret {name} is a variable"))?;
        anyhow::Ok((key.to_owned(), ByteString(value)))
    };
    let data = secret.secret_keys().into_iter().map(entry).collect::<Result<_>>()?;
    Ok(Secret { data: Some(data), ..Secret::default() })
}

/// `snapshots` are newest first.
async fn newest_under(bucket: &Bucket, snapshots: &[Snapshot], ca_hash: &str) -> Result<String> {
    ensure!(
        !snapshots.is_empty(),
        "the store has no encrypted snapshot of this cluster, and no other carries its keys"
    );
    for snapshot in snapshots {
        // To pass over one that cannot be read would lose data unasked.
        let stored = Stored::find(bucket, &snapshot.name).await;
        let advice = || format!("snapshot {} cannot be read; name another with --snapshot", snapshot.name);
        if stored.with_context(advice)?.manifest.ca_hash == ca_hash {
            return Ok(snapshot.name.clone());
        }
    }
    bail!("none of the cluster's {} encrypted snapshots was taken under the CA {ca_hash}", snapshots.len())
}

async fn prove(bucket: &Bucket, name: &str, cluster: &str, ca_hash: &str, identity: &Identity) -> Result<Keyring> {
    let stored = Stored::find(bucket, name).await?;
    let manifest = &stored.manifest;
    ensure!(manifest.is_encrypted(), "it is not encrypted, so it does not carry the cluster's keys");
    ensure!(manifest.ca_hash == ca_hash, "it was taken under another CA than --ca-hash names");
    let keyring = stored.keyring(&identity.keys).await?;
    ensure!(manifest.cluster == cluster, "it is of the cluster {}", manifest.cluster);
    let keys = keyring.keys();
    for purpose in Purpose::GENERATED {
        let secret = purpose.secret_name(cluster);
        let pair = keys.0.get(&purpose).with_context(|| format!("it lacks the Secret {secret}"))?;
        purpose.check(pair, false, Timestamp::now()).with_context(|| format!("its Secret {secret}"))?;
    }
    stored.read(Some(&identity.keys), None).await?;
    Ok(keyring)
}
