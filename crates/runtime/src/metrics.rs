use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use prometheus_client::collector::Collector;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::Key;

type Labels<const N: usize> = [(&'static str, String); N];
type Faults = Family<Vec<(&'static str, String)>, Gauge>;

/// An operator's Prometheus metrics. Of its own, only a fault's has an object's name in a label.
#[derive(Clone)]
pub struct Metrics {
    registry: Arc<RwLock<Registry>>,
    reconciles: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram, fn() -> Histogram>,
    requests: Family<Labels<4>, Counter>,
    admissions: Family<Labels<2>, Counter>,
    unreadable: Faults,
    failing_watches: Faults,
    pub(crate) dropped_events: Counter,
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
            unreadable: Family::default(),
            failing_watches: Family::default(),
            dropped_events: Counter::default(),
            leader: Gauge::default(),
        };
        metrics.register("reconciles", "Passes over an object", metrics.reconciles.clone());
        metrics.register("reconcile_duration_seconds", "How long a pass took", metrics.durations.clone());
        metrics.register("api_requests", "Requests to Kubernetes API servers", metrics.requests.clone());
        metrics.register("admissions", "Objects that the webhook validated", metrics.admissions.clone());
        metrics.register("unreadable_objects", "Objects that do not parse", metrics.unreadable.clone());
        metrics.register("failing_watches", "Watches that keep failing", metrics.failing_watches.clone());
        metrics.register("dropped_events", "Events that found their queue full", metrics.dropped_events.clone());
        metrics.register("leader", "1 while this replica does the work", metrics.leader.clone());
        metrics
    }
}

impl Metrics {
    /// Adds a metric named `capstan_<name>`. Counters get `_total` appended.
    pub fn register(&self, name: &str, help: &str, metric: impl Metric) {
        self.registry.write().register(name, help, metric);
    }

    /// Adds metrics that are made at each scrape.
    pub fn collect(&self, collector: impl Collector) {
        self.registry.write().register_collector(Box::new(collector));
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

    /// `named` is the object, or the workload cluster that holds it.
    pub(crate) fn unreadable(&self, target: &str, kind: &str, named: &Key) -> Fault {
        let Key { namespace, name } = named;
        let labels = [("target", target), ("kind", kind), ("object_namespace", namespace), ("name", name)];
        Fault::count(&self.unreadable, &labels)
    }

    pub(crate) fn failing_watch(&self, target: &str, kind: &str) -> Fault {
        Fault::count(&self.failing_watches, &[("target", target), ("kind", kind)])
    }

    pub(crate) fn page(&self) -> String {
        let mut page = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut page, &self.registry.read());
        page
    }
}

/// Counts in its gauge until it is dropped. The last one takes the series with it.
pub(crate) struct Fault {
    family: Faults,
    labels: Vec<(&'static str, String)>,
}

impl Fault {
    fn count(family: &Faults, labels: &[(&'static str, &str)]) -> Self {
        let labels = labels.iter().map(|(name, value)| (*name, (*value).to_owned())).collect();
        family.get_or_create(&labels).inc();
        Self { family: family.clone(), labels }
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        let before = self.family.get_or_create(&self.labels).dec();
        if before == 1 {
            self.family.remove(&self.labels);
        }
    }
}
