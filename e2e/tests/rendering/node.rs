//! The programs that read user data on a node. None of them is given a network.

use std::fs;

use anyhow::{Context, Result};
use capstan_lab::command::Run;
use capstan_lab::{cmd, tools};
use capstan_render::Role;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A value that would break any kind of YAML quoting, and the shell's.
pub const AWKWARD: &str = " a\"b'c\\d: #e\n\n  - f\r\n\t\u{1b}\u{85}\u{2028}é🙂 {{ g }} $(h)\n";
/// As awkward as one line can be.
pub const AWKWARD_NAME: &str = "it's \"a\": #b\\";

pub fn instance_data() -> Value {
    let meta_data = json!({
        "hostname": "node-1", "local-hostname": "node-1", "instance-id": "i-1", "local-ipv4": "192.0.2.7",
        "name": "node-1", "uuid": "0f0e", "provisioningIP": "192.0.2.8", "provisioningCIDR": "24",
    });
    json!({
        "ds": {"meta_data": meta_data, "awkward": AWKWARD},
        "v1": {"instance_id": "i-1", "local_hostname": "node-1", "name": AWKWARD_NAME, "zones": ["a", "b"]},
    })
}

/// How far cloud-init takes a document.
#[derive(Clone, Copy, Serialize)]
pub enum Depth {
    Jinja,
    Yaml,
    Schema,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Reading {
    /// False after a Jinja syntax error.
    pub compiles: bool,
    /// After Jinja.
    pub text: Option<String>,
    /// After YAML, or else null.
    pub config: Value,
    pub error: Option<String>,
}

pub fn cloud_init(documents: &[impl Serialize], depth: Depth) -> Result<Vec<Reading>> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("read.py"), include_str!("cloud_init.py"))?;
    let request = json!({"documents": documents, "depth": depth, "instanceData": instance_data()});
    let reply = tools::in_node_root(folder.path(), "python3")?.arg("read.py").feed(request.to_string().as_bytes())?;
    Ok(serde_json::from_str(&reply)?)
}

/// The cloud-config that a node ends up with.
pub fn read_one(document: &str) -> Result<Value> {
    let reading = cloud_init(&[document], Depth::Yaml)?.remove(0);
    assert_eq!(reading.error, None, "{document}");
    Ok(reading.config)
}

pub fn file<'a>(config: &'a Value, path: &str) -> Result<&'a str> {
    let file = config["write_files"].as_array().into_iter().flatten().find(|file| file["path"] == path);
    file.and_then(|file| file["content"].as_str()).with_context(|| format!("{path} is not written"))
}

/// Where cloud-config puts kubeadm's configuration.
pub fn kubeadm_path(role: Role) -> &'static str {
    if role == Role::Init { "/run/kubeadm/kubeadm.yaml" } else { "/run/kubeadm/kubeadm-join-config.yaml" }
}

/// Runs `kubeadm config ARGUMENTS... FILE`.
pub fn kubeadm_config(arguments: &[&str], content: &str) -> Result<String> {
    kubeadm_config_of(tools::NEW_KUBERNETES, arguments, content)
}

pub fn kubeadm_config_of(version: &str, arguments: &[&str], content: &str) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, content)?;
    let kubeadm = tools::kubernetes(version, "kubeadm")?;
    cmd!("unshare", "--net", kubeadm, "config").args(arguments).arg(file.path()).text()
}

pub fn kubeadm_validate(content: &str) -> Result<()> {
    kubeadm_config(&["validate", "--config"], content).map(drop)
}

/// Runs the validator for the config's own version. A key that it does not know counts as a failure.
pub fn ignition_validate(config: &str) -> Result<()> {
    let is_v2 = serde_json::from_str::<Value>(config)?["ignition"]["version"] == "2.3.0";
    let validator = if is_v2 { tools::ignition_v2_validator() } else { tools::ignition_v3_validator() }?;
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, config)?;
    let output = cmd!(validator, file.path()).output()?;
    let report = String::from_utf8([output.stdout, output.stderr].concat())?;
    // The 2.3 validator says this of `tls` in any config, though it reads the key.
    let has_unknown_key = report.replace("unrecognized key: tls\n", "").contains(" key");
    anyhow::ensure!(output.status.success() && !has_unknown_key, "{report}");
    Ok(())
}
