use kube::CustomResourceExt;

use super::*;
use crate::admission::check;

fn findings(spec: &str) -> Findings {
    check(&CapstanConfig::new("a", serde_yaml::from_str(spec).unwrap()), Change::create())
}

#[track_caller]
fn refused_at(spec: &str, expected: &[&str]) {
    let paths: Vec<_> = findings(spec).errors.into_iter().map(|finding| finding.path).collect();
    assert_eq!(paths, expected, "{spec}");
}

#[test]
fn accepts_a_config_with_no_spec() {
    let config: CapstanConfig = serde_yaml::from_str("metadata: {name: a}").unwrap();
    assert_eq!(check(&config, Change::create()), Findings::default());
    let schema = serde_json::to_value(&CapstanConfig::crd().spec.versions[0].schema).unwrap();
    assert_eq!(schema["openAPIV3Schema"].get("required"), None);
}

#[test]
fn writes_emptiness_only_where_it_has_a_meaning() {
    let spec = "{files: [], ntp: {}, joinConfiguration: {controlPlane: {}, nodeRegistration: {taints: []}}}";
    let written = serde_json::to_string(&serde_yaml::from_str::<ConfigSpec>(spec).unwrap()).unwrap();
    assert_eq!(written, r#"{"joinConfiguration":{"nodeRegistration":{"taints":[]},"controlPlane":{}}}"#);
}

#[test]
fn refuses_two_sources_for_one_value() {
    refused_at("files: [{path: /a, content: x, contentFrom: {secret: {name: s, key: k}}}]", &["spec.files[0]"]);
    refused_at("files: [{path: /a}, {path: /b}, {path: /a}]", &["spec.files[2].path"]);
    refused_at("users: [{name: u, passwd: x, passwdFrom: {secret: {name: s, key: k}}}]", &["spec.users[0]"]);
    refused_at(
        "joinConfiguration: {discovery: {file: {kubeConfigPath: /k, kubeConfig: {user: {exec: {command: c}, authProvider: {name: n}}}}}}",
        &["spec.joinConfiguration.discovery.file.kubeConfig.user"],
    );
}

#[test]
fn refuses_empty_names() {
    refused_at(
        "users: [{name: u, passwdFrom: {secret: {name: s, key: ''}}}]",
        &["spec.users[0].passwdFrom.secret.key"],
    );
    refused_at("mounts: [[a, /b], [c, '']]", &["spec.mounts[1]"]);
}

#[test]
fn refuses_a_malformed_token_without_quoting_it() {
    refused_at("initConfiguration: {bootstrapTokens: [{token: abcdef.0123456789abcdef}]}", &[]);
    let refusal = findings("initConfiguration: {bootstrapTokens: [{token: hunter2}]}").refusal().unwrap();
    assert!(refusal.starts_with("spec.initConfiguration.bootstrapTokens[0].token: ") && !refusal.contains("hunter2"));
}

#[test]
fn checks_partitions() {
    let disk = |fields: &str| format!("diskSetup: {{partitions: [{{device: /dev/sdb, {fields}}}]}}");
    let guid = "0FC63DAF-8483-4772-8e79-3d69d8477de4";
    refused_at(&disk("layout: false"), &[]);
    refused_at(
        &disk(&format!(
            "diskLayout: [{{percentage: 40, partitionType: LVM}}, {{percentage: 60, partitionType: {guid}}}]"
        )),
        &[],
    );
    refused_at(&disk("overwrite: true"), &["spec.diskSetup.partitions[0]"]);
    refused_at(&disk("layout: true, diskLayout: [{percentage: 1}]"), &["spec.diskSetup.partitions[0]"]);
    refused_at(&disk("diskLayout: [{percentage: 41}, {percentage: 60}]"), &["spec.diskSetup.partitions[0].diskLayout"]);
    refused_at(
        &disk("diskLayout: [{percentage: 1, partitionType: linux}]"),
        &["spec.diskSetup.partitions[0].diskLayout[0].partitionType"],
    );
}

#[test]
fn names_everything_that_ignition_lacks() {
    let spec = "
bootCommands: [x]
users: [{name: a, inactive: false}, {name: b, inactive: true}]
files: [{path: /a, encoding: base64}, {path: /b, encoding: gzip+base64}]
diskSetup:
  partitions: [{device: d, layout: true, tableType: mbr}]
  filesystems: [{device: d, filesystem: xfs, partition: auto, replaceFS: ntfs}]
";
    refused_at(spec, &[]);
    refused_at(
        &format!("{spec}format: ignition"),
        &[
            "spec.bootCommands",
            "spec.users[1].inactive",
            "spec.files[1].encoding",
            "spec.diskSetup.partitions[0].tableType",
            "spec.diskSetup.filesystems[0].partition",
            "spec.diskSetup.filesystems[0].replaceFS",
        ],
    );
}

#[test]
fn ignition_settings_need_the_format() {
    refused_at("ignition: {containerLinuxConfig: {strict: true}}", &["spec.format"]);
    refused_at("capstan: {ignitionVersion: v3}", &["spec.format"]);
    refused_at("{format: ignition, capstan: {ignitionVersion: v3}}", &[]);
}

#[test]
fn a_component_configuration_may_name_only_its_own_kind() {
    refused_at("capstan: {kubeletConfiguration: {kind: KubeletConfiguration, maxPods: 50}}", &[]);
    refused_at(
        "capstan: {kubeProxyConfiguration: {kind: KubeletConfiguration}}",
        &["spec.capstan.kubeProxyConfiguration.kind"],
    );
}

#[test]
fn a_component_setting_of_the_wrong_type_is_refused() {
    for (setting, field) in [
        ("maxPods: '50'", "maxPods"),
        ("failSwapOn: 'false'", "failSwapOn"),
        ("shutdownGracePeriod: 30", "shutdownGracePeriod"),
        ("shutdownGracePeriod: 1d", "shutdownGracePeriod"),
        ("clusterDNS: 10.0.0.10", "clusterDNS"),
        ("systemReserved: {cpu: 1}", "systemReserved[cpu]"),
        ("authentication: [webhook]", "authentication"),
        ("reservedMemory: [{numaNode: a}]", "reservedMemory[0].numaNode"),
    ] {
        let path = format!("spec.capstan.kubeletConfiguration.{field}");
        refused_at(&format!("capstan: {{kubeletConfiguration: {{{setting}}}}}"), &[&path]);
    }
    let sound = "maxPods: 50, syncFrequency: 1m30s, logging: null, reservedMemory: [{limits: {memory: 1Gi}}]";
    assert_eq!(findings(&format!("capstan: {{kubeletConfiguration: {{{sound}}}}}")), Findings::default());
}

#[test]
fn an_unknown_component_setting_draws_a_warning_at_any_depth() {
    let found = findings("capstan: {kubeProxyConfiguration: {Mode: ipvs, ipvs: {strictArp: true, scheduler: rr}}}");
    let fields = found.warnings.iter().filter_map(|it| it.path.strip_prefix("spec.capstan.kubeProxyConfiguration."));
    assert_eq!((fields.collect::<Vec<_>>(), found.errors), (vec!["Mode", "ipvs.strictArp"], vec![]));
}

#[test]
fn a_stored_config_that_a_new_rule_refuses_can_still_be_labelled() {
    let stored: CapstanConfig = serde_yaml::from_str("spec: {capstan: {kubeletConfiguration: {maxPods: a}}}").unwrap();
    assert_eq!(check(&stored, Change::update(&stored)), Findings::default());
}

#[test]
fn only_warns_of_what_a_kubeadm_config_may_have() {
    let found = findings("joinConfiguration: {discovery: {file: {kubeConfigPath: /k}, bootstrapToken: {token: t}}}");
    assert_eq!((found.errors.len(), found.warnings.len()), (0, 1));
}

#[test]
fn a_templates_findings_have_its_own_paths() {
    let template = "spec: {template: {metadata: {labels: {a: '-'}}, spec: {files: [{path: /a}, {path: /a}]}}}";
    let template: CapstanConfigTemplate = serde_yaml::from_str(template).unwrap();
    let paths: Vec<_> = check(&template, Change::create()).errors.into_iter().map(|finding| finding.path).collect();
    assert_eq!(paths, ["spec.template.metadata.labels[a]", "spec.template.spec.files[1].path"]);
}
