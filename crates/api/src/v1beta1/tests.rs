use std::{collections::BTreeMap, sync::LazyLock};

use kube::CustomResourceExt;
use proptest::{prelude::*, test_runner::TestRng};
use serde_json::{Value, json};

use super::{Saved, Version, add_version, convert, duration, fields, tree, warnings};
use crate::admission::{Findings, Path};
use crate::bootstrap::{CapstanConfig, CapstanConfigTemplate};
use crate::control_plane::{CapstanControlPlane, CapstanControlPlaneTemplate};
use crate::meta::TemplateMeta;

/// The apiVersion, kind and schema of each kind in each version.
static SCHEMAS: LazyLock<Vec<(String, String, Value)>> = LazyLock::new(|| {
    let crds =
        [CapstanConfig::crd, CapstanConfigTemplate::crd, CapstanControlPlane::crd, CapstanControlPlaneTemplate::crd];
    let mut schemas = Vec::new();
    for mut crd in crds.map(|crd| crd()) {
        add_version(&mut crd).unwrap();
        for version in crd.spec.versions {
            let schema = json!(version.schema.unwrap().open_api_v3_schema);
            schemas.push((format!("{}/{}", crd.spec.group, version.name), crd.spec.names.kind.clone(), schema));
        }
    }
    schemas
});

fn pick<T: Clone>(rng: &mut TestRng, choices: &[T]) -> T {
    choices[rng.next_u32() as usize % choices.len()].clone()
}

/// Required fields are left out too, as in the fragments that server-side apply converts.
fn arbitrary(schema: &Value, percent: u32, rng: &mut TestRng) -> Value {
    let words = ["a", "b", "c", "", "x.y/v1", "x.y/v1beta1", "CapstanMachineTemplate", "Ready", "Available"];
    if schema["nullable"] == true && rng.next_u32().is_multiple_of(20) {
        return Value::Null;
    }
    match schema["type"].as_str() {
        Some("object") => {
            let mut object = json!({});
            for (name, schema) in schema["properties"].as_object().into_iter().flatten() {
                if rng.next_u32() % 100 < percent || ["spec", "template"].contains(&name.as_str()) {
                    object[name] = arbitrary(schema, percent, rng);
                }
            }
            for _ in 0..schema.get("additionalProperties").map_or(0, |_| rng.next_u32() % 4) {
                object[pick(rng, &words)] = arbitrary(&schema["additionalProperties"], percent, rng);
            }
            object
        }
        Some("array") => (0..rng.next_u32() % 4).map(|_| arbitrary(&schema["items"], percent, rng)).collect(),
        Some("boolean") => pick(rng, &[true, false]).into(),
        Some("string") if schema["pattern"] == duration::PATTERN => {
            pick(rng, &["0", "0s", "1ns", "1.5s", "90s", "1m30s", "10m", "10m0s", "1000000h"]).into()
        }
        Some("string") => pick(rng, &words).into(),
        _ => pick(rng, &[0, 1, 90, 600, i32::MAX]).into(),
    }
}

fn arbitrary_object(index: usize, rng: &mut TestRng) -> Value {
    let (api_version, kind, schema) = &SCHEMAS[index];
    let mut object = arbitrary(schema, pick(rng, &[25, 50, 90]), rng);
    object["apiVersion"] = api_version.as_str().into();
    object["kind"] = kind.as_str().into();
    object["metadata"] = pick(rng, &[json!({"name": "n"}), json!({"annotations": {"theirs": "kept"}})]);
    object
}

fn flip(object: &Value) -> Value {
    let (group, version) = object["apiVersion"].as_str().unwrap().split_once('/').unwrap();
    convert(object.clone(), &format!("{group}/{}", if version == "v1beta1" { "v1beta2" } else { "v1beta1" })).unwrap()
}

fn without_saved(object: &Value) -> Value {
    let mut object = object.clone();
    Saved::take(&mut object, Version::V1beta1);
    object
}

fn without_hollows(value: Value) -> Value {
    let Value::Object(object) = value else { return value };
    let entries = object.into_iter().map(|(name, inner)| (name, without_hollows(inner)));
    Value::Object(entries.filter(|(_, inner)| !tree::is_hollow(inner)).collect())
}

/// The API server would silently drop a field that the schema lacks.
fn assert_known(value: &Value, schema: &Value, path: &str) {
    match value {
        Value::Object(object) if schema.get("properties").is_some() => {
            for (name, inner) in
                object.iter().filter(|(name, _)| !path.is_empty() || *name == "spec" || *name == "status")
            {
                assert!(schema["properties"].get(name).is_some(), "{path}.{name} is not in the schema");
                assert_known(inner, &schema["properties"][name], &format!("{path}.{name}"));
            }
        }
        Value::Array(items) => items.iter().for_each(|item| assert_known(item, &schema["items"], path)),
        _ => {}
    }
}

fn samples() -> impl Strategy<Value = (usize, Value, Value)> {
    (0..8usize).prop_perturb(|index, mut rng| {
        (index, arbitrary_object(index, &mut rng), arbitrary_object(index ^ 1, &mut rng))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_round_trip_loses_nothing((index, object, _) in samples()) {
        let converted = flip(&object);
        assert_known(&converted, &SCHEMAS[index ^ 1].2, "");
        let mut findings = Findings::default();
        let annotations = serde_json::from_value(converted["metadata"]["annotations"].clone()).unwrap_or_default();
        TemplateMeta { annotations, ..TemplateMeta::default() }.validate(&Path::new("metadata"), &mut findings);
        prop_assert_eq!(findings.refusal(), None);
        prop_assert_eq!(flip(&converted), object);
    }

    #[test]
    fn saved_values_never_undo_an_edit((_, object, mut edited) in samples()) {
        edited["metadata"] = flip(&object)["metadata"].clone();
        let (with_saved, plain) = (flip(&edited), flip(&without_saved(&edited)));

        // Each setting is either converted afresh, or restored to a value that means just what the edit says.
        let (_, version) = Version::split(plain["apiVersion"].as_str().unwrap()).unwrap();
        let fields = fields::of(plain["kind"].as_str().unwrap()).unwrap();
        for field in fields.iter().flat_map(|field| field.for_each_item(&edited)) {
            let restored = field.read(&with_saved, version);
            if restored != field.read(&plain, version) {
                let meaning = field.form.translate(&restored, version.other()).unwrap();
                prop_assert_eq!(meaning, field.read(&edited, version.other()));
            }
        }
        let [read_back, edited] = [flip(&with_saved), edited].map(|object| without_hollows(without_saved(&object)));
        prop_assert_eq!(read_back, edited);
    }
}

fn control_plane(version: &str, spec: Value) -> Value {
    let api_version = format!("controlplane.cluster.x-k8s.io/{version}");
    json!({"apiVersion": api_version, "kind": "CapstanControlPlane", "metadata": {"name": "cp"}, "spec": spec})
}

fn old() -> Value {
    let reference = json!({"apiVersion": "infra.test/v1alpha3", "kind": "T", "name": "t", "namespace": "other"});
    let spec = json!({
        "machineTemplate": {"infrastructureRef": reference, "nodeDrainTimeout": "500ms"},
        "rolloutStrategy": {"rollingUpdate": {"maxSurge": 0}},
        "remediationStrategy": {"retryPeriod": "10m"},
        "kubeadmConfigSpec": {
            "useExperimentalRetryJoin": false,
            "clusterConfiguration": {
                "apiServer": {"extraArgs": {"z": "1", "a": ""}, "timeoutForControlPlane": "20m"},
                "networking": {"podSubnet": "10.0.0.0/8"},
            },
            "joinConfiguration": {
                "discovery": {"timeout": "1.5m"}, "controlPlane": {"localAPIEndpoint": {"bindPort": 0}},
            },
        },
    });
    control_plane("v1beta1", spec)
}

#[test]
fn each_old_field_finds_its_new_place() {
    let expected = json!({
        "machineTemplate": {"spec": {
            "infrastructureRef": {"apiGroup": "infra.test", "kind": "T", "name": "t"},
            "deletion": {"nodeDrainTimeoutSeconds": 1},
        }},
        "rollout": {"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0}}},
        "remediation": {"retryPeriodSeconds": 600},
        "kubeadmConfigSpec": {
            "clusterConfiguration": {
                "apiServer": {"extraArgs": [{"name": "a", "value": ""}, {"name": "z", "value": "1"}]},
            },
            "initConfiguration": {"timeouts": {"controlPlaneComponentHealthCheckSeconds": 1200}},
            "joinConfiguration": {
                "timeouts": {"controlPlaneComponentHealthCheckSeconds": 1200, "tlsBootstrapSeconds": 90},
                "controlPlane": {"localAPIEndpoint": {}},
            },
        },
    });
    assert_eq!(flip(&old())["spec"], expected);
}

#[test]
fn an_edit_through_v1beta2_wins_and_spares_its_neighbours() {
    let mut stored = flip(&old());
    stored["spec"]["remediation"]["retryPeriodSeconds"] = 61.into();
    stored["spec"]["machineTemplate"]["spec"]["infrastructureRef"]["name"] = "t2".into();
    tree::take(&mut stored, "spec.kubeadmConfigSpec.clusterConfiguration", "");
    tree::take(&mut stored, "spec.machineTemplate.spec.deletion", "");

    let spec = &flip(&stored)["spec"];
    assert_eq!(spec["remediationStrategy"]["retryPeriod"], "1m1s");
    assert_eq!(spec["machineTemplate"].get("nodeDrainTimeout"), None);
    assert_eq!(spec["machineTemplate"]["infrastructureRef"]["name"], "t2");
    assert_eq!(spec["machineTemplate"]["infrastructureRef"]["apiVersion"], "infra.test/v1alpha3");
    assert_eq!(
        spec["kubeadmConfigSpec"]["clusterConfiguration"],
        json!({"apiServer": {"timeoutForControlPlane": "20m"}})
    );
}

#[test]
fn an_edit_through_v1beta1_wins_and_leaves_what_a_rollout_compares() {
    let arguments = json!([{"name": "z", "value": "1"}, {"name": "a", "value": "2"}, {"name": "z", "value": "3"}]);
    let config = json!({
        "clusterConfiguration": {"scheduler": {"extraArgs": arguments}},
        "joinConfiguration": {"timeouts": {"etcdAPICallSeconds": 5}},
    });
    let mut seen = flip(&control_plane("v1beta2", json!({"kubeadmConfigSpec": config})));
    seen["spec"]["replicas"] = 5.into();
    assert_eq!(flip(&seen)["spec"], json!({"replicas": 5, "kubeadmConfigSpec": config}));

    seen["spec"]["kubeadmConfigSpec"] = json!({"clusterConfiguration": {"scheduler": {"extraArgs": {"a": "2"}}}});
    let expected = json!({"clusterConfiguration": {"scheduler": {"extraArgs": [{"name": "a", "value": "2"}]}}});
    assert_eq!(flip(&seen)["spec"]["kubeadmConfigSpec"], expected);
}

#[test]
fn old_readers_get_the_status_that_they_know() {
    let condition = |kind| json!({"type": kind, "status": "True", "reason": "R", "message": ""});
    let mut stored = control_plane("v1beta2", json!({}));
    stored["status"] = json!({
        "replicas": 3, "readyReplicas": 2, "upToDateReplicas": 1,
        "initialization": {"controlPlaneInitialized": true},
        "conditions": [condition("Available"), condition("Paused")],
    });
    let expected = json!({
        "replicas": 3, "readyReplicas": 2, "updatedReplicas": 1, "unavailableReplicas": 1,
        "initialized": true, "ready": true,
        "conditions": [{"type": "Ready", "status": "True", "reason": "R"}],
        "v1beta2": {"readyReplicas": 2, "upToDateReplicas": 1, "conditions": stored["status"]["conditions"]},
    });
    let seen = flip(&stored);
    assert_eq!(seen["status"], expected);
    assert_eq!(seen["metadata"], stored["metadata"]);
}

#[test]
fn warns_of_fields_without_effect() {
    let annotations: BTreeMap<String, String> =
        serde_json::from_value(flip(&old())["metadata"]["annotations"].clone()).unwrap();
    let paths = |namespace| {
        let warnings = warnings(&annotations, Some(namespace));
        warnings.iter().map(|warning| warning.split(':').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let subnet = "clusterConfiguration.networking.podSubnet";
    assert_eq!(paths("other"), [subnet]);
    assert_eq!(paths("ours"), [subnet, "machineTemplate.infrastructureRef.namespace"]);
}

#[test]
fn names_a_bad_duration_and_refuses_other_versions() {
    let object = control_plane("v1beta1", json!({"machineTemplate": {"nodeDrainTimeout": "1d"}}));
    let error = convert(object.clone(), "controlplane.cluster.x-k8s.io/v1beta2").unwrap_err().to_string();
    assert!(error.starts_with("spec.machineTemplate.nodeDrainTimeout: must be a duration"), "{error}");
    assert!(convert(object, "controlplane.cluster.x-k8s.io/v1").is_err());
    assert!(convert(json!([]), "controlplane.cluster.x-k8s.io/v1beta2").is_err());
}

#[test]
fn a_damaged_annotation_is_dropped() {
    let mut stored = control_plane("v1beta2", json!({"replicas": 1}));
    stored["metadata"]["annotations"] = json!({"v1beta1.capstan.cluster.x-k8s.io/rolloutAfter": "{"});
    assert_eq!(flip(&stored), control_plane("v1beta1", json!({"replicas": 1})));
}
