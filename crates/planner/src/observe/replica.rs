//! One control-plane machine's objects, and what the planner sees of them.

use std::sync::Arc;

use capstan_api::capi::Machine;
use capstan_api::conditions::{self, Condition, ConditionStatus, READY};
use capstan_api::contract::{CONTROL_PLANE_GROUP, annotation};
use capstan_api::control_plane::{FIRST_MACHINE_OF, PRE_DRAIN_HOOK, annotation as ours};
use capstan_api::family::{Config, ControlPlane, Family};
use capstan_api::infrastructure::{BACKEND_UNREACHABLE, BOOTING};
use capstan_api::joins::{STAGED, Turn};
use capstan_api::meta::{Meta, group_of};
use kube::api::DynamicObject;
use kube::core::PartialObjectMeta;

use super::{MEMBER_REMOVED, Obstacle, remediation};
use crate::{Controller, copies};

/// An infrastructure provider's object, of which only the metadata means anything here.
pub type Opaque = PartialObjectMeta<DynamicObject>;

/// A control-plane Machine, and the objects that it refers to if they exist.
#[derive(Clone, Debug)]
pub struct Replica {
    pub machine: Arc<Machine>,
    pub config: Option<Arc<Config>>,
    pub infrastructure: Option<Arc<Opaque>>,
}

impl Replica {
    pub fn observed(&self, control_plane: &ControlPlane) -> crate::Machine {
        let machine = &*self.machine;
        let status = machine.status.as_ref();
        let version = machine.spec.version.clone().unwrap_or_default();
        let config = self.config.as_ref().map(|config| copies::with_originals(&config.spec));
        let config = config.as_ref();
        let is_comparable = Obstacle::of_replica(self, control_plane).is_none();
        let condition = |type_| conditions::find(machine.conditions(), type_);
        let verdict = |type_| {
            condition(type_).filter(|condition| condition.status != ConditionStatus::Unknown).map(Condition::is_true)
        };
        let initialization = status.and_then(|status| status.initialization.as_ref());
        let provisioned = initialization.is_some_and(|initialization| initialization.infrastructure_provisioned);
        let trouble = condition("InfrastructureReady").filter(|it| is_trouble(it));
        let has_no_id = machine.spec.provider_id.as_ref().is_none_or(String::is_empty);
        crate::Machine {
            name: machine.name().to_owned(),
            created: machine.metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default(),
            controller: controller(machine, control_plane),
            drift: crate::drift(
                control_plane,
                &version,
                config.filter(|_| is_comparable),
                self.infrastructure.as_deref().and_then(cloned_from),
            ),
            version,
            kubelet_version: status
                .and_then(|status| Some(status.node_info.as_ref()?.kubelet_version.clone()))
                .filter(|version| !version.is_empty()),
            failure_domain: machine.spec.failure_domain.clone(),
            provider_id: machine.spec.provider_id.clone(),
            node: machine.node_name().map(str::to_owned),
            has_node_ref: machine.node_name().is_some(),
            turn: Turn::of(machine),
            is_staged: machine.annotation(STAGED).is_some(),
            honours_staging: false,
            has_earlier_keys: false,
            has_instance: provisioned,
            certificates_expire: status.and_then(|status| Some(status.certificates_expiry_date.as_ref()?.0)),
            live_certificate_life: None,
            expects_taint: crate::expects_taint(config),
            delete_requested: machine.annotation(annotation::DELETE_MACHINE).is_some(),
            remediate_requested: machine.annotation(annotation::REMEDIATE_MACHINE).is_some(),
            health_check: verdict("HealthCheckSucceeded"),
            awaits_remediation: verdict("OwnerRemediated") == Some(false),
            remediation_for: remediation(machine, ours::REMEDIATION_FOR),
            infrastructure_failed: provisioned && condition("InfrastructureReady").is_some_and(is_failure),
            lacks_instance: trouble.is_some_and(|it| has_no_id || reason_has(it, &["Stopped", "Gone"])),
            infrastructure_deleted: self
                .infrastructure
                .as_ref()
                .and_then(|it| Some(it.metadata.deletion_timestamp.as_ref()?.0)),
            boot_problem: trouble.and_then(|it| it.message.lines().next()).map(str::to_owned),
            member_removed: machine.annotation(MEMBER_REMOVED).is_some(),
            first_machine_of: machine.annotation(FIRST_MACHINE_OF).map(str::to_owned),
            ready: verdict(READY),
            ready_message: condition(READY).map(|ready| ready.message.clone()).unwrap_or_default(),
            available: verdict("Available") == Some(true),
            has_hook: machine.annotation(ours::PRE_TERMINATE_HOOK).is_some(),
            has_drain_hook: machine.annotation(PRE_DRAIN_HOOK).is_some(),
            deletion: deletion(machine),
        }
    }
}

/// The Machine's config, if that is of this family.
pub fn config_name(machine: &Machine, family: Family) -> Option<&str> {
    machine.spec.bootstrap.config_ref.as_ref()?.name_if_of::<Config>(&family)
}

/// The `Kind.group` and name of the template that an infrastructure machine was made from.
pub fn cloned_from(object: &Opaque) -> Option<(&str, &str)> {
    object.annotation(annotation::CLONED_FROM_GROUP_KIND).zip(object.annotation(annotation::CLONED_FROM_NAME))
}

pub fn controller(machine: &Machine, control_plane: &ControlPlane) -> Controller {
    let nobody = Controller::Nobody { has_our_config: config_name(machine, control_plane.family).is_some() };
    let Some(owner) = machine.controller() else { return nobody };
    let has_our_name = group_of(&owner.api_version) == CONTROL_PLANE_GROUP
        && owner.kind == control_plane.kind_name()
        && owner.name == control_plane.name();
    if !has_our_name {
        Controller::Other(format!("{}/{}", owner.kind, owner.name))
    } else if Some(&owner.uid) == control_plane.metadata.uid.as_ref() {
        Controller::Us
    } else {
        nobody
    }
}

/// Whether a change to a Machine could alter a step, and not merely the words of a report.
pub fn bears_on_plan(old: &Machine, new: &Machine) -> bool {
    let facts = |machine: &Machine| {
        let status = machine.status.as_ref()?;
        let verdicts =
            ["HealthCheckSucceeded", "OwnerRemediated", "InfrastructureReady", "Deleting", READY, "Available"]
                .map(|type_| conditions::find(&status.conditions, type_).map(|it| (it.status, it.reason.clone())));
        let node = (status.node_ref.clone(), status.node_info.clone());
        Some((verdicts, node, status.initialization.clone(), status.certificates_expiry_date.clone()))
    };
    old.metadata.owner_references != new.metadata.owner_references || facts(old) != facts(new)
}

/// Our own infrastructure is also not ready while it boots, or when its backend does not answer.
pub(super) fn is_failure(infrastructure_ready: &Condition) -> bool {
    infrastructure_ready.is_false() && ![BOOTING, BACKEND_UNREACHABLE].contains(&&*infrastructure_ready.reason)
}

/// The contract has no reason that tells a failure from a slow start, but providers name theirs alike.
fn is_trouble(infrastructure_ready: &Condition) -> bool {
    let words = ["Fail", "Error", "Unavailable", "Unreachable", "NoFree", "Stopped", "Gone", "Missing", "Crashing"];
    infrastructure_ready.is_false() && reason_has(infrastructure_ready, &words)
}

fn reason_has(condition: &Condition, words: &[&str]) -> bool {
    words.iter().any(|word| condition.reason.contains(word))
}

fn deletion(machine: &Machine) -> Option<crate::Deletion> {
    let last_stages = ["WaitingForBootstrapDeletion", "DeletingNode", "DeletionCompleted"];
    let stage = conditions::find(machine.conditions(), "Deleting").map(|deleting| deleting.reason.as_str());
    Some(crate::Deletion {
        destroyed: stage.is_some_and(|stage| last_stages.contains(&stage)),
        since: machine.metadata.deletion_timestamp.as_ref()?.0,
        drained: machine.awaits_pre_terminate_hooks(),
        other_hooks: machine.other_hooks(annotation::PRE_TERMINATE_HOOK_PREFIX, ours::PRE_TERMINATE_HOOK),
    })
}
