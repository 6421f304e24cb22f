//! One architecture's files from an image archive.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use capstan_lab::command::Run;
use capstan_lab::kubectl::{items, text};
use capstan_lab::tools::{Architecture, apt};
use capstan_lab::{cache, cmd, images};
use serde_json::Value;
use tempfile::TempDir;

pub struct Unpacked {
    pub name: String,
    pub files: Vec<String>,
    architecture: Architecture,
    config: Value,
    root: TempDir,
}

impl Unpacked {
    /// Chooses from the archive's one list as a container runtime would.
    pub fn new(archive: &Path, architecture: Architecture) -> Result<Self> {
        let layout = images::work_folder()?;
        cmd!("tar", "--extract", "--file", archive, "--directory", layout.path()).run()?;
        let blob = |descriptor: &Value| layout.path().join("blobs").join(text(&descriptor["digest"]).replace(':', "/"));
        let read = |file: PathBuf| anyhow::Ok(serde_json::from_slice::<Value>(&fs::read(file)?)?);

        let index = read(layout.path().join("index.json"))?;
        let [entry] = items(&index["manifests"]) else { anyhow::bail!("the archive holds {index}") };
        let list = read(blob(entry))?;
        let chosen = items(&list["manifests"]).iter().find(|it| it["platform"]["architecture"] == architecture.name());
        let manifest = read(blob(chosen.with_context(|| format!("{list} has no {}", architecture.name()))?))?;
        let mut config = read(blob(&manifest["config"]))?;
        assert_eq!(config["architecture"], architecture.name());

        let root = images::work_folder()?;
        for layer in items(&manifest["layers"]) {
            cmd!("tar", "--extract", "--file", blob(layer), "--directory", root.path()).run()?;
        }
        fs::set_permissions(&root, Permissions::from_mode(0o755))?;
        let relative = |file: &PathBuf| file.strip_prefix(&root).unwrap().display().to_string();
        let files = cache::files(root.path())?.iter().map(relative).collect();
        add_devices(root.path())?;
        let name = text(&entry["annotations"]["org.opencontainers.image.ref.name"]).to_owned();
        Ok(Self { name, files, architecture, config: config["config"].take(), root })
    }

    pub fn write(&self, path: &str, content: &str) -> Result<()> {
        let path = self.root.path().join(path);
        fs::create_dir_all(path.parent().unwrap())?;
        Ok(fs::write(path, content)?)
    }

    /// The image's entry point, as its user and with nothing but its files.
    pub fn command(&self) -> Result<Command> {
        let mut command = cmd!("chroot", format!("--userspec={}", text(&self.config["User"])), self.root.path());
        if self.architecture != Architecture::of_this_machine()? {
            apt::ensure(&[apt::QEMU_USER])?;
            let emulator = format!("/usr/bin/qemu-{}-static", self.architecture.processor());
            fs::copy(emulator, self.root.path().join("qemu"))?;
            command.arg("/qemu");
        }
        command.args(items(&self.config["Entrypoint"]).iter().map(text));
        Ok(command)
    }
}

/// Every container runtime supplies these, and a static program takes its random numbers from them.
fn add_devices(root: &Path) -> Result<()> {
    fs::create_dir(root.join("dev"))?;
    cmd!("cp", "--archive", "/dev/random", "/dev/urandom", root.join("dev")).run()
}
