//! A workload cluster's share of the operator's memory.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::Serialize;

use crate::Key;
use crate::limits::{Breach, CACHE_SHARE};

/// The bytes that all of its caches hold.
#[derive(Clone, Default)]
pub struct Share(Arc<AtomicUsize>);

/// One cache's part of it.
pub struct Holding {
    share: Share,
    weights: HashMap<Key, usize>,
}

impl Holding {
    pub fn new(share: &Share) -> Self {
        Self { share: share.clone(), weights: HashMap::new() }
    }

    pub fn hold(&mut self, key: Key, object: &impl Serialize) -> Result<(), Breach> {
        self.release(&key);
        let mut weight = Counter(size_of_val(object));
        // A count cannot fail, and what was read from JSON can be written as JSON.
        let _ = serde_json::to_writer(&mut weight, object);
        self.weights.insert(key, weight.0);
        let before = self.share.0.fetch_add(weight.0, Ordering::Relaxed);
        if before + weight.0 > CACHE_SHARE { Err(Breach::Share) } else { Ok(()) }
    }

    pub fn release(&mut self, key: &Key) {
        self.share.0.fetch_sub(self.weights.remove(key).unwrap_or(0), Ordering::Relaxed);
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        self.share.0.fetch_sub(self.weights.values().sum(), Ordering::Relaxed);
    }
}

struct Counter(usize);

impl Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clusters_caches_share_one_limit_and_give_back_what_they_drop() {
        let share = Share(Arc::new(AtomicUsize::new(CACHE_SHARE - 1500)));
        let (key, object) = (Key::new("", "a"), "x".repeat(1000));
        let mut first = Holding::new(&share);
        assert_eq!(first.hold(key.clone(), &object), Ok(()));
        assert_eq!(first.hold(key.clone(), &object), Ok(()));
        assert_eq!(Holding::new(&share).hold(key.clone(), &object), Err(Breach::Share));
        first.release(&key);
        assert_eq!(Holding::new(&share).hold(key, &object), Ok(()));
    }
}
