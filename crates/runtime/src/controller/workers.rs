//! Shares a controller's workers among clusters.
//!
//! A cluster gets another worker only while it holds fewer than are free. So one takes at most half, and it
//! takes as many slow clusters as there are workers to leave none for another.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::Key;

pub struct Workers {
    count: usize,
    /// Each object under way, with its tenant.
    running: HashMap<Key, Key>,
    held: HashMap<Key, usize>,
    /// By tenant, the objects that are due and wait for its share.
    lines: HashMap<Key, VecDeque<Key>>,
    in_line: HashSet<Key>,
}

impl Workers {
    pub fn new(count: usize) -> Self {
        Self { count, running: HashMap::new(), held: HashMap::new(), lines: HashMap::new(), in_line: HashSet::new() }
    }

    pub fn could_take(&self, object: &Key) -> bool {
        self.running.len() < self.count && !self.running.contains_key(object)
    }

    /// Whether the object has a worker now. If not, [`Self::next_in_line`] will give it back.
    pub fn start_or_line_up(&mut self, object: &Key, tenant: &Key) -> bool {
        if self.in_line.contains(object) {
            return false;
        }
        if !self.is_within_share(tenant) {
            self.in_line.insert(object.clone());
            self.lines.entry(tenant.clone()).or_default().push_back(object.clone());
            return false;
        }
        self.running.insert(object.clone(), tenant.clone());
        *self.held.entry(tenant.clone()).or_default() += 1;
        true
    }

    pub fn finish(&mut self, object: &Key) {
        let Some(tenant) = self.running.remove(object) else { return };
        if let Some(held) = self.held.remove(&tenant).filter(|held| *held > 1) {
            self.held.insert(tenant, held - 1);
        }
    }

    /// An object whose turn has come.
    pub fn next_in_line(&mut self) -> Option<Key> {
        let tenant = self.lines.keys().find(|tenant| self.is_within_share(tenant))?.clone();
        let mut line = self.lines.remove(&tenant)?;
        let object = line.pop_front()?;
        if !line.is_empty() {
            self.lines.insert(tenant, line);
        }
        self.in_line.remove(&object);
        Some(object)
    }

    fn is_within_share(&self, tenant: &Key) -> bool {
        self.held.get(tenant).copied().unwrap_or(0) < self.count - self.running.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of a tenant's thousand objects start.
    fn flood(workers: &mut Workers, tenant: &str) -> usize {
        let objects = (0..1000).map(|number| Key::new(tenant, &number.to_string()));
        objects.filter(|object| workers.start_or_line_up(object, &Key::new(tenant, ""))).count()
    }

    #[test]
    fn each_cluster_takes_half_of_what_is_left() {
        let mut workers = Workers::new(100);
        assert_eq!(["a", "b", "c"].map(|tenant| flood(&mut workers, tenant)), [50, 25, 13]);
        assert_eq!(workers.next_in_line(), None);
    }

    #[test]
    fn every_object_in_line_gets_one_turn_in_order() {
        let mut workers = Workers::new(2);
        assert_eq!(flood(&mut workers, "a"), 1);
        assert!(!workers.start_or_line_up(&Key::new("a", "7"), &Key::new("a", "")));
        let mut running = Key::new("a", "0");
        for number in 1..1000 {
            workers.finish(&running);
            running = workers.next_in_line().unwrap();
            assert_eq!(running.name, number.to_string());
            assert!(workers.start_or_line_up(&running, &Key::new("a", "")));
        }
        workers.finish(&running);
        assert_eq!(workers.next_in_line(), None);
    }
}
