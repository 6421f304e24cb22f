//! A shipped template, with its variables still unfilled, for a test to adapt.

use std::fs;
use std::path::{Path, PathBuf};

use crate::release::{INFRASTRUCTURE, VERSION};
use crate::{kubectl, tools};
use anyhow::{Context, Result};
use serde_json::{Value, json};

pub struct Flavor {
    pub objects: Vec<Value>,
}

impl Flavor {
    /// Joins files of `templates/`.
    pub fn of(files: &[&str]) -> Result<Self> {
        let mut objects = Vec::new();
        for file in files {
            let path = tools::repository().join("templates").join(file);
            objects.extend(kubectl::parse(&fs::read_to_string(&path).with_context(|| format!("cannot read {file}"))?)?);
        }
        Ok(Self { objects })
    }

    /// The first object of a kind.
    pub fn object(&mut self, kind: &str) -> Result<&mut Value> {
        let object = self.objects.iter_mut().find(|object| object["kind"] == kind);
        object.with_context(|| format!("the template has no {kind}"))
    }

    pub fn spec(&mut self, kind: &str) -> Result<&mut Value> {
        Ok(&mut self.object(kind)?["spec"])
    }

    /// A spec looks for one MachineHealthCheck, and two would contradict each other.
    pub fn replace_health_checks(&mut self, own: Value) {
        self.objects.retain(|object| object["kind"] != "MachineHealthCheck");
        self.objects.push(own);
    }

    /// Writes a clusterctl repository that has this flavor, and returns the configuration that names it.
    pub fn publish(&self, name: &str, folder: &Path) -> Result<PathBuf> {
        let provider = INFRASTRUCTURE.clusterctl_entry(folder, VERSION);
        let components = Path::new(kubectl::text(&provider["url"]));
        fs::create_dir_all(components.parent().context("the components have no folder")?)?;
        fs::write(components, "")?;
        fs::copy(tools::repository().join("metadata.yaml"), components.with_file_name("metadata.yaml"))?;
        // clusterctl wants a class, with its templates, in a file of its own.
        let class = self.objects.iter().find(|object| object["kind"] == "ClusterClass");
        let is_of_class = |object: &&Value| class.is_some_and(|class| class == *object || is_template(object));
        let (of_class, of_cluster): (Vec<_>, Vec<_>) = self.objects.iter().partition(is_of_class);
        write(&components.with_file_name(format!("cluster-template-{name}.yaml")), &of_cluster)?;
        if let Some(class) = class {
            write(&components.with_file_name(format!("clusterclass-{}.yaml", kubectl::name(class))), &of_class)?;
        }
        let config = folder.join("clusterctl.yaml");
        fs::write(&config, serde_yaml::to_string(&json!({"providers": [provider]}))?)?;
        Ok(config)
    }
}

pub fn is_template(object: &Value) -> bool {
    kubectl::text(&object["kind"]).ends_with("Template")
}

/// Writes YAML, since JSON would quote the variables that stand for numbers.
fn write(path: &Path, objects: &[&Value]) -> Result<()> {
    let documents: Result<Vec<_>, _> = objects.iter().map(serde_yaml::to_string).collect();
    Ok(fs::write(path, documents?.join("---\n"))?)
}
