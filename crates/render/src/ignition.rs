//! User data for Ignition. It is built in version 2.3, to which the user's additional config is appended, and then
//! translated if version 3 is asked for.

mod check;
mod container_linux;
mod host;
mod v3;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;
use capstan_api::bootstrap::{Encoding, IgnitionVersion};
use capstan_api::kubeadm::to_yaml;
use capstan_budget::Budget;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};

use super::commands::{self, BootCommand, WRITE_SENTINEL};
use super::files::{self, Content, File};
use super::jinja::Text;
use super::{Input, crashes, given, kubeadm, restore, staged, trust, without_unset};

const ADDITIONAL_CONFIG: &str = "ignition.containerLinuxConfig.additionalConfig";
const CONFIGURATION: &str = "/etc/kubeadm.yml";
/// The script moves the configuration away once kubeadm has succeeded, so the unit does not run on later boots.
const KUBEADM_UNIT: &str = "\
[Unit]
Description=kubeadm
ConditionPathExists=/etc/kubeadm.yml
After=network.target
[Service]
Type=oneshot
ExecStart=/bin/bash /etc/kubeadm.sh
[Install]
WantedBy=multi-user.target
";

pub fn render(input: &Input, budget: &Budget, warnings: &mut Vec<String>) -> Result<String> {
    let spec = input.spec;
    ensure!(spec.boot_commands.is_empty(), "bootCommands cannot be written for Ignition");
    let version = spec.capstan.ignition_version.unwrap_or_default();

    let mut files = files::certificates_and_own(input, budget)?;
    files.extend(kubeadm::files(input, CONFIGURATION, "0600", warnings)?);
    let mut files = files.into_iter().map(file).collect::<Result<Vec<_>>>()?;
    files.push(root_file("/etc/kubeadm.sh", 0o700, script(input)?.as_bytes()));

    let mut config = json!({
        "ignition": {"version": "2.3.0"},
        "systemd": {"units": [{"name": "kubeadm.service", "enabled": true, "contents": KUBEADM_UNIT}]},
    });
    for part in [host::users(input, version)?, host::clock(&spec.ntp, version)?, host::disks(spec)?] {
        append(&mut config, without_unset(part));
    }
    append(&mut config, json!({"storage": {"files": files}}));
    check::config(&config)?;

    let additional = &spec.ignition.container_linux_config;
    if let Some(source) = given(&additional.additional_config) {
        capstan_budget::yaml::spend(budget, source.trim_start_matches('\u{feff}').as_bytes())
            .context(ADDITIONAL_CONFIG)?;
        let (addition, notes) = container_linux::translate(source).context(ADDITIONAL_CONFIG)?;
        check::config(&addition).context(ADDITIONAL_CONFIG)?;
        ensure!(notes.is_empty() || additional.strict != Some(true), "{ADDITIONAL_CONFIG}: {}", notes.join("; "));
        warnings.extend(notes.iter().map(|note| format!("{ADDITIONAL_CONFIG}: {note}")));
        append(&mut config, addition);
    }
    if version == IgnitionVersion::V3 {
        config = v3::translate(config).context("cannot write Ignition v3")?;
    }
    Ok(config.to_string())
}

fn script(input: &Input) -> Result<String> {
    let steps =
        |field, commands: &[String]| BootCommand::list(field, commands.iter().map(|command| Text::literal(command)));
    let mut all = steps("preKubeadmCommands", &input.spec.pre_kubeadm_commands);
    all.extend(restore::step(input, CONFIGURATION));
    all.extend(staged::step(input));
    all.extend(trust::step(input, CONFIGURATION)?);
    // A unit's own output stays in the journal.
    all.extend(crashes::step(input, " >/dev/console"));
    all.push(BootCommand::kubeadm(input, CONFIGURATION, ""));
    all.push(BootCommand::new("the sentinel file", &format!("mkdir -p /run/cluster-api && {WRITE_SENTINEL}")));
    all.push(BootCommand::new("removing the configuration", &format!("mv {CONFIGURATION} /tmp/")));
    all.extend(steps("postKubeadmCommands", &input.spec.post_kubeadm_commands));
    let lines: Vec<_> = commands::script(input, all, None).into_iter().map(Text::into_source).collect();
    Ok(format!("#!/bin/bash\nset -e\n{}\n", lines.join("\n")))
}

fn file(file: File) -> Result<Value> {
    let field = &file.field;
    let mut bytes = match file.content {
        Content::Text(text) => text.into_bytes(),
        Content::Bytes(bytes) => bytes,
        Content::Yaml(documents) => {
            documents.iter().flat_map(|document| format!("---\n{}", to_yaml(&document.value)).into_bytes()).collect()
        }
    };
    match file.encoding {
        None => {}
        Some(Encoding::Base64) => {
            bytes.retain(|byte| !byte.is_ascii_whitespace());
            bytes = BASE64_STANDARD.decode(&bytes).ok().with_context(|| format!("{field}.content is not base64"))?;
        }
        Some(Encoding::Gzip | Encoding::GzipBase64) => bail!("{field}.encoding: gzip cannot be written for Ignition"),
    }
    let mode = u32::from_str_radix(file.permissions.as_deref().unwrap_or("644").trim_start_matches("0o"), 8);
    let mode = mode.ok().filter(|mode| *mode <= 0o7777);
    let mode = mode.with_context(|| format!("{field}.permissions is not an octal mode such as 0644"))?;
    ensure!(file.path.starts_with('/'), "{field}.path must be absolute for Ignition");

    let mut out = root_file(&file.path, mode, &bytes);
    let owner = file.owner.unwrap_or_default();
    let (user, group) = owner.split_once(':').unwrap_or((&owner, ""));
    for (key, name) in [("user", user.trim()), ("group", group.trim())] {
        if !name.is_empty() {
            out[key] = name.parse::<u32>().map_or_else(|_| json!({"name": name}), |id| json!({"id": id}));
        }
    }
    if file.append {
        out["append"] = true.into();
    }
    Ok(out)
}

fn root_file(path: &str, mode: u32, content: &[u8]) -> Value {
    json!({"filesystem": "root", "path": path, "mode": mode, "contents": {"source": data_url(content)}})
}

fn data_url(content: &[u8]) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    format!("data:,{}", percent_encode(content, RESERVED))
}

/// Ignition 2's way to join configs: lists are concatenated, and any other value is replaced.
fn append(config: &mut Value, addition: Value) {
    match (config, addition) {
        (Value::Array(items), Value::Array(more)) => items.extend(more),
        (Value::Object(fields), Value::Object(more)) => {
            more.into_iter().for_each(|(key, value)| append(fields.entry(key).or_insert(Value::Null), value));
        }
        (old, new) => *old = new,
    }
}

/// The items of the list at `pointer`, if there is one.
fn items<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    value.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// The string at `pointer`, or an empty one.
fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}
