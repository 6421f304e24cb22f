use serde_json::{Value, json};

use super::*;
use crate::admission::check;

/// A defaulted control plane whose spec is a minimal one with `fields` on top.
fn control_plane(fields: Value) -> CapstanControlPlane {
    let reference = json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "MetalTemplate", "name": "small"});
    let mut spec = json!({"version": "v1.33.4", "machineTemplate": {"spec": {"infrastructureRef": reference}}});
    spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let mut object = CapstanControlPlane::new("main", serde_json::from_value(spec).unwrap());
    object.apply_defaults(None);
    object
}

fn cluster(configuration: Value) -> Value {
    json!({"kubeadmConfigSpec": {"clusterConfiguration": configuration}})
}

fn external_etcd() -> Value {
    let external = json!({"endpoints": ["https://etcd:2379"], "caFile": "/a", "certFile": "/b", "keyFile": "/c"});
    cluster(json!({"etcd": {"external": external}}))
}

fn surge(surge: Value) -> Value {
    json!({"rollout": {"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge}}}})
}

fn refused_paths(findings: Findings) -> Vec<String> {
    findings.errors.into_iter().map(|finding| finding.path).collect()
}

#[test]
fn defaults_give_one_replica_a_v_and_a_surge_of_one() {
    let object = control_plane(json!({"version": "1.34.3"}));
    let spec = serde_json::to_value(&object.spec).unwrap();
    assert_eq!((&spec["replicas"], &spec["version"]), (&json!(1), &json!("v1.34.3")));
    assert_eq!(spec["rollout"], surge(json!(1))["rollout"]);
    assert_eq!(check(&object, Change::create()), Findings::default());
}

#[test]
fn a_bad_spec_is_refused_at_its_field() {
    let window = |schedule, zone| {
        json!({
            "capstan": {"maintenanceWindow": {"schedule": schedule, "durationSeconds": 60, "timeZone": zone}},
        })
    };
    let timeouts = json!({"timeouts": {"controlPlaneComponentHealthCheckSeconds": 60}});
    let mut renewal = cluster(json!({"certificateValidityPeriodDays": 30}));
    renewal["rollout"] = json!({"before": {"certificatesExpiryDays": 30}});
    for (fields, field) in [
        (json!({"replicas": 0}), "spec.replicas"),
        (json!({"replicas": 2}), "spec.replicas"),
        (surge(json!(0)), "spec.replicas"),
        (surge(json!(-1)), ".maxSurge"),
        (surge(json!("50%")), ".maxSurge"),
        (json!({"version": "v1.34"}), "spec.version"),
        (json!({"machineNaming": {"template": "fixed"}}), ".machineNaming.template"),
        (json!({"remediation": {"maxRetry": -1}}), ".maxRetry"),
        (window("daily", "UTC"), ".schedule"),
        (window("0 2 * * *", "Paris"), ".timeZone"),
        (cluster(json!({"dns": {"imageTag": "latest"}})), ".dns.imageTag"),
        (cluster(json!({"etcd": {"local": {"imageTag": "3.6+x"}}})), ".local.imageTag"),
        (cluster(json!({"certificateValidityPeriodDays": 90, "caCertificateValidityPeriodDays": 80})), "PeriodDays"),
        (renewal, ".certificatesExpiryDays"),
        (json!({"kubeadmConfigSpec": {"initConfiguration": timeouts}}), "HealthCheckSeconds"),
    ] {
        let paths = refused_paths(check(&control_plane(fields.clone()), Change::create()));
        assert!(!paths.is_empty() && paths.iter().all(|path| path.ends_with(field)), "{fields}: {paths:?}");
    }
}

#[test]
fn a_surge_above_one_needs_staging() {
    let findings = |kind, staged: Option<bool>| {
        let mut object = control_plane(surge(json!(3)));
        object.spec.capstan.staged_joins = staged;
        check(&object, Change { kind: Some(kind), ..Change::create() })
    };
    assert_eq!(findings("CapstanControlPlane", None), Findings::default());
    assert_eq!(findings("KubeadmControlPlane", Some(true)), Findings::default());
    for refused in [findings("CapstanControlPlane", Some(false)), findings("KubeadmControlPlane", None)] {
        assert_eq!(refused_paths(refused), ["spec.rollout.strategy.rollingUpdate.maxSurge"]);
    }
    let mut object = control_plane(surge(json!(3)));
    object.spec.machine_template.spec.infrastructure_ref.kind = "DockerMachineTemplate".into();
    assert!(check(&object, Change::create()).warnings[0].to_string().contains("counts as 1"));
}

#[test]
fn taints_that_others_manage_are_refused() {
    let problem = |key: &str| {
        let taint = json!({"key": key, "effect": "NoSchedule", "propagation": "Always"});
        taint_problem(&serde_json::from_value(taint).unwrap())
    };
    for key in ["a b", "node.kubernetes.io/not-ready", "node.cluster.x-k8s.io/uninitialized"] {
        assert!(problem(key).is_some(), "{key}");
    }
    assert_eq!(problem("node.kubernetes.io/out-of-service").or(problem("example.com/team")), None);
}

#[test]
fn external_etcd_allows_even_replicas() {
    let mut findings = Findings::default();
    control_plane(external_etcd()).spec.validate_replicas(2, &mut findings);
    assert_eq!(findings.refusal(), None);
}

#[test]
fn a_minor_version_cannot_be_skipped_even_by_two_edits() {
    let accepts = |old: &CapstanControlPlane, version| {
        check(&control_plane(json!({"version": version})), Change::update(old)).errors.is_empty()
    };
    let mut old = control_plane(json!({"version": "v1.34.0"}));
    assert!(accepts(&old, "v1.35.9") && accepts(&old, "v1.33.4"));
    assert!(!accepts(&old, "v1.36.0-rc.1") && !accepts(&old, "v2.0.0"));
    old.status.get_or_insert_default().version = Some("v1.33.4".into());
    assert!(accepts(&old, "v1.34.3") && !accepts(&old, "v1.35.0"));
}

#[test]
fn what_a_running_cluster_cannot_change_is_immutable() {
    let old = control_plane(json!({}));
    for fields in [
        external_etcd(),
        cluster(json!({"controlPlaneEndpoint": "api.example.com:6443"})),
        cluster(json!({"certificatesDir": "/pki"})),
        cluster(json!({"caCertificateValidityPeriodDays": 400})),
    ] {
        let new = control_plane(fields.clone());
        assert_eq!(check(&new, Change::create()).refusal(), None);
        assert_eq!(check(&new, Change::update(&old)).errors.len(), 1, "{fields}");
    }
}

#[test]
fn kube_proxys_settings_cannot_change_once_kubeadm_has_read_them() {
    let new = control_plane(json!({"kubeadmConfigSpec": {"capstan": {"kubeProxyConfiguration": {"mode": "ipvs"}}}}));
    let mut old = control_plane(json!({}));
    assert_eq!(check(&new, Change::update(&old)).refusal(), None);
    old.status.get_or_insert_default().initialization.control_plane_initialized = Some(true);
    let refused = refused_paths(check(&new, Change::update(&old)));
    assert_eq!(refused, ["spec.kubeadmConfigSpec.capstan.kubeProxyConfiguration"]);
}

#[test]
fn an_unknown_coredns_version_is_accepted_with_a_warning() {
    let findings = |tag| check(&control_plane(cluster(json!({"dns": {"imageTag": tag}}))), Change::create());
    assert_eq!(findings("v1.12.1"), Findings::default());
    let newer = findings("v1.99.0");
    assert_eq!((newer.errors.len(), newer.warnings.len()), (0, 1));
}

#[test]
fn a_template_changes_only_in_the_topology_controllers_dry_run() {
    let old = CapstanControlPlaneTemplate::default();
    let mut new = old.clone();
    new.spec.template.metadata.labels = Some([("team".into(), "a".into())].into());
    assert_eq!(check(&new, Change::update(&old)).refusal(), None);
    new.spec.template.spec.remediation.max_retry = Some(3);
    assert_eq!(refused_paths(check(&new, Change::update(&old))), ["spec.template.spec"]);
    assert_eq!(check(&new, Change { topology_dry_run: true, ..Change::update(&old) }).refusal(), None);
}

#[test]
fn a_minor_version_is_not_taken_back_once_a_machine_of_it_has_joined() {
    let refused = |joined: &str, wanted: &str, annotation: &str| {
        let mut old = control_plane(json!({"version": "v1.34.3"}));
        let initialization = json!({"controlPlaneInitialized": true});
        let status =
            json!({"initialization": initialization, "version": "v1.33.4", "capstan": {"newestJoinedVersion": joined}});
        old.status = serde_json::from_value(status).unwrap();
        let mut new = control_plane(json!({"version": wanted}));
        new.metadata.annotations = Some([(annotation.to_owned(), String::new())].into());
        refused_paths(check(&new, Change::update(&old))) == ["spec.version"]
    };
    assert!(refused("v1.34.3", "v1.33.4", "other"));
    assert!(refused("v1.33.4", "v1.32.0", "other"));
    assert!(!refused("v1.33.4", "v1.33.4", "other"));
    assert!(!refused("v1.34.3", "v1.34.1", "other"));
    assert!(!refused("v1.34.3", "v1.33.4", DOWNGRADE_FOR_RESTORE));
}

#[test]
fn a_version_that_is_behind_its_machines_may_catch_up() {
    let mut old = control_plane(json!({"version": "v1.32.0"}));
    let status = json!({"initialization": {"controlPlaneInitialized": true}, "version": "v1.34.3"});
    old.status = serde_json::from_value(status).unwrap();
    let refused = |wanted: &str| {
        let new = control_plane(json!({"version": wanted}));
        refused_paths(check(&new, Change::update(&old))) == ["spec.version"]
    };
    assert!(!refused("v1.33.0"));
    assert!(refused("v1.31.0"));
}
