//! A release that does not exist yet: this checkout with a higher version and one more field, to test upgrades with.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Builds, LOCAL_REGISTRY, PROVIDERS, Sources, Stamp, VERSION, write_providers};
use crate::command::Run;
use crate::kubectl::text;
use crate::{cache, progress, tools, user};

pub const NEXT_VERSION: &str =
    concat!("v", env!("CARGO_PKG_VERSION_MAJOR"), ".", env!("CARGO_PKG_VERSION_MINOR"), ".999");
/// Text in the spec of a CapstanCluster and a CapstanMachine, and under `capstan` in that of a config.
pub const NEW_FIELD: &str = "motto";

/// All that Cargo and a release read.
const COPIED: [&str; 7] = ["Cargo.toml", "Cargo.lock", "metadata.yaml", "crates", "deploy", "e2e", "templates"];

/// Replaces text that occurs exactly once in a file.
struct Edit {
    file: String,
    old: String,
    new: String,
}

fn patch() -> Vec<Edit> {
    let edit = |file: &str, old: &str, new: String| Edit { file: file.into(), old: old.into(), new };
    let append = |file, old: &str, more: &str| edit(file, old, format!("{old}{more}"));
    let version = |file: &str, line: String| edit(file, &line, line.replace(&VERSION[1..], &NEXT_VERSION[1..]));
    let field = format!("    /// Free text.\n    pub {NEW_FIELD}: Option<String>,\n");
    let machine = "crates/api/src/infrastructure/machine.rs";
    vec![
        version("Cargo.toml", format!("[workspace.package]\nversion = \"{}\"", &VERSION[1..])),
        append("crates/api/src/bootstrap/spec.rs", "pub struct Extensions {\n", &field),
        append("crates/api/src/infrastructure/cluster.rs", "pub struct CapstanClusterSpec {\n", &field),
        append(machine, "pub struct CapstanMachineSpec {\n", &field),
        // Lets it be set on a machine that runs already.
        append(machine, "CapstanMachineSpec { provider_id: None,", &format!(" {NEW_FIELD}: None,")),
    ]
}

impl Edit {
    fn apply(&self, content: &str) -> Result<String> {
        let Self { file, old, new } = self;
        let count = content.matches(old).count();
        ensure!(count == 1, "the patch in {} no longer applies: {file} has {old:?} {count} times", file!());
        Ok(content.replace(old, new))
    }
}

/// Writes the providers of [`NEXT_VERSION`] into `folder`.
pub fn write_next(folder: &Path) -> Result<()> {
    let binary = tools::workspace_binary("capstan")?;
    let target = binary.ancestors().nth(2).context("the binaries are not in a target folder")?;
    let copy = target.join("next-release");
    user::create_folder(&copy)?;
    let _lock = cache::lock(&cache::root()?.join("next-release.lock"), "the next release")?;
    copy_patched(&copy)?;

    progress!("Building Capstan {NEXT_VERSION}");
    let mut cargo = tools::cargo()?;
    // Dependencies come from the checkout's build folder. With another version, our crates get other file names there,
    // and with another target folder, the programs replace none of the checkout's.
    cargo.current_dir(&copy).env("CARGO_BUILD_BUILD_DIR", target).env("CARGO_TARGET_DIR", copy.join("target"));
    cargo.args(["build", "--offline", "--workspace", "--test=manifests"]);
    cargo.args(PROVIDERS.map(|provider| format!("--bin={}", provider.name())));
    let built = tools::artifacts_of(&mut cargo)?;
    let program = |name: &str| {
        let record = built.iter().find(|record| record["target"]["name"] == name);
        Ok(text(&record.with_context(|| format!("cargo built no {name}"))?["executable"]).into())
    };
    let generator: std::path::PathBuf = program("manifests")?;
    user::as_owner(generator).arg("committed_manifests").env("UPDATE_MANIFESTS", "1").run()?;
    let sources = Sources { root: &copy, stamp: &Stamp::new(LOCAL_REGISTRY, NEXT_VERSION)? };
    write_providers(folder, &sources, |name| program(name).map(Builds::Development))
}

/// Leaves alone the files that are right already, so that Cargo builds only what has changed.
fn copy_patched(copy: &Path) -> Result<()> {
    let (root, patch) = (tools::repository(), patch());
    for edit in &patch {
        ensure!(root.join(&edit.file).exists(), "the patch in {} no longer applies: {} is gone", file!(), edit.file);
    }
    for part in COPIED {
        let files_in = |root: &Path| match root.join(part) {
            folder if folder.is_dir() => cache::files(&folder),
            file => Ok(file.exists().then_some(file).into_iter().collect()),
        };
        for file in files_in(copy)? {
            if !root.join(file.strip_prefix(copy)?).exists() {
                cache::remove(&file)?;
            }
        }
        for file in files_in(root)? {
            let (relative, mut content) = (file.strip_prefix(root)?, fs::read(&file)?);
            for edit in patch.iter().filter(|edit| relative == Path::new(&edit.file)) {
                content = edit.apply(str::from_utf8(&content)?)?.into_bytes();
            }
            let destination = copy.join(relative);
            if fs::read(&destination).ok().as_ref() != Some(&content) {
                fs::create_dir_all(destination.parent().unwrap_or(copy))?;
                fs::write(destination, content)?;
            }
        }
    }
    user::give_to_owner(copy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_patch_applies_to_this_checkout() {
        for edit in patch() {
            let content = fs::read_to_string(tools::repository().join(&edit.file)).unwrap();
            assert_ne!(edit.apply(&content).unwrap(), content);
            assert!(edit.apply("").unwrap_err().to_string().contains("no longer applies"));
        }
    }
}
