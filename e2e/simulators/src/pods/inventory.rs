//! What an account's namespace holds, in the terms that all clouds share.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail};
use capstan_lab::kubectl::{self, name, text};
use serde_json::{Value, json};

use super::host::Namespace;
use super::kubelet::POD_NETWORK;
use crate::world::{Direction, Filter, Listener, LoadBalancer, Private, Protocol, Rule, Target, Vm, World};
use crate::{Item, Loss};

const SERVICE_UID: &str = "capstan.cluster.x-k8s.io/service-uid";
const TARGET: &str = "target.capstan.cluster.x-k8s.io/";

pub fn items(namespace: &Namespace) -> Result<Vec<Item>> {
    let mut all = Vec::new();
    for pod in namespace.list("pods")? {
        all.push(Item::new(Item::INSTANCE, provider_id(&pod), full_name(&pod), Loss::Reported));
        let labels = pod["metadata"]["labels"].as_object().into_iter().flatten();
        for service in labels.filter_map(|(key, _)| key.strip_prefix(TARGET)) {
            let link = format!("{service} {}", name(&pod));
            all.push(Item::new("target", &link, &link, Loss::Repaired));
        }
    }
    for service in namespace.list("services")? {
        let (id, is_endpoint) =
            (text(&service["metadata"]["uid"]), service["metadata"]["labels"][SERVICE_UID].is_null());
        all.push(Item::new(
            "service",
            id,
            full_name(&service),
            if is_endpoint { Loss::Reported } else { Loss::Repaired },
        ));
        for field in ["selector", "loadBalancerSourceRanges"].into_iter().filter(|it| !service["spec"][it].is_null()) {
            let part = format!("{} {field}", name(&service));
            all.push(Item::new("service-field", &part, &part, Loss::Repaired));
        }
    }
    // A claim in use cannot be removed, and a Secret is not read again once its machine has started.
    for (kind, plural) in [("secret", "secrets"), ("claim", "persistentvolumeclaims")] {
        let item =
            |object: Value| Item::new(kind, text(&object["metadata"]["uid"]), full_name(&object), Loss::Impossible);
        all.extend(namespace.list(plural)?.into_iter().map(item));
    }
    Ok(all)
}

pub fn remove(namespace: &Namespace, item: &Item) -> Result<()> {
    let name = item.name.rsplit('/').next().unwrap_or_default();
    match (item.kind, name.split_once(' ')) {
        (Item::INSTANCE, _) => namespace.remove(&format!("pods/{name}")),
        ("service", _) => namespace.remove(&format!("services/{name}")),
        ("target", Some((service, pod))) => namespace
            .patch(&format!("pods/{pod}"), &json!({"metadata": {"labels": {format!("{TARGET}{service}"): null}}})),
        ("service-field", Some((service, field))) => {
            namespace.patch(&format!("services/{service}"), &json!({"spec": {field: null}}))
        }
        _ => bail!("{item:?} cannot be removed"),
    }
}

pub fn world(namespace: &Namespace) -> Result<World> {
    let pods = namespace.list("pods")?;
    let vm = |pod: &Value| Vm {
        provider_id: provider_id(pod),
        hostname: name(pod).to_owned(),
        running: pod["status"]["phase"] == "Running",
        private: address(&pod["status"]["podIP"]).map(|address| Private { address, network: POD_NETWORK }),
        ..Vm::default()
    };
    let mut world = World { vms: pods.iter().map(vm).collect(), ..World::default() };
    for service in namespace.list("services")? {
        let (spec, internal) = (&service["spec"], service["spec"]["type"] != "LoadBalancer");
        let at = if internal { &spec["clusterIP"] } else { &service["status"]["loadBalancer"]["ingress"][0]["ip"] };
        let Some(address) = address(at) else { continue };
        let listeners = kubectl::items(&spec["ports"]).iter().map(|port| listener(spec, port, &pods));
        let (name, listeners) = (name(&service).to_owned(), listeners.collect::<Result<_>>()?);
        world.load_balancers.push(LoadBalancer { name, address, internal, source: address, listeners });
        if let Some(peers) = serde_json::from_value(spec["loadBalancerSourceRanges"].clone())? {
            let rules = vec![Rule { protocol: None, ports: Rule::ALL_PORTS, peers }];
            world.filters.push(Filter { guards: vec![address], direction: Direction::Inbound, rules });
        }
    }
    Ok(world)
}

fn listener(spec: &Value, port: &Value, pods: &[Value]) -> Result<Listener> {
    let number = |field| serde_json::from_value::<u16>(port[field].clone()).context("a port is not a number");
    let target_port = number("targetPort")?;
    let is_selected = |pod: &&Value| {
        let selector = spec["selector"].as_object();
        selector.is_some_and(|selector| selector.iter().all(|(key, value)| pod["metadata"]["labels"][key] == *value))
    };
    let target = |pod: &Value| {
        Some(Target { provider_id: provider_id(pod), address: address(&pod["status"]["podIP"])?, port: target_port })
    };
    Ok(Listener {
        protocol: if port["protocol"] == "UDP" { Protocol::Udp } else { Protocol::Tcp },
        port: number("port")?,
        proxy_protocol: false,
        health_check: None,
        targets: pods.iter().filter(is_selected).filter_map(target).collect(),
    })
}

fn provider_id(pod: &Value) -> String {
    format!("pods:///{}", full_name(pod))
}

fn full_name(object: &Value) -> String {
    format!("{}/{}", text(&object["metadata"]["namespace"]), name(object))
}

fn address(value: &Value) -> Option<Ipv4Addr> {
    text(value).parse().ok()
}
