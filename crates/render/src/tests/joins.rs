use base64::prelude::*;

use super::*;

const KEY: &str = "0123456789012345678901234567890123456789012345678901234567890123";
const JOIN: &str = "/run/kubeadm/kubeadm-join-config.yaml";

fn keyless(spec: Value, role: Role) -> UserData {
    render_with(spec, role, "v1.34.3", |input| input.certificate_key = Some(KEY)).unwrap()
}

fn staged(spec: Value) -> UserData {
    render_with(spec, Role::ControlPlane, "v1.34.3", |input| input.is_staged = true).unwrap()
}

fn holds_a_private_key(data: &UserData) -> bool {
    data.value.contains("PRIVATE")
}

#[test]
fn a_keyless_join_has_the_certificate_key_and_no_other() {
    for format in ["cloud-config", "ignition"] {
        let data = keyless(json!({"format": format}), Role::ControlPlane);
        assert!(data.is_keyless && data.value.contains(KEY) && !holds_a_private_key(&data), "{format}");
        assert_eq!(data.warnings, [""; 0]);
    }
    let data = keyless(json!({}), Role::ControlPlane);
    let join: Value = serde_yaml::from_str(&content(&data, JOIN)).unwrap();
    assert_eq!(join["controlPlane"]["certificateKey"], KEY);
    assert_eq!(content(&data, "/etc/kubernetes/pki/ca.crt"), CERTIFICATES.cluster_ca.cert);
}

#[test]
fn only_a_joining_control_plane_machine_is_keyless() {
    for role in [Role::Init, Role::Worker] {
        let data = keyless(json!({}), role);
        assert!(!data.is_keyless && !data.value.contains(KEY) && data.warnings.is_empty(), "{role:?}");
    }
}

#[test]
fn a_spec_that_needs_the_keys_keeps_them_and_is_told_why() {
    let discovery = |discovery| json!({"joinConfiguration": {"discovery": discovery}});
    let script = BASE64_STANDARD.encode("openssl rsa -in sa.key");
    for (spec, why) in [
        (discovery(json!({"file": {"kubeConfigPath": "/a"}})), "joinConfiguration.discovery"),
        (discovery(json!({"bootstrapToken": {"token": "abcdef.0123456789abcdef"}})), "joinConfiguration.discovery"),
        (discovery(json!({"tlsBootstrapToken": "abcdef.0123456789abcdef"})), "joinConfiguration.discovery"),
        (json!({"joinConfiguration": {"skipPhases": ["control-plane-prepare/download-certs"]}}), "skipPhases"),
        (json!({"preKubeadmCommands": ["true", "cd /etc/kubernetes/pki; cat ca.key"]}), "preKubeadmCommands[1] names"),
        (json!({"bootCommands": ["chmod 400 /etc/kubernetes/pki/*.key"]}), "bootCommands[0] names *.key"),
        (json!({"files": [{"path": "/a", "contentFrom": secret("script")}]}), "files[0] names ca.key"),
        (json!({"files": [{"path": "/a", "encoding": "base64", "content": script}]}), "files[0] names sa.key"),
        (json!({"files": [{"path": "/etc/kubernetes/pki/sa.pub", "content": "x"}]}), "files[0] names sa.pub"),
    ] {
        let data = keyless(spec, Role::ControlPlane);
        assert!(!data.is_keyless && !data.value.contains(KEY) && holds_a_private_key(&data), "{why}");
        assert!(data.warnings.len() == 1 && data.warnings[0].contains(why), "{:?}", data.warnings);
    }
}

#[test]
fn other_keys_and_later_commands_are_no_obstacle() {
    let spec = json!({
        "preKubeadmCommands": ["cat id_rsa.pub my-ca.key /etc/kubernetes/pki/ca.crt"],
        "postKubeadmCommands": ["cat /etc/kubernetes/pki/ca.key"],
    });
    assert!(keyless(spec, Role::ControlPlane).is_keyless);
}

#[test]
fn a_staged_machine_pulls_its_images_and_waits_without_looking_like_a_first_one() {
    let data = staged(json!({"clusterConfiguration": {"imageRepository": "mirror.example"}}));
    let join: Value = serde_yaml::from_str(&content(&data, JOIN)).unwrap();
    assert_eq!(join["timeouts"]["discovery"], "8760h0m0s");
    assert!(content(&data, "/etc/capstan-images.yaml").contains("imageRepository: mirror.example"));
    assert!(data.value.contains("phase preflight") && !data.value.contains("kubeadm init"));

    let never = staged(json!({"joinConfiguration": {"nodeRegistration": {"imagePullPolicy": "Never"}}}));
    assert!(!never.value.contains("capstan-images"));
}
