use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use capstan_api::meta::Kinded;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;
use tracing::{debug, info, warn};

use crate::Metrics;

/// The API server refuses a longer note.
const NOTE_LIMIT: usize = 1024;
const QUEUE_LENGTH: usize = 1000;
const SENT_AT_ONCE: usize = 4;

/// Tells users what happened to an object, as a log line and an Event. Nothing waits for the Event, and one that
/// finds the queue full is dropped.
#[derive(Clone)]
pub struct Events {
    recorder: Recorder,
    tasks: TaskTracker,
    turns: Arc<Semaphore>,
    dropped: Counter,
}

impl Events {
    pub(crate) fn new(client: Client, controller: &str, metrics: &Metrics) -> Self {
        let reporter = Reporter { controller: controller.to_owned(), instance: std::env::var("HOSTNAME").ok() };
        Self {
            recorder: Recorder::new(client, reporter),
            tasks: TaskTracker::new(),
            turns: Arc::new(Semaphore::new(SENT_AT_ONCE)),
            dropped: metrics.dropped_events.clone(),
        }
    }

    /// Waits for the queue to empty.
    pub(crate) async fn flush(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Drops the events that are waiting, and any later ones.
    pub(crate) fn discard(&self) {
        self.turns.close();
    }

    pub fn normal(&self, object: &impl Kinded, reason: &str, note: impl Into<String>) {
        let note = note.into();
        info!(reason, "{note}");
        self.publish(object.object_ref(&object.dynamic_type()), EventType::Normal, reason, note);
    }

    pub fn warning(&self, object: &impl Kinded, reason: &str, note: impl Into<String>) {
        let note = note.into();
        warn!(reason, "{note}");
        self.publish(object.object_ref(&object.dynamic_type()), EventType::Warning, reason, note);
    }

    pub(crate) fn publish(&self, object: ObjectReference, type_: EventType, reason: &str, mut note: String) {
        if self.tasks.len() >= QUEUE_LENGTH {
            self.dropped.inc();
            return;
        }
        note.truncate(note.floor_char_boundary(NOTE_LIMIT));
        // The recorder folds events with one action and reason into a series that keeps only the first note.
        let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(&note);
        let action = format!("{reason}-{:08x}", digest as u32);
        let event = Event { type_, reason: reason.to_owned(), note: Some(note), action, secondary: None };
        let recorder = self.recorder.clone();
        let turns = self.turns.clone();
        self.tasks.spawn(async move {
            let Ok(_turn) = turns.acquire().await else { return };
            if let Err(error) = Box::pin(recorder.publish(&event, &object)).await {
                debug!(%error, "an event was not recorded");
            }
        });
    }
}
