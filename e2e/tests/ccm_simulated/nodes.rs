//! The node and lifecycle controllers.

use std::time::Duration;

use anyhow::{Result, ensure};
use capstan_cloud::{Instance, Reach};
use capstan_lab::kubectl::{items, name, text};
use capstan_lab::processes::condition;
use capstan_simulators::calls::{Fault, Refusal, When};
use capstan_simulators::{Cloud, ClusterSample};
use serde_json::json;

use crate::account::has_routes;
use crate::objects::{EXCLUDED, UNINITIALIZED, has_taint, node, node_of, readiness, require_gone, service, with};
use crate::scene::Scene;

const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
const HOUR: Duration = Duration::from_secs(3600);

pub fn a_node_is_initialized_tainted_and_deleted(cloud: Cloud) -> Result<()> {
    let scene = Scene::new(cloud, ClusterSample::Minimal)?;
    let instance = scene.cluster.launch(&["only"])?.remove(0);
    let vm = scene.account.world()?.vm(&instance.provider_id).unwrap().clone();
    let (created, get) = (scene.create(node(&vm.hostname, ""))?, || scene.api.get("Node", &vm.hostname));
    scene.told(&created, &["Normal Synced"])?;

    let node = get()?;
    assert_eq!(node["spec"]["providerID"], vm.provider_id);
    assert!(!has_taint(&node, UNINITIALIZED));
    let addresses = items(&node["status"]["addresses"]);
    let private = vm.private_address().map(|ip| ("InternalIP", ip.to_string()));
    let public = vm.public_address().map(|ip| ("ExternalIP", ip.to_string()));
    for (kind, address) in private.into_iter().chain(public).chain([("Hostname", vm.hostname.clone())]) {
        assert!(addresses.contains(&json!({"type": kind, "address": address})), "{address} is not in {addresses:?}");
    }
    if !["podman", "pods"].contains(&cloud.name) {
        let labels = &node["metadata"]["labels"];
        for key in ["node.kubernetes.io/instance-type", "topology.kubernetes.io/zone", "topology.kubernetes.io/region"]
        {
            assert!(!text(&labels[key]).is_empty(), "{key} is not in {labels}");
        }
    }

    let taint_is = |expected: bool| {
        scene.until("the shutdown taint to come or go", || {
            ensure!(has_taint(&get()?, SHUTDOWN) == expected, "it has not");
            Ok(())
        })
    };
    scene.account.stop_instance(&vm.provider_id)?;
    scene.set_ready(&vm.hostname, false)?;
    taint_is(true)?;
    scene.set_ready(&vm.hostname, true)?;
    taint_is(false)?;

    scene.account.delete_instance(&vm.provider_id)?;
    scene.set_ready(&vm.hostname, false)?;
    scene.until("the Node to go", || require_gone(&scene.api, "Node", &vm.hostname))?;
    scene.told(&created, &["Normal DeletingNode"])?;
    scene.finish()
}

pub fn doubt_never_deletes_a_node(cloud: Cloud) -> Result<()> {
    let scene = Scene::new(cloud, ClusterSample::Minimal)?;
    let (lost, calls) = (scene.workers(1)?.remove(0), scene.account.calls());
    let unready = |suffix: &str, id| {
        scene.create(with(node(&format!("{}-{suffix}", scene.cluster.id), id), json!({"status": readiness(false)})))
    };
    let strangers = [unready("unknown", "metal://rack-7/3")?, unready("nameless", "")?];
    scene.told(&strangers[0], &["Warning NodeRefused", "provider ID is not one of this cloud's"])?;
    scene.told(&strangers[1], &["Warning NodeRefused", "none of the cluster's instances"])?;

    scene.cluster.terminate(&lost)?;
    let refusals = [Refusal::Internal, Refusal::Throttled, Refusal::Unauthorized];
    let mut faults = Vec::from(refusals.map(|refusal| (When::Always, Fault::Refuse(refusal))));
    faults.push((When::Always, Fault::LoseReply));
    // Where the two are different calls, the list also works while only the look-up fails.
    let last_call = || calls.log().pop().unwrap().name;
    scene.cluster.call("a list", async |backend| backend.instances().await)?;
    let list = last_call();
    scene.cluster.call("a look-up", |backend| {
        let id = lost.provider_id.clone();
        async move { backend.is_gone(&id).await }
    })?;
    faults.extend((last_call() != list).then(|| (When::Named(last_call()), Fault::Refuse(Refusal::Internal))));

    for (when, fault) in faults {
        calls.clear();
        calls.inject(when, fault);
        scene.set_ready(&lost.machine, false)?;
        let struck = || calls.count(|call| call.fault.is_some());
        let before = struck();
        scene.until("the fault to strike", || {
            scene.advance(Duration::from_secs(300));
            ensure!(struck() >= before + 2, "it has not");
            Ok(())
        })?;
        ensure!(scene.nodes()?.len() == 3, "{fault:?} had a Node deleted");
    }
    calls.clear();
    scene.until("the Node to go once the cloud answers", || require_gone(&scene.api, "Node", &lost.machine))?;
    assert_eq!(scene.nodes()?.len(), strangers.len());
    scene.finish()
}

/// Every controller is on, with a route for each Node.
pub fn an_idle_hour_is_cheap(cloud: Cloud) -> Result<()> {
    // A network of Hetzner's has room for 100 servers and load balancers in all.
    let mut scene = Scene::with_settings(cloud, ClusterSample::Minimal, json!({"loadBalancer": {"enabled": false}}))?;
    spend_freely(&mut scene)?;
    let instances = scene.cluster.launch(&Vec::from_iter((0..100).map(|number| format!("w{number}"))))?;
    for (number, instance) in instances.iter().enumerate() {
        let labels = json!({EXCLUDED: (number >= 3).to_string()});
        let spec = json!({"podCIDRs": [format!("10.244.{number}.0/24")]});
        scene.create(with(node_of(instance), json!({"metadata": {"labels": labels}, "spec": spec})))?;
    }
    scene.until("every Node to be served", || {
        for node in scene.nodes()? {
            let is_routed = condition(&node, "NetworkUnavailable")["status"] == "False" || !has_routes(cloud.name);
            ensure!(is_routed && !has_taint(&node, UNINITIALIZED), "{} is not", name(&node));
        }
        Ok(())
    })?;
    spend_an_hour(&mut scene, &instances[99], "100 Nodes")?;

    spend_freely(&mut scene)?;
    scene.cluster.terminate(&instances[99])?;
    scene.until("the Node to go", || require_gone(&scene.api, "Node", &instances[99].machine))?;
    scene.create(service("web"))?;
    scene.served("web", &instances[..3])?;
    scene.advance(HOUR);
    scene.pass()?;
    spend_an_hour(&mut scene, &instances[98], "99 Nodes and a Service")
}

/// A burst is a debt that the budget repays by the real clock, and the measured hour must not inherit one.
fn spend_freely(scene: &mut Scene) -> Result<()> {
    let mut credentials = scene.account.credentials();
    credentials.insert("requests-per-hour".into(), "3600000".into());
    scene.reopen(json!({}), credentials, Reach::Cluster)
}

/// The lanes do not even share their lists here, since the clock is ahead of the inventory's.
fn spend_an_hour(scene: &mut Scene, stopped: &Instance, what: &str) -> Result<()> {
    let mut credentials = scene.account.credentials();
    credentials.remove("request-burst");
    credentials.insert("requests-per-hour".into(), "3600".into());
    scene.reopen(json!({}), credentials, Reach::Cluster)?;
    scene.account.stop_instance(&stopped.provider_id)?;
    scene.set_ready(&stopped.machine, false)?;
    let (start, mut elapsed) = (scene.account.calls().log().len(), Duration::ZERO);
    while elapsed < HOUR {
        let outcome = scene.pass()?;
        ensure!(outcome.problems.is_empty(), "{:?}", outcome.problems);
        // Other changes in a cluster may bring a pass at any time.
        let rest = outcome.next.clamp(Duration::from_secs(1), Duration::from_secs(20));
        scene.advance(rest);
        elapsed += rest;
    }
    let calls = scene.account.calls().log().split_off(start);
    println!("{}, {what}: {} calls in an hour", scene.account.cloud.name, calls.len());
    let names = Vec::from_iter(calls.iter().map(|call| &call.name));
    ensure!(calls.len() < 3600 / 20, "{} calls: {names:?}", calls.len());
    ensure!(calls.iter().all(|call| !call.kind.is_write()), "it wrote: {names:?}");
    ensure!(has_taint(&scene.api.get("Node", &stopped.machine)?, SHUTDOWN), "the unready Node was not noticed");
    Ok(())
}
