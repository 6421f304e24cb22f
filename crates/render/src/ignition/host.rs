//! Users, the clock, disks and mounts as parts of an Ignition 2.3 config.

use anyhow::{Result, bail, ensure};
use capstan_api::bootstrap::{ConfigSpec, IgnitionVersion, Ntp, TableType};
use serde_json::{Value, json};

use super::root_file;
use crate::{Input, given, users};

/// Version 2.3 replaces the whole of `sshd_config`, so these stand in for what Flatcar has there.
const SSHD_SETTINGS: &str = "\
Subsystem sftp internal-sftp
ClientAliveInterval 180
UseDNS no
UsePAM yes
PrintLastLog no
PrintMotd no
";
const NTPD_SETTINGS: &str = "\
restrict default nomodify nopeer noquery notrap limited kod
restrict 127.0.0.1
restrict [::1]
";
const FILESYSTEM_TYPES: [&str; 9] = ["btrfs", "ext2", "ext3", "ext4", "nfs", "nfs4", "tmpfs", "vfat", "xfs"];
const CHRONY_SETTINGS: &str = "driftfile /var/lib/chrony/drift\nmakestep 1.0 3\nrtcsync\n";

pub fn users(input: &Input, version: IgnitionVersion) -> Result<Value> {
    let mut accounts = Vec::new();
    let mut files = Vec::new();
    let mut with_password = Vec::new();
    for (index, user) in input.spec.users.iter().enumerate() {
        ensure!(user.inactive != Some(true), "users[{index}].inactive cannot be written for Ignition");
        let split = |text: &str| text.split(',').map(str::trim).filter(|g| !g.is_empty()).map(str::to_owned).collect();
        accounts.push(json!({
            "name": user.name,
            "gecos": given(&user.gecos),
            "groups": given(&user.groups).map(|text| users::flow_list(text).unwrap_or_else(|| split(text))),
            "homeDir": given(&user.home_dir),
            "shell": given(&user.shell),
            "passwordHash": users::password(input, index, user)?,
            "primaryGroup": given(&user.primary_group),
            "sshAuthorizedKeys": user.ssh_authorized_keys,
        }));
        let rules = match users::sudo(user) {
            Value::Array(rules) => rules,
            rule => vec![rule],
        };
        let lines: String = rules.iter().filter_map(Value::as_str).map(|r| format!("{} {r}\n", user.name)).collect();
        if !lines.is_empty() {
            // sudo passes over a file whose name has a dot.
            files.push(root_file(&format!("/etc/sudoers.d/{}", user.name.replace('.', "_")), 0o600, lines.as_bytes()));
        }
        with_password.extend((user.lock_password == Some(false)).then_some(user.name.as_str()));
    }
    if !with_password.is_empty() {
        let (path, settings) = match version {
            IgnitionVersion::V2_3 => ("/etc/ssh/sshd_config", SSHD_SETTINGS),
            IgnitionVersion::V3 => ("/etc/ssh/sshd_config.d/20-capstan.conf", ""),
        };
        let content = format!("{settings}Match User {}\n  PasswordAuthentication yes\n", with_password.join(","));
        files.push(root_file(path, 0o600, content.as_bytes()));
    }
    Ok(json!({"passwd": {"users": accounts}, "storage": {"files": files}}))
}

pub fn clock(ntp: &Ntp, version: IgnitionVersion) -> Result<Value> {
    let daemons =
        [("ntpd.service", "/etc/ntp.conf", NTPD_SETTINGS), ("chronyd.service", "/etc/chrony.conf", CHRONY_SETTINGS)];
    // Flatcar has the first, and Fedora CoreOS the second. Enabling a unit that is absent does nothing.
    let count = match (ntp.enabled.unwrap_or(!ntp.servers.is_empty()), version) {
        (false, _) => 0,
        (true, IgnitionVersion::V2_3) => 1,
        (true, IgnitionVersion::V3) => 2,
    };
    ensure!(!ntp.servers.iter().any(|server| server.contains('\n')), "ntp.servers has an entry of several lines");
    let servers: String = ntp.servers.iter().map(|server| format!("server {server}\n")).collect();
    let mut units = Vec::new();
    let mut files = Vec::new();
    for (unit, path, settings) in daemons.into_iter().take(count) {
        units.push(json!({"name": unit, "enabled": true}));
        files.extend((!servers.is_empty()).then(|| root_file(path, 0o644, format!("{servers}{settings}").as_bytes())));
    }
    Ok(json!({"systemd": {"units": units}, "storage": {"files": files}}))
}

pub fn disks(spec: &ConfigSpec) -> Result<Value> {
    let refuse = |field: String, is_set: bool| {
        ensure!(!is_set, "diskSetup.{field} cannot be written for Ignition");
        Ok(())
    };
    let mut disks = Vec::new();
    for (index, disk) in spec.disk_setup.partitions.iter().enumerate() {
        refuse(format!("partitions[{index}].tableType mbr"), disk.table_type == Some(TableType::Mbr))?;
        refuse(format!("partitions[{index}].diskLayout"), !disk.disk_layout.is_empty())?;
        // Flatcar turns version 2 into version 3, which refuses a partition with neither a number nor a label.
        let partitions = (disk.layout == Some(true)).then(|| json!([{"number": 1}]));
        disks.push(json!({"device": disk.device, "wipeTable": disk.overwrite, "partitions": partitions}));
    }
    let mut filesystems = Vec::new();
    for (index, filesystem) in spec.disk_setup.filesystems.iter().enumerate() {
        refuse(format!("filesystems[{index}].partition"), given(&filesystem.partition).is_some())?;
        refuse(format!("filesystems[{index}].replaceFS"), given(&filesystem.replace_fs).is_some())?;
        filesystems.push(json!({"name": given(&filesystem.label), "mount": {
            "device": filesystem.device,
            "format": filesystem.filesystem,
            "wipeFilesystem": filesystem.overwrite,
            "label": given(&filesystem.label),
            "options": filesystem.extra_opts,
        }}));
    }
    let mounts = spec.mounts.iter().enumerate().map(|(index, fields)| mount(spec, index, fields));
    let units = mounts.collect::<Result<Vec<_>>>()?;
    Ok(json!({"storage": {"disks": disks, "filesystems": filesystems}, "systemd": {"units": units}}))
}

fn mount(spec: &ConfigSpec, index: usize, fields: &[String]) -> Result<Value> {
    let [source, target, options @ ..] = fields else { bail!("mounts[{index}] needs a device and a mount point") };
    ensure!(target.starts_with('/'), "mounts[{index}] needs an absolute mount point for Ignition");
    ensure!(!fields.iter().any(|field| field.contains('\n')), "mounts[{index}] has a field of several lines");

    let labelled = spec.disk_setup.filesystems.iter().find(|filesystem| given(&filesystem.label) == Some(source));
    let device = match labelled {
        Some(filesystem) => filesystem.device.clone(),
        None if source.contains(['/', '=']) => source.clone(),
        None => format!("/dev/disk/by-label/{source}"),
    };
    // A whole line of fstab also has a type and two numbers, which `mount` would refuse as options.
    let (filesystem_type, options) = match options {
        [name, rest @ ..] if FILESYSTEM_TYPES.contains(&name.as_str()) => (format!("Type={name}\n"), rest),
        _ => (String::new(), options),
    };
    let options: Vec<_> = options.iter().map(String::as_str).filter(|field| field.parse::<u8>().is_err()).collect();
    let contents = format!(
        "[Unit]\nDescription = Mount {source}\n\n[Mount]\nWhat={device}\nWhere={target}\n{filesystem_type}Options={}\n\n\
         [Install]\nWantedBy=multi-user.target\n",
        options.join(",")
    );
    Ok(json!({"name": mount_unit_name(target), "enabled": true, "contents": contents.replace('%', "%%")}))
}

/// systemd refuses a mount unit by any other name than `systemd-escape --path` gives.
fn mount_unit_name(path: &str) -> String {
    let path = path.split('/').filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/");
    let escape = |(index, byte): (usize, u8)| match byte {
        b'/' => "-".to_owned(),
        b'.' if index > 0 => ".".to_owned(),
        _ if byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b':') => char::from(byte).to_string(),
        _ => format!(r"\x{byte:02x}"),
    };
    let name: String = path.bytes().enumerate().map(escape).collect();
    format!("{}.mount", if name.is_empty() { "-" } else { &name })
}
