//! The objects of one cache that do not parse, each named in a log line, an event and a metric.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::Resource;
use kube::api::{ApiResource, DynamicObject};
use kube::core::error_boundary::InvalidObject;
use kube::runtime::events::EventType;
use tracing::error;

use super::{Side, Source, Trouble, TroubleKind};
use crate::metrics::Fault;
use crate::{Key, Unreadable};

pub struct Skipped<'a> {
    source: &'a Source,
    resource: &'a ApiResource,
    objects: BTreeMap<Key, Entry>,
}

struct Entry {
    unreadable: Arc<Unreadable>,
    /// Whether it has been seen since the last list began.
    is_confirmed: bool,
    _counted: Fault,
}

impl<'a> Skipped<'a> {
    pub fn new(source: &'a Source, resource: &'a ApiResource) -> Self {
        Self { source, resource, objects: BTreeMap::new() }
    }

    pub fn add(&mut self, invalid: InvalidObject) {
        let kind = self.resource.kind.clone();
        let object = DynamicObject { types: None, metadata: invalid.metadata, data: Default::default() };
        let key = Key::of(&object);
        let unreadable = Arc::new(Unreadable { kind, object, cause: invalid.error });
        let named = match &self.source.side {
            Side::Management { unreadable: register } => {
                register.add(unreadable.clone());
                &key
            }
            Side::Workload { cluster, .. } => cluster,
        };
        // A workload cluster could fill the log.
        let is_news =
            if self.source.is_workload() { self.objects.is_empty() } else { !self.objects.contains_key(&key) };
        if is_news {
            error!(cluster = self.source.is_workload().then(|| named.to_string()), "{unreadable}");
            let reference = unreadable.object.object_ref(self.resource);
            self.source.events.publish(reference, EventType::Warning, "Unreadable", unreadable.to_string());
        }
        let counted = self.source.metrics.unreadable(self.source.limits().target, &unreadable.kind, named);
        self.objects.insert(key, Entry { unreadable, is_confirmed: true, _counted: counted });
    }

    pub fn remove(&mut self, key: &Key) {
        if self.objects.remove(key).is_some()
            && let Side::Management { unreadable } = &self.source.side
        {
            unreadable.remove(&self.resource.kind, key.clone());
        }
    }

    pub fn begin_list(&mut self) {
        self.objects.values_mut().for_each(|entry| entry.is_confirmed = false);
    }

    /// Forgets those that the list has not shown.
    pub fn finish_list(&mut self) {
        let gone = self.objects.iter().filter(|(_, entry)| !entry.is_confirmed).map(|(key, _)| key.clone());
        for key in gone.collect::<Vec<_>>() {
            self.remove(&key);
        }
    }

    pub fn trouble(&self) -> Option<Trouble> {
        let first = self.objects.values().next()?;
        Some(Trouble { kind: TroubleKind::UnreadableObject, cause: first.unreadable.to_string() })
    }
}
