//! Image archives in the format of `docker save`, which Podman and containerd both read.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::command::Run;
use crate::tools::Architecture;
use crate::{cache, cmd};

/// An image's layers, by digest, and how to run it.
#[derive(Debug)]
pub struct Image {
    layers: Vec<String>,
    config: Value,
}

impl Image {
    pub fn new(layers: Vec<String>) -> Self {
        Self { layers, config: json!({"Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]}) }
    }

    /// Sets a field of the image's OCI configuration.
    pub fn with(mut self, field: &str, value: Value) -> Self {
        self.config[field] = value;
        self
    }

    pub fn entrypoint(self, program: &str) -> Self {
        self.with("Entrypoint", json!([program]))
    }

    /// Lets a Go program collect its garbage less often, since a lab is short of cores long before memory.
    pub fn thrifty_with_cores(mut self) -> Self {
        if let Some(variables) = self.config["Env"].as_array_mut() {
            variables.push("GOGC=300".into());
        }
        self
    }

    pub fn label(mut self, name: &str, value: &str) -> Self {
        self.config["Labels"][name] = value.into();
        self
    }
}

/// An archive in the making.
pub struct Archive {
    folder: TempDir,
    manifest: Vec<Value>,
    layers: Vec<String>,
}

impl Archive {
    pub fn new(work: &Path) -> Result<Self> {
        Ok(Self { folder: tempfile::tempdir_in(work)?, manifest: Vec::new(), layers: Vec::new() })
    }

    /// Adds the contents of `root` as a layer, and returns its digest.
    pub fn layer(&mut self, root: &Path) -> Result<String> {
        let file = self.file("layer.tar");
        cmd!("tar", "--create", "--sort=name", "--numeric-owner", "--file", file, "--directory", root, ".").run()?;
        let digest = cache::sha256(&fs::read(&file)?);
        fs::rename(&file, self.file(&format!("{digest}.tar")))?;
        self.layers.push(digest.clone());
        Ok(digest)
    }

    pub fn layers(&self) -> &[String] {
        &self.layers
    }

    pub fn add(&mut self, image: &Image, names: &[impl AsRef<str>]) -> Result<()> {
        let architecture = Architecture::of_this_machine()?.name();
        let each_layer = |form: fn(&String) -> String| image.layers.iter().map(form).collect::<Vec<_>>();
        let config = json!({
            "architecture": architecture,
            "os": "linux",
            "created": jiff::Timestamp::now().to_string(),
            "config": image.config,
            "rootfs": {"type": "layers", "diff_ids": each_layer(|digest| format!("sha256:{digest}"))},
        })
        .to_string();
        let config_name = format!("{}.json", cache::sha256(config.as_bytes()));
        fs::write(self.file(&config_name), config)?;
        self.manifest.push(json!({
            "Config": config_name,
            "RepoTags": names.iter().map(AsRef::as_ref).collect::<Vec<_>>(),
            "Layers": each_layer(|digest| format!("{digest}.tar")),
        }));
        Ok(())
    }

    pub fn write(self, file: &Path) -> Result<()> {
        fs::write(self.file("manifest.json"), serde_json::to_vec(&self.manifest)?)?;
        let mut tar = cmd!("tar", "--create", "--file", file, "--directory", self.folder.path());
        for member in cache::files(self.folder.path())? {
            tar.arg(member.file_name().context("a file without a name")?);
        }
        tar.run()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}
