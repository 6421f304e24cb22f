//! `--controllers`.

use anyhow::{Result, bail, ensure};
use ipnet::IpNet;

use crate::NodeControllers;

#[derive(Debug, PartialEq)]
pub struct Selection {
    pub nodes: NodeControllers,
    pub service: bool,
}

/// Each controller's name here, then its names in Kubernetes' own manager.
const NAMES: [&[&str]; 5] = [
    &["node", "cloud-node", "cloud-node-controller"],
    &["lifecycle", "cloud-node-lifecycle", "cloud-node-lifecycle-controller"],
    &["service", "service-lb-controller"],
    &["route", "node-route-controller"],
    &["serving-certificates"],
];

impl Selection {
    pub fn parse(words: &[String], pod_network: &[IpNet], has_routes: bool) -> Result<Self> {
        let mut chosen = match words.iter().any(|word| word == "*") {
            true => [true, true, true, has_routes && !pod_network.is_empty(), false],
            false => [false; 5],
        };
        for word in words.iter().filter(|word| *word != "*") {
            let name = word.strip_prefix('-').unwrap_or(word);
            let Some((switch, _)) = chosen.iter_mut().zip(NAMES).find(|(_, names)| names.contains(&name)) else {
                bail!("--controllers has {word:?}, but the controllers are {}", NAMES.map(|names| names[0]).join(", "));
            };
            *switch = name == word;
        }
        ensure!(chosen.contains(&true), "--controllers leaves none to run");
        let [node, lifecycle, service, route, serving_certificates] = chosen;
        ensure!(!route || has_routes, "--controllers has route, but this backend has no routes");
        ensure!(!route || !pod_network.is_empty(), "the route controller needs --cluster-cidr");
        let route = route.then(|| pod_network.iter().map(IpNet::trunc).collect());
        Ok(Self { nodes: NodeControllers { node, lifecycle, route, serving_certificates }, service })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(flag: &str, has_cidr: bool, has_routes: bool) -> String {
        let words = Vec::from_iter(flag.split(',').map(String::from));
        let pod_network = Vec::from_iter(has_cidr.then(|| "10.244.0.0/16".parse().unwrap()));
        let names = |Selection { nodes, service }| {
            let switches = [nodes.node, nodes.lifecycle, service, nodes.route.is_some(), nodes.serving_certificates];
            Vec::from_iter(NAMES.iter().zip(switches).filter(|(_, is_on)| *is_on).map(|(names, _)| names[0])).join(" ")
        };
        Selection::parse(&words, &pod_network, has_routes).map_or_else(|error| error.to_string(), names)
    }

    #[test]
    fn the_default_routes_only_where_it_can() {
        assert_eq!(chosen("*", true, true), "node lifecycle service route");
        assert_eq!(chosen("*", false, true), "node lifecycle service");
        assert_eq!(chosen("*", true, false), "node lifecycle service");
    }

    #[test]
    fn names_add_and_remove_in_either_spelling() {
        assert_eq!(
            chosen("-service-lb-controller,*,serving-certificates", false, true),
            "node lifecycle serving-certificates"
        );
        assert_eq!(chosen("cloud-node,route", true, true), "node route");
    }

    #[test]
    fn a_choice_that_cannot_work_is_refused() {
        assert_eq!(chosen("route", false, true), "the route controller needs --cluster-cidr");
        assert_eq!(chosen("route", true, false), "--controllers has route, but this backend has no routes");
        assert_eq!(chosen("-route", true, true), "--controllers leaves none to run");
        assert!(chosen("nodes", true, true).starts_with("--controllers has \"nodes\", but the controllers are node,"));
    }
}
