//! The names of a snapshot's objects: `<namespace>/<cluster>-<ID>/<time>`, and an ending.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

/// Written last and deleted first. Without it, a snapshot does not count.
pub const MANIFEST: &str = ".json";
pub const DATABASE: &str = ".db";
pub const SEALED_DATABASE: &str = ".db.age";
pub const KEYRING: &str = ".secrets.age";
const ENDINGS: [&str; 4] = [MANIFEST, DATABASE, SEALED_DATABASE, KEYRING];

/// Within a cluster's folder, for what only a running restore needs.
pub const RESTORES: &str = "restores/";
pub const COPY: &str = ".copy";

const TIME_FORM: &str = "%Y%m%dT%H%M%S%.3fZ";
const ID_DIGITS: usize = 12;

type Sizes = BTreeMap<String, u64>;

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub name: String,
    pub time: Timestamp,
    /// In the store.
    pub size: u64,
    pub is_encrypted: bool,
}

impl Snapshot {
    /// Ends in `/`.
    pub fn folder(&self) -> &str {
        folder_of(&self.name)
    }

    pub fn cluster(&self) -> Option<&str> {
        let (_namespace, folder) = self.folder().trim_end_matches('/').rsplit_once('/')?;
        folder.rsplit_once('-').map(|(cluster, _id)| cluster)
    }
}

pub fn folder(namespace: &str, cluster: &str, ca_hash: &str) -> String {
    let id: String = ca_hash.trim_start_matches("sha256:").chars().take(ID_DIGITS).collect();
    format!("{namespace}/{cluster}-{id}/")
}

pub fn name(folder: &str, time: Timestamp) -> String {
    format!("{folder}{}", time.strftime(TIME_FORM))
}

/// The name of the snapshot that a user means, who may have pasted an object's key or its `s3://` address.
pub fn name_of<'a>(text: &'a str, prefix: Option<&str>) -> &'a str {
    let address = text.strip_prefix("s3://").and_then(|rest| rest.split_once('/'));
    let key = address.map_or(text, |(_bucket, key)| key);
    let key = without_ending(key).unwrap_or(key);
    let inner = prefix.and_then(|prefix| key.strip_prefix(prefix)?.strip_prefix('/'));
    // The prefix may be the same word as the namespace.
    inner.filter(|inner| inner.split('/').count() >= 3).unwrap_or(key)
}

/// Each folder's are oldest first.
pub fn complete(objects: &Sizes) -> Vec<Snapshot> {
    let snapshot = |key: &String| {
        let name = key.strip_suffix(MANIFEST)?;
        let sealed = objects.get(&format!("{name}{SEALED_DATABASE}"));
        let sealed = sealed.filter(|_| objects.contains_key(&format!("{name}{KEYRING}")));
        let size = *sealed.or(objects.get(&format!("{name}{DATABASE}")))?;
        Some(Snapshot { name: name.to_owned(), time: time_of(key)?, size, is_encrypted: sealed.is_some() })
    };
    objects.keys().filter_map(snapshot).collect()
}

/// What to delete, in order: all but the newest complete snapshots, parts that are older than a complete one, and
/// copies that a restore has left.
pub fn surplus(folder: &str, objects: &Sizes, keep: usize) -> Vec<String> {
    let own = complete(objects).into_iter().filter(|snapshot| snapshot.folder() == folder);
    let kept: Vec<_> = own.rev().take(keep).map(|snapshot| snapshot.time).collect();
    let is_old = |time| !kept.contains(&time) && kept.first().is_some_and(|newest| time < *newest);
    let restores = format!("{folder}{RESTORES}");
    let is_surplus = |key: &&String| {
        let is_copy = folder_of(key) == restores && key.ends_with(COPY);
        is_copy || (folder_of(key) == folder && time_of(key).is_some_and(is_old))
    };
    let mut keys: Vec<_> = objects.keys().filter(is_surplus).cloned().collect();
    keys.sort_by_key(|key| !key.ends_with(MANIFEST));
    keys
}

fn folder_of(key: &str) -> &str {
    key.trim_end_matches(|c| c != '/')
}

fn without_ending(key: &str) -> Option<&str> {
    ENDINGS.into_iter().find_map(|ending| key.strip_suffix(ending))
}

/// When the snapshot that this object is part of was begun. `None` for an object that is not ours.
fn time_of(key: &str) -> Option<Timestamp> {
    let time = DateTime::strptime(TIME_FORM, without_ending(key)?.rsplit('/').next()?).ok()?;
    TimeZone::UTC.to_timestamp(time).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FOLDER: &str = "n/my-prod-aa/";

    fn key(part: &str) -> String {
        format!("{FOLDER}2027010{}", part.replacen('.', "T100000.250Z.", 1))
    }

    #[test]
    fn retention_counts_complete_snapshots_of_both_formats_and_touches_only_ours() {
        let sealed = ["2.db.age", "2.json", "2.secrets.age", "4.db.age", "4.json", "4.secrets.age"];
        let others = ["1.db", "1.json", "3.db.age", "3.json", "5.db.age"];
        let foreign = ["notes.json", "x/20200101T100000.250Z.db", "x/20200101T100000.250Z.json", "restores/a.start"];
        let copy = format!("{FOLDER}restores/1.copy");
        let keys = sealed.into_iter().chain(others).map(key).chain(foreign.map(|it| format!("{FOLDER}{it}")));
        let objects = keys.chain([copy.clone()]).map(|key| (key, 1)).collect();

        let found = complete(&objects);
        assert_eq!(Vec::from_iter(found.iter().map(|it| it.is_encrypted)), [false, true, true, false]);
        let newest = &found[2];
        assert_eq!(newest.name, "n/my-prod-aa/20270104T100000.250Z");
        assert_eq!(name(FOLDER, newest.time), newest.name);
        assert_eq!(newest.cluster(), Some("my-prod"));
        assert_eq!(surplus(FOLDER, &objects, 2), [key("1.json"), key("3.json"), key("1.db"), key("3.db.age"), copy]);
    }

    #[test]
    fn any_objects_key_names_its_snapshot() {
        for (text, prefix) in [
            ("n/c-aa/2027", Some("etcd")),
            ("n/c-aa/2027", Some("n")),
            ("n/n/c-aa/2027.db", Some("n")),
            ("etcd/prod/n/c-aa/2027.secrets.age", Some("etcd/prod")),
            ("s3://backups/etcd/n/c-aa/2027.db.age", Some("etcd")),
            ("n/c-aa/2027.json", None),
        ] {
            assert_eq!(name_of(text, prefix), "n/c-aa/2027", "{text}");
        }
    }
}
