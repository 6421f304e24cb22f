//! The care of stacked etcd: snapshots and defragmentation.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{ScheduleError, encryptor, schedule};
use crate::admission::{Findings, Path};
use crate::meta::is_dns_subdomain;

pub const SNAPSHOTS_HEALTHY: &str = "SnapshotsHealthy";
const DEFAULT_KEEP: usize = 10;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EtcdCare {
    /// Copies of etcd's data, from which a CapstanRestore brings the cluster back. They hold every Secret.
    pub snapshots: Option<Snapshots>,
    /// Gives unused space back, one member at a time, and clears a NOSPACE alarm once there is room. False does neither.
    /// By default, a cluster of one and etcd before 3.5.23 or 3.6.5 are defragmented only to clear that alarm.
    pub defragment: Option<bool>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Snapshots {
    /// Where they are kept.
    pub store: SnapshotStore,
    /// The public keys, as `age-keygen -y` prints them, to which each snapshot is encrypted. With them it also carries
    /// the cluster's keys, so that `capstan recover` needs nothing from the management cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(min = 1, max = 2048)))]
    pub recipients: Vec<String>,
    /// When to take one, in cron's five fields. "0 */6 * * *" is every six hours. A cluster that has none, or has
    /// missed a time, gets one at once.
    #[schemars(length(min = 1, max = 256))]
    pub schedule: Option<String>,
    /// The schedule's time zone, by its IANA name, such as Europe/Paris. The default is UTC.
    #[schemars(length(min = 1, max = 256))]
    pub time_zone: Option<String>,
    /// Once this time has passed, one is taken unless there is a newer one. Set it to now to ask for a snapshot.
    pub after: Option<Time>,
    /// A change of version waits until one has been taken. True by default. If that fails, only repair goes on.
    pub before_upgrade: Option<bool>,
    /// How many of the newest to keep; 10 by default.
    #[schemars(range(min = 1, max = 10000))]
    pub keep: Option<i32>,
}

/// A bucket of S3, or of a compatible store.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotStore {
    /// The bucket, which must exist.
    #[schemars(length(min = 3, max = 63))]
    pub bucket: String,
    /// A folder within it, such as `etcd/prod`. Clusters may share one.
    #[schemars(length(min = 1, max = 256))]
    pub prefix: Option<String>,
    /// The Secret, in this namespace, with the store's `url`, `access-key` and `secret-key`, and optionally its
    /// `region`, `ca.crt` and a `session-token`. Without the two keys, the operator's own identity is used where its
    /// flag `--allow-ambient-identity` allows that.
    pub secret_name: String,
    /// Puts the bucket in the host name and not in the path, for stores that require that. False by default.
    pub virtual_hosted: Option<bool>,
}

/// A snapshot that is complete in the store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotStatus {
    /// What a CapstanRestore calls it.
    pub name: String,
    /// When it was begun.
    pub time: Time,
    /// Its size in the store.
    pub size_bytes: i64,
}

impl Snapshots {
    pub fn keep(&self) -> usize {
        self.keep.and_then(|keep| keep.try_into().ok()).unwrap_or(DEFAULT_KEEP).max(1)
    }

    /// When the next snapshot is due, given when the `newest` was begun. It may be in the past.
    pub fn next_due(&self, newest: Option<Timestamp>) -> Result<Option<Timestamp>, ScheduleError> {
        let since = newest.map_or(0, Timestamp::as_second);
        let scheduled = self.schedule.as_ref().map(|cron| schedule::next(cron, self.time_zone.as_deref(), since));
        let asked = self.after.as_ref().map(|time| time.0).filter(|after| newest.is_none_or(|it| it <= *after));
        Ok(scheduled.transpose()?.into_iter().chain(asked).min())
    }

    pub(super) fn validate(&self, path: &Path, findings: &mut Findings) {
        if let Err(error) = self.next_due(Some(Timestamp::now())) {
            findings.error(path.field(error.field()), error.to_string());
        }
        if !self.recipients.is_empty()
            && let Err(error) = encryptor(&self.recipients)
        {
            findings.error(path.field("recipients"), error.to_string());
        }
        if self.time_zone.is_some() && self.schedule.is_none() {
            findings.error(path.field("timeZone"), "needs a schedule");
        }
        if !is_dns_subdomain(&self.store.bucket) {
            findings
                .error(path.field("store.bucket"), "must be lower-case letters and digits, with '-' or '.' between");
        }
        if !self.store.prefix.as_deref().is_none_or(is_store_path) {
            findings.error(path.field("store.prefix"), STORE_PATH_RULE);
        }
        if !is_dns_subdomain(&self.store.secret_name) {
            findings.error(path.field("store.secretName"), "must be the name of a Secret");
        }
    }
}

pub(super) const STORE_PATH_RULE: &str = "must be names of letters, digits, '-', '_' and '.', with single '/' between";

pub(super) fn is_store_path(path: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    path.split('/').all(|part| !part.trim_matches('.').is_empty() && part.chars().all(is_plain))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn snapshots(mut fields: Value) -> Snapshots {
        let store = json!({"bucket": "etcd", "secretName": "store"});
        fields.as_object_mut().unwrap().entry("store").or_insert(store);
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn the_next_snapshot_follows_from_the_newest() {
        let due = |fields, newest: &str| {
            snapshots(fields).next_due(newest.parse().ok()).unwrap().map(|time| time.to_string()).unwrap_or_default()
        };
        let (hourly, asked) = (json!({"schedule": "0 * * * *"}), json!({"after": "2027-01-01T10:30:00Z"}));
        assert_eq!(due(json!({}), "none"), "");
        assert_eq!(due(hourly.clone(), "none"), "1970-01-01T01:00:00Z");
        assert_eq!(due(hourly, "2027-01-01T10:00:00.2Z"), "2027-01-01T11:00:00Z");
        assert_eq!(due(asked.clone(), "2027-01-01T10:29:59Z"), "2027-01-01T10:30:00Z");
        assert_eq!(due(asked, "2027-01-01T10:30:00.001Z"), "");
    }

    #[test]
    fn mistakes_are_named() {
        let store = |key: &str, value: &str| {
            let mut store = json!({"bucket": "etcd", "secretName": "store"});
            store[key] = value.into();
            json!({"store": store})
        };
        for (fields, path) in [
            (json!({"schedule": "hourly"}), "s.schedule"),
            (json!({"schedule": "0 * * * *", "timeZone": "Mars"}), "s.timeZone"),
            (json!({"timeZone": "UTC"}), "s.timeZone"),
            (json!({"recipients": ["age1typo"]}), "s.recipients"),
            (store("bucket", "a/b"), "s.store.bucket"),
            (store("prefix", "a/../b"), "s.store.prefix"),
            (store("prefix", "/a"), "s.store.prefix"),
            (store("secretName", ""), "s.store.secretName"),
        ] {
            let mut findings = Findings::default();
            snapshots(fields).validate(&Path::new("s"), &mut findings);
            assert_eq!(findings.errors.into_iter().map(|finding| finding.path).collect::<Vec<_>>(), [path]);
        }
    }
}
