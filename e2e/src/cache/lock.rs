//! Locks on the cache's entries, which hold between processes and between threads.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use anyhow::{Context, Result};

use crate::progress;

/// For each path, a token that the threads which hold or await its lock share.
static CLAIMS: Mutex<BTreeMap<PathBuf, Weak<()>>> = Mutex::new(BTreeMap::new());

pub struct Lock {
    _file: File,
    _claim: Arc<()>,
}

/// Holds an exclusive lock on `path` until the result is dropped.
pub fn lock(path: &Path, what: &str) -> Result<Lock> {
    acquire(path, || progress!("Waiting for another process that is busy with {what}"))
}

/// A wait behind one of this process's own threads is not announced: that thread says what it does.
fn acquire(path: &Path, announce_wait: impl FnOnce()) -> Result<Lock> {
    fs::create_dir_all(path.parent().context("a lock needs a folder")?)?;
    let file = File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
    let mut claims = CLAIMS.lock().unwrap_or_else(PoisonError::into_inner);
    let earlier = claims.get(path).and_then(Weak::upgrade);
    let (is_first, claim) = (earlier.is_none(), earlier.unwrap_or_default());
    claims.insert(path.into(), Arc::downgrade(&claim));
    // Tried before the next thread can claim, so that the first one can only lose to another process.
    let attempt = file.try_lock();
    drop(claims);
    match attempt {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            if is_first {
                announce_wait();
            }
            file.lock()?;
        }
        Err(TryLockError::Error(error)) => return Err(error).with_context(|| format!("locking {}", path.display())),
    }
    Ok(Lock { _file: file, _claim: claim })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::thread;
    use std::time::Duration;

    use super::*;

    /// How many of three threads announce their wait for `path`, which `holder` has locked.
    fn announcements(path: &Path, holder: impl Sized) -> usize {
        let claims = || CLAIMS.lock().unwrap().get(path).map_or(0, Weak::strong_count);
        let (announced, all) = (AtomicUsize::new(0), claims() + 3);
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| drop(acquire(path, || _ = announced.fetch_add(1, Ordering::SeqCst)).unwrap()));
            }
            let all_wait = (0..6000).any(|_| {
                thread::sleep(Duration::from_millis(10));
                claims() == all
            });
            drop(holder);
            assert!(all_wait);
        });
        announced.into_inner()
    }

    #[test]
    fn a_wait_for_another_process_is_announced_once() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let other = File::open(&file).unwrap();
        other.lock().unwrap();
        assert_eq!(announcements(file.path(), other), 1);
    }

    #[test]
    fn a_wait_for_another_thread_is_not_announced() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(announcements(file.path(), lock(file.path(), "a tool").unwrap()), 0);
    }
}
