//! What every backend offers when nothing goes wrong.

use anyhow::{Context, Result, ensure};
use capstan_lab::kubectl::{items, text};
use capstan_lab::wait;
use capstan_simulators::{Cloud, ClusterSample, Item, MachineSample};
use serde_json::json;

use crate::PATIENCE;
use crate::direct::census;
use crate::scene::{CLUSTER, Scene, create, delete, machine_spec, reference, wait_for_reason};

pub fn status_lists_what_was_made_and_what_a_template_gives(cloud: Cloud) -> Result<()> {
    let scene = Scene::running(cloud, "status", ClusterSample::Full)?;
    let (api, made) = (&scene.api, scene.made()?);
    for (kind, name) in [("CapstanCluster", CLUSTER), ("CapstanMachine", "control")] {
        let object = api.wait_for(kind, name, PATIENCE, |object| object["status"]["resources"].is_array())?;
        // An instance is listed by its provider ID, which ends in the cloud's own.
        let is = |item: &Item, id: &str| item.id == id || item.name == id || item.id.rsplit('/').next() == Some(id);
        let exists = |id: &str| made.iter().any(|item| is(item, id));
        let resources = items(&object["status"]["resources"]);
        assert!(resources.iter().any(|resource| exists(text(&resource["id"]))), "{resources:?} against {made:?}");
    }

    let spec = json!({"template": {"spec": scene.machine_spec(MachineSample::Full)?}});
    let mut template = scene.object("CapstanMachineTemplate", "workers", spec);
    template["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"] = json!(CLUSTER);
    api.create(&template)?;
    let status = &api.wait_for("CapstanMachineTemplate", "workers", PATIENCE, |it| it["status"].is_object())?["status"];
    let amount = |name: &str| text(&status["capacity"][name]).trim_end_matches(['m', 'M', 'i']).parse::<u64>();
    assert!(amount("cpu")? >= 1 && amount("memory")? >= 128, "{status}");
    assert_eq!(status["nodeInfo"]["operatingSystem"], "linux");
    assert!(["amd64", "arm64"].contains(&text(&status["nodeInfo"]["architecture"])), "{status}");
    scene.finish()
}

pub fn a_supplied_endpoint_replaces_the_load_balancer(cloud: Cloud) -> Result<()> {
    let scene = Scene::new(cloud, "supplied", ClusterSample::Minimal)?;
    let (api, mut cluster) = (&scene.api, scene.cluster(CLUSTER));
    cluster[0]["spec"][cloud.name]["loadBalancer"] = json!({"enabled": false});
    create(api, &cluster)?;
    let message = wait_for_reason(api, "CapstanCluster", CLUSTER, &["InvalidSpec"])?;
    assert!(message.contains("spec.controlPlaneEndpoint"), "{message}");
    scene.require_nothing_left()?;

    let endpoint = json!({"host": "127.0.0.1", "port": 6443});
    api.patch("CapstanCluster", CLUSTER, &json!({"spec": {"controlPlaneEndpoint": endpoint}}))?;
    create(api, &scene.machine(CLUSTER, "control")?)?;
    scene.wait_until_running(api, "control")?;
    assert_eq!(api.get("Cluster", CLUSTER)?["spec"]["controlPlaneEndpoint"], endpoint);
    assert_eq!(scene.account.world()?.load_balancers, []);
    scene.finish()
}

/// Only its Machine says that it is of the control plane.
pub fn a_new_api_server_joins_the_endpoint_before_the_next_repair(cloud: Cloud) -> Result<()> {
    let mut scene = Scene::running(cloud, "joins", ClusterSample::Minimal)?;
    scene.restart_with_default_budget()?;
    // The pass that the restart causes may add the second, but is over before the third exists.
    for (name, members) in [("control-2", 2), ("control-3", 3)] {
        create(&scene.api, &scene.machine(CLUSTER, name)?)?;
        scene.wait_until_running(&scene.api, name)?;
        wait::until(&format!("{name} to join the endpoint"), PATIENCE, || {
            let balancers = scene.account.world()?.load_balancers;
            let mut listeners = balancers.iter().flat_map(|balancer| &balancer.listeners);
            ensure!(listeners.any(|listener| listener.targets.len() == members), "{balancers:?}");
            Ok(())
        })?;
    }
    scene.finish()
}

pub fn a_cluster_lives_and_goes_on_a_users_budget(cloud: Cloud) -> Result<()> {
    let mut scene = Scene::new(cloud, "defaults", ClusterSample::Full)?;
    scene.restart_with_default_budget()?;
    scene.populate(&scene.api, CLUSTER, "control")?;
    scene.pretend_bootstrapped("control")?;

    for name in ["worker", "control-2"] {
        create(&scene.api, &scene.machine(CLUSTER, name)?)?;
        scene.wait_until_running(&scene.api, name)?;
        scene.pretend_bootstrapped(name)?;
    }
    delete(&scene.api, "Machine", "worker")?;
    assert_eq!(census(&scene.made()?).get(Item::INSTANCE), Some(&2));

    scene.finish()?;
    assert_eq!(scene.account.calls().count(|call| call.status == Some(429)), 0);
    Ok(())
}

pub fn a_pool_grows_and_goes(cloud: Cloud) -> Result<()> {
    let scene = Scene::new(cloud, "pool", ClusterSample::Minimal)?;
    scene.lend_api_server()?;
    let mut cluster = scene.cluster(CLUSTER);
    cluster[0]["spec"]["cloudControllers"] = json!({"node": false});
    create(&scene.api, &cluster)?;
    let template = scene.machine_spec(MachineSample::Minimal)?.context("there is no minimal machine")?;
    let machine = machine_spec(CLUSTER, reference("CapstanMachinePool", "pool"));
    let pool = json!({"clusterName": CLUSTER, "replicas": 2, "template": {"spec": machine}});
    let objects = [
        scene.object("CapstanMachinePool", "pool", json!({"template": template})),
        scene.object("MachinePool", "pool", pool),
    ];
    create(&scene.api, &objects)?;
    let instances = || anyhow::Ok(census(&scene.made()?).get(Item::INSTANCE).copied().unwrap_or_default());
    wait::until("the pool's instances", PATIENCE, || {
        ensure!(instances()? == 2, "there are {}", instances()?);
        Ok(())
    })?;
    scene.finish()
}
