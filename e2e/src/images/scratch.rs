//! Root file systems that hold a few programs and nothing else.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::command::Run;
use crate::tools;

/// Puts the file `source` at the absolute `path` inside `root`.
pub fn place(source: &Path, root: &Path, path: &str) -> Result<()> {
    let target = root.join(path.trim_start_matches('/'));
    fs::create_dir_all(target.parent().unwrap_or(root))?;
    let source = source.canonicalize().with_context(|| format!("cannot find {}", source.display()))?;
    fs::hard_link(&source, &target)
        .or_else(|_| fs::copy(&source, &target).map(drop))
        .with_context(|| format!("cannot copy {}", source.display()))
}

/// Gives `root` the folders that every container expects.
pub fn empty_root(root: &Path) -> Result<()> {
    for (folder, mode) in [("", 0o755), ("run", 0o755), ("tmp", 0o1777)] {
        fs::create_dir_all(root.join(folder))?;
        fs::set_permissions(root.join(folder), Permissions::from_mode(mode))?;
    }
    Ok(())
}

/// Fills `root` with programs of the nodes' system and the libraries they link.
pub fn from_node_root(root: &Path, programs: &[&str]) -> Result<()> {
    empty_root(root)?;
    if programs.is_empty() {
        return Ok(());
    }
    let mut files: Vec<_> = programs.iter().map(ToString::to_string).collect();
    for program in programs {
        files.extend(libraries(&tools::in_node_root(root, "ldd")?.arg(program).text()?).map(String::from));
    }
    files.sort();
    files.dedup();
    tools::in_node_root(root, "cp")?.args(["--dereference", "--parents"]).args(files).arg(".").run()
}

/// The paths in the output of `ldd`, the loader's among them.
pub fn libraries(ldd: &str) -> impl Iterator<Item = &str> {
    ldd.split_whitespace().filter(|word| word.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_libraries_and_the_loader() {
        let ldd = "\tlinux-vdso.so.1 (0x1)\n\tlibc.so.6 => /lib/libc.so.6 (0x2)\n\t/lib64/ld-linux-x86-64.so.2 (0x3)\n";
        assert_eq!(libraries(ldd).collect::<Vec<_>>(), ["/lib/libc.so.6", "/lib64/ld-linux-x86-64.so.2"]);
    }
}
