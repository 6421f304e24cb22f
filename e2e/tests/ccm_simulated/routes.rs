//! The route controller.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use capstan_cloud::{Instance, Route};
use capstan_lab::processes::condition;
use capstan_simulators::calls::{Fault, Kind, Refusal, When};
use capstan_simulators::{Cloud, ClusterSample};
use serde_json::json;

use crate::objects::{node_of, require_gone, with};
use crate::scene::Scene;

fn route(range: &str, instance: &Instance) -> Route {
    Route { destination: range.parse().unwrap(), gateway: instance.internal_ip.unwrap() }
}

fn assign(scene: &Scene, instance: &Instance, range: &str) -> Result<Route> {
    scene.api.patch("Node", &instance.machine, &json!({"spec": {"podCIDR": range, "podCIDRs": [range]}}))?;
    Ok(route(range, instance))
}

fn require_routes(scene: &Scene, wanted: &[Route]) -> Result<()> {
    let found = scene.account.world()?.routes.into_iter();
    let found =
        BTreeSet::from_iter(found.map(|it| Route { destination: it.destination.into(), gateway: it.gateway.into() }));
    ensure!(found == wanted.iter().copied().collect(), "the routes are {found:?}, not {wanted:?}");
    Ok(())
}

fn require_network(scene: &Scene, instance: &Instance, reason: &str) -> Result<()> {
    let node = scene.api.get("Node", &instance.machine)?;
    let condition = condition(&node, "NetworkUnavailable");
    let status = if reason == "RouteCreated" { "False" } else { "True" };
    ensure!(condition["reason"] == reason && condition["status"] == status, "it is {condition}");
    Ok(())
}

/// Each instance takes over an address, and every other one a pod range too, before the last one's Node has gone.
pub fn only_live_routes_remain(cloud: Cloud) -> Result<()> {
    let scene = Scene::new(cloud, ClusterSample::Minimal)?;
    let anchors = scene.workers(2)?;
    let outside = route("10.200.0.0/24", &anchors[0]);
    scene.cluster.call("a route outside the pod network", |backend| async move {
        let failures = backend.set_routes(&[outside].into(), &[outside.destination]).await?;
        failures.into_values().next().map_or(Ok(()), Err)
    })?;
    let lasting =
        [outside, assign(&scene, &anchors[0], "10.244.0.0/24")?, assign(&scene, &anchors[1], "10.244.1.0/24")?];

    let (mut addresses, mut last) = (BTreeSet::new(), None::<Instance>);
    // Podman's addresses come from a hash, so only the size of the subnet bounds the wait for one to return.
    let mut has_reused = false;
    for number in 0..256 {
        if number >= 30 && has_reused {
            break;
        }
        let instance = scene.cluster.launch(&[format!("passing{number}")])?.remove(0);
        has_reused |= !addresses.insert(instance.internal_ip);
        let range = format!("10.244.{}.0/24", 2 + number / 2);
        scene.create(with(node_of(&instance), json!({"spec": {"podCIDRs": [range]}})))?;
        scene.until(&format!("the route of node {number}"), || {
            require_routes(&scene, &[&lasting[..], &[route(&range, &instance)]].concat())?;
            require_network(&scene, &instance, "RouteCreated")?;
            last.iter().try_for_each(|last| require_gone(&scene.api, "Node", &last.machine))
        })?;
        scene.cluster.terminate(&instance)?;
        scene.set_ready(&instance.machine, false)?;
        last = Some(instance);
    }
    ensure!(has_reused, "no address was used twice");
    scene.until("the last route to go", || require_routes(&scene, &lasting))
}

pub fn a_failed_or_lost_route_is_made_good(cloud: Cloud) -> Result<()> {
    let scene = Scene::new(cloud, ClusterSample::Minimal)?;
    let (workers, before) = (scene.workers(3)?, scene.account.inventory()?);
    for kind in [Kind::Create, Kind::Change] {
        scene.account.calls().inject(When::Kind(kind), Fault::Refuse(Refusal::Quota));
    }
    let routes = [assign(&scene, &workers[0], "10.244.0.0/24")?, assign(&scene, &workers[1], "10.244.1.0/24")?];
    // On Podman a machine holds only the others' routes, and the first may be seen before there is another.
    scene.until("the failure to show", || require_network(&scene, &workers[1], "NoRouteCreated"))?;
    scene.told(&scene.api.get("Node", &workers[1].machine)?, &["Warning FailedToCreateRoute"])?;
    scene.account.calls().clear();

    assign(&scene, &workers[2], "10.0.0.0/8")?;
    scene.until("the routes", || {
        require_routes(&scene, &routes)?;
        require_network(&scene, &workers[1], "RouteCreated")?;
        require_network(&scene, &workers[2], "NoRouteCreated")
    })?;

    let whole = scene.things()?;
    let lost = scene.account.inventory()?.into_iter().find(|item| !before.contains(item)).unwrap();
    scene.account.remove(&lost)?;
    assert_ne!(scene.things()?, whole);
    scene.advance(scene.cluster.backend.pace().repair);
    scene.until(&format!("{lost:?} to come back"), || {
        ensure!(scene.things()? == whole, "it has not");
        Ok(())
    })?;
    scene.finish()
}
