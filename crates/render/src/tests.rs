//! What can be checked without cloud-init, kubeadm and Ignition. `e2e/tests/rendering` runs those.

mod budget;
mod ignition;
mod joins;
mod restore;
mod strict;

use std::sync::LazyLock;

use capstan_pki::KeyAlgorithm;
use serde_json::{Value, json};

use super::*;

static CERTIFICATES: LazyLock<ClusterCertificates> =
    LazyLock::new(|| ClusterCertificates::generate(KeyAlgorithm::EcdsaP256, 1, jiff::Timestamp::now()).unwrap());

fn try_render(spec: Value, role: Role, kubernetes_version: &str) -> Result<UserData> {
    render_with(spec, role, kubernetes_version, |_| ())
}

fn render_with(spec: Value, role: Role, kubernetes_version: &str, adjust: impl FnOnce(&mut Input)) -> Result<UserData> {
    let secrets = [
        ("hash", b"$6$x\n".as_slice()),
        ("binary", b"\x1f\x8b\xff"),
        ("large", &[b'x'; 900_000]),
        ("script", b"cp /etc/kubernetes/pki/etcd/ca.key /backup"),
        ("text", b"hunter2 {{ .hunter2 }}"),
        ("link", b"https://store.example/a?b=$(c)&d='e'\n"),
    ];
    let mut input = Input {
        spec: &serde_json::from_value(spec).unwrap(),
        role,
        kubernetes_version,
        cluster: &ClusterFacts { name: "c".into(), endpoint: Some("api:6443".into()), ..Default::default() },
        certificates: Certificates::All(&CERTIFICATES),
        token: Some("abcdef.0123456789abcdef"),
        certificate_key: None,
        is_staged: false,
        secrets: &secrets.into_iter().map(|(key, value)| (("s".into(), key.into()), value.to_vec())).collect(),
    };
    adjust(&mut input);
    render(&input)
}

fn worker(spec: Value) -> UserData {
    try_render(spec, Role::Worker, "v1.34.3").unwrap()
}

fn refusal(spec: Value) -> String {
    format!("{:#}", try_render(spec, Role::Worker, "v1.34.3").err().expect("the spec was rendered"))
}

/// As it is before Jinja.
fn parsed(data: &UserData) -> Value {
    serde_yaml::from_str(&data.value).unwrap()
}

fn content(data: &UserData, path: &str) -> String {
    let files = parsed(data)["write_files"].take();
    let file = files.as_array().unwrap().iter().find(|file| file["path"] == path).expect(path);
    file["content"].as_str().unwrap().to_owned()
}

fn secret(key: &str) -> Value {
    json!({"secret": {"name": "s", "key": key}})
}

#[test]
fn a_worker_gets_no_key() {
    let data = worker(json!({}));
    assert!(data.value.starts_with("## template: jinja\n#cloud-config\n"));
    assert!(!data.value.contains("PRIVATE KEY"));
}

#[test]
fn keeps_a_lookup_of_the_host_name_as_it_was_written() {
    for name in ["{{ ds.meta_data.hostname }}", "x-{{ ds.meta_data[\"local_hostname\"] }}"] {
        let data = worker(json!({"joinConfiguration": {"nodeRegistration": {"name": name}}}));
        let join: Value = serde_yaml::from_str(&content(&data, "/run/kubeadm/kubeadm-join-config.yaml")).unwrap();
        assert_eq!(join["nodeRegistration"]["name"], name);
        assert_eq!(data.warnings, [""; 0]);
    }
}

#[test]
fn warns_by_field_and_line_without_quoting_a_secret() {
    let files = json!([{"path": "/a", "contentFrom": secret("text")}]);
    let data = worker(json!({"files": files, "preKubeadmCommands": ["${#a[@]}", "a\n{{ hunter2 }}"]}));
    let [text, unknown] = data.warnings.as_slice() else { panic!("{:?}", data.warnings) };
    assert!(text.starts_with("files[0].content, line 1, has text"), "{text}");
    assert!(unknown.starts_with("preKubeadmCommands[1], line 2, reads a Jinja variable"), "{unknown}");
    assert!(!data.warnings.concat().contains("hunter2"));
}

#[test]
fn warns_of_a_variable_that_would_fail_wherever_it_stands() {
    for (command, warns) in [
        ("{% for host in groups['all'] %}{{ host }}{% endfor %}", true),
        ("{% if item.enabled %}a{% endif %}", true),
        ("{{ 'a' ~ item.name }}", true),
        ("{{ ds.meta_data.local-hostname }}", true),
        ("{{ item.name if item is defined else 'a' }}", false),
        ("{{ v1.region or item.name }}", false),
        ("{{ 1 + count | default(0) }}", false),
        ("{% for key in v1.keys() if key.startswith('a') %}{{ key.upper() }}{% endfor %}", false),
        ("{% macro m(a) %}{{ a.b }}{% endmacro %}{{ m(a=v1) | replace('a', 'b') is not eq(1) }}", false),
    ] {
        let warnings = worker(json!({"preKubeadmCommands": [command]})).warnings;
        assert_eq!(warnings.len(), usize::from(warns), "{command}: {warnings:?}");
    }
}

#[test]
fn keeps_the_whole_of_a_go_template() {
    let command = r#"kubectl get no -o go-template='{{range .items}}{{.kind}}{{"\n"}}{{println}}{{end}}'"#;
    assert_eq!(parsed(&worker(json!({"preKubeadmCommands": [command]})))["runcmd"][0], command);
}

#[test]
fn a_long_run_of_unclosed_tags_stays_text() {
    for opener in ["{{", "{#", "{% raw %}", "{{ '", "{% if a %}", "{{ a.", r"{{ '\'"] {
        let text = opener.repeat((1 << 16) / opener.len());
        assert_eq!(content(&worker(json!({"files": [{"path": "/a", "content": text}]})), "/a"), text);
    }
}

#[test]
fn reads_secrets() {
    let data = worker(json!({
        "files": [{"path": "/a", "encoding": "gzip", "contentFrom": secret("binary")}],
        "users": [{"name": "u", "passwdFrom": secret("hash")}],
    }));
    assert_eq!(parsed(&data)["write_files"][0], json!({"path": "/a", "encoding": "gzip+base64", "content": "H4v/"}));
    assert_eq!(parsed(&data)["users"][0]["passwd"], "$6$x");

    let missing = refusal(json!({"files": [{"path": "/a", "contentFrom": secret("absent")}]}));
    assert_eq!(missing, r#"files[0].contentFrom: there is no key "absent" in a Secret "s""#);
}

#[test]
fn reads_sudo_as_yaml_only_when_it_cannot_be_a_rule() {
    for (sudo, expected) in [
        ("ALL=(ALL) NOPASSWD: ALL", json!("ALL=(ALL) NOPASSWD: ALL")),
        ("['a', b]", json!(["a", "b"])),
        ("\"ALL=(ALL) ALL\"", json!("ALL=(ALL) ALL")),
        ("False", json!(false)),
        ("null", Value::Null),
    ] {
        assert_eq!(parsed(&worker(json!({"users": [{"name": "u", "sudo": sudo}]})))["users"][0]["sudo"], expected);
    }
}

#[test]
fn patches_the_kubelet_beside_the_users_own_patches() {
    let capstan = json!({"kubeletConfiguration": {"maxPods": 20}});
    let data = worker(json!({"capstan": capstan, "joinConfiguration": {"patches": {"directory": "/p/"}}}));
    assert!(content(&data, "/p/kubeletconfiguration-capstan+merge.yaml").ends_with("maxPods: 20\n"));
    assert!(content(&data, "/run/kubeadm/kubeadm-join-config.yaml").contains("directory: /p/\n"));

    let too_old = try_render(json!({"capstan": capstan}), Role::Init, "v1.24.0").err().unwrap();
    assert!(too_old.to_string().starts_with("capstan.kubeletConfiguration needs Kubernetes v1.25"));
}

#[test]
fn the_warning_of_a_go_action_names_the_field_that_keeps_it() {
    let mut spec = json!({"preKubeadmCommands": ["echo {{ .kubernetesVersion }}"]});
    let warnings = try_render(spec.clone(), Role::Worker, "v1.34.3").unwrap().warnings;
    assert!(warnings[0].contains("capstan.templatedByProvider"), "{warnings:?}");
    spec["capstan"] = json!({"templatedByProvider": true});
    let data = try_render(spec, Role::Worker, "v1.34.3").unwrap();
    assert!(data.value.contains("echo {{ .kubernetesVersion }}\n") && data.warnings.is_empty(), "{}", data.value);
}

#[test]
fn says_which_settings_have_no_effect() {
    let join = json!({"timeouts": {"discoverySeconds": 5}});
    let spec = json!({"joinConfiguration": join, "capstan": {"kubeProxyConfiguration": {"mode": "ipvs"}}});
    let warnings = try_render(spec, Role::Worker, "v1.30.0").unwrap().warnings;
    let fields: Vec<_> = warnings.iter().filter_map(|warning| warning.split(' ').next()).collect();
    assert_eq!(fields, ["joinConfiguration.timeouts.discoverySeconds", "capstan.kubeProxyConfiguration"]);
}

#[test]
fn refuses_a_worker_that_would_join_the_control_plane() {
    assert!(refusal(json!({"joinConfiguration": {"controlPlane": {}}})).starts_with("joinConfiguration.controlPlane"));
}

#[test]
fn no_file_of_ours_lies_where_a_pod_machine_cannot_write() {
    let (_, read_only) = capstan_api::infrastructure::SEED_VOLUME;
    for role in [Role::Init, Role::ControlPlane, Role::Worker] {
        let spec = json!({"capstan": {"strict": true, "kubeletConfiguration": {"maxPods": 9}}});
        let data = try_render(spec, role, "v1.34.3").unwrap();
        assert!(!data.value.contains(&format!("{read_only}/")), "{role:?}");
    }
}
