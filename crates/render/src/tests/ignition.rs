use super::*;

fn spec(version: &str, additional: &str) -> Value {
    json!({
        "format": "ignition",
        "ignition": {"containerLinuxConfig": {"additionalConfig": additional}},
        "capstan": {"ignitionVersion": version},
    })
}

fn last(config: &Value, list: &str) -> Value {
    config.pointer(list).unwrap().as_array().unwrap().last().unwrap().clone()
}

#[test]
fn reads_the_additional_config_as_yaml_1_1() {
    let additional = "storage: {files: [{path: /a, mode: 0640, overwrite: no, contents: {inline: !!binary /w==}}]}";
    let expected = json!({
        "filesystem": "root", "path": "/a", "mode": 0o640, "overwrite": false, "contents": {"source": "data:,%FF"},
    });
    assert_eq!(last(&parsed(&worker(spec("v2.3", additional))), "/storage/files"), expected);
}

#[test]
fn a_warning_about_the_additional_config_is_fatal_when_strict() {
    let mut spec = spec("v2.3", "systemd: {unitz: []}");
    let message = "ignition.containerLinuxConfig.additionalConfig: systemd.unitz is not a known key";
    assert_eq!(worker(spec.clone()).warnings, [message]);
    spec["ignition"]["containerLinuxConfig"]["strict"] = true.into();
    assert_eq!(refusal(spec), message);
}

#[test]
fn v3_merges_entries_of_one_name() {
    let additional = "
        systemd: {units: [{name: kubeadm.service, dropins: [{name: a.conf, contents: '[Unit]'}]}]}
        storage:
          files:
          - {path: /a, mode: 0600, contents: {inline: old}}
          - {path: /a, mode: 0644, contents: {inline: new}}
          - {path: /a, mode: 0644, append: true, contents: {inline: more}}";
    let config = parsed(&worker(spec("v3", additional)));
    let [unit] = config["systemd"]["units"].as_array().unwrap().as_slice() else { panic!("{config}") };
    assert_eq!((&unit["enabled"], &unit["dropins"][0]["name"]), (&json!(true), &json!("a.conf")));
    let expected = json!({
        "path": "/a", "mode": 0o644, "overwrite": true,
        "contents": {"source": "data:,new"}, "append": [{"source": "data:,more"}],
    });
    assert_eq!(last(&config, "/storage/files"), expected);
}

#[test]
fn names_a_mount_unit_as_systemd_wants() {
    let config = parsed(&worker(json!({"format": "ignition", "mounts": [["/dev/sdb", "/var/lib/etcd-disk/"]]})));
    assert_eq!(last(&config, "/systemd/units")["name"], r"var-lib-etcd\x2ddisk.mount");
}

#[test]
fn a_mount_may_be_a_whole_line_of_fstab() {
    for (fields, expected) in [
        (json!(["/dev/b", "/b", "ext4", "defaults,nofail", "0", "2"]), "/b\nType=ext4\nOptions=defaults,nofail\n"),
        (json!(["/dev/b", "/b", "nofail", "noatime"]), "/b\nOptions=nofail,noatime\n"),
    ] {
        let unit = last(&parsed(&worker(json!({"format": "ignition", "mounts": [fields]}))), "/systemd/units");
        assert!(unit["contents"].as_str().unwrap().contains(expected), "{unit}");
    }
}

#[test]
fn refuses_by_name_what_it_cannot_translate() {
    for (version, additional, cause) in [
        ("v2.3", "etcd: {name: a}", "etcd is not supported"),
        ("v2.3", "storage: {files: [{path: /a, contents: {local: a}}]}", "storage.files[0].contents.local"),
        ("v2.3", "storage: {files: [{path: a}]}", "storage.files[0]: path must be an absolute path"),
        ("v2.3", "storage: {files: [{path: /a, mode: rw}]}", "storage.files[0].mode must be a whole number"),
        ("v2.3", "systemd: {units: [{name: a}]}", "systemd.units[0]: name must end in"),
        ("v3", "{variant: fcos, version: 1.5.0}", "this is a Butane config"),
        ("v2.3", "[", "additionalConfig"),
        ("v3", "storage: {files: [{path: /a, filesystem: oem}]}", "/a is on a filesystem other than root"),
        ("v3", "storage: {links: [{path: /etc/kubeadm.sh, target: /b}]}", "/etc/kubeadm.sh is more than one"),
    ] {
        let message = refusal(spec(version, additional));
        assert!(message.contains(cause), "{additional}: {message}");
    }
    for (mut spec, field) in [
        (json!({"bootCommands": ["a"]}), "bootCommands"),
        (json!({"users": [{"name": "a", "inactive": true}]}), "users[0].inactive"),
        (json!({"files": [{"path": "/a", "encoding": "gzip"}]}), "files[0].encoding"),
        (json!({"files": [{"path": "/a", "permissions": "rw"}]}), "files[0].permissions"),
        (json!({"mounts": [["a"]]}), "mounts[0]"),
        (
            json!({"diskSetup": {"partitions": [{"device": "/dev/a", "diskLayout": [{"percentage": 50}]}]}}),
            "diskSetup.partitions[0].diskLayout",
        ),
    ] {
        spec["format"] = "ignition".into();
        assert!(refusal(spec).starts_with(field), "{field}");
    }
}

#[test]
fn a_disks_one_partition_has_a_number_in_both_versions() {
    for version in ["v2.3", "v3"] {
        let disks = json!({"partitions": [{"device": "/dev/sdb", "layout": true}]});
        let data = worker(json!({"format": "ignition", "capstan": {"ignitionVersion": version}, "diskSetup": disks}));
        let config: Value = serde_json::from_str(&data.value).unwrap();
        assert_eq!(config["storage"]["disks"][0]["partitions"], json!([{"number": 1}]), "{version}");
    }
}
