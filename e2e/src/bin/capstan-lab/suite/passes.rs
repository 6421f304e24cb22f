//! A record of what has passed on this very tree.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use capstan_lab::{cache, user};

/// Tests skip without these, so a pass counts only under the same ones.
const VARIABLES: [&str; 2] = ["CAPSTAN_CORPUS", "CAPSTAN_SPECS"];

pub struct Passes {
    folder: PathBuf,
}

impl Passes {
    pub fn of(repository: &Path) -> Result<Self> {
        let mut inputs = Vec::from(VARIABLES.map(|name| format!("{name} {:?}", std::env::var_os(name))));
        for entry in fs::read_dir(repository)? {
            let path = entry?.path();
            if path.ends_with("target") || path.ends_with(".git") {
                continue;
            }
            let digest = if path.is_dir() { cache::fingerprint(&path)? } else { cache::sha256(&fs::read(&path)?) };
            inputs.push(format!("{} {digest}", path.display()));
        }
        inputs.sort();
        Ok(Self { folder: repository.join("target/passed").join(cache::short_digest(&inputs.join("\n"))) })
    }

    pub fn has(&self, work: &str) -> bool {
        self.file(work).exists()
    }

    /// A failure takes back an earlier pass.
    pub fn record(&self, work: &str, passed: bool) -> Result<()> {
        if !passed {
            return cache::remove(&self.file(work));
        }
        user::create_folder(&self.folder)?;
        fs::write(self.file(work), work)?;
        user::give_to_owner(&self.file(work))
    }

    fn file(&self, work: &str) -> PathBuf {
        self.folder.join(cache::short_digest(work))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_holds_until_a_file_changes_or_the_work_fails() {
        let tree = tempfile::tempdir().unwrap();
        let passes = || Passes::of(tree.path()).unwrap();
        let edit = |text| fs::write(tree.path().join("src/lib.rs"), text).unwrap();
        fs::create_dir(tree.path().join("src")).unwrap();
        edit("first");
        passes().record("lint", true).unwrap();
        assert!(passes().has("lint") && !passes().has("unit"));
        edit("second");
        assert!(!passes().has("lint"));
        edit("first");
        assert!(passes().has("lint"));
        passes().record("lint", false).unwrap();
        assert!(!passes().has("lint"));
    }
}
