//! The cache of downloads and builds, kept outside the checkout and shared by every lab.

mod lock;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use aws_lc_rs::digest::{self, SHA256};

pub use self::lock::lock;
use crate::progress;

pub const VARIABLE: &str = "CAPSTAN_CACHE";

/// `$CAPSTAN_CACHE`, or `capstan` in the user's cache folder.
pub fn root() -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let root = variable(VARIABLE)
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("capstan")))
        .or_else(|| Some(std::env::home_dir()?.join(".cache/capstan")))
        .with_context(|| format!("there is no home folder; set {VARIABLE}"))?;
    fs::create_dir_all(&root).with_context(|| format!("cannot create {}", root.display()))?;
    Ok(root.canonicalize()?)
}

/// False once the lab has filled the cache as root and this process is not root.
pub fn is_writable() -> Result<bool> {
    let root = root()?;
    let is_open = |folder: PathBuf| !folder.exists() || tempfile::tempfile_in(folder).is_ok();
    Ok(["tools", "conda"].into_iter().all(|name| is_open(root.join(name))))
}

/// Returns the folder `name`, which `build` fills the first time. `name` must change whenever the contents should.
///
/// Concurrent callers wait for the one that builds, and an interrupted build starts afresh.
pub fn entry(name: &str, what: &str, build: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    entry_in(&root()?.join("tools"), name, what, build)
}

fn entry_in(parent: &Path, name: &str, what: &str, build: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let (folder, marker) = (parent.join(name), parent.join(format!("{name}.done")));
    let is_built = || marker.exists() && folder.exists();
    if is_built() {
        return Ok(folder);
    }
    let _lock = lock(&parent.join(format!("{name}.lock")), what)?;
    if !is_built() {
        let began = Instant::now();
        progress!("Preparing {what}; it is kept in {}", folder.display());
        remove(&marker)?;
        remove(&folder)?;
        fs::create_dir_all(&folder)?;
        build(&folder).with_context(|| format!("cannot prepare {what}"))?;
        File::create(&marker)?;
        progress!("Prepared {what} in {} s", began.elapsed().as_secs());
    }
    Ok(folder)
}

/// Removes a file or a folder, if it exists.
pub fn remove(path: &Path) -> Result<()> {
    let result = match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    };
    result.with_context(|| format!("cannot remove {}", path.display()))
}

/// Every file below `folder`, in order.
pub fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))? {
        let entry = entry?;
        if entry.file_type()?.is_dir() { found.extend(files(&entry.path())?) } else { found.push(entry.path()) }
    }
    found.sort();
    Ok(found)
}

/// A short digest of the names and contents of the files below `folder`.
pub fn fingerprint(folder: &Path) -> Result<String> {
    let mut listing = String::new();
    for file in files(folder)? {
        listing += &format!("{} {}\n", sha256(&fs::read(&file)?), file.strip_prefix(folder)?.display());
    }
    Ok(short_digest(&listing))
}

pub fn short_digest(text: &str) -> String {
    sha256(text.as_bytes()).chars().take(12).collect()
}

pub fn sha256(bytes: &[u8]) -> String {
    digest::digest(&SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn concurrent_callers_share_one_build() {
        let (cache, builds) = (tempfile::tempdir().unwrap(), AtomicUsize::new(0));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let folder = entry_in(cache.path(), "tool", "a tool", |folder| {
                        builds.fetch_add(1, Ordering::SeqCst);
                        Ok(fs::write(folder.join("program"), "built")?)
                    });
                    assert_eq!(fs::read_to_string(folder.unwrap().join("program")).unwrap(), "built");
                });
            }
        });
        assert_eq!(builds.into_inner(), 1);
    }

    #[test]
    fn a_failed_build_starts_afresh() {
        let cache = tempfile::tempdir().unwrap();
        let failed = entry_in(cache.path(), "tool", "a tool", |folder| {
            fs::write(folder.join("half"), "")?;
            anyhow::bail!("interrupted")
        });
        assert!(failed.is_err());
        let folder = entry_in(cache.path(), "tool", "a tool", |_| Ok(())).unwrap();
        assert!(!folder.join("half").exists());
    }
}
