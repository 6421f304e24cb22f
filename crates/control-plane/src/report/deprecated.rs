//! `status.deprecated`, with upstream's names and reasons, for the alerts and health checks that still read it.

use capstan_api::capi::{Machine, MachineStatus};
use capstan_api::conditions::{self, Condition, READY};
use capstan_api::control_plane::ControlPlaneStatus;
use capstan_api::deprecated::Fault::{Error, Info, Warning};
use capstan_api::deprecated::{self, V1Beta1Condition};
use jiff::Timestamp;

use crate::objects::Replica;

const SUMMED_UP: [&str; 6] =
    ["MachinesCreated", "MachinesSpecUpToDate", "Resized", "MachinesReady", "Available", "CertificatesAvailable"];

/// Follows the rest of `status`, which is to be filled in first.
pub fn fill(status: &mut ControlPlaneStatus, replicas: &[Replica], creation_failure: Option<&str>, now: Timestamp) {
    let machines: Vec<_> = replicas.iter().map(|replica| &*replica.machine).collect();
    let has_ready_node = |machine: &&&Machine| conditions::is_true(machine.conditions(), "NodeReady");
    let ready = i32::try_from(machines.iter().filter(has_ready_node).count()).unwrap_or(i32::MAX);

    let machines_ready = V1Beta1Condition::summary("MachinesReady", machines.iter().filter_map(|it| readiness(it)));
    let mut wanted = mirrors(&status.conditions);
    wanted.extend(resized(&status.conditions, machines_ready.status == "True"));
    wanted.extend(match creation_failure {
        Some(why) => Some(V1Beta1Condition::fails("MachinesCreated", Error("MachineGenerationFailed"), why)),
        None => machines.first().map(|_| V1Beta1Condition::holds("MachinesCreated")),
    });
    wanted.extend(machines.first().map(|_| machines_ready));

    let old = &mut status.deprecated.get_or_insert_default().v1beta1;
    old.updated_replicas = status.up_to_date_replicas;
    old.ready_replicas = Some(ready);
    old.unavailable_replicas = status.replicas.map(|all| all - ready);
    for condition in wanted {
        deprecated::set(&mut old.conditions, condition, now);
    }
    let parts = SUMMED_UP.iter().filter_map(|type_| old.conditions.iter().find(|it| it.type_ == *type_));
    let summary = V1Beta1Condition::summary(READY, parts);
    deprecated::set(&mut old.conditions, summary, now);
}

/// `wanted` are the current conditions that we are about to give the Machine.
pub fn fill_machine(status: &mut MachineStatus, wanted: &[Condition], now: Timestamp) {
    for condition in wanted.iter().filter_map(of_machine) {
        deprecated::set(&mut status.deprecated.get_or_insert_default().v1beta1.conditions, condition, now);
    }
}

fn of_machine(current: &Condition) -> Option<V1Beta1Condition> {
    let type_ = &*current.type_;
    let is_pod = type_.ends_with("PodHealthy");
    let fault = match (type_, &*current.reason) {
        ("OwnerRemediated", "MachineDeleting") => Warning("RemediationInProgress"),
        ("OwnerRemediated", _) => Warning("WaitingForRemediation"),
        _ if !is_pod && type_ != "EtcdMemberHealthy" => return None,
        (_, "Deleting") => Info("Deleting"),
        _ if !is_pod => Error("EtcdMemberUnhealthy"),
        (_, "Provisioning") => Info("PodProvisioning"),
        (_, "DoesNotExist") => Error("PodMissing"),
        _ => Error("PodFailed"),
    };
    let if_unknown = if is_pod { "PodInspectionFailed" } else { "MemberInspectionFailed" };
    Some(V1Beta1Condition::mirror(type_, current, fault, if_unknown))
}

fn mirrors(current: &[Condition]) -> Vec<V1Beta1Condition> {
    const COMPONENTS: &str = "ControlPlaneComponentsHealthy";
    let table = [
        ("Available", "Initialized", Info("WaitingForKubeadmInit"), "WaitingForKubeadmInit"),
        ("CertificatesAvailable", "CertificatesAvailable", Warning("CertificatesGenerationFailed"), "Unknown"),
        ("MachinesSpecUpToDate", "MachinesUpToDate", Warning("RollingUpdateInProgress"), "Unknown"),
        ("EtcdClusterHealthy", "EtcdClusterHealthy", Error("EtcdClusterUnhealthy"), "EtcdClusterUnknown"),
        (COMPONENTS, COMPONENTS, Error("ControlPlaneComponentsUnhealthy"), "ControlPlaneComponentsUnknown"),
    ];
    let mirror = |(old, new, if_false, if_unknown)| {
        Some(V1Beta1Condition::mirror(old, conditions::find(current, new)?, if_false, if_unknown))
    };
    table.into_iter().filter_map(mirror).collect()
}

/// A change of size ends only when every machine is ready. Until then, `None` keeps what was said.
fn resized(current: &[Condition], are_ready: bool) -> Option<V1Beta1Condition> {
    let scaling = current.iter().find(|it| it.is_true() && ["ScalingUp", "ScalingDown"].contains(&&*it.type_));
    match scaling {
        Some(scaling) => Some(V1Beta1Condition::fails("Resized", Warning(&scaling.type_), &scaling.message)),
        None => are_ready.then(|| V1Beta1Condition::holds("Resized")),
    }
}

fn readiness(machine: &Machine) -> Option<&V1Beta1Condition> {
    let conditions = &machine.status.as_ref()?.deprecated.as_ref()?.v1beta1.conditions;
    conditions.iter().find(|condition| condition.type_ == READY)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ready_after(conditions: &[(&str, bool)], creation_failure: Option<&str>) -> (String, Option<String>) {
        let conditions = conditions.iter().map(|(type_, holds)| Condition::new(type_, *holds, "Why", "")).collect();
        let mut status = ControlPlaneStatus { conditions, ..Default::default() };
        fill(&mut status, &[], creation_failure, Timestamp::UNIX_EPOCH);
        let ready = status.deprecated.unwrap().v1beta1.conditions.remove(0);
        assert_eq!(ready.type_, READY);
        (ready.status, ready.reason)
    }

    #[test]
    fn ready_gives_the_gravest_reason() {
        let because = |reason: &str| ("False".to_owned(), Some(reason.to_owned()));
        assert_eq!(ready_after(&[("Initialized", true), ("ScalingUp", false)], None), ("True".to_owned(), None));
        assert_eq!(ready_after(&[("Initialized", false)], None), because("WaitingForKubeadmInit"));
        assert_eq!(ready_after(&[("Initialized", false), ("ScalingUp", true)], None), because("ScalingUp"));
        assert_eq!(ready_after(&[("MachinesUpToDate", false)], None), because("RollingUpdateInProgress"));
        assert_eq!(ready_after(&[("ScalingUp", true)], Some("refused")), because("MachineGenerationFailed"));
    }
}
