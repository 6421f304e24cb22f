//! The service controller.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use capstan_lab::kubectl::name;
use capstan_simulators::world::{Direction, Protocol};
use capstan_simulators::{Cloud, ClusterSample, Item};
use serde_json::json;

use crate::objects::{EXCLUDED, listener, ports, require_event, service, with};
use crate::scene::Scene;

fn back_to(scene: &Scene, expected: &[(&'static str, String)]) -> Result<()> {
    scene.until("the account to be as it was", || {
        let things = scene.things()?;
        ensure!(things == expected, "it has {things:?}, not {expected:?}");
        Ok(())
    })
}

pub fn a_load_balancer_follows_its_service(cloud: Cloud) -> Result<()> {
    let scene = Scene::new(cloud, ClusterSample::Minimal)?;
    let (workers, before) = (scene.workers(2)?, scene.things()?);
    let edit = |patch| scene.api.patch("Service", "web", &patch);
    let classed =
        scene.create(with(service("classed"), json!({"spec": {"loadBalancerClass": "example.com/other"}})))?;
    let web = scene.create(service("web"))?;
    let address = scene.served("web", &workers)?.address;
    assert_eq!(
        scene.api.get("Service", "web")?["metadata"]["finalizers"],
        json!(["service.kubernetes.io/load-balancer-cleanup"])
    );
    assert_eq!(scene.api.get("Service", "classed")?, classed);

    scene.api.patch("Node", &workers[1].machine, &json!({"metadata": {"labels": {EXCLUDED: ""}}}))?;
    scene.served("web", &workers[..1])?;
    edit(json!({"spec": {"ports": [{"name": "a", "port": 443}, {"name": "b", "port": 9, "protocol": "SCTP"}]}}))?;
    let changed = scene.served("web", &workers[..1])?;
    assert_eq!((changed.address, changed.listeners.len()), (address, 1));
    scene.told(&web, &["Warning LoadBalancerSettingIgnored", "SCTP"])?;

    edit(json!({"spec": {"type": "ClusterIP", "ports": ports(&[80])}}))?;
    for reason in ["Ensuring", "Ensured", "Updated", "Deleting", "Deleted"] {
        scene.told(&web, &[&format!("Normal {reason}LoadBalancer")])?;
    }
    assert!(scene.api.get("Service", "web")?["metadata"]["finalizers"].is_null());
    assert_eq!(scene.things()?, before);

    // A Service that gets away without its cleanup loses its load balancer all the same.
    edit(json!({"spec": {"type": "LoadBalancer"}}))?;
    scene.served("web", &workers[..1])?;
    scene.api.delete("Service", "web")?;
    edit(json!({"metadata": {"finalizers": null}}))?;
    back_to(&scene, &before)?;

    scene.create(service("web"))?;
    scene.served("web", &workers[..1])?;
    scene.delete("Service", "web")?;
    assert_eq!(scene.things()?, before);
    scene.finish()
}

pub fn a_node_without_an_instance_is_skipped(cloud: Cloud) -> Result<()> {
    let scene = Scene::new(cloud, ClusterSample::Minimal)?;
    let workers = scene.workers(8)?;
    let (lost, others) = workers.split_first().unwrap();
    scene.cluster.terminate(lost)?;
    let web = scene.create(service("web"))?;
    scene.served("web", others)?;
    scene.told(&web, &["Warning LoadBalancerTargetSkipped", &lost.machine])?;
    assert_eq!(scene.nodes()?.len(), 8);
    scene.finish()
}

pub fn source_ranges_are_never_left_open(cloud: Cloud) -> Result<()> {
    // Of the host's Services, only one of type LoadBalancer has source ranges.
    if cloud.name == "pods" {
        restrict_sources(cloud, ClusterSample::Full, true)?;
    }
    restrict_sources(cloud, ClusterSample::Minimal, !["hetzner", "pods"].contains(&cloud.name))
}

fn restrict_sources(cloud: Cloud, sample: ClusterSample, can_enforce: bool) -> Result<()> {
    const FRIEND: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 7);
    const STRANGER: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 7);
    let scene = Scene::new(cloud, sample)?;
    let (workers, web) = (scene.workers(1)?, scene.create(service("web"))?);
    let address = scene.served("web", &workers)?.address;
    let is_open_to = |client| {
        let world = scene.account.world()?;
        let listens = world.load_balancers.iter().any(|it| it.address == address && listener(it, 80).is_ok());
        anyhow::Ok(listens && world.passes(address, Direction::Inbound, client, Protocol::Tcp, 80))
    };
    assert!(is_open_to(STRANGER)?);

    scene.api.patch("Service", "web", &json!({"spec": {"loadBalancerSourceRanges": ["192.0.2.0/24"]}}))?;
    let is_enforced = scene.until("the stranger to be shut out", || {
        ensure!(!is_open_to(STRANGER)?, "the port is open");
        let is_enforced = is_open_to(FRIEND)?;
        if !is_enforced {
            require_event(&scene.api, &web, &["Warning SyncLoadBalancerFailed", "source ranges"])?;
        }
        Ok(is_enforced)
    })?;
    assert_eq!(is_enforced, can_enforce);

    let malformed = json!({"service.beta.kubernetes.io/load-balancer-source-ranges": "192.0.2"});
    let patch = json!({"metadata": {"annotations": malformed}, "spec": {"loadBalancerSourceRanges": null}});
    assert!(scene.api.patch("Service", "web", &patch).is_err(), "the API server lets a malformed range through");
    scene.api.patch("Service", "web", &json!({"spec": {"loadBalancerSourceRanges": null}}))?;
    let address = scene.served("web", &workers)?.address;
    scene.until("the port to open again", || {
        ensure!(scene.account.world()?.passes(address, Direction::Inbound, STRANGER, Protocol::Tcp, 80), "it is shut");
        Ok(())
    })?;
    scene.finish()
}

pub fn local_traffic_goes_only_to_pods_nodes(cloud: Cloud) -> Result<()> {
    let scene = Scene::new(cloud, ClusterSample::Minimal)?;
    let workers = scene.workers(2)?;
    let web = scene.create(with(service("web"), json!({"spec": {"externalTrafficPolicy": "Local"}})))?;
    if scene.cluster.backend.probes_node_health() {
        let balancer = scene.served("web", &workers)?;
        let listener = listener(&balancer, 80)?;
        let check = listener.health_check.unwrap();
        assert_eq!(
            (json!(check.port), check.path.as_deref()),
            (web["spec"]["healthCheckNodePort"].clone(), Some("/healthz"))
        );
        let world = scene.account.world()?;
        let is_probed = |at| world.passes(at, Direction::Inbound, balancer.source, Protocol::Tcp, check.port);
        assert!(listener.targets.iter().all(|target| is_probed(target.address)));
        return scene.finish();
    }
    let on = |worker: usize| json!({"endpoints": [{"addresses": ["10.244.0.2"], "nodeName": workers[worker].machine}]});
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": "web", "labels": {"kubernetes.io/service-name": name(&web)}},
    });
    scene.told(&web, &["Warning UnAvailableLoadBalancer"])?;
    scene.create(with(slice, on(0)))?;
    scene.served("web", &workers[..1])?;
    scene.api.patch("discovery.k8s.io/v1/EndpointSlice", "web", &on(1))?;
    scene.served("web", &workers[1..])?;
    scene.finish()
}

/// Whatever was made for a Service and can be removed is, in turn.
pub fn drift_is_repaired(cloud: Cloud) -> Result<()> {
    let scene = Scene::new(cloud, ClusterSample::Minimal)?;
    let (workers, before) = (scene.workers(1)?, scene.account.inventory()?);
    scene.create(service("web"))?;
    scene.served("web", &workers)?;
    let made = || {
        let mut made = scene.account.inventory()?;
        made.retain(|item| !before.contains(item));
        made.sort_by(|a: &Item, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
        anyhow::Ok(made)
    };
    let (count, mut removed) = (made()?.len(), Vec::new());
    for index in 0..count {
        let item = made()?.remove(index);
        if item.loss == capstan_simulators::Loss::Impossible {
            continue;
        }
        scene.account.remove(&item)?;
        scene.advance(scene.cluster.backend.pace().repair);
        scene.until(&format!("{item:?} to come back"), || {
            ensure!(made()?.len() == count, "there are {:?}", made()?);
            Ok(())
        })?;
        scene.served("web", &workers)?;
        removed.push(item.kind);
    }
    println!("{}: repaired {removed:?}", cloud.name);
    assert!(!removed.is_empty());
    scene.finish()
}

pub fn a_selector_limits_the_targets(cloud: Cloud) -> Result<()> {
    let scene = Scene::new(cloud, ClusterSample::Minimal)?;
    let workers = scene.workers(2)?;
    let select =
        |selector| json!({"metadata": {"annotations": {"load-balancer.hetzner.cloud/node-selector": selector}}});
    let label = |index: usize| {
        scene.api.patch("Node", &workers[index].machine, &json!({"metadata": {"labels": {"pool": "edge"}}}))
    };
    label(0)?;
    let web = scene.create(with(service("web"), select("pool in (edge, ingress)")))?;
    scene.served("web", &workers[..1])?;
    assert!(require_event(&scene.api, &web, &["LoadBalancerSettingIgnored"]).is_err());
    label(1)?;
    scene.served("web", &workers)?;
    scene.api.patch("Service", "web", &select("pool in (edge"))?;
    scene.told(&web, &["Warning", "node-selector is malformed"])?;
    scene.served("web", &workers)?;
    scene.finish()
}
