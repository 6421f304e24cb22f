//! Translates a Container Linux Config to Ignition 2.3. Most keys differ only in spelling; here are the others.

mod schema;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{append, items, root_file, text};
use crate::without_unset;

/// The config, and the warnings that `strict` makes fatal.
pub fn translate(source: &str) -> Result<(Value, Vec<String>)> {
    let mut notes = Vec::new();
    let mut config = schema::read(source, &mut notes)?;
    ensure!(take(&mut config, "version").as_i64().unwrap_or(0) == 0, "version must be 0");

    for (list, default_mode) in [("files", Some(0o644)), ("directories", Some(0o755)), ("links", None)] {
        for (index, node) in items_mut(&mut config, &format!("/storage/{list}")).enumerate() {
            let path = format!("storage.{list}[{index}]");
            if text(node, "/filesystem").is_empty() {
                node["filesystem"] = "root".into();
            }
            if let Some(mode) = default_mode.filter(|_| node.get("mode").is_none()) {
                notes.push(format!("{path} has no mode, and gets 0{mode:o}"));
                node["mode"] = mode.into();
            }
            if list == "files" {
                node["contents"] = contents(&node["contents"]).context(path)?;
            }
        }
    }
    for (index, disk) in items_mut(&mut config, "/storage/disks").enumerate() {
        items_mut(disk, "/partitions").try_for_each(partition).with_context(|| format!("storage.disks[{index}]"))?;
    }
    for list in ["/ignition/config/append", "/ignition/security/tls/certificateAuthorities"] {
        items_mut(&mut config, list).for_each(join_hash);
    }
    config.pointer_mut("/ignition/config/replace").into_iter().for_each(join_hash);

    for (index, unit) in items(&config, "/systemd/units").iter().enumerate() {
        let contents = text(unit, "/contents");
        if (unit["enabled"] == true || unit["enable"] == true)
            && !contents.is_empty()
            && !contents.contains("[Install]")
        {
            notes.push(format!("systemd.units[{index}] is enabled, but has no [Install] section"));
        }
    }
    let updates = updates(&take(&mut config, "update"), &take(&mut config, "locksmith"))?;
    let docker = docker(&take(&mut config, "docker"));
    updates.into_iter().chain(docker).for_each(|part| append(&mut config, part));
    Ok((without_unset(config), notes))
}

pub fn items_mut<'a>(value: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}

/// Removes a field. An absent one is null.
pub fn take(object: &mut Value, key: &str) -> Value {
    object.as_object_mut().and_then(|fields| fields.shift_remove(key)).unwrap_or_default()
}

fn contents(contents: &Value) -> Result<Value> {
    const EMPTY: &str = "data:,";
    let source = match (text(contents, "/inline"), text(contents, "/remote/url")) {
        ("" | EMPTY, "") => EMPTY,
        ("" | EMPTY, source) | (source, "") => source,
        _ => bail!("contents has both inline and remote.url"),
    };
    let remote = &contents["remote"];
    let mut out =
        json!({"source": source, "compression": remote["compression"], "verification": remote["verification"]});
    join_hash(&mut out);
    Ok(out)
}

fn join_hash(resource: &mut Value) {
    let verification = take(resource, "verification");
    let function = text(&verification, "/hash/function");
    let sum = text(&verification, "/hash/sum");
    // Half a hash is kept, for the check to refuse: dropping it would skip the verification.
    if !function.is_empty() || !sum.is_empty() {
        resource["verification"] = json!({"hash": format!("{function}-{sum}")});
    }
}

fn partition(partition: &mut Value) -> Result<()> {
    for key in ["size", "start"] {
        if let Some(amount) = take(partition, key).as_str().filter(|amount| !amount.is_empty()) {
            let amount =
                mebibytes(amount).with_context(|| format!("a partition's {key} must be whole MiB, as 2GiB is"))?;
            partition[format!("{key}MiB")] = amount.into();
        }
    }
    partition["typeGuid"] = match text(partition, "/typeGuid") {
        "raid_containing_root" => "be9067b9-ea49-4f15-b4f6-f36f8c9e1818".into(),
        "linux_filesystem_data" => "0fc63daf-8483-4772-8e79-3d69d8477de4".into(),
        "swap_partition" => "0657fd6d-a4ab-43c4-84e5-0933c84b4f4f".into(),
        "raid_partition" => "a19d880f-05fc-4d3b-a006-743f0f84911e".into(),
        _ => return Ok(()),
    };
    Ok(())
}

/// `GB` means the same as `GiB` in this format.
fn mebibytes(amount: &str) -> Option<u64> {
    let (number, unit) = amount.split_at(amount.find(char::is_alphabetic).unwrap_or(amount.len()));
    let power = ["B", "KB", "MB", "GB", "TB", "PB"].iter().position(|known| *known == unit.replace('i', ""));
    let power = i32::try_from(power.or((amount == "0").then_some(0))?).ok()?;
    let mebibytes = number.parse::<f64>().ok()? * 1024_f64.powi(power - 2);
    (mebibytes >= 0.0 && mebibytes.fract() == 0.0).then_some(mebibytes as u64)
}

fn updates(update: &Value, locksmith: &Value) -> Result<Option<Value>> {
    let strategy = text(locksmith, "/rebootStrategy").to_lowercase();
    let strategies = ["", "reboot", "etcd-lock", "off"];
    ensure!(strategies.contains(&strategy.as_str()), "locksmith.reboot_strategy must be reboot, etcd-lock or off");
    let window = ["windowStart", "windowLength"].map(|key| locksmith.get(key).is_some());
    ensure!(window[0] == window[1], "locksmith needs both window_start and window_length");

    let group = text(update, "/group").to_lowercase();
    let plain = [
        ("GROUP", group.as_str()),
        ("SERVER", text(update, "/server")),
        ("PCR_POLICY_SERVER", text(update, "/pcrPolicyServer")),
        ("DOWNLOAD_USER", text(update, "/downloadUser")),
        ("DOWNLOAD_PASSWORD", text(update, "/downloadPassword")),
        ("MACHINE_ALIAS", text(update, "/machineAlias")),
    ];
    let quoted = [
        ("REBOOT_STRATEGY", "rebootStrategy"),
        ("LOCKSMITHD_REBOOT_WINDOW_START", "windowStart"),
        ("LOCKSMITHD_REBOOT_WINDOW_LENGTH", "windowLength"),
        ("LOCKSMITHD_GROUP", "group"),
        ("LOCKSMITHD_ENDPOINT", "etcdEndpoints"),
        ("LOCKSMITHD_ETCD_CAFILE", "etcdCafile"),
        ("LOCKSMITHD_ETCD_CERTFILE", "etcdCertfile"),
        ("LOCKSMITHD_ETCD_KEYFILE", "etcdKeyfile"),
    ];
    let plain = plain.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("{name}={value}"));
    let quoted = quoted.iter().filter_map(|(name, key)| Some(format!("{name}={}", locksmith.get(key)?)));
    let content = plain.chain(quoted).collect::<Vec<_>>().join("\n");
    let file = root_file("/etc/coreos/update.conf", 0o644, content.as_bytes());
    Ok((!content.is_empty()).then(|| json!({"storage": {"files": [file]}})))
}

fn docker(docker: &Value) -> Option<Value> {
    docker.as_object()?;
    let flags: Vec<_> = items(docker, "/flags").iter().filter_map(Value::as_str).collect();
    let contents = format!("[Service]\nEnvironment=\"DOCKER_OPTS={}\"", flags.join(" "));
    let dropin = json!({"name": "20-clct-docker.conf", "contents": contents});
    Some(json!({"systemd": {"units": [{"name": "docker.service", "enable": true, "dropins": [dropin]}]}}))
}
