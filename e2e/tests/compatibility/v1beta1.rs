//! `v1beta1` through the real API server and conversion webhook.

use anyhow::Result;
use capstan_lab::processes::Api;
use serde_json::{Value, json};

use crate::management;

const OLD: &str = "controlplane.cluster.x-k8s.io/v1beta1/CapstanControlPlane";
const NEW: &str = "controlplane.cluster.x-k8s.io/v1beta2/CapstanControlPlane";

fn object(versioned_kind: &str, spec: &Value) -> Value {
    let (api_version, kind) = versioned_kind.rsplit_once('/').unwrap();
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "it"}, "spec": spec})
}

fn old_config() -> Value {
    json!({
        "clusterConfiguration": {
            "apiServer": {"extraArgs": {"z": "1", "a": "2"}, "timeoutForControlPlane": "20m"},
            "networking": {"podSubnet": "10.0.0.0/16"},
        },
        "initConfiguration": {"bootstrapTokens": [{"token": "abcdef.0123456789abcdef", "ttl": "1.5s"}]},
        "joinConfiguration": {"discovery": {"timeout": "90s"}},
        "capstan": {"strict": true},
    })
}

/// With the defaults written out, so that it reads back equal.
fn old_template() -> Value {
    json!({
        "machineTemplate": {"nodeDrainTimeout": "10m"},
        "rolloutStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1}},
        "remediationStrategy": {"retryPeriod": "2m"},
        "kubeadmConfigSpec": old_config(),
    })
}

fn old_control_plane() -> Value {
    let mut spec = old_template();
    spec["replicas"] = 3.into();
    spec["version"] = "v1.34.3".into();
    spec["machineTemplate"]["infrastructureRef"] = json!({
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1", "kind": "OtherMachineTemplate", "name": "one",
    });
    spec
}

fn kubectl(api: &Api, arguments: &str, object: &Value) -> Result<String> {
    let arguments = format!("{arguments} --namespace {} -f -", api.namespace());
    management().kubectl(&arguments.split(' ').collect::<Vec<_>>(), &object.to_string())
}

#[test]
#[ignore = "needs the lab"]
fn each_kind_reads_back_as_it_was_written() -> Result<()> {
    let api = management().namespace("written")?;
    for (kind, spec) in [
        ("bootstrap.cluster.x-k8s.io/v1beta1/CapstanConfig", old_config()),
        ("bootstrap.cluster.x-k8s.io/v1beta1/CapstanConfigTemplate", json!({"template": {"spec": old_config()}})),
        (OLD, old_control_plane()),
        (&format!("{OLD}Template"), json!({"template": {"spec": old_template()}})),
    ] {
        let warnings = api.dry_run(&object(kind, &spec))?.warnings.join("\n");
        assert!(warnings.contains("is deprecated") && warnings.contains("podSubnet: has no effect"), "{warnings}");

        api.create(&object(kind, &spec))?;
        assert_eq!(api.list(kind)?[0]["spec"], spec, "{kind}");
        let stored = api.get(&kind.replace("v1beta1", "v1beta2"), "it")?["spec"].to_string();
        assert!(stored.contains(r#""tlsBootstrapSeconds":90"#) && !stored.contains("networking"), "{stored}");
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_bad_v1beta1_object_is_refused_by_field() -> Result<()> {
    let api = management().namespace("refused")?;
    for (edit, expected) in [
        (json!({"machineTemplate": {"nodeDrainTimeout": "1d"}}), "nodeDrainTimeout"),
        (json!({"rollout": {}}), "unknown field \"spec.rollout\""),
        (json!({"replicas": 2}), "spec.replicas"),
        (json!({"rolloutBefore": {"certificatesExpiryDays": 3}}), "certificatesExpiryDays"),
    ] {
        let mut spec = old_control_plane();
        json_patch::merge(&mut spec, &edit);
        let message = api.dry_run(&object(OLD, &spec))?.ok().unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn an_old_client_changes_only_what_it_edits() -> Result<()> {
    let api = management().namespace("old-client")?;
    let arguments = json!([{"name": "z", "value": "1"}, {"name": "a", "value": "2"}]);
    let reference =
        json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "OtherMachineTemplate", "name": "one"});
    let spec = json!({
        "version": "v1.34.3",
        "machineTemplate": {"spec": {"infrastructureRef": reference}},
        "kubeadmConfigSpec": {
            "clusterConfiguration": {"scheduler": {"extraArgs": arguments}},
            "joinConfiguration": {"timeouts": {"etcdAPICallSeconds": 5}},
        },
    });
    let created = api.create(&object(NEW, &spec))?;

    kubectl(&api, "replace", &api.get(OLD, "it")?)?;
    let stored = api.get(NEW, "it")?;
    assert_eq!((&stored["spec"], &stored["metadata"]["generation"]), (&created["spec"], &json!(1)));

    api.patch(OLD, "it/scale", &json!({"spec": {"replicas": 3}}))?;
    api.patch(OLD, "it", &json!({"spec": {"remediationStrategy": {"retryPeriod": "1m"}}}))?;
    let mut expected = created["spec"].clone();
    json_patch::merge(&mut expected, &json!({"replicas": 3, "remediation": {"retryPeriodSeconds": 60}}));
    assert_eq!(api.get(NEW, "it")?["spec"], expected);

    api.patch(NEW, "it", &json!({"spec": {"remediation": {"retryPeriodSeconds": 30}}}))?;
    let status = json!({"replicas": 3, "readyReplicas": 2, "initialization": {"controlPlaneInitialized": true}});
    api.patch(NEW, "it/status", &json!({"status": status}))?;
    let seen = api.get(OLD, "it")?;
    assert_eq!(seen["spec"]["remediationStrategy"]["retryPeriod"], "30s");
    let status = ["initialized", "ready", "unavailableReplicas"].map(|field| &seen["status"][field]);
    assert_eq!(json!(status), json!([true, true, 1]));
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn managers_of_both_versions_share_an_object() -> Result<()> {
    let api = management().namespace("applied")?;
    let apply = |manager: &str, kind, spec: &Value| {
        kubectl(&api, &format!("apply --server-side --field-manager {manager}"), &object(kind, spec))
    };
    let mut old = old_control_plane();
    apply("old", OLD, &old)?;
    let timeouts = json!({"kubeadmConfigSpec": {"joinConfiguration": {"timeouts": {"etcdAPICallSeconds": 5}}}});
    apply("new", NEW, &timeouts)?;

    let before = api.get(NEW, "it")?;
    apply("old", OLD, &old)?;
    apply("new", NEW, &timeouts)?;
    assert_eq!(api.get(NEW, "it")?["metadata"], before["metadata"], "applying again wrote something");
    assert_eq!(api.get(OLD, "it")?["spec"], old);

    let theirs = json!({"remediation": {"retryPeriodSeconds": 1}});
    assert!(format!("{:#}", apply("third", NEW, &theirs).unwrap_err()).contains("conflict"));

    let removals = json!({"clusterConfiguration": {"apiServer": {"extraArgs": {"z": null}}, "networking": null}});
    json_patch::merge(&mut old, &json!({"remediationStrategy": null, "kubeadmConfigSpec": removals}));
    apply("old", OLD, &old)?;
    assert_eq!(api.get(OLD, "it")?["spec"], old);
    let spec = &api.get(NEW, "it")?["spec"];
    assert_eq!(spec["kubeadmConfigSpec"]["joinConfiguration"]["timeouts"]["etcdAPICallSeconds"], 5);
    assert_eq!(spec.get("remediation"), None);

    // A field that only `v1beta2` has goes when its manager drops it, though another such field stays.
    let only = |timeouts| json!({"kubeadmConfigSpec": {"joinConfiguration": {"timeouts": timeouts}}});
    apply("new", NEW, &only(json!({"etcdAPICallSeconds": 5, "discoverySeconds": 6})))?;
    apply("new", NEW, &only(json!({"discoverySeconds": 6})))?;
    let expected =
        json!({"controlPlaneComponentHealthCheckSeconds": 1200, "discoverySeconds": 6, "tlsBootstrapSeconds": 90});
    assert_eq!(api.get(NEW, "it")?["spec"]["kubeadmConfigSpec"]["joinConfiguration"]["timeouts"], expected);
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_manifest_moves_to_v1beta2_without_a_change() -> Result<()> {
    let api = management().namespace("moved")?;
    kubectl(&api, "apply --server-side", &object(OLD, &old_control_plane()))?;
    let before = api.get(NEW, "it")?;
    kubectl(&api, "apply --server-side", &object(NEW, &before["spec"]))?;
    let after = api.get(NEW, "it")?;
    assert_eq!((&after["spec"], &after["metadata"]["generation"]), (&before["spec"], &json!(1)));
    assert_eq!(after["metadata"].get("annotations").map_or(String::new(), Value::to_string).find("podSubnet"), None);
    Ok(())
}
