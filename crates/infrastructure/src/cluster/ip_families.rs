//! IPv6 ranges that a cluster's backend cannot serve.

use capstan_api::capi::{ClusterNetwork, NetworkRanges};
use capstan_api::infrastructure::{CapstanClusterSpec, parse_ranges};
use capstan_cloud::ErrorKind;

use crate::problem::{Problem, Reason};

/// IPv6 as a second family passes unless it is to be routed, since a CNI may carry it over IPv4.
pub fn refusal(spec: &CapstanClusterSpec, network: &ClusterNetwork) -> Option<Problem> {
    let message = unroutable_pods(spec, network).or_else(|| ipv6_first(spec, network))?;
    Some(Problem::new(Reason::Backend(ErrorKind::Unsupported), message))
}

fn unroutable_pods(spec: &CapstanClusterSpec, network: &ClusterNetwork) -> Option<String> {
    if !spec.is_routed() {
        return None;
    }
    let range = parse_ranges(&network.pods.cidr_blocks).into_iter().find(|range| range.addr().is_ipv6())?;
    Some(format!(
        "the Cluster's spec.clusterNetwork.pods has {range}, and cloudControllers.route routes only IPv4. \
         Remove that range, or turn route off and install a CNI"
    ))
}

/// The API server and the kubelet take their own address from the first family.
fn ipv6_first(spec: &CapstanClusterSpec, network: &ClusterNetwork) -> Option<String> {
    if spec.may_have_ipv6() {
        return None;
    }
    let backend = spec.backend()?;
    let refuse = |field: &str, ranges: &NetworkRanges| {
        let range = parse_ranges(&ranges.cidr_blocks).into_iter().next().filter(|range| range.addr().is_ipv6())?;
        Some(format!(
            "the Cluster's spec.clusterNetwork.{field} starts with {range}, and this {backend} network gives \
             machines only IPv4. Put an IPv4 range first"
        ))
    };
    refuse("services", &network.services).or_else(|| refuse("pods", &network.pods))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    const V4: &str = "10.96.0.0/16";
    const V6: &str = "fd00::/108";

    fn message(mut spec: Value, pods: &[&str], services: &[&str]) -> Option<String> {
        spec["identityRef"] = json!({"name": "a"});
        let network = json!({"pods": {"cidrBlocks": pods}, "services": {"cidrBlocks": services}});
        refusal(&from_value(spec).unwrap(), &from_value(network).unwrap()).map(|problem| problem.message)
    }

    #[test]
    fn no_backend_routes_ipv6() {
        for (backend, settings) in
            [("podman", json!({})), ("outscale", json!({})), ("hetzner", json!({"location": "a"}))]
        {
            let spec = json!({backend: settings, "cloudControllers": {"route": true}});
            assert_eq!(message(spec.clone(), &[V4], &[V4]), None);
            assert!(message(spec, &[V4, V6], &[V4, V6]).unwrap().contains("pods has fd00::/108"), "{backend}");
        }
    }

    #[test]
    fn ipv6_cannot_come_first_where_machines_have_none() {
        for spec in [json!({"podman": {}}), json!({"outscale": {}})] {
            assert!(message(spec.clone(), &[V4], &[V6, V4]).unwrap().contains("services starts with fd00::/108"));
            assert!(message(spec.clone(), &[V6], &[]).unwrap().contains("pods starts with fd00::/108"));
            assert_eq!(message(spec, &[V4, V6], &[V4, V6]), None);
        }
    }

    #[test]
    fn a_network_that_may_have_ipv6_is_given_the_benefit_of_the_doubt() {
        for spec in [json!({"podman": {"network": {"name": "mine"}}}), json!({"pods": {}})] {
            assert_eq!(message(spec, &[V6], &[V6]), None);
        }
    }
}
