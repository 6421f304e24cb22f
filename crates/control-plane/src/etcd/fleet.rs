//! What the snapshots of all clusters share: turns to upload, and metrics.

use std::sync::Arc;

use capstan_runtime::{Key, Metrics};
use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Semaphore;

/// Each holds a part in memory, and a fleet's schedules tend to name the same minute.
const UPLOADS_AT_ONCE: usize = 8;

pub struct SnapshotFleet {
    pub uploads: Arc<Semaphore>,
    newest: Family<[(&'static str, String); 2], Gauge>,
    attempts: Family<[(&'static str, &'static str); 1], Counter>,
}

impl SnapshotFleet {
    pub fn new(metrics: &Metrics) -> Self {
        let uploads = Arc::new(Semaphore::new(UPLOADS_AT_ONCE));
        let fleet = Self { uploads, newest: Family::default(), attempts: Family::default() };
        let help = "When the cluster's newest snapshot was begun; 0 if it has none";
        metrics.register("etcd_last_snapshot_timestamp_seconds", help, fleet.newest.clone());
        metrics.register("etcd_snapshots", "Attempts to take a snapshot", fleet.attempts.clone());
        fleet
    }

    pub fn count_attempt(&self, has_succeeded: bool) {
        self.attempts.get_or_create(&[("result", if has_succeeded { "ok" } else { "error" })]).inc();
    }

    pub fn set_newest(&self, cluster: &Key, newest: Option<Timestamp>) {
        self.newest.get_or_create(&labels(cluster)).set(newest.map_or(0, Timestamp::as_second));
    }

    pub fn forget(&self, cluster: &Key) {
        self.newest.remove(&labels(cluster));
    }
}

fn labels(cluster: &Key) -> [(&'static str, String); 2] {
    [("namespace", cluster.namespace.clone()), ("cluster", cluster.name.clone())]
}
