//! Which controllers run for a cluster.

use capstan_api::infrastructure::parse_ranges;
use capstan_api::meta::Meta;
use capstan_ccm::{Lane, NodeControllers};

use crate::cluster::SERVICES_FINALIZER;
use crate::fleet::Family;

#[derive(Debug, Default, PartialEq)]
pub struct Duties {
    pub nodes: NodeControllers,
    pub service: bool,
}

/// `None` if there are none. `has_rival` says that a cloud-controller-manager is at work inside the cluster.
pub fn duties(family: &Family, has_rival: bool) -> Option<Duties> {
    let (cluster, infrastructure) = family.cluster.as_deref().zip(family.infrastructure.as_deref())?;
    if family.pauses(infrastructure) || family.pauses(cluster) || cluster.is_deleting() || family.original.is_some() {
        return None;
    }
    // The ID is about to be written. An external manager's omission, though, is left to be reported.
    if infrastructure.spec.cluster_id.is_none() && !infrastructure.is_externally_managed() {
        return None;
    }
    // Without the finalizer, nothing would delete a load balancer when the cluster goes.
    let is_unheld = infrastructure.is_externally_managed()
        && infrastructure.spec.cluster_id.is_some()
        && !infrastructure.has_finalizer(SERVICES_FINALIZER);
    let switches = infrastructure.spec.cloud_controllers.clone().unwrap_or_default();
    // Whoever switches the node controller off has another manager, whether or not that takes the Lease.
    let by_default = !has_rival && switches.node != Some(false);
    let pod_network = || parse_ranges(&cluster.spec.cluster_network.pods.cidr_blocks);
    let nodes = NodeControllers {
        node: switches.node.unwrap_or(by_default),
        lifecycle: switches.lifecycle.unwrap_or(by_default),
        route: (infrastructure.spec.is_routed() && !infrastructure.is_deleting()).then(pod_network),
        serving_certificates: switches.serving_certificates == Some(true),
    };
    let service = switches.service.unwrap_or(by_default) && !infrastructure.is_deleting() && !is_unheld;
    Some(Duties { nodes, service }).filter(|duties| *duties != Duties::default())
}

impl Duties {
    pub fn include(&self, lane: Lane) -> bool {
        !self.is_same_for(lane, &Self::default())
    }

    pub fn is_same_for(&self, lane: Lane, other: &Self) -> bool {
        match lane {
            Lane::Nodes => self.nodes == other.nodes,
            Lane::Services => self.service == other.service,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::*;
    use crate::testing::World;

    fn running(facts: &str, switches: Value, has_rival: bool) -> String {
        let mut family = World::with(facts).family;
        if let Some(infrastructure) = &mut family.infrastructure {
            let spec = &mut Arc::make_mut(infrastructure).spec;
            spec.cloud_controllers =
                serde_json::from_value::<Option<_>>(switches).unwrap().or(spec.cloud_controllers.take());
        }
        let Duties { nodes, service } = duties(&family, has_rival).unwrap_or_default();
        let all = [
            ("node", nodes.node),
            ("lifecycle", nodes.lifecycle),
            ("service", service),
            ("route", nodes.route.is_some()),
            ("certificates", nodes.serving_certificates),
        ];
        Vec::from_iter(all.into_iter().filter_map(|(name, is_on)| is_on.then_some(name))).join(" ")
    }

    #[test]
    fn the_controllers_run_until_the_cluster_is_paused_or_deleted() {
        for facts in ["", "no status", "externally managed, held for services"] {
            assert_eq!(running(facts, Value::Null, false), "node lifecycle service", "{facts}");
        }
        for facts in ["paused", "Cluster deleted", "no CapstanCluster", "a copy", "node controller off"] {
            assert_eq!(running(facts, Value::Null, false), "", "{facts}");
        }
    }

    #[test]
    fn the_controllers_wait_for_an_id_that_the_operator_has_yet_to_write() {
        assert_eq!(running("no ID", Value::Null, false), "");
        assert_eq!(running("no ID, externally managed", Value::Null, false), "node lifecycle service");
    }

    #[test]
    fn no_load_balancer_is_made_once_the_infrastructure_is_being_deleted() {
        assert_eq!(running("CapstanCluster deleted", json!({"service": true}), false), "node lifecycle");
    }

    #[test]
    fn no_load_balancer_is_made_before_its_deletion_is_assured() {
        assert_eq!(running("externally managed", Value::Null, false), "node lifecycle");
    }

    #[test]
    fn only_a_controller_left_at_its_default_stands_down() {
        assert_eq!(running("", json!({}), true), "");
        assert_eq!(running("", json!({"lifecycle": true, "route": true}), true), "lifecycle route");
        assert_eq!(
            running("", json!({"service": false, "servingCertificates": true}), false),
            "node lifecycle certificates"
        );
        assert_eq!(running("", json!({"node": false, "service": true}), false), "service");
    }
}
