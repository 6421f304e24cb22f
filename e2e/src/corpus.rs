//! Templates that real providers ship, from the folder that `CAPSTAN_CORPUS` names.
//!
//! Their commands download things, so they are parsed and rendered but never run.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

/// One of upstream's kubeadm objects, with clusterctl's variables filled in.
#[derive(Clone, Debug)]
pub struct Object {
    /// Relative to the corpus.
    pub file: String,
    pub value: Value,
}

impl Object {
    pub fn kind(&self) -> &str {
        self.value["kind"].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.value["metadata"]["name"].as_str().unwrap_or_default()
    }

    /// The same object with only its kind changed.
    pub fn as_capstan(&self) -> Value {
        let mut value = self.value.clone();
        value["kind"] = self.kind().replace("Kubeadm", "Capstan").into();
        value
    }

    /// The `apiVersion` of the object's group at `v1beta2`.
    pub fn current_api_version(&self) -> String {
        self.value["apiVersion"].as_str().unwrap_or_default().replace("/v1beta1", "/v1beta2")
    }

    /// The JSON pointer to the config spec, which is the same in both versions.
    pub fn config_pointer(&self) -> &'static str {
        match self.kind() {
            "KubeadmConfig" => "/spec",
            "KubeadmConfigTemplate" => "/spec/template/spec",
            "KubeadmControlPlane" => "/spec/kubeadmConfigSpec",
            _ => "/spec/template/spec/kubeadmConfigSpec",
        }
    }
}

/// `None`, after saying so, if there is no corpus.
pub fn folder() -> Option<PathBuf> {
    let folder = env::var_os("CAPSTAN_CORPUS").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    if folder.is_none() {
        crate::progress!("SKIPPED: CAPSTAN_CORPUS does not name a folder of cluster templates");
    }
    folder
}

/// Every kubeadm object in the corpus; `None`, after saying so, if there is no corpus.
pub fn load() -> Result<Option<Vec<Object>>> {
    let Some(folder) = folder() else { return Ok(None) };
    let mut objects = Vec::new();
    for path in files(&folder)? {
        let file = path.strip_prefix(&folder)?.display().to_string();
        for document in serde_yaml::Deserializer::from_str(&fill(&fs::read_to_string(&path)?)) {
            let object = Object { value: Value::deserialize(document).context(file.clone())?, file: file.clone() };
            if object.kind().starts_with("Kubeadm") {
                objects.push(object);
            }
        }
    }
    ensure!(!objects.is_empty(), "{} holds no kubeadm object", folder.display());
    Ok(Some(objects))
}

/// The YAML files below `folder`, sorted.
pub fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))? {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(files(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "yaml") {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

/// Substitutes as clusterctl does, with a variable's default or else a value that suits its name.
fn fill(template: &str) -> String {
    let mut filled = String::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once('$') {
        filled.push_str(before);
        let Some((variable, after)) = braced(after) else {
            filled.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
            continue;
        };
        let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let (name, operation) = variable.split_at(variable.find(|c| !is_name(c)).unwrap_or(variable.len()));
        match [":=", ":-", "="].iter().find_map(|operator| operation.strip_prefix(operator)) {
            Some(default) => filled.push_str(&fill(default)),
            None => filled.push_str(&value_for(name)),
        }
        rest = after;
    }
    filled + rest
}

/// What is between a leading brace and its partner, and what follows.
fn braced(text: &str) -> Option<(&str, &str)> {
    let inner = text.strip_prefix('{')?;
    let mut depth = 1;
    let end = inner.find(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        depth == 0
    })?;
    Some((&inner[..end], &inner[end + 1..]))
}

fn value_for(name: &str) -> String {
    let by_ending = [
        ("KUBERNETES_VERSION", "v1.34.3"),
        ("_COUNT", "3"),
        ("_IP", "192.0.2.10"),
        ("_HOST", "192.0.2.10"),
        ("_DEVICE", "/dev/vdb"),
        ("_FILESYSTEM", "ext4"),
        ("_MOUNT_PATH", "/data"),
        ("CNI_RESOURCES", ""),
    ];
    let known = by_ending.into_iter().find(|(ending, _)| name.ends_with(ending));
    known.map_or_else(|| name.to_lowercase().replace('_', "-"), |(_, value)| value.to_owned())
}
