//! The management cluster's objects that do not parse. The caches leave them out, which must not pass for absence.

use std::collections::BTreeMap;
use std::sync::Arc;

use capstan_api::contract::label;
use capstan_api::meta::Meta;
use kube::Resource;
use kube::api::DynamicObject;
use parking_lot::Mutex;

use crate::Key;

#[derive(Debug, thiserror::Error)]
#[error("{kind} {} cannot be read: {cause}", Key::of(.object))]
pub struct Unreadable {
    pub kind: String,
    /// Only its metadata.
    pub(crate) object: DynamicObject,
    pub(crate) cause: String,
}

impl Unreadable {
    /// Whether it is this object, or its owner.
    pub fn is_or_owns(&self, object: &impl Resource) -> bool {
        let owners = object.meta().owner_references.iter().flatten().map(|owner| &owner.uid);
        owners.chain(&object.meta().uid).any(|uid| Some(uid) == self.object.metadata.uid.as_ref())
    }

    pub fn is_of_control_plane(&self) -> bool {
        self.object.label(label::CONTROL_PLANE).is_some()
    }
}

type ByKindAndKey = BTreeMap<(String, Key), Arc<Unreadable>>;

/// Those of all of an operator's caches.
#[derive(Clone, Default)]
pub struct Register(Arc<Mutex<ByKindAndKey>>);

impl Register {
    pub fn add(&self, unreadable: Arc<Unreadable>) {
        self.0.lock().insert((unreadable.kind.clone(), Key::of(&unreadable.object)), unreadable);
    }

    pub fn remove(&self, kind: &str, key: Key) {
        self.0.lock().remove(&(kind.to_owned(), key));
    }

    /// Those that belong to the object's cluster, or are the object or its owner.
    pub fn around(&self, kind: &str, object: &impl Resource) -> Vec<Arc<Unreadable>> {
        let cluster = Key::cluster_around(kind, object);
        let is_near = |it: &&Arc<Unreadable>| {
            it.is_or_owns(object) || cluster.is_some() && Key::cluster_around(&it.kind, &it.object) == cluster
        };
        self.0.lock().values().filter(is_near).cloned().collect()
    }
}
