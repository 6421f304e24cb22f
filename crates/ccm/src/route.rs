//! The route controller: sends each Node's pod ranges to its instance.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::anyhow;
use capstan_api::meta::Meta;
use capstan_cloud::{Error, Instance, Route, State};
use ipnet::IpNet;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, NodeCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tokio::time::Instant;

use crate::Refusal;
use crate::backoff::{Failures, is_passing};
use crate::matching::{Pair, condition, provider_id};
use crate::node_lane::Pass;

pub const NETWORK_UNAVAILABLE: &str = "NetworkUnavailable";

struct Plan<'a> {
    routes: BTreeSet<Route>,
    /// Each Node that has a pod range, with its instance if it is routed.
    nodes: Vec<Pair<'a>>,
}

#[derive(Default)]
pub struct RouteController {
    last: Option<Attempt>,
    failures: Failures,
}

struct Attempt {
    asked: Asked,
    outcome: Result<BTreeMap<String, Error>, Error>,
    due: Instant,
}

#[derive(PartialEq)]
struct Asked {
    routes: BTreeSet<Route>,
    pod_network: Vec<IpNet>,
    /// A cloud may tie a route to the instance, so one that takes over an address needs the same route anew.
    running: BTreeSet<String>,
}

impl RouteController {
    /// Returns when the cloud's routes are next to be checked.
    pub async fn sync(&mut self, pass: &mut Pass<'_>, pod_network: &[IpNet]) -> Instant {
        let Plan { routes, nodes } = plan(pass.pairs, pass.instances, pod_network);
        let running = nodes.iter().filter_map(|(_, instance)| instance.as_ref().ok());
        let running = running.filter(|it| it.state == State::Running).map(|it| it.provider_id.clone()).collect();
        let asked = Asked { routes, pod_network: pod_network.to_vec(), running };
        let current = self.last.take().filter(|last| last.asked == asked && pass.now < last.due);
        let is_fresh = current.is_none();
        let attempt = match current {
            Some(current) => current,
            None => self.attempt(pass, asked).await,
        };
        let attempt = self.last.insert(attempt);
        for (node, verdict) in nodes {
            let failure =
                |instance: &Instance| attempt.outcome.as_ref().map_or_else(Some, |it| it.get(&instance.machine));
            let problem = match verdict.map(|instance| (instance.state, failure(instance))) {
                Ok((State::Running, None)) => None,
                Ok((State::Running, Some(error))) if !is_passing(error) => {
                    if is_fresh {
                        let note = format!("Cannot route the pod range of Node {}: {error}", node.name());
                        pass.manager.events.warning(&**node, "FailedToCreateRoute", note);
                    }
                    // A failed call says nothing of the routes that the Node has already.
                    if condition(node, NETWORK_UNAVAILABLE).is_some() {
                        continue;
                    }
                    Some(error.to_string())
                }
                Ok(_) => continue,
                // Its instance is being deleted, and the Node will follow.
                Err(Refusal::NoInstance) if provider_id(node).is_some() => continue,
                Err(refusal) => {
                    pass.refuse(node, refusal.clone());
                    Some(refusal.to_string())
                }
            };
            let change = |node: &mut Node| set_condition(node, problem.as_deref(), Timestamp::now());
            pass.errors.extend(pass.manager.watches.nodes.edit_shared_status(&pass.newest(node), change).await.err());
        }
        pass.errors.extend(attempt.failure().filter(|it| !is_passing(it)).map(|error| anyhow!("routing: {error}")));
        attempt.due
    }

    async fn attempt(&mut self, pass: &Pass<'_>, asked: Asked) -> Attempt {
        let backend = &pass.cloud.backend;
        let outcome = backend.set_routes(&asked.routes, &asked.pod_network).await;
        let mut attempt = Attempt { asked, outcome, due: pass.now + backend.pace().repair };
        match attempt.failure() {
            Some(error) => attempt.due = attempt.due.min(self.failures.after(error, pass.now)),
            None => self.failures = Failures::default(),
        }
        attempt
    }
}

impl Attempt {
    fn failure(&self) -> Option<&Error> {
        self.outcome.as_ref().map_or_else(Some, |failures| failures.values().min_by_key(|error| is_passing(error)))
    }
}

fn plan<'a>(pairs: &[Pair<'a>], instances: &[Instance], pod_network: &[IpNet]) -> Plan<'a> {
    let mut plan = Plan { routes: BTreeSet::new(), nodes: Vec::new() };
    for (node, instance) in pairs.iter().filter(|(node, _)| !pod_ranges(node).is_empty()) {
        let verdict = instance.clone().and_then(|instance| {
            for range in pod_ranges(node) {
                plan.routes.insert(route(range, instance, instances, pod_network, &plan.routes)?);
            }
            Ok(instance)
        });
        plan.nodes.push((node, verdict));
    }
    plan
}

fn pod_ranges(node: &Arc<Node>) -> &[String] {
    node.spec.as_ref().and_then(|spec| spec.pod_cidrs.as_deref()).unwrap_or_default()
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
    let gateway = instance.internal_ip.filter(|gateway| gateway.is_ipv4() == destination.addr().is_ipv4());
    let gateway = gateway.ok_or(Refusal::NoGateway(destination))?;
    let overlaps = |other: &Route| other.destination.contains(&destination) || destination.contains(&other.destination);
    let is_covered = |instance: &Instance| instance.internal_ip.is_some_and(|ip| destination.contains(&ip));
    if taken.iter().any(overlaps) || instances.iter().any(is_covered) {
        return Err(Refusal::Overlap(destination));
    }
    Ok(Route { destination, gateway })
}

/// Only the status is compared: a network add-on may set the same condition in words of its own.
fn set_condition(node: &mut Node, problem: Option<&str>, now: Timestamp) {
    let (status, reason, message) = match problem {
        None => ("False", "RouteCreated", "The pod range is routed".to_owned()),
        Some(problem) => ("True", "NoRouteCreated", format!("This Node has no route: {problem}")),
    };
    if condition(node, NETWORK_UNAVAILABLE) == Some(status) {
        return;
    }
    let conditions = node.status.get_or_insert_default().conditions.get_or_insert_default();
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::matching::pair;
    use crate::testing::{instances, node, parse};

    #[test]
    fn a_range_is_routed_only_within_the_pod_network_and_to_the_backends_address() {
        let instances = instances();
        let pod_network = ["10.0.0.0/8", "fd00::/48"].map(|range| range.parse().unwrap());
        let range = |text: &str| text.parse().unwrap();
        for (claimed, expected) in [
            ("10.244.1.0/24", Ok("10.244.1.0/24 via 10.89.0.4")),
            ("0.0.0.0/0", Err(Refusal::OutsidePodNetwork("0.0.0.0/0".into()))),
            ("10.244.0.128/25", Err(Refusal::Overlap(range("10.244.0.128/25")))),
            ("10.89.0.0/24", Err(Refusal::Overlap(range("10.89.0.0/24")))),
            ("fd00::/64", Err(Refusal::NoGateway(range("fd00::/64")))),
        ] {
            let status = json!({"addresses": [{"type": "InternalIP", "address": "10.89.0.99"}]});
            let nodes = [
                node("a", json!({"spec": {"podCIDRs": ["10.244.0.0/24"]}})),
                node("b", json!({"spec": {"podCIDRs": [claimed]}, "status": status})),
            ];
            let plan = plan(&pair(&nodes, &instances, &parse), &instances, &pod_network);
            let routes = Vec::from_iter(plan.routes.iter().map(|to| format!("{} via {}", to.destination, to.gateway)));
            assert_eq!(routes, Vec::from_iter(["10.244.0.0/24 via 10.89.0.3"].into_iter().chain(expected.clone())));
            assert_eq!(plan.nodes[1].1.clone().err(), expected.err());
        }
    }

    #[test]
    fn the_network_condition_is_written_only_when_it_changes() {
        let mut routed = Node::default();
        set_condition(&mut routed, None, Timestamp::UNIX_EPOCH);
        let mut later = routed.clone();
        set_condition(&mut later, None, Timestamp::MAX);
        assert_eq!(later, routed);
        set_condition(&mut later, Some("no instance"), Timestamp::UNIX_EPOCH);
        assert_eq!(json!(later.status)["conditions"][0]["reason"], "NoRouteCreated");
    }
}
