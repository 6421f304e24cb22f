//! What the snapshots of all clusters share: turns to upload, and a count of attempts.

use std::sync::Arc;

use capstan_runtime::Metrics;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tokio::sync::Semaphore;

/// Each holds a part in memory, and a fleet's schedules tend to name the same minute.
const UPLOADS_AT_ONCE: usize = 8;

pub struct SnapshotFleet {
    pub uploads: Arc<Semaphore>,
    attempts: Family<[(&'static str, &'static str); 1], Counter>,
}

impl SnapshotFleet {
    pub fn new(metrics: &Metrics) -> Self {
        let uploads = Arc::new(Semaphore::new(UPLOADS_AT_ONCE));
        let fleet = Self { uploads, attempts: Family::default() };
        metrics.register("etcd_snapshots", "Attempts to take a snapshot", fleet.attempts.clone());
        fleet
    }

    pub fn count_attempt(&self, has_succeeded: bool) {
        self.attempts.get_or_create(&[("result", if has_succeeded { "ok" } else { "error" })]).inc();
    }
}
