//! A cluster's snapshots in a store.
//!
//! Each is two objects: `<name>.db`, as etcd gave it, and `<name>.json`, which is written last and deleted first.

mod checksum;
mod database;
mod encryption;
mod manifest;
mod signals;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use capstan_api::version::Version;
use capstan_store::{Bucket, is_absent};
use futures::{Stream, StreamExt, stream};
use http::Method;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use parking_lot::Mutex;

use self::checksum::Checksum;
pub use self::encryption::Keys;
use self::manifest::{FORMAT, Manifest};

const TIME_FORM: &str = "%Y%m%dT%H%M%S%.3fZ";
const MOST_KEYS_NAMED: usize = 5;
const LONGEST_ENDPOINT: usize = 260;

/// Whose snapshots.
#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    pub namespace: String,
    pub cluster: String,
    /// Of each certificate in the cluster's CA bundle, that of the signing one first.
    pub ca_hashes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub name: String,
    pub time: Timestamp,
    pub size: u64,
}

/// A snapshot that can be restored.
pub struct Verified {
    pub sha256: String,
    /// `None` if its database cannot be read, in which case its encryption has not been checked either.
    pub revision: Option<i64>,
    /// The control plane's endpoint when it was taken, unless ConfigMaps are encrypted.
    pub endpoint: Option<String>,
}

/// What verification notes of a live key.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Note {
    MissingKey(String),
    Endpoint(String),
}

pub struct Archive {
    pub bucket: Bucket,
    pub owner: Owner,
}

impl Owner {
    fn ca_hash(&self) -> &str {
        self.ca_hashes.first().map_or("", String::as_str)
    }

    /// The CA is part of it, so that a new cluster with an old one's name does not prune the old one's snapshots.
    fn folder(&self) -> String {
        let ca: String = self.ca_hash().trim_start_matches("sha256:").chars().take(12).collect();
        format!("{}/{}-{ca}/", self.namespace, self.cluster)
    }
}

impl Archive {
    pub async fn newest(&self) -> Result<Option<Snapshot>> {
        let objects = self.bucket.list(&self.owner.folder()).await.context("cannot list the snapshots")?;
        Ok(complete(&self.owner.folder(), &objects).pop())
    }

    pub async fn save(
        &self,
        time: Timestamp,
        version: &str,
        content: impl Stream<Item = Result<Vec<u8>>>,
    ) -> Result<Snapshot> {
        let name = format!("{}{}", self.owner.folder(), time.strftime(TIME_FORM));
        let sum = Mutex::new(Checksum::default());
        let content = content.inspect(|chunk| chunk.iter().for_each(|chunk| sum.lock().add(chunk)));
        let end = stream::once(async {
            ensure!(sum.lock().is_whole(), "what etcd sent does not match its own checksum");
            Ok(Vec::new())
        });
        self.bucket.upload(&format!("{name}.db"), content.chain(end)).await?;
        let sum = sum.into_inner();
        let manifest = Manifest {
            format: FORMAT,
            cluster: self.owner.cluster.clone(),
            ca_hash: self.owner.ca_hash().to_owned(),
            kubernetes_version: version.to_owned(),
            time,
            size_bytes: sum.size,
            sha256: sum.hex(),
        };
        self.bucket.write(&format!("{name}.json"), serde_json::to_string_pretty(&manifest)?).await?;
        Ok(Snapshot { name, time, size: sum.size })
    }

    pub async fn prune(&self, keep: usize) -> Result<()> {
        let folder = self.owner.folder();
        for key in surplus(&folder, &self.bucket.list(&folder).await?, keep) {
            self.bucket.delete(&key).await?;
        }
        Ok(())
    }

    /// Reads a snapshot whole. The inner error is why it must not be restored, and an outer one may pass.
    ///
    /// `keys` are those that the restored API server will have, if they are known.
    pub async fn verify(&self, name: &str, version: &Version, keys: Option<&Keys>) -> Result<Result<Verified, String>> {
        match self.inspect(name, version, keys).await {
            Err(error) if is_absent(&error) => Ok(Err("the store does not have it".into())),
            outcome => outcome,
        }
    }

    pub async fn link(&self, name: &str, lifetime: Duration) -> Result<String> {
        self.bucket.link(Method::GET, &format!("{name}.db"), lifetime).await
    }

    async fn inspect(&self, name: &str, version: &Version, keys: Option<&Keys>) -> Result<Result<Verified, String>> {
        let (manifest, _) = self.bucket.read(&format!("{name}.json")).await?;
        let manifest = Manifest::parse(&manifest);
        let manifest = match manifest.and_then(|it| it.check_suits(&self.owner, version).map(|()| it)) {
            Ok(manifest) => manifest,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let mut sum = Checksum::default();
        let mut database = database::Reader::new(|key, value| note(keys, key, value));
        let take = |bytes: &[u8]| {
            sum.add(bytes);
            database.add(bytes);
        };
        self.bucket.download(&format!("{name}.db"), take).await?;
        if sum.size != manifest.size_bytes {
            return Ok(Err(format!("it has {} bytes, and had {} when it was taken", sum.size, manifest.size_bytes)));
        }
        if sum.hex() != manifest.sha256 || !sum.is_whole() {
            return Ok(Err("its content does not match its checksum".into()));
        }
        let contents = database.finish();
        let mut verified =
            Verified { sha256: manifest.sha256, revision: contents.as_ref().map(|it| it.revision), endpoint: None };
        let mut missing = Vec::new();
        for note in contents.into_iter().flat_map(|contents| contents.notes) {
            match note {
                Note::MissingKey(key) => missing.push(key),
                Note::Endpoint(endpoint) => verified.endpoint = Some(endpoint),
            }
        }
        missing.truncate(MOST_KEYS_NAMED);
        if missing.is_empty() {
            return Ok(Ok(verified));
        }
        Ok(Err(format!(
            "it is encrypted with {}, which the spec's EncryptionConfiguration lacks or has with another value",
            missing.join(" and ")
        )))
    }
}

fn note(keys: Option<&Keys>, key: &[u8], value: &[u8]) -> Option<Note> {
    if let Some(missing) = keys.and_then(|keys| keys.missing_for(key, value)) {
        return Some(Note::MissingKey(missing));
    }
    let text = key.ends_with(b"/configmaps/kube-system/kubeadm-config").then(|| String::from_utf8_lossy(value))?;
    let endpoint = text.lines().find_map(|line| line.strip_prefix("controlPlaneEndpoint: "))?;
    Some(Note::Endpoint(endpoint.trim_matches(['"', '\'']).chars().take(LONGEST_ENDPOINT).collect()))
}

/// When the snapshot that this object is part of was begun. `None` for an object that is not ours.
fn time_of(folder: &str, key: &str) -> Option<Timestamp> {
    let name = key.strip_suffix(".db").or_else(|| key.strip_suffix(".json"))?;
    let time = DateTime::strptime(TIME_FORM, name.strip_prefix(folder)?).ok()?;
    TimeZone::UTC.to_timestamp(time).ok()
}

/// Oldest first.
fn complete(folder: &str, objects: &BTreeMap<String, u64>) -> Vec<Snapshot> {
    let snapshot = |(key, size): (&String, &u64)| {
        let name = key.strip_suffix(".db").filter(|name| objects.contains_key(&format!("{name}.json")))?;
        Some(Snapshot { name: name.to_owned(), time: time_of(folder, key)?, size: *size })
    };
    objects.iter().filter_map(snapshot).collect()
}

/// What to delete, in order: all but the newest complete snapshots, and halves that are older than a complete one.
fn surplus(folder: &str, objects: &BTreeMap<String, u64>, keep: usize) -> Vec<String> {
    let kept: Vec<_> = complete(folder, objects).iter().rev().take(keep).map(|snapshot| snapshot.time).collect();
    let is_surplus = |time| !kept.contains(&time) && kept.first().is_some_and(|newest| time < *newest);
    objects.keys().rev().filter(|key| time_of(folder, key).is_some_and(is_surplus)).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retention_counts_only_complete_snapshots_and_touches_only_ours() {
        let key = |part: &str| format!("n/prod-aa/2027010{}", part.replacen('.', "T100000.250Z.", 1));
        let parts = ["1.db", "1.json", "2.db", "2.json", "3.db", "4.db", "4.json", "5.db"];
        let foreign = ["n/prod-aa/notes.json".to_owned(), "n/prod-aa/x/20200101T100000.250Z.db".to_owned()];
        let objects = parts.map(key).into_iter().chain(foreign).map(|key| (key, 1)).collect();
        let newest = complete("n/prod-aa/", &objects).pop().unwrap();
        assert_eq!(newest.name, "n/prod-aa/20270104T100000.250Z");
        assert_eq!(newest.time.to_string(), "2027-01-04T10:00:00.25Z");
        assert_eq!(format!("n/prod-aa/{}", newest.time.strftime(TIME_FORM)), newest.name);
        assert_eq!(surplus("n/prod-aa/", &objects, 2), ["3.db", "1.json", "1.db"].map(key));
    }
}
