use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use kube::{Client, Resource};
use tokio_util::task::TaskTracker;
use tracing::{debug, info, warn};

/// The API server refuses a longer note.
const NOTE_LIMIT: usize = 1024;

/// Tells users what happened to an object, as a log line and an Event. Nothing waits for the Event.
#[derive(Clone)]
pub struct Events {
    recorder: Recorder,
    tasks: TaskTracker,
}

impl Events {
    pub(crate) fn new(client: Client, controller: &str, tasks: TaskTracker) -> Self {
        let reporter = Reporter { controller: controller.to_owned(), instance: std::env::var("HOSTNAME").ok() };
        Self { recorder: Recorder::new(client, reporter), tasks }
    }

    pub fn normal(&self, object: &impl Resource<DynamicType = ()>, reason: &str, note: impl Into<String>) {
        let note = note.into();
        info!(reason, "{note}");
        self.publish(object.object_ref(&()), EventType::Normal, reason, note);
    }

    pub fn warning(&self, object: &impl Resource<DynamicType = ()>, reason: &str, note: impl Into<String>) {
        let note = note.into();
        warn!(reason, "{note}");
        self.publish(object.object_ref(&()), EventType::Warning, reason, note);
    }

    pub(crate) fn publish(&self, object: ObjectReference, type_: EventType, reason: &str, mut note: String) {
        note.truncate(note.floor_char_boundary(NOTE_LIMIT));
        // The recorder folds events with one action and reason into a series that keeps only the first note.
        let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(&note);
        let action = format!("{reason}-{:08x}", digest as u32);
        let event = Event { type_, reason: reason.to_owned(), note: Some(note), action, secondary: None };
        let recorder = self.recorder.clone();
        self.tasks.spawn(async move {
            if let Err(error) = recorder.publish(&event, &object).await {
                debug!(%error, "an event was not recorded");
            }
        });
    }
}
