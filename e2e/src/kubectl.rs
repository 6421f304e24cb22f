//! kubectl, with objects as JSON values.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::command::Run;
use crate::netns::Namespace;
use crate::tools;

/// A client of one cluster. It runs inside its lab's network namespace from any thread.
#[derive(Clone, Debug)]
pub struct Kubectl {
    network: Namespace,
    program: PathBuf,
    kubeconfig: PathBuf,
    namespace: Option<String>,
}

impl Kubectl {
    pub fn new(network: &Namespace, kubeconfig: &Path) -> Result<Self> {
        Ok(Self {
            network: network.clone(),
            program: tools::kubectl()?,
            kubeconfig: kubeconfig.into(),
            namespace: None,
        })
    }

    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..self.clone() }
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.network.command(&self.program);
        command.env("KUBECONFIG", &self.kubeconfig).env("KUBECACHEDIR", self.kubeconfig.with_extension("cache"));
        // It ends long before its garbage matters, and collecting takes a fifth of its time.
        command.env("GOGC", "off").env("GOMEMLIMIT", "1GiB");
        command.args(self.namespace.iter().map(|namespace| format!("--namespace={namespace}")));
        command.arg("--request-timeout=60s").args(arguments);
        command
    }

    pub fn get(&self, kind: &str, name: &str) -> Result<Value> {
        self.command(&["get", kind, name, "--output=json"]).json()
    }

    /// The objects of one kind, or of several with commas between them.
    pub fn list(&self, kinds: &str) -> Result<Vec<Value>> {
        self.select(kinds, "")
    }

    pub fn select(&self, kinds: &str, labels: &str) -> Result<Vec<Value>> {
        let list = self.command(&["get", kinds, "--selector", labels, "--output=json"]).json()?;
        Ok(items(&list["items"]).to_vec())
    }

    pub fn apply(&self, objects: &[Value]) -> Result<()> {
        self.send(&["apply", "--server-side", "--force-conflicts"], objects).map(drop)
    }

    /// Runs a command that takes `--filename`.
    pub fn send(&self, arguments: &[&str], objects: &[Value]) -> Result<String> {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        self.command(arguments).arg("--filename=-").feed(list.to_string().as_bytes())
    }

    /// Sends a JSON merge patch.
    pub fn patch(&self, kind: &str, name: &str, patch: &Value) -> Result<()> {
        self.command(&["patch", kind, name, "--type=merge", "--patch", &patch.to_string()]).run()
    }
}

/// The objects in a YAML stream.
pub fn parse(yaml: &str) -> Result<Vec<Value>> {
    let documents: Result<Vec<_>, _> = serde_yaml::Deserializer::from_str(yaml).map(Value::deserialize).collect();
    Ok(documents.context("the manifest is not YAML")?.into_iter().filter(|document| !document.is_null()).collect())
}

/// A list's items; none for any other value.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A string's text; empty for any other value.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Adds to a list, which may be absent.
pub fn push(list: &mut Value, item: Value) {
    *list = items(list).iter().cloned().chain([item]).collect();
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn conditions(object: &Value) -> &[Value] {
    items(&object["status"]["conditions"])
}

/// Null if the object has none of this type.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    conditions(object).iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// Fails, with the condition's own words, unless it is true.
pub fn require(object: &Value, kind: &str) -> Result<()> {
    let subject = format!("{} {}", text(&object["kind"]), name(object));
    let condition = conditions(object).iter().find(|condition| condition["type"] == kind);
    let condition = condition.with_context(|| format!("{subject} has no {kind} condition"))?;
    let (reason, message) = (text(&condition["reason"]), text(&condition["message"]));
    ensure!(condition["status"] == "True", "{subject} is not {kind}: {reason} {message}");
    Ok(())
}
