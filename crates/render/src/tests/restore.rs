use super::*;

fn spec(link: &str) -> Value {
    json!({"capstan": {"restore": {"urlFrom": secret(link), "sha256": "0".repeat(64)}}})
}

fn init_configuration(spec: Value) -> Value {
    let text = content(&try_render(spec, Role::Init, "v1.34.3").unwrap(), "/run/kubeadm/kubeadm.yaml");
    serde_yaml::from_str(text.rsplit("---\n").next().unwrap()).unwrap()
}

#[test]
fn the_link_is_a_file_and_a_failed_restore_ends_the_boot() {
    let data = try_render(spec("link"), Role::Init, "v1.34.3").unwrap();
    assert_eq!(content(&data, "/etc/capstan-restore/url"), "https://store.example/a?b=$(c)&d='e'");
    let commands = parsed(&data)["runcmd"].take();
    assert_eq!(commands[0], "sh /etc/capstan-restore/restore.sh /run/kubeadm/kubeadm.yaml || exit 1");
    assert!(commands[2].as_str().unwrap().starts_with("kubeadm init"));
}

#[test]
fn kubeadm_accepts_the_data_and_keeps_what_the_snapshot_holds() {
    let mut spec = spec("link");
    spec["clusterConfiguration"] = json!({"etcd": {"local": {"dataDir": "/disk/etcd"}}});
    let init = init_configuration(spec.clone());
    assert_eq!(init["skipPhases"], json!(["upload-config", "addon"]));
    assert_eq!(init["nodeRegistration"]["ignorePreflightErrors"], json!(["DirAvailable--disk-etcd"]));
    spec["initConfiguration"] = json!({"nodeRegistration": {"ignorePreflightErrors": ["all"]}});
    assert_eq!(init_configuration(spec)["nodeRegistration"]["ignorePreflightErrors"], json!(["all"]));
}

#[test]
fn a_key_that_openssl_would_pad_is_refused() {
    let mut spec = spec("link");
    spec["capstan"]["restore"]["keyFrom"] = secret("text");
    let error = try_render(spec, Role::Init, "v1.34.3").err().unwrap();
    assert_eq!(error.to_string(), "capstan.restore.keyFrom does not give 64 hexadecimal digits");
}

#[test]
fn a_worker_or_a_bad_link_is_refused() {
    assert_eq!(refusal(spec("link")), "capstan.restore is only for the control-plane machine that runs kubeadm init");
    let error = try_render(spec("text"), Role::Init, "v1.34.3").err().unwrap();
    assert_eq!(error.to_string(), "capstan.restore.urlFrom does not give an HTTP or HTTPS link");
}
