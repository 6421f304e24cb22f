//! What each Service needs.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use capstan_api::infrastructure::Protocol;
use capstan_api::meta::Meta;
use capstan_cloud::{BalancerRequest, Ingress, Instance, ServicePort, ServiceRef};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::{LoadBalancerIngress, Node, Service, ServiceSpec};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::core::SelectorExt;

use super::selector;
use crate::matching::{Pair, has_taint, provider_id, uid};

pub const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
pub const SERVICE_NAME: &str = "kubernetes.io/service-name";
const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const SCALED_DOWN: &str = "ToBeDeletedByClusterAutoscaler";

#[derive(Clone, Debug, PartialEq)]
pub enum ServiceStep {
    Ensure(Box<Settings>, Targets),
    /// The cloud is not called, so a load balancer that exists stays as it is.
    Refuse(String),
    Delete,
}

/// What a Service asks for itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    service: ServiceRef,
    ports: Vec<ServicePort>,
    source_ranges: Vec<IpNet>,
    health_check_port: Option<u16>,
    address: Option<IpAddr>,
    client_affinity: bool,
    pub wants_ipv6: bool,
    /// What is asked for and left out.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Targets {
    pub instances: Vec<Instance>,
    /// The Nodes that should be among them, and why each is not.
    pub missing: Vec<String>,
}

pub fn is_ours(service: &Service) -> bool {
    wants_balancer(service) || needs_cleanup(service)
}

pub fn wants_balancer(service: &Service) -> bool {
    let is_classless = service.spec.as_ref().is_some_and(|spec| spec.load_balancer_class.is_none());
    is_load_balancer(service) && is_classless && !service.is_deleting()
}

fn needs_cleanup(service: &Service) -> bool {
    service.has_finalizer(FINALIZER) && (service.is_deleting() || !is_load_balancer(service))
}

fn is_load_balancer(service: &Service) -> bool {
    service.spec.as_ref().is_some_and(|spec| spec.type_.as_deref() == Some("LoadBalancer"))
}

/// The API server gives one to exactly the Services whose traffic policy is Local.
pub fn health_check_port(service: &Service) -> Option<u16> {
    port(service.spec.as_ref()?.health_check_node_port)
}

/// Which Node this is, if it should get traffic. Readiness and cordons are left to the health checks.
pub fn as_target(node: &Node) -> Option<(&str, Option<&str>)> {
    let is_false = |value| ["0", "f", "F", "false", "False", "FALSE"].contains(&value);
    let is_wanted = node.label(EXCLUDED).is_none_or(is_false) && !node.is_deleting() && !has_taint(node, SCALED_DOWN);
    is_wanted.then(|| (uid(node), provider_id(node)))
}

/// `endpoints` are given for a cloud that cannot ask the Nodes which of them have a pod of the Service.
/// `selector_key` is the cloud's annotation for a selector of Nodes.
pub fn plan(
    service: &Service,
    pairs: &[Pair<'_>],
    endpoints: Option<&[Arc<EndpointSlice>]>,
    selector_key: Option<&str>,
) -> ServiceStep {
    let Some(spec) = service.spec.as_ref().filter(|_| wants_balancer(service)) else { return ServiceStep::Delete };
    let mut settings = match settings(service, spec) {
        Ok(settings) => settings,
        Err(problem) => return ServiceStep::Refuse(problem.to_string()),
    };
    let selector = match selector::parse(selector_key.and_then(|key| service.annotation(key)).unwrap_or_default()) {
        Ok(selector) => selector,
        Err(problem) => return ServiceStep::Refuse(format!("the annotation node-selector is malformed: {problem}")),
    };
    let hosts = endpoints.filter(|_| settings.health_check_port.take().is_some()).map(|all| hosts(service, all));
    let has_pod = |node: &Node| hosts.as_ref().is_none_or(|it| it.contains(node.name()));
    let is_target =
        |node: &Node| as_target(node).is_some() && selector.matches(kube::ResourceExt::labels(node)) && has_pod(node);
    let mut targets = Targets::default();
    for (node, instance) in pairs.iter().filter(|(node, _)| is_target(node)) {
        match instance {
            Ok(instance) => targets.instances.push(Instance::clone(instance)),
            Err(refusal) => targets.missing.push(format!("Node {} is not a target: {refusal}", node.name())),
        }
    }
    targets.instances.sort_by(|a, b| a.provider_id.cmp(&b.provider_id));
    ServiceStep::Ensure(Box::new(settings), targets)
}

/// The Nodes with a ready pod of the Service.
fn hosts<'a>(service: &Service, slices: &'a [Arc<EndpointSlice>]) -> BTreeSet<&'a str> {
    let own =
        slices.iter().filter(|slice| slice.ns() == service.ns() && slice.label(SERVICE_NAME) == Some(service.name()));
    let endpoints = own.flat_map(|slice| &slice.endpoints);
    let ready = endpoints.filter(|endpoint| endpoint.conditions.as_ref().and_then(|it| it.ready) != Some(false));
    ready.filter_map(|endpoint| endpoint.node_name.as_deref()).collect()
}

fn settings(service: &Service, spec: &ServiceSpec) -> Result<Settings> {
    let (mut ports, mut warnings) = (Vec::new(), Vec::new());
    for entry in spec.ports.iter().flatten() {
        let name = entry.protocol.as_deref().unwrap_or("TCP");
        let protocol = [Protocol::Tcp, Protocol::Udp].into_iter().find(|it| it.name().eq_ignore_ascii_case(name));
        match (protocol, port(Some(entry.port)).zip(port(entry.node_port))) {
            (Some(protocol), Some((port, node_port))) => ports.push(ServicePort { protocol, port, node_port }),
            (None, _) => warnings.push(format!("port {} is not served, since it is {name}", entry.port)),
            (_, None) => warnings.push(format!("port {} is not served, since it has no node port", entry.port)),
        }
    }
    // One that exists keeps its address and loses its listeners.
    ensure!(!ports.is_empty() || !ingress(service).is_empty(), "{}", warnings.join("; "));
    let address = spec.load_balancer_ip.as_deref().filter(|text| !text.is_empty());
    let address =
        address.map(|text| text.parse().with_context(|| format!("loadBalancerIP {text:?} is not an address")));
    Ok(Settings {
        service: reference(service),
        ports,
        source_ranges: source_ranges(service, spec)?,
        health_check_port: health_check_port(service),
        address: address.transpose()?,
        client_affinity: spec.session_affinity.as_deref() == Some("ClientIP"),
        wants_ipv6: spec.ip_families.iter().flatten().any(|family| family == "IPv6"),
        warnings,
    })
}

/// Empty stands for everyone, so a malformed range is an error and is never skipped.
fn source_ranges(service: &Service, spec: &ServiceSpec) -> Result<Vec<IpNet>> {
    let texts = match (spec.load_balancer_source_ranges.as_deref(), service.annotation(SOURCE_RANGES)) {
        (Some(ranges @ [_, ..]), _) => Vec::from_iter(ranges.iter().map(String::as_str)),
        (_, Some(list)) if !list.trim().is_empty() => list.split(',').collect(),
        _ => Vec::new(),
    };
    let parse = |text: &str| text.trim().parse().with_context(|| format!("the source range {text:?} is malformed"));
    let ranges = texts.into_iter().map(|text| parse(text).map(|range: IpNet| range.trunc()));
    let ranges = ranges.collect::<Result<BTreeSet<_>>>()?;
    let is_open = |ipv4| ranges.iter().any(|range| range.prefix_len() == 0 && range.addr().is_ipv4() == ipv4);
    let is_everyone = is_open(true) && (is_open(false) || ranges.iter().all(|range| range.addr().is_ipv4()));
    Ok(if is_everyone { Vec::new() } else { ranges.into_iter().collect() })
}

fn port(number: Option<i32>) -> Option<u16> {
    number?.try_into().ok().filter(|port| *port != 0)
}

pub fn reference(service: &Service) -> ServiceRef {
    ServiceRef {
        uid: uid(service).to_owned(),
        namespace: service.ns().to_owned(),
        name: service.name().to_owned(),
        annotations: service.metadata.annotations.clone().unwrap_or_default(),
    }
}

fn ingress(service: &Service) -> &[LoadBalancerIngress] {
    service.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_deref()).unwrap_or_default()
}

pub fn set_ingress(service: &mut Service, wanted: &[Ingress]) {
    let (blank, text) = (LoadBalancerIngress::default, |text: &dyn ToString| Some(text.to_string()));
    let entry = |ingress: &Ingress| match ingress {
        Ingress::Address(ip) => LoadBalancerIngress { ip: text(ip), ip_mode: text(&"VIP"), ..blank() },
        Ingress::ProxiedAddress(ip) => LoadBalancerIngress { ip: text(ip), ip_mode: text(&"Proxy"), ..blank() },
        // The API server refuses an address in a host name's place.
        Ingress::Hostname(ip) if ip.parse::<IpAddr>().is_ok() => {
            LoadBalancerIngress { ip: text(ip), ip_mode: text(&"Proxy"), ..blank() }
        }
        Ingress::Hostname(name) => LoadBalancerIngress { hostname: text(name), ..blank() },
    };
    let wanted = Vec::from_iter(wanted.iter().map(entry));
    if ingress(service) != wanted {
        let status = service.status.get_or_insert_default().load_balancer.get_or_insert_default();
        status.ingress = Some(wanted).filter(|wanted| !wanted.is_empty());
    }
}

impl Settings {
    pub fn request<'a>(&'a self, targets: &'a Targets) -> BalancerRequest<'a> {
        BalancerRequest {
            service: &self.service,
            ports: &self.ports,
            source_ranges: &self.source_ranges,
            health_check_port: self.health_check_port,
            address: self.address,
            client_affinity: self.client_affinity,
            targets: &targets.instances,
        }
    }
}

#[cfg(test)]
mod tests;
