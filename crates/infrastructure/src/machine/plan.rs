use capstan_api::capi::{Cluster, Machine};
use capstan_api::infrastructure::{CapstanCluster, CapstanMachine};
use capstan_api::meta::Meta;

use crate::fleet::Family;
use crate::problem::{Problem, Reason};

pub const FINALIZER: &str = "capstan.cluster.x-k8s.io/machine";

/// The objects around a machine that is in use.
pub struct Place<'a> {
    pub cluster: &'a Cluster,
    pub infrastructure: &'a CapstanCluster,
    pub machine: &'a Machine,
}

pub enum MachineStep<'a> {
    Ignore,
    Pause,
    Wait(Problem),
    Create(Place<'a>),
    /// It has had its instance, and never gets another.
    Watch(Place<'a>),
    Delete(Option<&'a CapstanCluster>),
    /// There is nothing of its own to delete.
    Finish,
}

pub fn plan<'a>(object: &CapstanMachine, machine: Option<&'a Machine>, family: &'a Family) -> MachineStep<'a> {
    let infrastructure = family.infrastructure.as_deref();
    if object.is_deleting() && !object.has_finalizer(FINALIZER) {
        return MachineStep::Ignore;
    }
    if family.pauses(object) {
        return MachineStep::Pause;
    }
    if object.is_deleting() {
        let never_had_one = infrastructure.is_none() && object.spec.provider_id.is_none();
        return if never_had_one || family.original.is_some() {
            MachineStep::Finish
        } else {
            MachineStep::Delete(infrastructure)
        };
    }
    let Some((machine, cluster)) = machine.zip(family.cluster.as_deref()) else { return MachineStep::Ignore };
    let wait = |reason, message: &str| MachineStep::Wait(Problem::new(reason, message));
    let Some(infrastructure) = infrastructure else {
        return wait(Reason::WaitingForCluster, "The Cluster's infrastructureRef names no CapstanCluster that exists");
    };
    if let Some(original) = &family.original {
        return MachineStep::Wait(Problem::duplicate_of(original));
    }
    let place = Place { cluster, infrastructure, machine };
    if object.spec.provider_id.is_some() {
        MachineStep::Watch(place)
    } else if machine.is_deleting() || infrastructure.is_deleting() {
        wait(Reason::Deleting, "No instance is made, since the Machine or the CapstanCluster is being deleted")
    } else if let Some((own, clusters)) = object.spec.backend().zip(infrastructure.spec.backend())
        && own != clusters
    {
        wait(Reason::INVALID_SPEC, &format!("This machine has spec.{own}, but its cluster runs on {clusters}"))
    } else if !cluster.infrastructure_provisioned() {
        wait(Reason::WaitingForCluster, "Waiting for the cluster's network and endpoint")
    } else if machine.spec.bootstrap.data_secret_name.is_none() {
        wait(Reason::WaitingForBootstrapData, "Waiting for the bootstrap provider")
    } else if let Some(domain) = unknown_failure_domain(machine, infrastructure) {
        wait(
            Reason::UnknownFailureDomain,
            &format!("The CapstanCluster's spec.failureDomains does not list {domain:?}"),
        )
    } else {
        MachineStep::Create(place)
    }
}

fn unknown_failure_domain<'a>(machine: &'a Machine, infrastructure: &CapstanCluster) -> Option<&'a str> {
    let mut known = infrastructure.spec.failure_domains.iter().flatten();
    machine.spec.failure_domain.as_deref().filter(|name| known.all(|domain| domain.name != *name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::World;

    fn check(facts: &str, expected: &str) {
        let world = World::with(facts);
        let step = match plan(&world.capstan_machine.unwrap(), world.machine.as_ref(), &world.family) {
            MachineStep::Ignore => "Ignore",
            MachineStep::Pause => "Pause",
            MachineStep::Wait(problem) => problem.reason.name(),
            MachineStep::Create(..) => "Create",
            MachineStep::Watch(..) => "Watch",
            MachineStep::Delete(Some(_)) => "Delete",
            MachineStep::Delete(None) => "Delete, without credentials",
            MachineStep::Finish => "Finish",
        };
        assert_eq!(step, expected, "{facts}");
    }

    #[test]
    fn an_instance_is_made_once_everything_is_in_place() {
        check("no instance", "Create");
        check("no instance, no Machine", "Ignore");
        check("no instance, paused", "Pause");
        check("no instance, no status", "WaitingForCluster");
        check("no instance, no CapstanCluster", "WaitingForCluster");
        check("no instance, no bootstrap data", "WaitingForBootstrapData");
        check("no instance, unlisted failure domain", "UnknownFailureDomain");
        check("no instance, another backend", "InvalidSpec");
        check("no instance, Machine deleted", "Deleting");
        check("no instance, CapstanCluster deleted", "Deleting");
    }

    #[test]
    fn a_moved_machine_is_not_made_again() {
        check("no status", "Watch");
    }

    #[test]
    fn deletion_waits_for_nothing_but_a_pause() {
        check("CapstanMachine deleted, no Machine, no Cluster, no status", "Delete");
        check("CapstanMachine deleted, no instance, no bootstrap data", "Delete");
        check("CapstanMachine deleted, paused", "Pause");
    }

    #[test]
    fn an_instance_is_never_leaked_in_silence() {
        check("CapstanMachine deleted, no CapstanCluster", "Delete, without credentials");
        check("CapstanMachine deleted, no CapstanCluster, no instance", "Finish");
    }

    #[test]
    fn a_copy_leaves_the_originals_instance_alone() {
        check("a copy", "DuplicateClusterID");
        check("a copy, CapstanMachine deleted", "Finish");
    }
}
