//! Keeps a cache filled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use capstan_api::meta::Meta;
use futures::StreamExt;
use futures::stream::BoxStream;
use kube::Api;
use kube::runtime::watcher::{self, Event};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{debug, warn};

use super::guarded::Guarded;
use super::share::Holding;
use super::skipped::Skipped;
use super::store::Change;
use super::{Cache, Object, Retries, Side, Source, Trouble, TroubleKind};
use crate::Key;
use crate::limits::Breach;
use crate::metrics::Fault;

type Events<K> = BoxStream<'static, watcher::Result<Event<Guarded<K>>>>;

struct Watch<'a, K: Object> {
    cache: &'a Cache<K>,
    source: &'a Source,
    api: Api<Guarded<K>>,
    page: u32,
    list: Option<List<K>>,
    holding: Option<Holding>,
    skipped: Skipped<'a>,
    retries: Retries,
    failing: Option<Failing>,
}

/// A list under way.
struct List<K> {
    objects: BTreeMap<Key, Arc<K>>,
    deadline: Instant,
}

enum Failure {
    Breach(Breach),
    Other(Box<watcher::Error>),
}

struct Failing {
    cause: String,
    /// A resumed watch is silent, so it counts as working once it has outlasted a request's deadline.
    until: Instant,
    _counted: Fault,
}

impl<K: Object> Cache<K> {
    pub(super) async fn watch(&self, kind: K::DynamicType, source: &Source) {
        let api = match &self.0.options.namespace {
            Some(namespace) => Api::namespaced_with(source.client.clone(), namespace, &kind),
            None => Api::all_with(source.client.clone(), &kind),
        };
        let watch = Watch {
            cache: self,
            source,
            api,
            page: source.limits().page,
            list: None,
            holding: None,
            skipped: Skipped::new(source, &self.0.resource),
            retries: Retries::new(self.0.options.is_awaited),
            failing: None,
        };
        watch.run().await;
    }

    fn announce(&self, (old, new): Change<K>) {
        if let (Some(gone), None) = (&old, &new) {
            self.0.echoes.forget(&Key::of(&**gone));
        }
        self.0.listeners.read().iter().for_each(|listener| listener(old.as_deref(), new.as_deref()));
    }
}

impl<K: Object> Watch<'_, K> {
    async fn run(mut self) {
        let mut events = self.list_and_watch();
        loop {
            let Err(failure) = self.follow(&mut events).await else { return };
            let must_list = match failure {
                Failure::Breach(breach) => {
                    self.rest_after_breach(breach).await;
                    true
                }
                Failure::Other(error) => {
                    self.rest_after(&error).await;
                    // Only a new list shows at once that a workload cluster is back.
                    self.source.is_workload()
                }
            };
            if must_list {
                events = self.list_and_watch();
            }
        }
    }

    async fn follow(&mut self, events: &mut Events<K>) -> Result<(), Failure> {
        while let Some(event) = self.next(events).await.map_err(Failure::Breach)? {
            let event = event.map_err(|error| match Breach::behind(&error) {
                Some(Breach::Silence(_)) | None => Failure::Other(Box::new(error)),
                Some(breach) => Failure::Breach(breach),
            })?;
            self.take_in(event).map_err(Failure::Breach)?;
        }
        Ok(())
    }

    fn list_and_watch(&self) -> Events<K> {
        let config = self.cache.0.options.watch.clone();
        watcher::watcher(self.api.clone(), config.page_size(self.page).timeout(self.source.limits().watch_seconds))
            .boxed()
    }

    async fn next(&mut self, events: &mut Events<K>) -> Result<Option<watcher::Result<Event<Guarded<K>>>>, Breach> {
        if let Some(list) = &self.list {
            let late = Breach::ListTime(self.source.limits().list);
            return timeout_at(list.deadline, events.next()).await.map_err(|_| late);
        }
        if let Some(failing) = &self.failing {
            match timeout_at(failing.until, events.next()).await {
                Ok(event) => return Ok(event),
                Err(_) => self.failing = None,
            }
        }
        Ok(events.next().await)
    }

    async fn rest_after_breach(&mut self, breach: Breach) {
        // Fewer objects at a time may fit.
        if self.list.is_some() && self.page > 1 && matches!(breach, Breach::Bytes(_) | Breach::Values(_)) {
            self.page = self.page.div_ceil(10);
            return;
        }
        self.page = self.source.limits().page;
        let rest = self.retries.after_breach();
        self.fail(TroubleKind::PastLimit, breach.to_string(), rest).await;
    }

    async fn rest_after(&mut self, error: &watcher::Error) {
        let kind = if Breach::behind(error).is_some() { TroubleKind::Silent } else { TroubleKind::Other };
        let rest = self.retries.after(error);
        self.fail(kind, Retries::describe(error), rest).await;
    }

    async fn fail(&mut self, trouble: TroubleKind, cause: String, rest: Duration) {
        let kind = &self.cache.0.resource.kind;
        let limits = self.source.limits();
        if self.list.take().is_some() && self.source.is_workload() {
            self.skipped.finish_list();
        }
        self.holding = None;
        let is_lasting = self.retries.is_lasting() || trouble == TroubleKind::PastLimit;
        let is_news = is_lasting && self.failing.as_ref().is_none_or(|failing| failing.cause != cause);
        match &self.source.side {
            Side::Management { .. } if is_news => warn!(kind, "cannot watch: {cause}"),
            Side::Management { .. } => {}
            Side::Workload { cluster, .. } => {
                if is_news && trouble == TroubleKind::PastLimit {
                    warn!(kind, %cluster, "cannot watch a workload cluster: {cause}");
                } else {
                    debug!(kind, %cluster, "cannot watch a workload cluster: {cause}");
                }
                self.cache.set_trouble(Some(Trouble { kind: trouble, cause: cause.clone() }));
            }
        }
        if is_lasting {
            let until = Instant::now() + rest + limits.patience + Duration::from_secs(1);
            let counted = self.source.metrics.failing_watch(limits.target, kind);
            self.failing = Some(Failing { cause, until, _counted: counted });
        }
        sleep(rest).await;
    }

    fn take_in(&mut self, event: Event<Guarded<K>>) -> Result<(), Breach> {
        match event {
            Event::Init => self.begin_list(),
            Event::InitApply(object) => {
                if let Some((object, list)) = self.parsed(object, false)?.zip(self.list.as_mut()) {
                    list.objects.insert(Key::of(&object), Arc::new(object));
                }
            }
            Event::InitDone => self.finish_list(),
            Event::Apply(object) => self.saw(object, false)?,
            Event::Delete(object) => self.saw(object, true)?,
        }
        Ok(())
    }

    fn begin_list(&mut self) {
        self.list = Some(List { objects: BTreeMap::new(), deadline: Instant::now() + self.source.limits().list });
        if let Side::Workload { share, .. } = &self.source.side {
            self.holding = Some(Holding::new(share));
        }
        self.skipped.begin_list();
        self.cache.0.store.write().begin_list();
    }

    fn finish_list(&mut self) {
        let objects = self.list.take().map(|list| list.objects).unwrap_or_default();
        let changes = self.cache.0.store.write().finish_list(objects);
        self.skipped.finish_list();
        self.cache.0.listed.cancel();
        self.cache.set_trouble(self.skipped.trouble());
        changes.into_iter().for_each(|change| self.cache.announce(change));
    }

    fn saw(&mut self, object: Guarded<K>, is_deleted: bool) -> Result<(), Breach> {
        let object = self.parsed(object, is_deleted)?;
        let change = object.map(|object| self.cache.0.store.write().saw(object, is_deleted));
        self.cache.set_trouble(self.skipped.trouble());
        change.into_iter().for_each(|change| self.cache.announce(change));
        Ok(())
    }

    /// The object as it is to be stored. One that stops parsing keeps its last good content, since it is not gone.
    fn parsed(&mut self, guarded: Guarded<K>, is_deleted: bool) -> Result<Option<K>, Breach> {
        let key = Key::of(&guarded);
        // Some API servers ignore a watch's namespace.
        if self.cache.0.options.namespace.as_deref().is_some_and(|namespace| guarded.ns() != namespace) {
            return Ok(None);
        }
        let object = match guarded.0 {
            Ok(object) => {
                let object = self.cache.trim(object);
                self.hold(&key, &object)?;
                self.skipped.remove(&key);
                Some(object)
            }
            Err(invalid) => {
                let mut last_good = self.cache.get(&key.namespace, &key.name).as_deref().cloned();
                if let Some(object) = &mut last_good {
                    object.meta_mut().resource_version.clone_from(&invalid.metadata.resource_version);
                }
                self.hold(&key, &(&last_good, &invalid.metadata, &invalid.error))?;
                self.skipped.add(invalid);
                last_good
            }
        };
        if is_deleted {
            self.skipped.remove(&key);
            self.holding.iter_mut().for_each(|holding| holding.release(&key));
        }
        Ok(object)
    }

    fn hold(&mut self, key: &Key, object: &impl serde::Serialize) -> Result<(), Breach> {
        self.holding.as_mut().map_or(Ok(()), |holding| holding.hold(key.clone(), object))
    }
}
