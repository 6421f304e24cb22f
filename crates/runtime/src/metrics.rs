use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

type Labels<const N: usize> = [(&'static str, String); N];

/// An operator's Prometheus metrics. These have no object's name in a label, so they do not grow with the fleet.
#[derive(Clone)]
pub struct Metrics {
    registry: Arc<RwLock<Registry>>,
    reconciles: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram, fn() -> Histogram>,
    requests: Family<Labels<4>, Counter>,
    admissions: Family<Labels<2>, Counter>,
    pub(crate) leader: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        let metrics = Self {
            registry: Arc::new(RwLock::new(Registry::with_prefix("capstan"))),
            reconciles: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 9))),
            requests: Family::default(),
            admissions: Family::default(),
            leader: Gauge::default(),
        };
        metrics.register("reconciles", "Passes over an object", metrics.reconciles.clone());
        metrics.register("reconcile_duration_seconds", "How long a pass took", metrics.durations.clone());
        metrics.register("api_requests", "Requests to Kubernetes API servers", metrics.requests.clone());
        metrics.register("admissions", "Objects that the webhook validated", metrics.admissions.clone());
        metrics.register("leader", "1 while this replica does the work", metrics.leader.clone());
        metrics
    }
}

impl Metrics {
    /// Adds a metric named `capstan_<name>`. Counters get `_total` appended.
    pub fn register(&self, name: &str, help: &str, metric: impl Metric) {
        self.registry.write().register(name, help, metric);
    }

    pub(crate) fn reconciled(&self, kind: &str, result: &str, took: Duration) {
        self.reconciles.get_or_create(&[("kind", kind.into()), ("result", result.into())]).inc();
        self.durations.get_or_create(&[("kind", kind.into())]).observe(took.as_secs_f64());
    }

    pub(crate) fn requested(&self, target: &str, method: &str, resource: String, code: &str) {
        let labels =
            [("target", target.into()), ("method", method.into()), ("resource", resource), ("code", code.into())];
        self.requests.get_or_create(&labels).inc();
    }

    pub(crate) fn admitted(&self, kind: &str, allowed: bool) {
        self.admissions.get_or_create(&[("kind", kind.into()), ("allowed", allowed.to_string())]).inc();
    }

    pub(crate) fn page(&self) -> String {
        let mut page = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut page, &self.registry.read());
        page
    }
}
