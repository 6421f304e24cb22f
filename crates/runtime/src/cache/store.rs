//! What a watch has shown, overlaid with the writes that it has not shown yet.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use kube::Resource;

use crate::Key;

/// An object before and after.
pub type Change<K> = (Option<Arc<K>>, Option<Arc<K>>);

pub struct Store<K> {
    watched: BTreeMap<Key, Arc<K>>,
    by_cluster: HashMap<Key, BTreeSet<Key>>,
    /// The newest resource version that the watch has shown.
    revision: u64,
    ahead: BTreeMap<Key, Ahead<K>>,
    /// Counts lists, to tell the writes that a list must show from those that raced with it.
    lists_begun: u64,
}

struct Ahead<K> {
    object: Arc<K>,
    is_deleted: bool,
    lists_begun: u64,
}

impl<K> Default for Store<K> {
    fn default() -> Self {
        Self {
            watched: BTreeMap::new(),
            by_cluster: HashMap::new(),
            revision: 0,
            ahead: BTreeMap::new(),
            lists_begun: 0,
        }
    }
}

fn revision(object: &impl Resource) -> u64 {
    object.meta().resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or_default()
}

impl<K: Resource> Store<K> {
    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        match self.ahead.get(key) {
            Some(ahead) => (!ahead.is_deleted).then(|| ahead.object.clone()),
            None => self.watched.get(key).cloned(),
        }
    }

    pub fn in_cluster(&self, cluster: &Key) -> Vec<Arc<K>> {
        let mut objects = self.with_ahead(self.by_cluster.get(cluster).into_iter().flatten());
        objects.retain(|object| Key::cluster_of(&**object).as_ref() == Some(cluster));
        objects
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.with_ahead(self.watched.keys())
    }

    fn with_ahead<'a>(&'a self, keys: impl Iterator<Item = &'a Key>) -> Vec<Arc<K>> {
        let keys: BTreeSet<_> = keys.chain(self.ahead.keys()).collect();
        keys.into_iter().filter_map(|key| self.get(key)).collect()
    }

    /// Takes in an object that the API server returned, unless something as new is known already.
    pub fn wrote(&mut self, object: Arc<K>) {
        let key = Key::of(&*object);
        let known = self.ahead.get(&key).map_or(0, |ahead| revision(&*ahead.object));
        if revision(&*object) > self.revision.max(known) {
            self.ahead.insert(key, Ahead { object, is_deleted: false, lists_begun: self.lists_begun });
        }
    }

    /// Hides an object that the API server has removed.
    pub fn deleted(&mut self, key: Key, uid: Option<&str>) {
        if let Some(object) = self.get(&key).filter(|object| object.meta().uid.as_deref() == uid) {
            self.ahead.insert(key, Ahead { object, is_deleted: true, lists_begun: self.lists_begun });
        }
    }

    pub fn saw(&mut self, object: K, is_deleted: bool) -> Change<K> {
        let (key, seen) = (Key::of(&object), revision(&object));
        self.revision = seen;
        // A deletion has no resource version of its own, so only its event, or a successor's, ends it.
        self.ahead.retain(|written, ahead| match ahead.is_deleted {
            true => {
                *written != key
                    || seen <= revision(&*ahead.object)
                    || !is_deleted && ahead.object.meta().uid == object.meta().uid
            }
            false => revision(&*ahead.object) > seen,
        });
        let object = Arc::new(object);
        match is_deleted {
            true => (self.set(key, None).or(Some(object)), None),
            false => (self.set(key, Some(object.clone())), Some(object)),
        }
    }

    pub fn begin_list(&mut self) {
        self.lists_begun += 1;
    }

    pub fn finish_list(&mut self, mut listed: BTreeMap<Key, Arc<K>>) -> Vec<Change<K>> {
        self.revision = listed.values().map(|object| revision(&**object)).max().unwrap_or_default();
        let (lists_begun, newest) = (self.lists_begun, self.revision);
        let mut changes = Vec::new();
        for (key, ahead) in std::mem::take(&mut self.ahead) {
            let is_shown = match ahead.is_deleted {
                true => listed.get(&key).is_none_or(|object| object.meta().uid != ahead.object.meta().uid),
                false => ahead.lists_begun < lists_begun || revision(&*ahead.object) <= newest,
            };
            match is_shown {
                true => changes.push((Some(ahead.object), listed.get(&key).cloned())),
                false => drop(self.ahead.insert(key, ahead)),
            }
        }
        let keys: BTreeSet<_> = self.watched.keys().chain(listed.keys()).cloned().collect();
        for key in keys {
            let new = listed.remove(&key);
            let old = self.set(key, new.clone());
            if old.as_deref().map(K::meta) != new.as_deref().map(K::meta) {
                changes.push((old, new));
            }
        }
        changes
    }

    fn set(&mut self, key: Key, new: Option<Arc<K>>) -> Option<Arc<K>> {
        let old = self.watched.remove(&key);
        if let Some(cluster) = old.as_deref().and_then(Key::cluster_of)
            && let Some(members) = self.by_cluster.get_mut(&cluster)
            && members.remove(&key)
            && members.is_empty()
        {
            self.by_cluster.remove(&cluster);
        }
        if let Some(new) = new {
            if let Some(cluster) = Key::cluster_of(&*new) {
                self.by_cluster.entry(cluster).or_default().insert(key.clone());
            }
            self.watched.insert(key, new);
        }
        old
    }
}

#[cfg(test)]
mod tests {
    use capstan_api::capi::Machine;
    use capstan_api::contract::label;
    use capstan_api::meta::Meta;

    use super::*;

    fn machine(name: &str, revision: u64) -> Machine {
        let mut machine = Machine::new(name, Default::default());
        machine.metadata.uid = Some(name.into());
        machine.metadata.resource_version = Some(revision.to_string());
        machine.metadata.labels = Some([(label::CLUSTER_NAME.into(), "prod".into())].into());
        machine
    }

    fn shown(store: &Store<Machine>) -> String {
        let machines = store.in_cluster(&Key::new("", "prod"));
        machines
            .iter()
            .map(|machine| format!("{}@{}", machine.name(), revision(&**machine)))
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn list(machines: &[Machine]) -> BTreeMap<Key, Arc<Machine>> {
        machines.iter().map(|machine| (Key::of(machine), Arc::new(machine.clone()))).collect()
    }

    #[test]
    fn a_write_shows_at_once_and_an_older_event_does_not_undo_it() {
        let mut store = Store::default();
        store.wrote(Arc::new(machine("a", 5)));
        store.saw(machine("a", 4), false);
        assert_eq!(shown(&store), "a@5");
        store.saw(machine("a", 6), false);
        assert_eq!(shown(&store), "a@6");
    }

    #[test]
    fn a_late_reply_does_not_bring_back_a_deleted_object() {
        let mut store = Store::default();
        store.saw(machine("a", 6), true);
        store.wrote(Arc::new(machine("a", 5)));
        assert_eq!(shown(&store), "");
    }

    #[test]
    fn a_deletion_shows_until_its_own_event() {
        let mut store = Store::default();
        store.saw(machine("a", 1), false);
        store.deleted(Key::new("", "a"), Some("a"));
        store.saw(machine("a", 2), false);
        store.saw(machine("b", 3), false);
        assert_eq!(shown(&store), "b@3");
        store.saw(machine("a", 4), true);
        store.saw(machine("a", 5), false);
        assert_eq!(shown(&store), "a@5 b@3");
    }

    #[test]
    fn a_new_list_reports_missed_deletions_and_keeps_only_the_writes_that_raced_with_it() {
        let mut store = Store::default();
        store.saw(machine("kept", 1), false);
        store.saw(machine("missed", 2), false);
        store.wrote(Arc::new(machine("brief", 3)));
        store.begin_list();
        store.wrote(Arc::new(machine("raced", 9)));
        let changes = store.finish_list(list(&[machine("kept", 1)]));
        assert_eq!(shown(&store), "kept@1 raced@9");
        assert_eq!(
            changes,
            [(Some(Arc::new(machine("brief", 3))), None), (Some(Arc::new(machine("missed", 2))), None)]
        );
    }
}
