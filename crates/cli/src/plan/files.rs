//! The objects that the command line names.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use capstan_api::contract::CORE_GROUP;
use capstan_api::meta::group_of;
use walkdir::WalkDir;

use crate::kinds::Kind;
use crate::manifest::{self, Object, Source};
use crate::output;

/// Those that kubectl takes from a folder.
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// Only Cluster API's kinds and Secrets bear on machines.
pub fn read(paths: &[PathBuf], is_recursive: bool) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for path in paths {
        for file in files_at(path, is_recursive)? {
            objects.extend(manifest::objects_of(&Source::read(&file)?)?);
        }
    }
    ensure!(!objects.is_empty(), "there is no object to plan");
    for object in &objects {
        let has_type = !object.api_version().is_empty() && !object.kind().is_empty();
        let lacks_name = bears_on_machines(object) && object.text("/metadata/name").is_none();
        ensure!(has_type && !lacks_name, "{object}: it needs an apiVersion, a kind and a name");
    }
    let (wanted, others): (Vec<_>, Vec<_>) = objects.into_iter().partition(bears_on_machines);
    if let Some(first) = others.first() {
        output::note(format_args!("Objects of other kinds are not compared: {}, such as {first}", others.len()));
    }
    Ok(wanted)
}

fn bears_on_machines(object: &Object) -> bool {
    let is_secret = object.api_version() == "v1" && object.kind() == "Secret";
    is_secret || Kind::named(object.kind()).is_some() || group_of(object.api_version()).ends_with(CORE_GROUP)
}

fn files_at(path: &Path, is_recursive: bool) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let depth = if is_recursive { usize::MAX } else { 1 };
    let entries = WalkDir::new(path).max_depth(depth).sort_by_file_name().into_iter();
    let entries = entries.collect::<Result<Vec<_>, _>>().with_context(|| format!("cannot read {}", path.display()))?;
    let is_manifest = |file: &PathBuf| file.extension().is_some_and(|it| EXTENSIONS.iter().any(|known| it == *known));
    Ok(entries.into_iter().map(walkdir::DirEntry::into_path).filter(|it| it.is_file() && is_manifest(it)).collect())
}
