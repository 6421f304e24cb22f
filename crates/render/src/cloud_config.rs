//! User data for cloud-init.

use anyhow::Result;
use base64::prelude::*;
use capstan_api::bootstrap::{Encoding, Filesystem, Partition, PartitionSpec, User};
use capstan_api::kubeadm::yaml::{Node, Scalar};
use capstan_budget::Budget;
use serde_json::{Map, Value, json};

use super::commands::{self, BOOT_FAILURE, BootCommand, WRITE_SENTINEL};
use super::files::{self, Content, File};
use super::jinja::{Reader, Text};
use super::{Input, Role, crashes, given, kubeadm, restore, staged, trust, users, without_unset};

const HEADER: &str = "## template: jinja\n#cloud-config\n\n";
const PLACEHOLDER: &str = "This file makes the directory /run/cluster-api exist, on Linux and on Windows.\n";

pub fn render(input: &Input, budget: &Budget, warnings: &mut Vec<String>) -> Result<String> {
    let spec = input.spec;
    let configuration = match input.role {
        Role::Init => "/run/kubeadm/kubeadm.yaml",
        Role::ControlPlane | Role::Worker => "/run/kubeadm/kubeadm-join-config.yaml",
    };
    let mut files = files::certificates_and_own(input, budget)?;
    files.extend(kubeadm::files(input, configuration, "0640", warnings)?);
    files.push(File::for_root("", "/run/cluster-api/placeholder", "0640", Content::Bytes(PLACEHOLDER.into())));

    for (index, _) in spec.users.iter().enumerate().filter(|(_, user)| user.inactive == Some(true)) {
        warnings.push(format!("users[{index}].inactive is passed on, but cloud-init does not disable the account"));
    }

    // Read in the order of the document, in which a variable that one string sets is seen by the next.
    let mut reader = Reader::new(budget, warnings);
    reader.keeps_tags = spec.capstan.templated_by_provider == Some(true);
    let write_files = files.into_iter().map(|file| write_file(&mut reader, file)).collect();
    let mut sections = vec![("write_files", Node::List(write_files))];

    let mut steps = |field, commands: &[String]| BootCommand::list(field, reader.read_list(field, commands));
    let boot = steps("bootCommands", &spec.boot_commands);
    let mut run = Vec::new();
    if spec.capstan.strict == Some(true) && !boot.is_empty() {
        run.push(BootCommand::new("bootCommands", &format!("test ! -e {BOOT_FAILURE}")));
    }
    run.extend(steps("preKubeadmCommands", &spec.pre_kubeadm_commands));
    run.extend(restore::step(input, configuration));
    run.extend(staged::step(input));
    run.extend(trust::step(input, configuration)?);
    run.extend(crashes::step(input, ""));
    run.push(BootCommand::kubeadm(input, configuration, &format!(" && {WRITE_SENTINEL}")));
    run.extend(steps("postKubeadmCommands", &spec.post_kubeadm_commands));
    for (key, steps, on_failure) in [("bootcmd", boot, Some(format!("touch {BOOT_FAILURE}"))), ("runcmd", run, None)] {
        let lines = commands::script(input, steps, on_failure.as_deref());
        if !lines.is_empty() {
            sections.push((key, Node::List(lines.into_iter().map(Node::Text).collect())));
        }
    }

    let users = spec.users.iter().enumerate().map(|(index, entry)| user(input, index, entry));
    let disks = &spec.disk_setup;
    for (key, field, value) in [
        ("ntp", "ntp", json!({"enabled": spec.ntp.enabled, "servers": spec.ntp.servers})),
        ("users", "users", users.collect::<Result<_>>()?),
        ("disk_setup", "diskSetup.partitions", disks.partitions.iter().map(disk).collect::<Map<_, _>>().into()),
        ("fs_setup", "diskSetup.filesystems", disks.filesystems.iter().map(filesystem).collect()),
        ("mounts", "mounts", spec.mounts.iter().map(|fields| mount(fields)).collect()),
    ] {
        let value = without_unset(value);
        if value != json!({}) && value != json!([]) {
            sections.push((key, reader.read_json(field, &value)));
        }
    }
    reader.finish()?;
    Ok(format!("{HEADER}{}", lay_out(sections).into_source()))
}

/// Some infrastructure providers add items to a list as text, so each list stands where upstream has it.
fn lay_out(sections: Vec<(&str, Node<Text>)>) -> Text {
    let mut document = Text::default();
    for (key, value) in sections {
        let margin = if key == "write_files" { "" } else { "  " };
        document.push_syntax(&format!("{key}:\n{margin}"));
        value.write(&mut document, margin);
    }
    document
}

fn map(fields: Vec<(&str, Node<Text>)>) -> Node<Text> {
    Node::Map(fields.into_iter().map(|(key, value)| (Text::literal(key), value)).collect())
}

fn write_file(reader: &mut Reader, file: File) -> Node<Text> {
    let mut fields = Vec::new();
    for (key, value) in [("path", Some(file.path)), ("owner", file.owner), ("permissions", file.permissions)] {
        fields.extend(value.map(|value| (key, Node::Text(reader.read(&format!("{}.{key}", file.field), &value)))));
    }
    let mut encoding = file.encoding;
    let content = match file.content {
        Content::Text(text) => reader.read(&format!("{}.content", file.field), &text),
        Content::Bytes(bytes) => Text::literal(&String::from_utf8(bytes).unwrap_or_else(|binary| {
            // A YAML string cannot hold these bytes, so they travel in base64.
            encoding = Some(if encoding == Some(Encoding::Gzip) { Encoding::GzipBase64 } else { Encoding::Base64 });
            BASE64_STANDARD.encode(binary.as_bytes())
        })),
        Content::Yaml(documents) => documents.iter().fold(Text::default(), |mut text, document| {
            text.append(Text::literal("---\n"));
            text.append(reader.read_json(document.field, &document.value).to_yaml());
            text
        }),
    };
    fields.extend(encoding.map(|encoding| ("encoding", reader.read_json(&file.field, &json!(encoding)))));
    fields.extend(file.append.then(|| ("append", Node::Literal("true".into()))));
    fields.push(("content", Node::Text(content)));
    map(fields)
}

fn user(input: &Input, index: usize, user: &User) -> Result<Value> {
    let groups = given(&user.groups).map(|text| users::flow_list(text).map_or_else(|| text.into(), Value::from));
    Ok(json!({
        "name": user.name,
        "passwd": users::password(input, index, user)?,
        "gecos": given(&user.gecos),
        "groups": groups,
        "homedir": given(&user.home_dir),
        "inactive": user.inactive,
        "lock_passwd": user.lock_password,
        "shell": given(&user.shell),
        "primary_group": given(&user.primary_group),
        "sudo": users::sudo(user),
        "ssh_authorized_keys": user.ssh_authorized_keys,
    }))
}

fn disk(disk: &Partition) -> (String, Value) {
    let layout = match disk.disk_layout.as_slice() {
        [] => json!(disk.layout),
        partitions => partitions.iter().map(partition).collect(),
    };
    (disk.device.clone(), json!({"table_type": disk.table_type, "layout": layout, "overwrite": disk.overwrite}))
}

fn partition(partition: &PartitionSpec) -> Value {
    let code = match given(&partition.partition_type) {
        None => return partition.percentage.into(),
        Some("Linux") => "83",
        Some("LinuxSwap") => "82",
        Some("LinuxRAID") => "fd",
        Some("LVM") => "8e",
        Some("Fat32") => "0c",
        Some("NTFS") => "07",
        Some("LinuxExtended") => "85",
        Some(code) => code,
    };
    json!([partition.percentage, number_or_text(code)])
}

fn filesystem(filesystem: &Filesystem) -> Value {
    json!({
        "label": given(&filesystem.label),
        "filesystem": filesystem.filesystem,
        "device": filesystem.device,
        "partition": given(&filesystem.partition).map(number_or_text),
        "overwrite": filesystem.overwrite,
        "replace_fs": given(&filesystem.replace_fs),
        "extra_opts": filesystem.extra_opts,
    })
}

/// A null mount point tells cloud-init to drop one of its default mounts.
fn mount(fields: &[String]) -> Value {
    let is_null = |index, field: &str| index == 1 && matches!(field, "null" | "~");
    fields.iter().enumerate().map(|(index, field)| json!((!is_null(index, field)).then_some(field))).collect()
}

/// For fields that cloud-init's schema wants as numbers. `07` stays text, since its zero matters.
fn number_or_text(text: &str) -> Value {
    text.parse::<u32>().ok().filter(|number| number.to_string() == text).map_or_else(|| text.into(), Value::from)
}
