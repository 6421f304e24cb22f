//! Translates Ignition 2.3 to 3.2.
//!
//! Version 2 applies its entries in order, so a later one overrides an earlier one of the same name. Version 3
//! refuses such repeats, so they are merged here to the same effect.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::container_linux::{items_mut, take};
use super::{append, items, root_file, text};
use crate::without_unset;

pub fn translate(mut config: Value) -> Result<Value> {
    config["ignition"]["version"] = "3.2.0".into();
    if let Some(references) = config.pointer_mut("/ignition/config") {
        references["merge"] = take(references, "append");
    }
    let network_files = network_files(&take(&mut config, "networkd"));
    append(&mut config, json!({"storage": {"files": network_files}}));

    for entry in items_mut(&mut config, "/storage/filesystems") {
        *entry = filesystem(entry)?;
    }
    for list in ["files", "directories", "links"] {
        items_mut(&mut config, &format!("/storage/{list}")).try_for_each(|entry| node(list, entry))?;
    }
    for unit in items_mut(&mut config, "/systemd/units") {
        if take(unit, "enable") == true && unit.get("enabled").is_none() {
            unit["enabled"] = true.into();
        }
    }
    for disk in items_mut(&mut config, "/storage/disks") {
        // Version 3 knows a partition by its number or its label.
        let is_only = items(disk, "/partitions").len() == 1;
        let device = text(disk, "/device").to_owned();
        for partition in items_mut(disk, "/partitions") {
            if partition["number"].as_i64().unwrap_or(0) == 0 && partition.get("label").is_none() {
                ensure!(is_only, "each partition of {device} needs a number or a label");
                partition["number"] = 1.into();
            }
        }
    }

    let mut config = without_unset(config);
    merge_repeats(&mut config, "/storage/files", "path", |file, later| match later.get("contents") {
        Some(_) => *file = later,
        None => append(file, later),
    });
    for (list, key) in [
        ("/storage/directories", "path"),
        ("/storage/links", "path"),
        ("/storage/disks", "device"),
        ("/storage/filesystems", "device"),
        ("/systemd/units", "name"),
        ("/passwd/users", "name"),
        ("/passwd/groups", "name"),
    ] {
        merge_repeats(&mut config, list, key, append);
    }
    for unit in items_mut(&mut config, "/systemd/units") {
        merge_repeats(unit, "/dropins", "name", append);
    }
    for user in items_mut(&mut config, "/passwd/users") {
        merge_repeats(user, "/sshAuthorizedKeys", "", |_, _| ());
        merge_repeats(user, "/groups", "", |_, _| ());
    }
    check_paths(&config)?;
    Ok(config)
}

fn network_files(networkd: &Value) -> Vec<Value> {
    let mut files = Vec::new();
    for unit in items(networkd, "/units") {
        let path = format!("/etc/systemd/network/{}", text(unit, "/name"));
        let dropins = items(unit, "/dropins").iter().map(|entry| (format!("{path}.d/{}", text(entry, "/name")), entry));
        for (path, entry) in [(path.clone(), unit)].into_iter().chain(dropins) {
            files.extend(entry["contents"].as_str().map(|contents| root_file(&path, 0o644, contents.as_bytes())));
        }
    }
    files
}

fn filesystem(filesystem: &mut Value) -> Result<Value> {
    let mount = take(filesystem, "mount");
    let name = text(filesystem, "/name");
    ensure!(mount.is_object(), "the filesystem {name:?} has a path and no mount");
    ensure!(mount.get("create").is_none(), "the filesystem {name:?} has mount.create; use wipe_filesystem and options");
    Ok(mount)
}

fn node(list: &str, node: &mut Value) -> Result<()> {
    let path = text(node, "/path").to_owned();
    ensure!(take(node, "filesystem") == "root", "{path} is on a filesystem other than root");
    ensure!(!text(node, "/contents/source").starts_with("oem:"), "{path} has an oem URL");
    if take(node, "append") == true {
        node["append"] = json!([take(node, "contents")]);
    } else if list == "files" && node.get("overwrite").is_none() {
        // The default in version 2.
        node["overwrite"] = true.into();
    }
    Ok(())
}

/// Folds each item into the first with the same `key`. Items that are strings are their own key.
fn merge_repeats(value: &mut Value, list: &str, key: &str, merge: fn(&mut Value, Value)) {
    let Some(items) = value.pointer_mut(list).and_then(Value::as_array_mut) else { return };
    for item in std::mem::take(items) {
        let name = item.get(key).unwrap_or(&item);
        match items.iter_mut().find(|earlier| earlier.get(key).unwrap_or(earlier) == name) {
            Some(earlier) => merge(earlier, item),
            None => items.push(item),
        }
    }
}

fn check_paths(config: &Value) -> Result<()> {
    let paths = |list| items(config, list).iter().map(|node| text(node, "/path"));
    let mut all: Vec<_> =
        ["/storage/files", "/storage/directories", "/storage/links"].into_iter().flat_map(paths).collect();
    all.sort_unstable();
    if let Some([path, _]) = all.windows(2).find(|pair| pair[0] == pair[1]) {
        bail!("{path} is more than one of a file, a directory and a link");
    }
    for link in paths("/storage/links") {
        if let Some(path) = all.iter().find(|path| path.strip_prefix(link).is_some_and(|rest| rest.starts_with('/'))) {
            bail!("{path} goes through the link {link}");
        }
    }
    Ok(())
}
