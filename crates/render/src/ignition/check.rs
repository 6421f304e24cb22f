//! The faults for which Ignition would refuse a 2.3 config, and so leave the machine in its initramfs.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{items, text};

const UNIT_TYPES: [&str; 12] = [
    "service",
    "socket",
    "device",
    "mount",
    "automount",
    "swap",
    "target",
    "path",
    "timer",
    "snapshot",
    "slice",
    "scope",
];

pub fn config(config: &Value) -> Result<()> {
    let each = |list: &str, check: &dyn Fn(&Value) -> Result<()>| {
        items(config, list).iter().enumerate().try_for_each(|(index, item)| {
            check(item).map_err(|error| error.context(format!("{}[{index}]", list[1..].replace('/', "."))))
        })
    };
    each("/storage/files", &|file| node(file).and_then(|()| resource(&file["contents"])))?;
    each("/storage/directories", &node)?;
    each("/storage/links", &|link| node(link).and_then(|()| present(link, "target")))?;
    each("/storage/disks", &|disk| absolute(disk, "device"))?;
    each("/storage/filesystems", &filesystem)?;
    each("/storage/raid", &|array| present(array, "name").and_then(|()| present(array, "level")))?;
    each("/systemd/units", &|entry| unit(entry, &UNIT_TYPES))?;
    each("/networkd/units", &|entry| unit(entry, &["link", "netdev", "network"]))?;
    each("/passwd/users", &|user| present(user, "name"))?;
    each("/passwd/groups", &|group| present(group, "name"))?;
    each("/ignition/config/append", &resource)?;
    each("/ignition/security/tls/certificateAuthorities", &resource)?;
    config.pointer("/ignition/config/replace").map_or(Ok(()), resource)
}

fn present(value: &Value, key: &str) -> Result<()> {
    ensure!(value[key].as_str().is_some_and(|text| !text.is_empty()), "{key} is missing");
    Ok(())
}

fn absolute(value: &Value, key: &str) -> Result<()> {
    ensure!(value[key].as_str().is_some_and(|path| path.starts_with('/')), "{key} must be an absolute path");
    Ok(())
}

fn node(node: &Value) -> Result<()> {
    ensure!(node["mode"].as_i64().is_none_or(|mode| (0..=0o7777).contains(&mode)), "mode must be from 0 to 07777");
    ensure!(node["append"] != true || node["overwrite"] != true, "append and overwrite exclude each other");
    for owner in ["user", "group"] {
        ensure!(node[owner]["id"].is_null() || node[owner]["name"].is_null(), "{owner} has both an id and a name");
    }
    absolute(node, "path")
}

fn resource(resource: &Value) -> Result<()> {
    let scheme = text(resource, "/source").split_once(':').map(|(scheme, _)| scheme);
    let schemes = ["data", "http", "https", "oem", "s3", "tftp"];
    ensure!(scheme.is_some_and(|scheme| schemes.contains(&scheme)), "the URL must be one of {}", schemes.join(", "));
    ensure!(matches!(text(resource, "/compression"), "" | "gzip"), "compression must be gzip");
    let hash = text(resource, "/verification/hash");
    let is_sha512 = hash.strip_prefix("sha512-").is_some_and(|sum| sum.len() == 128);
    ensure!(hash.is_empty() || is_sha512, "verification.hash must be a sha512 of 128 digits");
    Ok(())
}

fn filesystem(filesystem: &Value) -> Result<()> {
    let Some(mount) = filesystem.get("mount") else { return absolute(filesystem, "path") };
    ensure!(filesystem.get("path").is_none(), "mount and path exclude each other");
    let label_limit = match text(mount, "/format") {
        "ext4" => 16,
        "btrfs" => 256,
        "xfs" => 12,
        "swap" => 15,
        "vfat" => 11,
        _ => anyhow::bail!("Ignition makes only ext4, btrfs, xfs, swap and vfat"),
    };
    ensure!(text(mount, "/label").len() <= label_limit, "the label is longer than {label_limit} bytes");
    absolute(mount, "device")
}

fn unit(unit: &Value, types: &[&str]) -> Result<()> {
    let suffix = text(unit, "/name").rsplit_once('.').map(|(_, suffix)| suffix);
    ensure!(suffix.is_some_and(|suffix| types.contains(&suffix)), "name must end in one of .{}", types.join(", ."));
    let is_conf = |dropin: &Value| text(dropin, "/name").ends_with(".conf");
    ensure!(items(unit, "/dropins").iter().all(is_conf), "a dropin's name must end in .conf");
    Ok(())
}
