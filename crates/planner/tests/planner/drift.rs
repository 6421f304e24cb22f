//! Which differences start a rollout, and how they are named.

use capstan_api::bootstrap::ConfigSpec;
use capstan_api::control_plane::ControlPlaneSpec;
use capstan_api::family::{ControlPlane, Family};
use capstan_planner::{Drift, Role, config_for, drift, expects_taint};
use serde_json::{Value, json};

const NONE: [&str; 0] = [];

fn control_plane(config: &str) -> ControlPlane {
    let template = json!({"apiGroup": "example.com", "kind": "Template", "name": "small"});
    let config: Value = serde_yaml::from_str(config).unwrap();
    let spec = json!({
        "version": "v1.34.3", "machineTemplate": {"spec": {"infrastructureRef": template}},
        "kubeadmConfigSpec": config,
    });
    ControlPlane::new("main", serde_json::from_value(spec).unwrap())
}

fn fields(config: &ConfigSpec, wanted: &str) -> Vec<String> {
    let fields = drift(&control_plane(wanted), "v1.34.3", Some(config), None);
    fields.iter().map(|field| field.to_string().strip_prefix("spec.kubeadmConfigSpec.").unwrap().to_owned()).collect()
}

/// What an edit changes for a machine that was made in this role.
fn edit(role: Role, before: &str, after: &str) -> Vec<String> {
    fields(&config_for(&control_plane(before).spec, role), after)
}

#[track_caller]
fn check_equal(one: &str, other: &str) {
    for role in [Role::Init, Role::Join] {
        assert_eq!(edit(role, one, other), NONE);
        assert_eq!(edit(role, other, one), NONE);
    }
}

#[test]
fn the_version_and_the_template_count_unless_unknown() {
    let spec = control_plane("{}");
    assert_eq!(drift(&spec, "1.34.3", None, None), []);
    assert_eq!(drift(&spec, "v1.34.3", None, Some(("Template.example.com", "small"))), []);
    let both = ["spec.version (v1.33.4 to v1.34.3)", "spec.machineTemplate.spec.infrastructureRef"];
    let found = drift(&spec, "v1.33.4", None, Some(("Template.example.com", "large")));
    assert_eq!(Vec::from_iter(found.iter().map(ToString::to_string)), both);
}

#[test]
fn drift_holds_the_old_and_the_new_value_and_shows_neither() {
    let config = config_for(&control_plane("preKubeadmCommands: [login hunter2]").spec, Role::Join);
    let found = drift(&control_plane("preKubeadmCommands: [login hunter3]"), "v1.34.3", Some(&config), None);
    let path = "spec.kubeadmConfigSpec.preKubeadmCommands[0]".to_owned();
    assert_eq!(found, [Drift::Config { path, old: "login hunter2".into(), new: "login hunter3".into() }]);
    assert!(!format!("{found:?} {}", found[0]).contains("hunter"));
}

#[test]
fn spelling_out_a_default_changes_nothing() {
    let defaults = "
        format: cloud-config
        preKubeadmCommands: []
        clusterConfiguration:
          featureGates: {ControlPlaneKubeletLocalMode: true}
          certificatesDir: /etc/kubernetes/pki
          encryptionAlgorithm: RSA-2048
          etcd: {local: {}}
        initConfiguration: {nodeRegistration: {imagePullPolicy: IfNotPresent}, localAPIEndpoint: {bindPort: 6443}}
        joinConfiguration: {nodeRegistration: {imagePullSerial: true}, controlPlane: {}}
        capstan: {strict: false, ignitionVersion: v2.3, kubeletConfiguration: {}}";
    check_equal("{}", defaults);
    check_equal(
        "files: [{path: /a, content: x}]",
        "files: [{path: /a, content: x, append: false, contentFormat: Raw}]",
    );
}

#[test]
fn what_conversion_rewrites_changes_nothing() {
    check_equal(
        "clusterConfiguration: {apiServer: {extraArgs: [{name: b, value: '1'}, {name: a, value: '2'}]}}",
        "clusterConfiguration: {apiServer: {extraArgs: [{name: a, value: '2'}, {name: b, value: '1'}]}}",
    );
    let timeouts = "{timeouts: {controlPlaneComponentHealthCheckSeconds: 9}}";
    check_equal("{}", &format!("{{initConfiguration: {timeouts}, joinConfiguration: {timeouts}}}"));
}

#[test]
fn what_no_running_machine_depends_on_changes_nothing() {
    check_equal("{}", "clusterConfiguration: {dns: {imageTag: v1.13.2}, controlPlaneEndpoint: 'a:1'}");
    check_equal("{}", "joinConfiguration: {discovery: {bootstrapToken: {token: abcdef.0123456789abcdef}}}");
    check_equal("{}", "initConfiguration: {bootstrapTokens: [{token: abcdef.0123456789abcdef}]}");
}

#[test]
fn a_real_difference_is_named_by_its_path() {
    let changed = |before, after| edit(Role::Join, before, after);
    let flag = "clusterConfiguration: {apiServer: {extraArgs: [{name: profiling, value: ''}]}}";
    assert_eq!(changed("{}", flag), ["clusterConfiguration.apiServer.extraArgs.profiling"]);
    assert_eq!(changed("files: [{path: /a, content: x}]", "files: [{path: /a, content: y}]"), ["files[0].content"]);
    assert_eq!(changed("bootCommands: [a]", "{bootCommands: [a, b], verbosity: 4}"), ["bootCommands", "verbosity"]);
    assert_eq!(
        changed("{}", "joinConfiguration: {nodeRegistration: {taints: []}}"),
        ["joinConfiguration.nodeRegistration.taints"]
    );
    assert_eq!(
        changed("{}", "capstan: {kubeletConfiguration: {evictionHard: {}}}"),
        ["capstan.kubeletConfiguration.evictionHard"]
    );
    let gate = "clusterConfiguration: {featureGates: {ControlPlaneKubeletLocalMode: false}}";
    assert_eq!(changed("{}", gate), ["clusterConfiguration.featureGates.ControlPlaneKubeletLocalMode"]);
}

#[test]
fn the_first_machine_may_match_either_section() {
    let sections = |init: &str, join: &str| {
        format!("{{initConfiguration: {{skipPhases: [{init}]}}, joinConfiguration: {{skipPhases: [{join}]}}}}")
    };
    assert_eq!(edit(Role::Init, &sections("a", "b"), &sections("a", "c")), NONE);
    assert_eq!(edit(Role::Init, &sections("a", "a"), &sections("c", "a")), NONE);
    assert_eq!(edit(Role::Init, &sections("a", "a"), &sections("c", "c")), ["initConfiguration.skipPhases[0]"]);
    assert_eq!(edit(Role::Join, &sections("a", "b"), &sections("c", "b")), NONE);
    assert_eq!(edit(Role::Join, &sections("a", "b"), &sections("b", "c")), ["joinConfiguration.skipPhases[0]"]);
    assert_eq!(fields(&control_plane(&sections("a", "b")).spec.kubeadm_config_spec, &sections("a", "b")), NONE);
}

#[test]
fn the_local_kubelet_gate_is_set_only_for_releases_that_have_it() {
    let gate = |version: &str| {
        let config = config_for(&ControlPlaneSpec { version: version.into(), ..control_plane("{}").spec }, Role::Join);
        config.cluster_configuration.feature_gates.get("ControlPlaneKubeletLocalMode").copied()
    };
    assert_eq!(["v1.30.9", "v1.31.0", "v1.35.1", "v1.36.0-rc.0"].map(gate), [None, Some(true), Some(true), None]);
}

#[test]
fn the_taint_is_expected_unless_the_machines_own_section_opts_out() {
    let expects = |role| {
        expects_taint(Some(&config_for(
            &control_plane("joinConfiguration: {nodeRegistration: {taints: []}}").spec,
            role,
        )))
    };
    assert_eq!([Role::Init, Role::Join].map(expects), [true, false]);
}

/// How many fields of a machine made in this role count as changed on upstream's kind.
fn exact_changes(role: Role, before: &str, after: &str) -> usize {
    let after = ControlPlane { family: Family::Kubeadm, ..control_plane(after) };
    drift(&after, "v1.34.3", Some(&config_for(&control_plane(before).spec, role)), None).len()
}

#[test]
fn on_upstreams_kind_only_what_upstream_forgives_is_forgiven() {
    let flags = |list| format!("clusterConfiguration: {{apiServer: {{extraArgs: [{list}]}}}}");
    let one_way = flags("{name: a, value: b}, {name: c, value: d}");
    let other_way = flags("{name: c, value: d}, {name: a, value: b}");
    check_equal(&one_way, &other_way);
    for role in [Role::Init, Role::Join] {
        assert!(exact_changes(role, &one_way, &other_way) > 0);
        assert!(exact_changes(role, "{}", "clusterConfiguration: {certificatesDir: /etc/kubernetes/pki}") > 0);
        assert_eq!(exact_changes(role, "format: cloud-config", "clusterConfiguration: {dns: {imageTag: v1.12.1}}"), 0);
    }
}

#[test]
fn on_upstreams_kind_the_first_machine_is_current_if_a_join_would_have_made_it() {
    let named = |step| format!("{step}Configuration: {{nodeRegistration: {{name: a}}}}");
    assert_eq!(exact_changes(Role::Init, &named("init"), &named("join")), 0);
    assert_eq!(exact_changes(Role::Init, &named("init"), &named("init")), 0);
    assert_eq!(exact_changes(Role::Init, &named("init"), "{}"), 1);
}
