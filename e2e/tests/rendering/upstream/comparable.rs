//! Takes out of user data what may differ from upstream's. `docs/user-data.md` lists the same things.

use anyhow::Result;
use capstan_lab::processes::parse_yaml;
use serde_json::{Map, Value, json};

const WATCHER: &str = "/etc/capstan-watch-components.sh";

pub fn cloud_config(config: &Value) -> Result<Value> {
    let mut config = config.clone();
    let mut files = Map::new();
    for file in each(&mut config, "/write_files") {
        let path = file["path"].as_str().unwrap().to_owned();
        file["content"] = content(&path, file["content"].as_str().unwrap())?;
        files.insert(path, file.take());
    }
    files.remove(WATCHER);
    config["write_files"] = files.into();
    config["runcmd"].as_array_mut().into_iter().for_each(|all| all.retain(|it| !it.to_string().contains(WATCHER)));
    for command in each(&mut config, "/runcmd") {
        *command = command
            .as_str()
            .unwrap()
            .replace("config.yaml  &&", "config.yaml &&")
            .replace("kubeadm.yaml  &&", "kubeadm.yaml &&")
            .into();
    }
    // Upstream leaves these unquoted, so they become numbers.
    for field in each(&mut config, "/mounts").flat_map(|mount| each(mount, "")).filter(|field| field.is_number()) {
        *field = field.to_string().into();
    }
    for disk in config["disk_setup"].as_object_mut().into_iter().flat_map(Map::values_mut) {
        each(disk, "/layout")
            .flat_map(|partition| each(partition, ""))
            .filter(|v| **v == 7)
            .for_each(|v| *v = json!("07"));
    }
    prune(&mut config, &["append"]);
    Ok(config)
}

pub fn ignition(mut config: Value) -> Result<Value> {
    // Upstream gives a disk's one partition no number.
    for disk in each(&mut config, "/storage/disks").filter(|disk| disk["partitions"] == json!([{}])) {
        disk["partitions"][0]["number"] = 1.into();
    }
    let mut files = Map::new();
    for file in each(&mut config, "/storage/files") {
        let path = file["path"].as_str().unwrap().to_owned();
        file.as_object_mut().unwrap().retain(|_, owner| *owner != json!({"name": "root"}));
        if let Some(text) = crate::ignition::content(file) {
            file["contents"]["source"] = content(&path, &text)?;
        }
        files.insert(path, file.take());
    }
    files.remove(WATCHER);
    config["storage"]["files"] = files.into();
    for unit in each(&mut config, "/systemd/units").filter(|unit| unit["name"] == "kubeadm.service") {
        unit["contents"] = unit["contents"].as_str().map(settings).into();
    }
    // Flags that Ignition takes as false when they are absent.
    prune(&mut config, &["append", "enable", "hard", "mask", "system", "wipeFilesystem", "wipeTable"]);
    Ok(config)
}

fn content(path: &str, text: &str) -> Result<Value> {
    Ok(match path {
        "/run/cluster-api/placeholder" => Value::Null,
        "/etc/kubeadm.sh" | "/etc/ntp.conf" | "/etc/ssh/sshd_config" => settings(text),
        _ if path.starts_with("/run/kubeadm/kubeadm")
            || path == "/etc/kubeadm.yml"
            || path.ends_with("discovery.conf") =>
        {
            let mut documents = Value::from(parse_yaml(text)?);
            // Upstream's kubeconfig does not say what it is.
            for kubeconfig in each(&mut documents, "").filter(|document| document.get("clusters").is_some()) {
                json_patch::merge(kubeconfig, &json!({"apiVersion": "v1", "kind": "Config"}));
            }
            prune(&mut documents, &["readOnly", "unsafeSkipCAVerification"]);
            documents
        }
        _ => text.into(),
    })
}

/// The lines of a generated file, without comments or layout.
fn settings(text: &str) -> Value {
    let lines = text.lines().map(|line| line.split(" # ").next().unwrap_or_default().trim());
    lines.filter(|line| !line.is_empty() && !line.starts_with('#') && !line.contains(WATCHER)).collect()
}

fn each<'a>(value: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}

/// Removes what Go writes for an unset field. `controlPlane: {}` and `taints: []` have a meaning, and stay.
fn prune(value: &mut Value, false_by_default: &[&str]) {
    each(value, "").for_each(|item| prune(item, false_by_default));
    if let Some(fields) = value.as_object_mut() {
        fields.values_mut().for_each(|field| prune(field, false_by_default));
        fields.retain(|key, field| {
            let is_empty = (*field == json!({}) && key != "controlPlane") || (*field == "" && key == "dataDir");
            !(field.is_null() || is_empty || (*field == false && false_by_default.contains(&key.as_str())))
        });
    }
}
