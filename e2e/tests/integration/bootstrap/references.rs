//! What a config takes from other objects. Each wait is far shorter than the operator's resync, so only a watch
//! ends it.

use anyhow::Result;
use capstan_lab::kubectl;
use serde_json::{Value, json};

use super::scene::{CLUSTER, Scene, file, reference_to};

const SKIP: &str = "machineset.cluster.x-k8s.io/skip-preflight-checks";

#[test]
#[ignore = "needs the lab"]
fn a_missing_secret_or_key_is_named_and_awaited() -> Result<()> {
    let scene = Scene::running("references")?;
    let _operator = scene.launch(&[])?;
    let spec = json!({
        "files": [{"path": "/a", "contentFrom": {"secret": {"name": "site", "key": "file"}}}],
        "users": [{"name": "ops", "passwdFrom": {"secret": {"name": "site", "key": "hash"}}}],
        "preKubeadmCommands": ["docker ps --format '{{.Name}}'"],
    });
    for name in ["a", "b"] {
        scene.worker(name, spec.clone())?;
        let message = scene.wait_for(name, "SecretNotFound")?;
        assert_eq!(message, "spec.files[0].contentFrom needs the Secret site, which does not exist");
    }
    assert!(scene.event("SecretNotFound")?.contains("site"));
    scene.put_secret("site", json!({"file": "first\n"}))?;
    assert!(scene.wait_for("a", "SecretKeyNotFound")?.starts_with(r#"spec.users[0].passwdFrom needs the key "hash""#));
    scene.put_secret("site", json!({"hash": "$6$salt$digest"}))?;
    for name in ["a", "b"] {
        let data = scene.data(name)?;
        assert!(file(&data, "/a")? == "first\n" && data.contains("$6$salt$digest"));
    }
    assert!(scene.event("RenderWarning")?.contains("preKubeadmCommands[0]"));

    kubectl::require(&scene.api.get("CapstanConfig", "a")?, "SecretsUpToDate")?;
    scene.put_secret("site", json!({"file": "second\n"}))?;
    // The label also gives it a pass, which would otherwise come within ten minutes.
    let labels = json!({"cluster.x-k8s.io/deployment-name": "md-0"});
    scene.api.patch("CapstanConfig", "a", &json!({"metadata": {"labels": labels}}))?;
    assert_eq!(
        scene.event("SecretChanged")?,
        "Machine a has earlier content of Secret site. New machines get the present one. To replace it: \
         clusterctl alpha rollout restart machinedeployment/md-0 -n references"
    );
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_secret_of_the_configs_name_is_not_overwritten() -> Result<()> {
    let scene = Scene::running("name-taken")?;
    let _operator = scene.launch(&[])?;
    let users = scene.put_secret("a", json!({"value": "mine"}))?;
    scene.worker("a", json!({}))?;
    scene.wait_for("a", "DataSecretNameTaken")?;
    assert_eq!(scene.api.get("Secret", "a")?, users);
    scene.api.delete("Secret", "a")?;
    assert!(scene.data("a")?.contains("kubeadm join"));
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_worker_of_a_newer_minor_version_waits_unless_the_check_is_skipped() -> Result<()> {
    let scene = Scene::running("skew")?;
    let (group, kind) = ("controlplane.cluster.x-k8s.io", "OtherControlPlane");
    scene.create(&format!("{group}/v1"), kind, CLUSTER, json!({"spec": {"version": "v1.33.0"}}))?;
    let reference = json!({"apiGroup": group, "kind": kind, "name": CLUSTER});
    scene.api.patch("Cluster", CLUSTER, &json!({"spec": {"controlPlaneRef": reference}}))?;
    let template = json!({"spec": {"template": {}}});
    scene.create("bootstrap.cluster.x-k8s.io/v1beta2", "CapstanConfigTemplate", "template", template)?;
    let _operator = scene.launch(&[])?;

    let spec =
        json!({"files": [{"path": "/v", "content": "{{ .controlPlane.version }}", "contentFormat": "Template"}]});
    let annotate = |kind, name, key: &str, value| -> Result<Value> {
        scene.api.patch(kind, name, &json!({"metadata": {"annotations": {key: value}}}))
    };
    for name in ["by-set", "by-template", "by-version"] {
        let metadata = json!({"ownerReferences": [reference_to(&scene.group("MachineSet", name)?)]});
        scene.machine(name, metadata, spec.clone())?;
        annotate("CapstanConfig", name, "cluster.x-k8s.io/cloned-from-name", "template")?;
        let message = scene.wait_for(name, "KubeadmVersionSkew")?;
        assert!(message.contains("v1.34.3") && message.contains("v1.33.0"), "{message}");
    }
    // A MachineSet's own annotation hides its template's.
    annotate("MachineSet", "by-version", SKIP, "ControlPlaneIsStable")?;
    annotate("MachineSet", "by-set", SKIP, "ControlPlaneIsStable, KubeadmVersionSkew")?;
    assert_eq!(file(&scene.data("by-set")?, "/v")?, "v1.33.0");
    annotate("CapstanConfigTemplate", "template", SKIP, "All")?;
    assert_eq!(file(&scene.data("by-template")?, "/v")?, "v1.33.0");
    scene.api.patch(&format!("{group}/v1/{kind}"), CLUSTER, &json!({"spec": {"version": "v1.34.0"}}))?;
    assert_eq!(file(&scene.data("by-version")?, "/v")?, "v1.34.0");
    Ok(())
}
