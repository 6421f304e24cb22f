//! Keeps a cache filled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use capstan_api::meta::Meta;
use futures::StreamExt;
use kube::Api;
use kube::runtime::watcher::{self, Event};
use tracing::{debug, error, warn};

use super::guarded::Guarded;
use super::store::Change;
use super::{Cache, Object};
use crate::Key;

/// How soon a workload cluster's watch is renewed, and so how long a silently dead one can go unnoticed.
pub const WORKLOAD_WATCH_SECONDS: u32 = 30;

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Management,
    Workload,
}

impl<K: Object> Cache<K> {
    pub(super) async fn watch(&self, kind: K::DynamicType, source: Source) {
        let mut config = self.0.options.watch.clone();
        if source == Source::Workload {
            config = config.timeout(WORKLOAD_WATCH_SECONDS);
        }
        let api = self.guarded_api(kind);
        let mut events = watcher::watcher(api.clone(), config.clone()).boxed();
        let (mut listed, mut failures) = (BTreeMap::new(), Failures::default());
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => {
                    failures.saw(&event);
                    self.take_in(event, &mut listed);
                }
                Err(cause) => {
                    let (kind, cause) = (&self.0.resource.kind, describe(&cause));
                    let in_a_row = failures.add(Instant::now());
                    if source == Source::Workload {
                        debug!(kind, "a workload cluster's watch failed: {cause}");
                        self.set_health(Err(cause));
                        // A resumed watch is silent, so only a new list shows that the cluster is back.
                        events = watcher::watcher(api.clone(), config.clone()).boxed();
                    } else if in_a_row > 1 {
                        warn!(kind, "cannot watch: {cause}");
                    }
                    tokio::time::sleep(retry_delay(in_a_row, self.0.options.is_awaited)).await;
                }
            }
        }
    }

    fn guarded_api(&self, kind: K::DynamicType) -> Api<Guarded<K>> {
        match &self.0.options.namespace {
            Some(namespace) => Api::namespaced_with(self.0.client.clone(), namespace, &kind),
            None => Api::all_with(self.0.client.clone(), &kind),
        }
    }

    fn take_in(&self, event: Event<Guarded<K>>, listed: &mut BTreeMap<Key, Arc<K>>) {
        match event {
            Event::Init => {
                listed.clear();
                self.0.store.write().begin_list();
            }
            Event::InitApply(object) => {
                listed.extend(self.parsed(object).map(|object| (Key::of(&object), Arc::new(object))))
            }
            Event::InitDone => {
                let changes = self.0.store.write().finish_list(std::mem::take(listed));
                self.0.listed.cancel();
                self.set_health(Ok(()));
                changes.into_iter().for_each(|change| self.announce(change));
            }
            Event::Apply(object) => self.saw(object, false),
            Event::Delete(object) => self.saw(object, true),
        }
    }

    fn saw(&self, object: Guarded<K>, is_deleted: bool) {
        if let Some(object) = self.parsed(object) {
            let change = self.0.store.write().saw(object, is_deleted);
            self.announce(change);
        }
    }

    /// An object that stops parsing keeps its last good content, since it is not gone.
    fn parsed(&self, Guarded(object): Guarded<K>) -> Option<K> {
        let object = object.map(Some).unwrap_or_else(|invalid| {
            let key =
                Key::new(invalid.metadata.namespace.as_deref().unwrap_or_default(), invalid.metadata.name.as_deref()?);
            error!(kind = self.0.resource.kind, %key, "cannot read this object: {}", invalid.error);
            let mut last_good = K::clone(&*self.get(&key.namespace, &key.name)?);
            *last_good.meta_mut() = invalid.metadata;
            Some(last_good)
        })?;
        // Some API servers ignore a watch's namespace.
        let is_wanted = self.0.options.namespace.as_deref().is_none_or(|namespace| object.ns() == namespace);
        is_wanted.then(|| self.trim(object))
    }

    fn announce(&self, (old, new): Change<K>) {
        self.0.listeners.read().iter().for_each(|listener| listener(old.as_deref(), new.as_deref()));
    }

    fn set_health(&self, health: Result<(), String>) {
        let is_healthy = health.is_ok();
        if std::mem::replace(&mut *self.0.health.write(), health).is_ok() != is_healthy {
            self.0.health_listeners.read().iter().for_each(|listener| listener());
        }
    }
}

/// A run of failures.
#[derive(Default)]
struct Failures {
    count: u32,
    last: Option<Instant>,
}

impl Failures {
    /// A watch that is quiet for this long without failing works.
    const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);

    /// A list does not end the run: a server that lists but refuses to watch would be listed without a pause.
    fn saw<K>(&mut self, event: &Event<K>) {
        if matches!(event, Event::Apply(_) | Event::Delete(_)) {
            self.count = 0;
        }
    }

    /// Gives the run's length with this failure.
    fn add(&mut self, now: Instant) -> u32 {
        let goes_on = self.last.replace(now).is_some_and(|last| now - last < Self::FORGOTTEN_AFTER);
        self.count = if goes_on { self.count.saturating_add(1) } else { 1 };
        self.count
    }
}

/// Quick at first, since a new cluster's API server is awaited with it, and gentle on one that stays down.
fn retry_delay(failures: u32, is_awaited: bool) -> Duration {
    Duration::from_millis(match failures {
        ..=1 => 100,
        2..=300 if is_awaited => 1_000,
        _ => 10_000,
    })
}

/// The deepest cause, which is the one that says something and stays the same from try to try.
fn describe(error: &watcher::Error) -> String {
    let mut cause: &dyn std::error::Error = error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    cause.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_working_watch_ends_a_run_of_failures() {
        let (mut failures, start) = (Failures::default(), Instant::now());
        let mut fail_after = |events: &[Event<()>], second| {
            events.iter().for_each(|event| failures.saw(event));
            failures.add(start + Duration::from_secs(second))
        };
        let list = [Event::Init, Event::InitApply(()), Event::InitDone];
        assert_eq!([fail_after(&list, 0), fail_after(&list, 1), fail_after(&list, 2)], [1, 2, 3]);
        assert_eq!([fail_after(&[Event::Apply(())], 3), fail_after(&[], 4), fail_after(&[], 64)], [1, 2, 1]);
    }
}
