//! A watched copy of one kind's objects, which shows this process's own writes at once.

mod echoes;
mod guarded;
mod health;
mod managed;
mod retries;
mod share;
mod skipped;
mod source;
mod store;
mod watch;
mod write;

use std::fmt::Debug;
use std::sync::Arc;

use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher;
use kube::{Client, Resource};
use parking_lot::RwLock;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use self::echoes::Echoes;
pub use self::echoes::is_status_change;
pub use self::health::{Trouble, TroubleKind};
pub use self::retries::Retries;
pub(crate) use self::share::Share;
pub(crate) use self::source::{Side, Source};
use self::store::Store;
use crate::{Key, limits};

/// For a watch that is not a cache's, so that it too is soon noticed if it dies silently.
pub const MANAGEMENT_WATCH_SECONDS: u32 = limits::MANAGEMENT.watch_seconds;

/// Any kind that can be cached.
pub trait Object:
    Resource<DynamicType: Clone> + Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Object for K where
    K: Resource<DynamicType: Clone> + Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

pub struct CacheOptions<K> {
    pub namespace: Option<String>,
    /// Label and field selectors.
    pub watch: watcher::Config,
    /// Drops what is never read, before an object is stored.
    pub trim: fn(&mut K),
    /// Whether a watch that keeps failing is tried every second, since something waits for it.
    pub is_awaited: bool,
}

impl<K> Default for CacheOptions<K> {
    fn default() -> Self {
        Self { namespace: None, watch: watcher::Config::default(), trim: |_| {}, is_awaited: true }
    }
}

impl<K> CacheOptions<K> {
    pub fn labelled(selector: &str) -> Self {
        Self { watch: watcher::Config::default().labels(selector), ..Self::default() }
    }

    pub fn trimmed(self, trim: fn(&mut K)) -> Self {
        Self { trim, ..self }
    }

    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self }
    }
}

type Listener<K> = Box<dyn Fn(Option<&K>, Option<&K>) + Send + Sync>;

pub struct Cache<K>(Arc<Shared<K>>);

struct Shared<K> {
    client: Client,
    resource: ApiResource,
    options: CacheOptions<K>,
    store: RwLock<Store<K>>,
    echoes: Echoes,
    listeners: RwLock<Vec<Listener<K>>>,
    health_listeners: RwLock<Vec<Box<dyn Fn() + Send + Sync>>>,
    trouble: RwLock<Option<Trouble>>,
    listed: CancellationToken,
}

impl<K> Clone for Cache<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Object> Cache<K> {
    pub(crate) fn start(source: Source, kind: K::DynamicType, options: CacheOptions<K>) -> Self {
        let cache = Self(Arc::new(Shared {
            client: source.client.clone(),
            resource: ApiResource::erase::<K>(&kind),
            options,
            store: RwLock::default(),
            echoes: Echoes::default(),
            listeners: RwLock::default(),
            health_listeners: RwLock::default(),
            trouble: RwLock::new(Some(Trouble::connecting())),
            listed: CancellationToken::new(),
        }));
        let watched = cache.clone();
        tokio::spawn(async move {
            source.stop.run_until_cancelled(watched.watch(kind, &source)).await;
            // Listeners often hold the cache, which would then never be freed.
            watched.0.listeners.write().clear();
            watched.0.health_listeners.write().clear();
        });
        cache
    }

    /// Waits for the first full list. Until then the cache is empty, which does not mean that nothing exists.
    pub async fn ready(&self) {
        self.0.listed.cancelled().await;
    }

    pub fn kind(&self) -> &str {
        &self.0.resource.kind
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        self.0.store.read().get(&Key::new(namespace, name))
    }

    /// The objects labelled with this Cluster's name, in order of name.
    pub fn in_cluster(&self, namespace: &str, cluster: &str) -> Vec<Arc<K>> {
        self.0.store.read().in_cluster(&Key::new(namespace, cluster))
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.0.store.read().all()
    }

    /// Calls `listener` with an object before and after each later change. It must be quick, and may read any cache.
    pub fn on_change(&self, listener: impl Fn(Option<&K>, Option<&K>) + Send + Sync + 'static) {
        self.0.listeners.write().push(Box::new(listener));
    }

    /// Whether a change is only a status that was written through this cache.
    pub(crate) fn is_echo(&self, old: Option<&K>, new: Option<&K>) -> bool {
        old.zip(new).is_some_and(|(old, new)| self.0.echoes.recognise(old, new))
    }

    fn trim(&self, mut object: K) -> K {
        (self.0.options.trim)(&mut object);
        object
    }

    /// The path of a collection. An empty namespace gives the cluster-wide one.
    fn path(&self, namespace: &str) -> String {
        DynamicObject::url_path(&self.0.resource, Some(namespace).filter(|namespace| !namespace.is_empty()))
    }
}
