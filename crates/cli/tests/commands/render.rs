use capstan_pki::{KeyAlgorithm, KeyPair, ca_pins, generate_ca};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{TEMPLATE, capstan};

fn render(arguments: &str, input: &str) -> Vec<Value> {
    let outcome = capstan(&format!("render - --output json {arguments}"), input);
    outcome.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn cloud_config(line: &Value) -> Value {
    serde_yaml::from_str(line["value"].as_str().unwrap()).unwrap()
}

fn file(line: &Value, path: &str) -> Value {
    let config = cloud_config(line);
    config["write_files"].as_array().unwrap().iter().find(|file| file["path"] == path).unwrap().clone()
}

fn config(spec: &str) -> String {
    format!(
        "apiVersion: bootstrap.cluster.x-k8s.io/v1beta2\nkind: KubeadmConfig\nmetadata: {{name: c}}\nspec: {spec}\n"
    )
}

fn with_ca(pair: &KeyPair) -> String {
    let entries = json!({"tls.crt": pair.cert, "tls.key": pair.key});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "own-ca"}, "stringData": entries});
    format!("{}---\n{secret}", config("{clusterConfiguration: {encryptionAlgorithm: ECDSA-P256}}"))
}

fn new_ca() -> KeyPair {
    generate_ca("own", KeyAlgorithm::EcdsaP256, 1, Timestamp::now()).unwrap()
}

#[test]
fn prints_a_line_for_each_object_under_either_name() {
    for prefix in ["Kubeadm", "Capstan"] {
        let lines = render("--role worker", &TEMPLATE.replace("kind: Kubeadm", &format!("kind: {prefix}")));
        let heads: Vec<_> = lines.iter().map(|line| json!([line["kind"], line["name"], line["format"]])).collect();
        let control_plane = json!([format!("{prefix}ControlPlane"), "demo", "cloud-config"]);
        assert_eq!(heads, [control_plane, json!([format!("{prefix}ConfigTemplate"), "workers", "cloud-config"])]);
        assert_eq!(lines[0].as_object().unwrap().len(), 4);
    }
}

#[test]
fn one_object_is_printed_bare_and_several_under_headings() {
    assert!(capstan("render - --role worker", config("{}")).text().starts_with("## template: jinja\n#cloud-config\n"));
    assert!(capstan("render - --role worker", TEMPLATE).text().contains("\n==> KubeadmConfigTemplate workers <==\n"));
}

#[test]
fn takes_the_cluster_and_defaults_from_the_file() {
    let kubeadm = |arguments| file(&render(arguments, TEMPLATE)[0], "/run/kubeadm/kubeadm.yaml")["content"].to_string();
    let text = kubeadm("--role init");
    for expected in ["v1.33.4", "api.example.test:443", "192.168.0.0/16", "two.example.test", "profiling"] {
        assert!(text.contains(expected), "{expected} is not in {text}");
    }
    assert!(kubeadm("--role init --kubernetes-version 1.30.2").contains("kubeadm.k8s.io/v1beta3"));
}

#[test]
fn leaves_text_as_written_and_fills_in_secrets() {
    let under_upstreams_kind = &render("--role worker", TEMPLATE)[1];
    assert_eq!(file(under_upstreams_kind, "/etc/given")["content"], "hello\n");
    let workers = &render("--role worker", &TEMPLATE.replace("kind: Kubeadm", "kind: Capstan"))[1];
    assert!(cloud_config(workers)["runcmd"][0].as_str().unwrap().starts_with("echo ${HOME:-/root} $$ $"));
    assert_eq!(file(workers, "/etc/motd")["append"], true);
    assert_eq!(file(workers, "/etc/given")["content"], "hello");
    assert_eq!(file(workers, "/etc/absent")["content"], "placeholder for key text of Secret absent");
}

#[test]
fn warns_of_what_it_assumed_or_left_out() {
    let stderr = capstan("render - --role worker", TEMPLATE).stderr;
    for expected in ["spec.replicas: is left out", "networking.podSubnet: has no effect", "key text of Secret absent"] {
        assert!(stderr.contains(expected), "{expected} is not in {stderr}");
    }
}

#[test]
fn warns_of_a_misspelt_cluster_or_secret_and_of_a_missing_name() {
    let input = TEMPLATE.replace("kind: Cluster", "kind: cluster").replace("kind: Secret", "kind: Secrets");
    let stderr = capstan("render - --role worker", input.replace("  name: workers\n", "")).stderr;
    for expected in ["did you mean Cluster?", "did you mean Secret?", "metadata.name: is missing"] {
        assert!(stderr.contains(expected), "{expected} is not in {stderr}");
    }
}

#[test]
fn a_boolean_in_an_ignition_config_takes_its_default() {
    let additional = "systemd:\n  units:\n  - name: update-engine.service\n    mask: ${NO_UPDATES:=true}\n";
    let spec = json!({"format": "ignition", "ignition": {"containerLinuxConfig": {"additionalConfig": additional}}});
    let line = &render("--role worker", &config(&spec.to_string()))[0];
    let ignition: Value = serde_json::from_str(line["value"].as_str().unwrap()).unwrap();
    assert_eq!(line["format"], "ignition");
    assert!(ignition["systemd"]["units"].as_array().unwrap().iter().any(|unit| unit["mask"] == true));
}

#[test]
fn uses_a_ca_from_the_file() {
    let ca = new_ca();
    assert_eq!(file(&render("--role init", &with_ca(&ca))[0], "/etc/kubernetes/pki/ca.crt")["content"], ca.cert);
    let worker = render("--role worker", &with_ca(&ca))[0].to_string();
    assert!(worker.contains(&ca_pins(&ca.cert).unwrap()[0]) && !worker.contains("PRIVATE KEY"));
}

#[test]
fn names_each_fault() {
    let old = |spec| config(spec).replace("v1beta2", "v1beta1");
    for (input, expected) in [
        (
            config("{preKubeadmCommand: [a]}"),
            "spec.preKubeadmCommand: unknown field (did you mean preKubeadmCommands?)",
        ),
        (
            config("{files: [{path: /a, permissions: 0644}]}"),
            "spec.files[0].permissions: must be a string; put it in quotes",
        ),
        (config("{files: [{content: a}]}"), "spec.files[0].path: is required"),
        (config("{files: [{path: /a}, {path: /a}]}"), "spec.files[1].path: an earlier file"),
        (config("{postKubeadmCommands: [a, null]}"), "spec.postKubeadmCommands[1]: must be a string"),
        (
            config("{clusterConfiguration: {scheduler: {extraArgs: [{name: v, value: a}, {name: v, value: b}]}}}"),
            "scheduler.extraArgs[1]: an earlier item has the same name",
        ),
        ("spec: {}".into(), "standard input, line 1: kind: is required"),
        (config("{format: butane}"), "spec.format: must be one of cloud-config, ignition"),
        (config("{useExperimentalRetryJoin: true}"), "spec.useExperimentalRetryJoin: unknown field"),
        (old("{joinConfiguration: {timeouts: {}}}"), "spec.joinConfiguration.timeouts: unknown field"),
        (old("{joinConfiguration: {discovery: {timeout: 1d}}}"), "discovery.timeout: must match"),
        (config("{}").replace("spec:", "sepc:"), "sepc: unknown field"),
        (config("{}").replace("KubeadmConfig", "KubeadmConfg"), "did you mean KubeadmConfig?"),
        (config("{}").replace("v1beta2", "v1alpha4"), "apiVersion: must be"),
        (TEMPLATE.replace("  text: aGVs", "  other: aGVs"), "files[1].contentFrom: Secret given has no key text"),
        (TEMPLATE.replace("aGVsbG8=", "hello!"), "key text of Secret given is not base64"),
        (with_ca(&KeyPair { key: new_ca().key, ..new_ca() }), "Secret own-ca: the private key does not match"),
        (with_ca(&KeyPair { cert: "junk".into(), ..new_ca() }), "Secret own-ca: the certificate is not PEM"),
        (String::new(), "holds no KubeadmConfig"),
    ] {
        let outcome = capstan("render - --role worker", input);
        assert_eq!(outcome.code, Some(1), "{expected}");
        assert!(outcome.stderr.contains(expected), "{expected} is not in {}", outcome.stderr);
    }
}

#[test]
fn one_bad_object_does_not_hide_the_others() {
    let outcome = capstan("render - --role worker -o json", format!("{}---\n{}", config("{a: 1}"), config("{}")));
    assert_eq!((outcome.code, str::from_utf8(&outcome.stdout).unwrap().lines().count()), (Some(1), 1));
    assert!(outcome.stderr.contains("standard input, line 1: KubeadmConfig c: spec.a"), "{}", outcome.stderr);
}

#[test]
fn a_secret_that_sops_has_encrypted_is_not_taken_for_its_content() {
    let config = config("{files: [{path: /a, contentFrom: {secret: {name: sealed, key: k}}}]}");
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: sealed}, stringData: {k: 'ENC[A]'}, sops: {mac: B}}";
    let outcome = capstan("render - --role worker", format!("{config}\n---\n{secret}"));
    assert_eq!((outcome.code, outcome.stdout.len()), (Some(1), 0));
    assert!(outcome.stderr.contains("Secret sealed is encrypted with SOPS"), "{}", outcome.stderr);
}
