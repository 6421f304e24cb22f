//! The route controller: sends each Node's pod ranges to its instance.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use capstan_api::meta::Meta;
use capstan_cloud::{Backend, Instance, Route};
use capstan_runtime::Cache;
use ipnet::IpNet;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, NodeCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::{Refusal, Report, matching};

const NETWORK_UNAVAILABLE: &str = "NetworkUnavailable";

pub(crate) struct Plan<'a> {
    pub routes: BTreeSet<Route>,
    /// Each Node that has a pod range, with its instance if it is routed.
    pub nodes: Vec<(&'a Arc<Node>, Result<&'a Instance, Refusal>)>,
}

pub async fn sync(
    cache: &Cache<Node>,
    nodes: &[Arc<Node>],
    instances: &[Instance],
    backend: &dyn Backend,
    pod_network: &[IpNet],
    report: &mut Report,
) {
    let plan = plan(nodes, instances, pod_network);
    let failures = match backend.set_routes(&plan.routes).await {
        Ok(failures) => failures,
        Err(error) => return report.errors.push(error.into()),
    };
    for (node, verdict) in plan.nodes {
        let problem = match verdict {
            // A failed call says nothing of the routes that the Node has already.
            Ok(instance) if !instance.running || failures.contains_key(&instance.machine) => continue,
            // Its Machine is being deleted, and the Node with it.
            Err(Refusal::NoInstance) if matching::provider_id(node).is_some() => continue,
            Ok(_) => None,
            Err(refusal) => Some(refusal),
        };
        let newest = cache.get("", node.name()).unwrap_or_else(|| node.clone());
        let change = |node: &mut Node| set_condition(node, problem.as_ref(), Timestamp::now());
        report.errors.extend(cache.edit_shared_status(&newest, change).await.err());
        report.refusals.extend(problem.map(|refusal| (node.name().to_owned(), refusal)));
    }
    report.errors.extend(failures.iter().map(|(machine, error)| anyhow!("routing machine {machine}: {error}")));
}

pub(crate) fn plan<'a>(nodes: &'a [Arc<Node>], instances: &'a [Instance], pod_network: &[IpNet]) -> Plan<'a> {
    let mut plan = Plan { routes: BTreeSet::new(), nodes: Vec::new() };
    for (node, instance) in matching::pair(nodes, instances) {
        let ranges = node.spec.as_ref().and_then(|spec| spec.pod_cidrs.as_deref()).unwrap_or_default();
        if ranges.is_empty() {
            continue;
        }
        let verdict = instance.and_then(|instance| {
            for range in ranges {
                plan.routes.insert(route(range, instance, instances, pod_network, &plan.routes)?);
            }
            Ok(instance)
        });
        plan.nodes.push((node, verdict));
    }
    plan
}

fn route(
    range: &str,
    instance: &Instance,
    instances: &[Instance],
    pod_network: &[IpNet],
    taken: &BTreeSet<Route>,
) -> Result<Route, Refusal> {
    let is_allowed = |range: &IpNet| pod_network.iter().any(|allowed| allowed.contains(range));
    let destination = range.parse().ok().filter(is_allowed).ok_or_else(|| Refusal::OutsidePodNetwork(range.into()))?;
    let destination = destination.trunc();
    if destination.addr().is_ipv4() != instance.internal_ip.is_ipv4() {
        return Err(Refusal::NoGateway(destination));
    }
    let overlaps = |other: &Route| other.destination.contains(&destination) || destination.contains(&other.destination);
    if taken.iter().any(overlaps) || instances.iter().any(|instance| destination.contains(&instance.internal_ip)) {
        return Err(Refusal::Overlap(destination));
    }
    Ok(Route { destination, gateway: instance.internal_ip })
}

/// Only the status is compared: a network add-on may set the same condition in words of its own.
pub(crate) fn set_condition(node: &mut Node, problem: Option<&Refusal>, now: Timestamp) {
    let (status, reason, message) = match problem {
        None => ("False", "RouteCreated", "The pod range is routed".to_owned()),
        Some(refusal) => ("True", "NoRouteCreated", format!("This Node has no route, since {refusal}")),
    };
    let conditions = node.status.get_or_insert_default().conditions.get_or_insert_default();
    if conditions.iter().any(|condition| condition.type_ == NETWORK_UNAVAILABLE && condition.status == status) {
        return;
    }
    conditions.retain(|condition| condition.type_ != NETWORK_UNAVAILABLE);
    conditions.push(NodeCondition {
        type_: NETWORK_UNAVAILABLE.to_owned(),
        status: status.to_owned(),
        reason: Some(reason.to_owned()),
        message: Some(message),
        last_heartbeat_time: Some(Time(now)),
        last_transition_time: Some(Time(now)),
    });
}
