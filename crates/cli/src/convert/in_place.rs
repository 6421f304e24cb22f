//! Converts a file or a folder where it is. Nothing is written unless every file can be converted.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::{NamedTempFile, TempPath};
use walkdir::WalkDir;

use super::{Conversion, leftovers};
use crate::manifest::Source;
use crate::output;

const MANIFESTS: [&str; 11] = ["yaml", "yml", "json", "tpl", "tmpl", "gotmpl", "tf", "tftpl", "j2", "in", "template"];
const ARCHIVES: [&str; 3] = ["tgz", "gz", "zip"];
/// The tools' own.
const SKIPPED_FOLDERS: [&str; 2] = [".git", ".terraform"];
/// How much of a file is searched for the word that makes it matter.
const MOST_SEARCHED: u64 = 64 << 20;

pub fn convert(root: &Path) -> Result<()> {
    let mut staged = Vec::new();
    let mut failures = 0;
    let walk = WalkDir::new(root).sort_by_file_name().into_iter();
    for entry in walk.filter_entry(|entry| !SKIPPED_FOLDERS.iter().any(|name| entry.file_name() == *name)) {
        let entry = entry.with_context(|| format!("cannot read {}", root.display()))?;
        match stage(entry.path(), root) {
            Ok(change) => staged.extend(change),
            Err(error) => {
                output::error(format_args!("{error:#}"));
                failures += 1;
            }
        }
    }
    ensure!(failures == 0, "nothing was changed, since {failures} of the files cannot be converted");
    if staged.is_empty() {
        output::warn(format_args!("{}: there is no Kubeadm kind to convert", root.display()));
    }
    let mut names = String::new();
    for Change { name, target, converted } in staged {
        converted.persist(target).with_context(|| format!("cannot replace {name}, and have changed only:\n{names}"))?;
        names += &format!("{name}\n");
    }
    output::print(names)
}

/// A converted file that lies beside its original, ready to take its place.
struct Change {
    name: String,
    target: PathBuf,
    converted: TempPath,
}

fn stage(path: &Path, root: &Path) -> Result<Option<Change>> {
    let is_named = path == root;
    let has_extension =
        |extensions: &[&str]| path.extension().is_some_and(|it| extensions.iter().any(|one| it == *one));
    if path.is_symlink() && !is_named {
        if path.canonicalize().is_ok_and(|target| !root.canonicalize().is_ok_and(|root| target.starts_with(root))) {
            output::warn(format_args!("{}: this link leads out of the folder, and is not followed", path.display()));
        }
        return Ok(None);
    }
    if !path.is_file() {
        return Ok(None);
    }
    if has_extension(&ARCHIVES) {
        output::warn(format_args!("{}: an archive is not opened; convert its source, and pack that", path.display()));
        return Ok(None);
    }
    if !is_named && !mentions_kubeadm(path).with_context(|| format!("cannot read {}", path.display()))? {
        return Ok(None);
    }
    if !(is_named || has_extension(&MANIFESTS) || path.ends_with("Kustomization")) {
        report_other_file(path);
        return Ok(None);
    }
    let source = Source::read(path)?;
    let conversion = Conversion::of(&source, path)?;
    conversion.warn(&source);
    if conversion.edits.is_empty() {
        return Ok(None);
    }
    let target = path.canonicalize()?;
    let converted = write_beside(&target, &conversion.apply(&source));
    let converted = converted.with_context(|| format!("cannot write beside {}", source.name))?;
    Ok(Some(Change { name: source.name, target, converted }))
}

/// A file that has nothing to convert cannot stop the others, whatever is wrong with it.
fn mentions_kubeadm(path: &Path) -> Result<bool> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MOST_SEARCHED).read_to_end(&mut bytes)?;
    // UTF-16 has a zero beside each of these letters.
    bytes.retain(|byte| *byte != 0);
    Ok(bytes.windows("kubeadm".len()).any(|word| word.eq_ignore_ascii_case(b"kubeadm")))
}

/// A script or a document may name the kinds too. A program is no text, and is passed over.
fn report_other_file(path: &Path) {
    let Ok(source) = Source::read(path) else { return };
    let mut conversion = Conversion::default();
    leftovers::report(&source.text, &mut conversion);
    conversion.warn(&source);
}

fn write_beside(original: &Path, content: &[u8]) -> Result<TempPath> {
    let mut file = NamedTempFile::new_in(original.parent().context("it is in no folder")?)?;
    file.write_all(content)?;
    file.as_file().set_permissions(fs::metadata(original)?.permissions())?;
    file.as_file().sync_all()?;
    Ok(file.into_temp_path())
}
