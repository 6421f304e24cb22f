use anyhow::{Result, ensure};
use capstan_lab::processes::condition;
use capstan_lab::wait;
use serde_json::json;

use super::scene::{Scene, file};
use crate::fixture::PATIENCE;

const WAITING: &str = "WaitingForControlPlaneInitialized";

/// Waits until one of `machines` has data and the others wait for it, and takes it out of the list.
fn founder(scene: &Scene, machines: &mut Vec<&'static str>) -> Result<&'static str> {
    let founder = wait::until("a founder", PATIENCE, || {
        let mut ready = Vec::new();
        for name in machines.iter().copied() {
            if condition(&scene.api.get("CapstanConfig", name)?, "Ready")["status"] == "True" {
                ready.push(name);
            }
        }
        ensure!(ready.len() == 1, "these have data: {ready:?}");
        Ok(ready[0])
    })?;
    assert!(scene.data(founder)?.contains("kubeadm init"));
    machines.retain(|name| *name != founder);
    for name in machines {
        let names_founder = |config: &_| condition(config, "Ready")["message"].to_string().contains(founder);
        scene.api.wait_for("CapstanConfig", name, PATIENCE, names_founder)?;
        assert_eq!(scene.api.find("Secret", name)?, None);
    }
    Ok(founder)
}

#[test]
#[ignore = "needs the lab"]
fn one_machine_founds_the_cluster_and_hands_over_only_when_it_is_gone() -> Result<()> {
    let scene = Scene::new("lock")?;
    let mut machines = vec!["cp-0", "cp-1", "cp-2", "cp-3"];
    let metadata = json!({"labels": {"cluster.x-k8s.io/control-plane": ""}});
    machines.iter().try_for_each(|name| scene.machine(name, metadata.clone(), json!({})))?;
    scene.worker("worker", json!({}))?;
    // Two operators, as when a leader has not yet noticed that it lost its Lease.
    let operators = [scene.launch(&[])?, scene.launch(&[])?];
    let first = founder(&scene, &mut machines)?;
    let ca_key = file(&scene.data(first)?, "/etc/kubernetes/pki/ca.key")?;
    scene.wait_for("worker", WAITING)?;
    drop(operators);

    scene.api.patch("Machine", first, &json!({"metadata": {"finalizers": ["test.example/hold"]}}))?;
    scene.api.delete("Machine", first)?;
    let _operator = scene.launch(&[])?;
    scene.control_plane_machine("cp-4", json!({}))?;
    assert!(scene.wait_for("cp-4", WAITING)?.contains(first));
    machines.push("cp-4");

    scene.api.patch("Machine", first, &json!({"metadata": {"finalizers": null}}))?;
    let second = founder(&scene, &mut machines)?;
    assert!(scene.event("InitLockTakenOver")?.contains(second));
    scene.api.wait_until_gone("Secret", first, PATIENCE)?;

    scene.api.delete("ConfigMap", "prod-lock")?;
    scene.control_plane_machine("cp-5", json!({}))?;
    assert!(scene.wait_for("cp-5", WAITING)?.contains(second));

    scene.initialize()?;
    for name in machines {
        let data = scene.data(name)?;
        assert!(data.contains("kubeadm join") && !data.contains("kubeadm init"));
        assert_eq!(file(&data, "/etc/kubernetes/pki/ca.key")?, ca_key);
    }
    assert!(!scene.data("worker")?.contains("PRIVATE KEY"));
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn the_lock_goes_once_the_control_plane_is_up() -> Result<()> {
    let scene = Scene::new("spent-lock")?;
    let _operator = scene.launch(&[])?;
    scene.control_plane_machine("cp-0", json!({}))?;
    let data = scene.data("cp-0")?;
    scene.api.get("ConfigMap", "prod-lock")?;

    scene.initialize()?;
    scene.api.wait_until_gone("ConfigMap", "prod-lock", PATIENCE)?;
    scene.control_plane_machine("cp-1", json!({}))?;
    assert!(!scene.data("cp-1")?.contains("kubeadm init"));
    assert_eq!((scene.data("cp-0")?, scene.api.find("ConfigMap", "prod-lock")?), (data, None));
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn restored_objects_keep_their_data() -> Result<()> {
    let scene = Scene::new("restore")?;
    let operator = scene.launch(&[])?;
    scene.control_plane_machine("cp-0", json!({}))?;
    let data = scene.data("cp-0")?;
    let machine = scene.api.patch("Machine", "cp-0", &json!({"spec": {"bootstrap": {"dataSecretName": "cp-0"}}}))?;
    drop(operator);

    // A restore loses owner references, UIDs and status. This one loses the lock and a CA too.
    scene.api.patch("Secret", "cp-0", &json!({"metadata": {"ownerReferences": null}}))?;
    for (kind, name) in [("CapstanConfig", "cp-0"), ("ConfigMap", "prod-lock"), ("Secret", "prod-ca")] {
        scene.api.delete(kind, name)?;
    }
    scene.config(&machine, json!({}))?;
    scene.control_plane_machine("cp-1", json!({}))?;
    let _operator = scene.launch(&[])?;

    assert_eq!(scene.data("cp-0")?, data);
    let owner = &scene.api.get("Secret", "cp-0")?["metadata"]["ownerReferences"][0];
    assert_eq!(owner["uid"], scene.api.get("CapstanConfig", "cp-0")?["metadata"]["uid"]);
    assert!(scene.wait_for("cp-1", WAITING)?.contains("cp-0"));
    scene.initialize()?;
    assert_eq!(scene.wait_for("cp-1", "CertificatesNotFound")?, "the Secret prod-ca does not exist");
    Ok(())
}
