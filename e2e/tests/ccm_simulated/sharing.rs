//! Things in the account that a Service or a Node does not have to itself.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use capstan_cloud::Reach;
use capstan_simulators::world::{LoadBalancer, Protocol, STRANGER};
use capstan_simulators::{Cloud, ClusterSample};
use serde_json::{Value, json};

use crate::account::Infrastructure;
use crate::objects::{UNINITIALIZED, balancer, has_taint, listener, node_of, ports, readiness, service, with};
use crate::scene::Scene;

/// How a Service asks for a load balancer that exists, and what the CapstanCluster calls it.
fn naming(cloud: Cloud, balancer: &LoadBalancer) -> Option<(Value, String)> {
    let annotated = |key: &str| (json!({"metadata": {"annotations": {key: balancer.name}}}), balancer.name.clone());
    match cloud.name {
        "hetzner" => Some(annotated("load-balancer.hetzner.cloud/name")),
        "outscale" => Some(annotated("service.beta.kubernetes.io/osc-load-balancer-name")),
        "pods" => None,
        _ => Some((json!({"spec": {"loadBalancerIP": balancer.address}}), balancer.address.to_string())),
    }
}

fn endpoint(scene: &Scene, cluster: &Infrastructure) -> Result<LoadBalancer> {
    let host = &cluster.endpoint.as_ref().context("the cluster has no endpoint")?.host;
    let found = scene.account.world()?.load_balancers.into_iter().find(|it| it.address.to_string() == *host);
    found.with_context(|| format!("no load balancer is at {host}"))
}

fn allow(scene: &mut Scene, name: &str) -> Result<()> {
    let change = json!({"cloudControllers": {"allowedLoadBalancers": [name]}});
    scene.reopen(change, scene.account.credentials(), Reach::Cluster)
}

pub fn another_clusters_things_are_refused(cloud: Cloud) -> Result<()> {
    let mut scene = Scene::new(cloud, ClusterSample::Minimal)?;
    let other = Infrastructure::create(&scene.account, &scene.site, ClusterSample::Minimal, json!({}))?;
    let theirs = other.launch(&["control"])?.remove(0);
    other.reconcile()?;
    let workers = scene.workers(1)?;
    let naming = naming(cloud, &endpoint(&scene, &other)?);
    let before = (scene.account.inventory()?, scene.account.world()?);

    let claim = json!({"spec": {"podCIDRs": ["10.244.9.0/24"]}, "status": readiness(false)});
    let node = scene.create(with(node_of(&theirs), claim))?;
    scene.told(&node, &["Warning NodeRefused", "not this cluster's"])?;
    // Not even the CapstanCluster can allow it.
    for (index, (asking, name)) in naming.iter().flat_map(|naming| [naming, naming]).enumerate() {
        if index == 1 {
            allow(&mut scene, name)?;
        }
        let thief = scene.create(with(service("thief"), asking.clone()))?;
        println!("{}", scene.told(&thief, &["Warning SyncLoadBalancerFailed"])?);
        assert_eq!(scene.api.get("Service", "thief")?["status"], thief["status"]);
        assert_eq!((scene.account.inventory()?, scene.account.world()?), before);
        scene.delete("Service", "thief")?;
    }
    scene.advance(Duration::from_secs(3600));
    scene.pass()?;
    assert_eq!((scene.account.inventory()?, scene.account.world()?), before);
    let node = scene.api.get("Node", &theirs.machine)?;
    assert!(has_taint(&node, UNINITIALIZED) && node["status"]["addresses"].is_null(), "{node}");

    scene.create(service("web"))?;
    scene.served("web", &workers)?;
    other.delete()?;
    scene.finish()
}

/// The load balancer is the cluster's own endpoint, so its reconciler has a say too.
pub fn an_adopted_listener_survives(cloud: Cloud) -> Result<()> {
    let mut scene = Scene::new(cloud, ClusterSample::Minimal)?;
    let (control, worker) = (scene.cluster.launch(&["control"])?.remove(0), scene.workers(1)?.remove(0));
    scene.cluster.reconcile()?;
    let (before, things) = (endpoint(&scene, &scene.cluster)?, scene.things()?);
    let (asking, name) = naming(cloud, &before).unwrap();
    let web = scene.create(with(service("web"), asking))?;
    scene.told(&web, &["Warning SyncLoadBalancerFailed", "allowedLoadBalancers"])?;
    assert_eq!(endpoint(&scene, &scene.cluster)?, before);

    allow(&mut scene, &name)?;
    let both_work = || {
        let now = balancer(&scene.api, &scene.account.world()?, "web")?;
        let (api, web) = (listener(&now, 6443)?, listener(&now, 80)?);
        ensure!(now.address == before.address && api.health_check == listener(&before, 6443)?.health_check, "{now:?}");
        ensure!(api.targets.iter().any(|it| it.provider_id == control.provider_id && it.port == 6443), "{api:?}");
        ensure!(web.targets.iter().any(|it| it.provider_id == worker.provider_id), "{web:?}");
        Ok(())
    };
    scene.until("the Service to be served", both_work)?;
    scene.cluster.reconcile()?;
    both_work()?;

    scene.api.patch("Service", "web", &json!({"spec": {"ports": ports(&[80, 6443])}}))?;
    scene.told(&web, &["Warning", "6443"])?;
    both_work()?;
    scene.delete("Service", "web")?;
    assert_eq!((endpoint(&scene, &scene.cluster)?, scene.things()?), (before, things));
    scene.finish()
}

/// First each Service has a load balancer, with the same port: a rule for a whole network may go by that. Then both
/// use the cluster's endpoint, and so share its firewall, its way to the nodes and its targets.
pub fn a_rule_stays_while_a_service_needs_it(cloud: Cloud) -> Result<()> {
    for (sample, is_adopted) in [(ClusterSample::Full, false), (ClusterSample::Minimal, true)] {
        let mut scene = Scene::new(cloud, sample)?;
        let (_, before) = (scene.workers(1)?, scene.things()?);
        let (mut asking, mut second_port) = (json!({}), 80);
        if is_adopted {
            let (adoption, name) = naming(cloud, &endpoint(&scene, &scene.cluster)?).unwrap();
            allow(&mut scene, &name)?;
            (asking, second_port) = (adoption, 443);
        }
        for (name, port) in [("first", 80), ("second", second_port)] {
            scene.create(with(with(service(name), asking.clone()), json!({"spec": {"ports": ports(&[port])}})))?;
            scene.until("an open path", || require_path(&scene, name, port))?;
        }

        // A repair would hide a removal, so the log has to show that nothing was made again.
        let creations = || scene.account.calls().count(|call| call.kind.is_create());
        let made = creations();
        scene.delete("Service", "first")?;
        require_path(&scene, "second", second_port)?;
        scene.cluster.reconcile()?;
        require_path(&scene, "second", second_port)?;
        assert_eq!(creations(), made);

        scene.delete("Service", "second")?;
        assert_eq!(scene.things()?, before);
        scene.finish()?;
    }
    Ok(())
}

/// Fails unless the firewalls let a client through to a node.
fn require_path(scene: &Scene, service: &str, port: u16) -> Result<()> {
    let world = scene.account.world()?;
    let balancer = balancer(&scene.api, &world, service)?;
    let target = listener(&balancer, port)?.targets.pop().context("it has no target")?;
    ensure!(world.admits(STRANGER, balancer.address, Protocol::Tcp, port), "{service} is shut: {:?}", world.filters);
    let is_reached = world.admits(balancer.source, target.address, Protocol::Tcp, target.port);
    ensure!(is_reached, "{service} cannot reach {target:?} from {}: {:?}", balancer.source, world.filters);
    Ok(())
}
