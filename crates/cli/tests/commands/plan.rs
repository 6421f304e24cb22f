//! `capstan plan`, against a loopback server that holds a running cluster's objects and answers only reads.

use std::collections::HashMap;
use std::process::{Command, Stdio};

use axum::http::{StatusCode, Uri};
use axum::{Json, Router, routing};
use capstan_api::conditions::Condition;
use capstan_planner::readiness_gates;
use serde_json::{Value, json};

use crate::{Outcome, capstan, finish};

fn control_plane() -> Value {
    let template =
        json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "CapstanMachineTemplate", "name": "small"});
    json!({
        "apiVersion": "controlplane.cluster.x-k8s.io/v1beta2",
        "kind": "CapstanControlPlane",
        "metadata": {"name": "main"},
        "spec": {
            "replicas": 3,
            "version": "v1.33.4",
            "machineTemplate": {"spec": {"infrastructureRef": template}},
            "kubeadmConfigSpec": {"preKubeadmCommands": ["true"]},
        },
    })
}

fn machine(name: &str, day: u8) -> Value {
    let conditions: Vec<_> =
        readiness_gates(false).iter().map(|gate| Condition::new(gate, true, "Healthy", "")).collect();
    let owner = json!({
        "apiVersion": "controlplane.cluster.x-k8s.io/v1beta2", "kind": "CapstanControlPlane", "name": "main",
        "uid": "1", "controller": true,
    });
    json!({
        "metadata": {
            "name": name, "creationTimestamp": format!("2026-01-0{day}T00:00:00Z"), "ownerReferences": [owner],
        },
        "spec": {
            "clusterName": "prod",
            "version": "v1.33.4",
            "bootstrap": {
                "configRef": {"apiGroup": "bootstrap.cluster.x-k8s.io", "kind": "CapstanConfig", "name": "config"},
            },
            "infrastructureRef": {
                "apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "CapstanMachine", "name": name,
            },
        },
        "status": {"nodeRef": {"name": name}, "conditions": conditions},
    })
}

/// By the end of their URL's path.
fn objects(live: impl FnOnce(&mut Value)) -> HashMap<&'static str, Value> {
    let mut main = control_plane();
    main["metadata"] =
        json!({"name": "main", "namespace": "team", "uid": "1", "labels": {"cluster.x-k8s.io/cluster-name": "prod"}});
    main["status"] = json!({"initialization": {"controlPlaneInitialized": true}});
    live(&mut main);
    let cluster = json!({
        "metadata": {"name": "prod"},
        "spec": {"controlPlaneEndpoint": {"host": "127.0.0.1", "port": 6443}},
        "status": {"initialization": {"infrastructureProvisioned": true}},
    });
    let config = json!({"kind": "CapstanConfig", "metadata": {}, "spec": control_plane()["spec"]["kubeadmConfigSpec"]});
    let crds = capstan_api::crds::all().unwrap();
    HashMap::from([
        ("team/capstancontrolplanes/main", main),
        ("team/clusters/prod", cluster),
        ("team/machines", json!({"metadata": {}, "items": [machine("c", 1), machine("a", 2), machine("b", 3)]})),
        ("team/capstanconfigs/config", config),
        (
            "/capstanmachines.infrastructure.cluster.x-k8s.io",
            json!(crds.iter().find(|crd| crd.spec.names.kind == "CapstanMachine")),
        ),
    ])
}

fn plan_with(flags: &[&str], live: impl FnOnce(&mut Value), edit: impl FnOnce(&mut Value)) -> Outcome {
    let mut edited = control_plane();
    edit(&mut edited["spec"]);
    plan_manifest(flags, live, &edited)
}

fn plan_manifest(flags: &[&str], live: impl FnOnce(&mut Value), manifest: &Value) -> Outcome {
    let objects = objects(live);
    let get = move |uri: Uri| async move {
        match objects.iter().find(|(end, _)| uri.path().ends_with(**end)) {
            Some((_, object)) => (StatusCode::OK, Json(object.clone())),
            None => (StatusCode::NOT_FOUND, Json(json!({"status": "Failure", "reason": "NotFound", "code": 404}))),
        }
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    runtime.spawn(async { axum::serve(listener, Router::new().fallback(routing::get(get))).await });

    let context = |name| json!({"name": name, "context": {"cluster": "c", "user": "u", "namespace": name}});
    let kubeconfig = json!({
        "current-context": "team",
        "contexts": [context("team"), context("other")],
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "users": [{"name": "u", "user": {}}],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, kubeconfig.to_string()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_capstan"));
    command.env_clear().args(["plan", "-f", "-", "--kubeconfig"]).arg(file.path()).args(flags);
    finish(
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap(),
        manifest.to_string(),
    )
}

fn plan(edit: impl FnOnce(&mut Value)) -> Outcome {
    plan_with(&[], |_| (), edit)
}

const NO_CHANGE: &str = "CapstanControlPlane team/main: no machine would be created or deleted.\n";

#[test]
fn an_upgrade_is_listed_in_order_with_its_reasons() {
    let expected = "\
CapstanControlPlane team/main: 3 to create, 3 to delete, in this order:
  1. create a machine
  2. delete c: differs in spec.version (v1.33.4 to v1.34.3)
  3. create a machine
  4. delete a: differs in spec.version (v1.33.4 to v1.34.3)
  5. create a machine
  6. delete b: differs in spec.version (v1.33.4 to v1.34.3)
";
    assert_eq!(plan(|spec| spec["version"] = "1.34.3".into()).text(), expected);
}

#[test]
fn an_edit_that_is_made_in_place_replaces_nothing() {
    assert_eq!(
        plan(|spec| spec["machineTemplate"]["metadata"] = json!({"labels": {"a": "b"}})).text(),
        format!("{NO_CHANGE}In place: spec.machineTemplate.metadata.labels.a.\n")
    );
}

#[test]
fn a_field_left_out_is_removed_only_if_the_file_had_it() {
    let leave_out = |spec: &mut Value| {
        spec["kubeadmConfigSpec"] = json!({});
        spec.as_object_mut().unwrap().remove("replicas");
    };
    let removed = plan(leave_out);
    assert!(removed.text().contains("3 to create, 3 to delete"), "{}", removed.text());
    assert!(removed.text().contains("delete c: differs in spec.kubeadmConfigSpec.preKubeadmCommands"));

    let mut applied = control_plane();
    leave_out(&mut applied["spec"]);
    let record = json!({"kubectl.kubernetes.io/last-applied-configuration": applied.to_string()});
    assert_eq!(plan_with(&[], |live| live["metadata"]["annotations"] = record, leave_out).text(), NO_CHANGE);
}

#[test]
fn a_closed_window_is_noted() {
    let twelve_hours_off = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(12);
    let window = json!({"schedule": twelve_hours_off.strftime("0 %-H * * *").to_string(), "durationSeconds": 60});
    let outcome = plan(|spec| {
        spec["version"] = "v1.34.3".into();
        spec["capstan"] = json!({"maintenanceWindow": window});
    });
    let opens = twelve_hours_off.strftime("%FT%H:00:00Z");
    let note = format!("\nThe rollout would not start yet: the maintenance window opens at {opens}.\n");
    assert!(outcome.text().ends_with(&note), "{}", outcome.text());
}

#[test]
fn a_rollout_that_is_due_anyway_and_a_pause_are_noted() {
    let live = |live: &mut Value| {
        live["spec"]["version"] = "v1.34.3".into();
        live["metadata"]["annotations"] = json!({"cluster.x-k8s.io/paused": ""});
    };
    let outcome = plan_with(&[], live, |spec| spec["version"] = "v1.34.3".into());
    assert!(outcome.text().contains("without this edit.\nNothing happens while"), "{}", outcome.text());
}

#[test]
fn an_edit_that_admission_would_refuse_fails_with_its_field() {
    for (field, value) in [("version", json!("v1.35.0")), ("replicas", json!(2)), ("replikas", json!(3))] {
        let outcome = plan(|spec| spec[field] = value);
        assert_eq!((outcome.code, outcome.stdout.len()), (Some(1), 0));
        assert!(outcome.stderr.contains(&format!("admission would refuse this: spec.{field}: ")), "{}", outcome.stderr);
    }
}

#[test]
fn the_namespace_comes_from_the_flag_or_the_context() {
    let with = |flags: &[&str]| plan_with(flags, |_| (), |_| ()).text().to_owned();
    assert!(with(&["--context", "other"]).starts_with("CapstanControlPlane other/main does not exist yet"));
    assert_eq!(with(&["--context", "other", "-n", "team"]), NO_CHANGE);
}

#[test]
fn an_edit_that_only_later_machines_get_comes_with_the_command() {
    let outcome = plan(|spec| {
        spec["kubeadmConfigSpec"]["joinConfiguration"] =
            json!({"discovery": {"bootstrapToken": {"apiServerEndpoint": "a:1"}}});
    });
    let command = "capstan rollout restart capstancontrolplane/main --namespace team\n";
    assert!(outcome.text().starts_with(NO_CHANGE) && outcome.text().ends_with(command), "{}", outcome.text());
}

#[test]
fn the_detailed_exit_code_tells_a_change_from_none_and_from_an_error() {
    let code =
        |version: &str| plan_with(&["--detailed-exitcode"], |_| (), |spec| spec["version"] = version.into()).code;
    assert_eq!(["v1.33.4", "1.33.4", "v1.34.3", "v1.36.0"].map(code), [0, 0, 2, 1].map(Some));
    assert_eq!(capstan("plan --detailed-exitcode --no-such-flag", "").code, Some(1));
}

#[test]
fn an_encrypted_secret_does_not_stop_the_plan() {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "sops": {"mac": "ENC[a]"}});
    let outcome = plan_manifest(&[], |_| (), &json!([secret, control_plane()]));
    assert!(outcome.text() == NO_CHANGE && outcome.stderr.contains("Secret a is not compared"), "{}", outcome.stderr);
}

#[test]
fn a_nameless_object_is_refused_before_any_connection() {
    let outcome = capstan("plan -f - --kubeconfig no-such-file", "kind: KubeadmConfig");
    assert!(
        outcome.stderr.ends_with("KubeadmConfig: it needs an apiVersion, a kind and a name\n"),
        "{}",
        outcome.stderr
    );
}
