//! Tells this process's own status writes, when the watch shows them, from everyone else's changes.
//!
//! The event may come before the write's reply, so a write is known by its content and not by its resource version.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use kube::Resource;
use kube::api::ObjectMeta;
use parking_lot::Mutex;

use super::Object;
use crate::Key;

/// A digest of the status last sent for each object, until the watch has shown it.
#[derive(Default)]
pub struct Echoes(Mutex<HashMap<Key, u64>>);

impl Echoes {
    pub fn expect<K: Object>(&self, sent: &K) {
        self.0.lock().insert(Key::of(sent), status_digest(sent));
    }

    pub fn forget(&self, key: &Key) {
        self.0.lock().remove(key);
    }

    /// A mistake here can only be a pass too many.
    pub fn recognise<K: Object>(&self, old: &K, new: &K) -> bool {
        let key = Key::of(new);
        let mut expected = self.0.lock();
        if expected.get(&key).is_none_or(|digest| *digest != status_digest(new)) {
            return false;
        }
        expected.remove(&key);
        is_status_change(old, new)
    }
}

/// Whether nothing but the status differs, for a kind whose generation counts the changes to its spec.
pub fn is_status_change<K: Resource>(old: &K, new: &K) -> bool {
    let essence = |object: &K| ObjectMeta { resource_version: None, managed_fields: None, ..object.meta().clone() };
    essence(old) == essence(new)
}

fn status_digest<K: Object>(object: &K) -> u64 {
    let object = serde_json::to_value(object).unwrap_or_default();
    BuildHasherDefault::<DefaultHasher>::new().hash_one(object["status"].to_string())
}

#[cfg(test)]
mod tests {
    use capstan_api::capi::Machine;
    use capstan_api::conditions::Condition;

    use super::*;

    fn machine(generation: i64, message: &str) -> Machine {
        let mut machine = Machine::new("a", Default::default());
        machine.metadata.generation = Some(generation);
        machine.metadata.resource_version = Some(format!("{generation}{message}"));
        machine.status.get_or_insert_default().conditions.push(Condition::new("Ready", false, "Why", message));
        machine
    }

    #[test]
    fn only_the_status_that_was_sent_is_an_echo_and_only_once() {
        let echoes = Echoes::default();
        echoes.expect(&machine(1, "ours"));
        assert!(!echoes.recognise(&machine(1, "old"), &machine(1, "theirs")));
        assert!(echoes.recognise(&machine(1, "theirs"), &machine(1, "ours")));
        assert!(!echoes.recognise(&machine(1, "theirs"), &machine(1, "ours")));
    }

    #[test]
    fn an_edit_that_a_new_list_shows_along_with_our_status_is_no_echo() {
        let echoes = Echoes::default();
        echoes.expect(&machine(1, "ours"));
        assert!(!echoes.recognise(&machine(1, "old"), &machine(2, "ours")));
    }
}
