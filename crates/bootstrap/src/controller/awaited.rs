//! Watches single objects, by name and only while a config waits for them.
//!
//! A config may refer to any Secret, and caching them all would hold the whole management cluster's secrets.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use capstan_api::meta::is_dns_subdomain;
use capstan_runtime::{Key, MANAGEMENT_WATCH_SECONDS, Queue, Retries};
use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Resource};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub resource: ApiResource,
    pub key: Key,
}

impl Target {
    pub fn of<K: Resource<DynamicType = ()>>(namespace: &str, name: &str) -> Self {
        Self { resource: ApiResource::erase::<K>(&()), key: Key::new(namespace, name) }
    }

    pub fn api(&self, client: Client) -> Api<PartialObjectMeta<DynamicObject>> {
        Api::namespaced_with(client, &self.key.namespace, &self.resource)
    }
}

#[derive(Clone)]
pub struct Awaited {
    client: Client,
    queue: Queue,
    watches: Arc<Mutex<HashMap<Target, Watch>>>,
}

struct Watch {
    configs: HashSet<Key>,
    _task: AbortOnDropHandle<()>,
}

impl Awaited {
    pub fn new(client: Client, queue: Queue) -> Self {
        Self { client, queue, watches: Arc::default() }
    }

    /// From now on `config` waits for these objects and no others.
    pub fn set(&self, config: &Key, targets: Vec<Target>) {
        let mut watches = self.watches.lock();
        watches.retain(|target, watch| {
            if !targets.contains(target) {
                watch.configs.remove(config);
            }
            !watch.configs.is_empty()
        });
        // The object may have changed since the pass read it. A new watch covers that with its first list.
        for target in targets.into_iter().filter(|target| is_dns_subdomain(&target.key.name)) {
            if let Some(watch) = watches.get_mut(&target) {
                if watch.configs.insert(config.clone()) {
                    self.queue.add(config.clone());
                }
            } else {
                let task = AbortOnDropHandle::new(tokio::spawn(self.clone().watch(target.clone())));
                watches.insert(target, Watch { configs: [config.clone()].into(), _task: task });
            }
        }
    }

    async fn watch(self, target: Target) {
        let by_name = watcher::Config::default().fields(&format!("metadata.name={}", target.key.name));
        let mut events = watcher(target.api(self.client.clone()), by_name.timeout(MANAGEMENT_WATCH_SECONDS)).boxed();
        let mut retries = Retries::default();
        let mut last = None;
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => last = None,
                Ok(Event::InitApply(object)) => last = Some(essence(object.metadata)),
                Ok(Event::InitDone | Event::Delete(_)) => self.wake(&target),
                Ok(Event::Apply(object)) => {
                    let new = Some(essence(object.metadata));
                    if new != last {
                        last = new;
                        self.wake(&target);
                    }
                }
                Err(error) => {
                    let rest = retries.after(&error);
                    if retries.is_lasting() {
                        warn!(kind = target.resource.kind, key = %target.key, "cannot watch: {}", Retries::describe(&error));
                    }
                    tokio::time::sleep(rest).await;
                }
            }
        }
    }

    fn wake(&self, target: &Target) {
        let watches = self.watches.lock();
        watches
            .get(target)
            .into_iter()
            .flat_map(|watch| &watch.configs)
            .for_each(|config| self.queue.add(config.clone()));
    }
}

/// The metadata that tells a change of spec, annotations or content from a change of status.
fn essence(metadata: ObjectMeta) -> ObjectMeta {
    let ObjectMeta { uid, generation, annotations, resource_version, .. } = metadata;
    match generation {
        Some(_) => ObjectMeta { uid, generation, annotations, ..ObjectMeta::default() },
        None => ObjectMeta { resource_version, ..ObjectMeta::default() },
    }
}
