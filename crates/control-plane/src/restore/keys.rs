//! The Secret with what a restore has taken from an encrypted snapshot: its copy's key, and the cluster's keys of that
//! time if they are to come back. The user's identity is not needed after that.

use anyhow::{Context, Result};
use capstan_api::bootstrap::{Restore, SecretKey, SecretSource};
use capstan_api::lineage::{Ended, Outcome, rotation_secret};
use capstan_api::meta::Meta;
use capstan_archive::{CopyKey, Keyring};
use capstan_pki::Purpose;
use capstan_planner::restore::Record;
use capstan_runtime::certificates::{cluster_secret, key_set, set_entries};
use capstan_runtime::owners;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;

use super::means::Means;
use crate::subject::Subject;
use crate::trust::{keys, vault};

/// After the request's UID.
const SUFFIX: &str = "-restore-keys";
const COPY_KEY: &str = "copy-key";
/// Before each entry of the rotation that was under way when the snapshot was taken.
const ROTATION_PREFIX: &str = "rotation.";

pub fn secret_name(record: &Record) -> String {
    format!("{}{SUFFIX}", record.request)
}

pub fn copy_key(record: &Record) -> SecretSource {
    SecretSource { secret: SecretKey { name: secret_name(record), key: COPY_KEY.into() } }
}

/// Whether the snapshot was taken under another CA than `present`, and its keys could still run a cluster.
pub fn are_to_come_back(keyring: &Keyring, present: &str) -> bool {
    let keys = keyring.keys();
    let is_usable = |purpose: Purpose| {
        keys.0.get(&purpose).is_some_and(|pair| purpose.check(pair, false, Timestamp::now()).is_ok())
    };
    keyring.snapshot.ca_hash != present && Purpose::GENERATED.into_iter().all(is_usable)
}

pub async fn keep(subject: &Subject<'_>, record: &Record, copy_key: &CopyKey, keyring: &Keyring) -> Result<()> {
    let name = secret_name(record);
    let owner = owners::controller(&*subject.control_plane);
    let mut secret = cluster_secret(&subject.cluster_key(), &name, owner, [(COPY_KEY, copy_key.expose())]);
    if record.brings_keys_back {
        set_entries(&mut secret, keyring.keys().entries(Restore::KEYS_PREFIX));
        let rotation = keyring.secret(&rotation_secret(subject.cluster.name())).and_then(|it| it.data.clone());
        let entries = rotation.into_iter().flatten().map(|(key, value)| (format!("{ROTATION_PREFIX}{key}"), value));
        secret.data.get_or_insert_default().extend(entries);
    }
    // An earlier attempt's key is that of a copy which has since been overwritten.
    replace(subject, &name, Some(secret)).await
}

/// Puts the snapshot's keys in the place of the cluster's. No machine with the present ones may be left.
pub async fn bring_back(subject: &Subject<'_>, record: &Record) -> Result<()> {
    let name = secret_name(record);
    let kept = subject.stores.secrets.get_live(subject.cluster.ns(), &name).await?;
    let kept = kept.with_context(|| format!("the Secret {name} does not exist"))?;

    // Otherwise the spec's request would start all over, and could drop the keys again on a word given for others.
    let asked = subject.control_plane.spec.capstan.rotation.as_ref().map(|rotation| rotation.name.clone());
    keys::edit_lineage(subject, |lineage| {
        let name = asked.or(lineage.last_rotation.take().map(|ended| ended.name));
        lineage.last_rotation = name.map(|name| Ended { name, outcome: Outcome::Undone });
    })
    .await?;

    let mut rotation = vault::new_secret(subject);
    let entries = kept.data.iter().flatten();
    let entries = entries.filter_map(|(key, value)| Some((key.strip_prefix(ROTATION_PREFIX)?.into(), value.clone())));
    rotation.data = Some(entries.collect());
    let was_rotating = rotation.data.as_ref().is_some_and(|data| !data.is_empty());
    replace(subject, &rotation_secret(subject.cluster.name()), was_rotating.then_some(rotation)).await?;
    keys::write(subject, &key_set(&kept, Restore::KEYS_PREFIX)).await
}

/// Deletes the copies and their Secrets, but for those of the restore that is `spared`.
pub async fn remove(subject: &Subject<'_>, means: Means<'_>, spared: Option<&Record>) -> Result<()> {
    let secrets = &subject.stores.secrets;
    for secret in secrets.in_cluster(subject.cluster.ns(), subject.cluster.name()) {
        let is_ours = secret.controller().is_some_and(|owner| owner.name == subject.control_plane.name());
        let is_spared = spared.is_some_and(|record| secret_name(record) == secret.name());
        let Some(request) = secret.name().strip_suffix(SUFFIX).filter(|_| is_ours && !is_spared) else { continue };
        if let Ok(archive) = means.archive(subject).await {
            archive.remove_copy(request).await;
        }
        secrets.delete(&secret).await?;
    }
    Ok(())
}

async fn replace(subject: &Subject<'_>, name: &str, wanted: Option<Secret>) -> Result<()> {
    let secrets = &subject.stores.secrets;
    if let Some(earlier) = secrets.get_live(subject.cluster.ns(), name).await? {
        secrets.delete(&earlier).await?;
    }
    if let Some(wanted) = wanted {
        secrets.create(&wanted).await?;
    }
    Ok(())
}
