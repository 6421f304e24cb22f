//! Which resources belong to which objects.

use anyhow::{Result, ensure};
use capstan_lab::kubectl::text;
use capstan_simulators::{Cloud, ClusterSample, Item};
use serde_json::{Value, json};

use crate::PATIENCE;
use crate::direct::census;
use crate::scene::{CLUSTER, Scene, create, delete, poke, wait_for_reason};

/// As a restore from a backup does it: no UID, owner or status comes along.
pub fn copied_objects_create_nothing_and_delete_everything(cloud: Cloud) -> Result<()> {
    let mut scene = Scene::running(cloud, "copied", ClusterSample::Full)?;
    let (source, target) = (scene.api.clone(), scene.namespace("-again")?);
    // A pass that began after the instance did has put it behind the endpoint.
    wait_until_settled(&scene, &source)?;
    scene.kill_operator();
    let made = scene.made()?;
    source.patch("Cluster", CLUSTER, &json!({"spec": {"paused": true}}))?;
    let kinds =
        [("CapstanCluster", CLUSTER), ("Cluster", CLUSTER), ("CapstanMachine", "control"), ("Machine", "control")];
    let mut copies = Vec::new();
    for (kind, name) in kinds {
        let Value::Object(mut object) = source.get(kind, name)? else { unreachable!() };
        object.remove("status");
        let (labels, annotations) = (object["metadata"]["labels"].clone(), object["metadata"]["annotations"].clone());
        object["metadata"] = json!({"name": name, "labels": labels, "annotations": annotations});
        object["spec"].as_object_mut().unwrap().remove("paused");
        copies.push(Value::Object(object));
    }
    for (kind, name) in kinds.into_iter().rev() {
        // In this order, since core puts a finalizer back on an object that is not being deleted.
        source.delete(kind, name)?;
        source.patch(kind, name, &json!({"metadata": {"finalizers": null}}))?;
        source.wait_until_gone(kind, name, PATIENCE)?;
    }

    let creates = |scene: &Scene| scene.account.calls().count(|call| call.kind.is_create());
    let before = creates(&scene);
    create(&target, &copies)?;
    scene.start_operator()?;
    wait_for_reason(&target, "CapstanCluster", CLUSTER, &["Ready"])?;
    target.wait_for("CapstanMachine", "control", PATIENCE, |it| it["status"]["resources"].is_array())?;
    assert_eq!((creates(&scene), scene.made()?), (before, made));
    delete(&target, "Cluster", CLUSTER)?;
    scene.require_nothing_left()
}

fn wait_until_settled(scene: &Scene, api: &capstan_lab::processes::Api) -> Result<()> {
    let id = text(&api.get("CapstanMachine", "control")?["spec"]["providerID"]).to_owned();
    capstan_lab::wait::until("the instance to be behind the endpoint", PATIENCE, || {
        poke(api, "CapstanCluster", CLUSTER)?;
        let balancers = scene.account.world()?.load_balancers;
        let mut targets = balancers.iter().flat_map(|it| &it.listeners).flat_map(|listener| &listener.targets);
        ensure!(targets.any(|target| target.provider_id == id), "it is not");
        Ok(())
    })
}

pub fn namesakes_share_a_brought_network_and_never_mix(cloud: Cloud) -> Result<()> {
    let scene = Scene::running(cloud, "namesakes", ClusterSample::BroughtNetwork)?;
    wait_until_settled(&scene, &scene.api)?;
    let (first, other) = (scene.made()?, scene.namespace("-other")?);
    scene.populate(&other, CLUSTER, "control")?;
    wait_until_settled(&scene, &other)?;
    assert_eq!(census(&scene.made()?)[Item::INSTANCE], 2);
    let balancers = scene.account.world()?.load_balancers;
    let mut listeners = balancers.iter().flat_map(|balancer| &balancer.listeners);
    assert!(listeners.all(|listener| listener.targets.len() <= 1), "{balancers:?}");

    delete(&other, "Cluster", CLUSTER)?;
    assert_eq!(scene.made()?, first);
    // This also fails if anything of the user's has gone.
    scene.finish()
}
