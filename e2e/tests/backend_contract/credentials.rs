//! Credentials that are wrong, revoked or shared.

use anyhow::Result;
use capstan_api::infrastructure::ABANDON_RESOURCES;
use capstan_lab::kubectl::{items, text};
use capstan_simulators::{Cloud, ClusterSample};
use serde_json::json;

use crate::PATIENCE;
use crate::scene::{CLUSTER, CREDENTIALS, Scene, create, delete, wait_for_reason};

pub fn that_never_worked_create_nothing_and_hold_nothing_up(cloud: Cloud) -> Result<()> {
    let scene = Scene::new(cloud, "wrong", ClusterSample::Full)?;
    scene.api.patch("Secret", CREDENTIALS, &json!({"stringData": scene.account.wrong_credentials()}))?;
    create(&scene.api, &scene.cluster(CLUSTER))?;
    create(&scene.api, &scene.machine(CLUSTER, "control")?)?;
    // Podman's credentials are a client certificate, and its manual gives this reason for a handshake that fails.
    let reason = if cloud.name == "podman" { "BackendUnreachable" } else { "InvalidCredentials" };
    let message = wait_for_reason(&scene.api, "CapstanCluster", CLUSTER, &[reason])?;
    for (key, value) in scene.account.wrong_credentials() {
        assert!(!["token", "secret-key"].contains(&key.as_str()) || !message.contains(&value), "{message}");
    }
    scene.finish()?;
    assert_eq!(scene.account.calls().count(|call| call.kind.is_write()), 0);
    Ok(())
}

pub fn that_are_revoked_block_deletion_until_told_otherwise(cloud: Cloud) -> Result<()> {
    let scene = Scene::running(cloud, "revoked", ClusterSample::Minimal)?;
    let (api, made) = (&scene.api, scene.made()?);
    scene.account.calls().revoke_credentials();
    api.delete("Cluster", CLUSTER)?;
    for (kind, name) in [("CapstanMachine", "control"), ("CapstanCluster", CLUSTER)] {
        let message = wait_for_reason(api, kind, name, &["DeletionBlocked"])?;
        let object = api.get(kind, name)?;
        let resources = items(&object["status"]["resources"]);
        assert!(!resources.is_empty() && resources.iter().all(|it| message.contains(text(&it["id"]))), "{message}");
        assert!(message.contains(ABANDON_RESOURCES), "{message}");
        api.patch(kind, name, &json!({"metadata": {"annotations": {ABANDON_RESOURCES: ""}}}))?;
    }
    api.wait_until_gone("Cluster", CLUSTER, PATIENCE)?;
    assert_eq!(scene.made()?, made);
    delete(api, "Secret", CREDENTIALS)
}

pub fn that_are_shared_outlast_their_namespaces_clusters(cloud: Cloud) -> Result<()> {
    let scene = Scene::running(cloud, "shared", ClusterSample::Minimal)?;
    scene.populate(&scene.api, "two", "other-control")?;
    delete(&scene.api, "Namespace", scene.api.namespace())?;
    scene.require_nothing_left()
}
