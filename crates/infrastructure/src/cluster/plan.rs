use std::sync::Arc;

use capstan_api::capi::{ApiEndpoint, Cluster};
use capstan_api::infrastructure::{CLUSTER_ID_LIMIT, CapstanCluster};
use capstan_api::meta::Meta;

use super::ip_families;
use crate::fleet::Family;
use crate::problem::{Problem, Reason};

pub const FINALIZER: &str = "capstan.cluster.x-k8s.io/cluster";
/// On an externally managed cluster, until what our cloud controllers made for it is gone.
pub const SERVICES_FINALIZER: &str = "capstan.cluster.x-k8s.io/cloud-controllers";
/// Written before the credentials are let go, since without them nobody could check again.
pub const RESOURCES_DELETED: &str = "capstan.cluster.x-k8s.io/resources-deleted";

#[derive(Debug)]
pub enum ClusterStep {
    Ignore,
    Pause,
    Wait(Problem),
    Provision(Arc<Cluster>),
    DeleteResources,
    Finish {
        release_credentials: bool,
    },
    /// Keep an externally managed cluster and its credentials for as long as its Services may have load balancers.
    HoldForServices,
    /// Delete those, and the pod routes. The rest is its manager's.
    DeleteServices,
}

/// `machines` is how many CapstanMachines the cluster has.
pub fn plan(object: &CapstanCluster, family: &Family, machines: usize) -> ClusterStep {
    if object.is_deleting() && object.has_finalizer(SERVICES_FINALIZER) {
        return if family.pauses(object) { ClusterStep::Ignore } else { ClusterStep::DeleteServices };
    }
    if object.is_externally_managed() {
        let holds = may_get_services(object) && !object.is_deleting() && !family.pauses(object);
        return if holds && family.original.is_none() { ClusterStep::HoldForServices } else { ClusterStep::Ignore };
    }
    if object.is_deleting() && !object.has_finalizer(FINALIZER) {
        return ClusterStep::Ignore;
    }
    if family.pauses(object) {
        return ClusterStep::Pause;
    }
    match (&family.original, &family.cluster, object.is_deleting()) {
        (Some(_), _, true) => ClusterStep::Finish { release_credentials: false },
        (Some(original), _, false) => ClusterStep::Wait(Problem::duplicate_of(original)),
        (None, _, true) => plan_deletion(object, machines),
        (None, Some(cluster), false) => plan_provision(object, cluster),
        (None, None, false) => {
            ClusterStep::Wait(Problem::new(Reason::WaitingForCluster, "No Cluster refers to this object yet"))
        }
    }
}

fn may_get_services(object: &CapstanCluster) -> bool {
    let switches = object.spec.cloud_controllers.clone().unwrap_or_default();
    let makes_load_balancers = switches.service.unwrap_or(switches.node != Some(false));
    object.spec.cluster_id.is_some() && (makes_load_balancers || object.spec.is_routed())
}

fn plan_provision(object: &CapstanCluster, cluster: &Arc<Cluster>) -> ClusterStep {
    // One that runs must keep its load balancer in step, whatever its ranges.
    if !object.may_have_resources()
        && let Some(problem) = ip_families::refusal(&object.spec, &cluster.spec.cluster_network)
    {
        return ClusterStep::Wait(problem);
    }
    ClusterStep::Provision(cluster.clone())
}

fn plan_deletion(object: &CapstanCluster, machines: usize) -> ClusterStep {
    if !object.may_have_resources() || object.annotation(RESOURCES_DELETED).is_some() {
        ClusterStep::Finish { release_credentials: true }
    } else if machines > 0 {
        ClusterStep::Wait(Problem::new(
            Reason::Deleting,
            format!("Waiting for its CapstanMachines to go; {machines} left"),
        ))
    } else {
        ClusterStep::DeleteResources
    }
}

/// The endpoint that clients use already. Without a load balancer the user has to give one, on either object.
pub fn published_endpoint(object: &CapstanCluster, cluster: &Cluster) -> Result<Option<ApiEndpoint>, Problem> {
    let (own, clusters) = (object.spec.control_plane_endpoint.as_ref(), cluster.endpoint());
    let invalid = |message: String| Err(Problem::new(Reason::INVALID_SPEC, message));
    match (own, clusters, object.spec.has_load_balancer()) {
        (own, _, true) => Ok(own.cloned()),
        (None, None, false) => invalid("with loadBalancer.enabled false, spec.controlPlaneEndpoint is required".into()),
        (Some(own), Some(other), false) if own != other => {
            invalid(format!("spec.controlPlaneEndpoint is {own}, but the Cluster's is {other}"))
        }
        _ => Ok(own.or(clusters).cloned()),
    }
}

/// Begins with the Cluster's name, for whoever looks at the backend.
pub fn cluster_id(cluster_name: &str, random: u32) -> String {
    let readable: String = cluster_name.replace('.', "-").chars().take(CLUSTER_ID_LIMIT - 9).collect();
    format!("{readable}-{random:08x}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::World;

    fn check(facts: &str, expected: &str) {
        let world = World::with(facts);
        let step = match plan(&world.infrastructure, &world.family, usize::from(world.capstan_machine.is_some())) {
            ClusterStep::Wait(problem) => problem.reason.name().to_owned(),
            ClusterStep::Provision(_) => "Provision".to_owned(),
            step => format!("{step:?}"),
        };
        assert_eq!(step, expected, "{facts}");
    }

    #[test]
    fn acts_only_for_a_cluster_that_is_ours_and_not_paused() {
        check("", "Provision");
        check("no Cluster", "WaitingForCluster");
        check("paused", "Pause");
        check("paused, CapstanCluster deleted, no CapstanMachine", "Pause");
    }

    #[test]
    fn refuses_an_ip_family_only_while_nothing_has_been_created() {
        check("routed IPv6 pods, nothing created", "Unsupported");
        check("routed IPv6 pods", "Provision");
    }

    #[test]
    fn an_externally_managed_cluster_is_held_only_for_its_services() {
        check("externally managed", "HoldForServices");
        check("externally managed, held for services, CapstanCluster deleted", "DeleteServices");
        for facts in ["no ID", "paused", "a copy", "node controller off", "CapstanCluster deleted"] {
            check(&format!("externally managed, {facts}"), "Ignore");
        }
        check("externally managed, held for services, CapstanCluster deleted, paused", "Ignore");
    }

    #[test]
    fn outlives_its_machines_in_any_order_of_deletion() {
        check("CapstanCluster deleted", "Deleting");
        check("CapstanCluster deleted, no Cluster", "Deleting");
        check("CapstanCluster deleted, no Cluster, no CapstanMachine", "DeleteResources");
    }

    #[test]
    fn needs_no_backend_to_delete_what_was_never_made_or_is_gone() {
        check("CapstanCluster deleted, nothing created", "Finish { release_credentials: true }");
        check("CapstanCluster deleted, resources deleted", "Finish { release_credentials: true }");
    }

    #[test]
    fn a_copy_leaves_the_originals_resources_alone() {
        check("a copy", "DuplicateClusterID");
        check("a copy, CapstanCluster deleted, no CapstanMachine", "Finish { release_credentials: false }");
    }

    #[test]
    fn any_name_gives_a_valid_id() {
        assert_eq!(cluster_id("prod.eu", 0xbeef), "prod-eu-0000beef");
        assert_eq!(cluster_id(&"a".repeat(63), 0).len(), CLUSTER_ID_LIMIT);
    }
}
