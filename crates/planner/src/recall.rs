//! The workload cluster as the operator last reported it, for a preview by someone who cannot reach it.

use capstan_api::conditions::{Condition, ConditionStatus, find};

use super::machine_health::{API_SERVER_POD, CONTROLLER_MANAGER_POD, ETCD_MEMBER, ETCD_POD, LEARNER, SCHEDULER_POD};
use super::{Desired, Etcd, Inside, Member, Node, Observed, Pod, Workload};

/// Fills in a snapshot from the conditions of the control plane and, by name, of its Machines.
///
/// The result is too old and too coarse to act on.
pub fn recall_health<'a>(
    desired: &Desired,
    seen: &mut Observed,
    control_plane: &[Condition],
    machines: impl IntoIterator<Item = (&'a str, &'a [Condition])>,
) {
    let certificates = find(control_plane, "CertificatesAvailable");
    seen.certificates_problem = certificates.filter(|it| it.is_false()).map(|it| it.message.clone());
    // The operator reads a certificate again before it acts on its date, and most likely finds the same.
    for machine in &mut seen.machines {
        machine.live_certificate_life = Some(desired.certificate_life);
    }
    let has_reason = |type_, reason: &str| find(control_plane, type_).is_some_and(|it| it.reason == reason);
    if !seen.initialized || has_reason("ControlPlaneComponentsHealthy", "ConnectionDown") {
        return;
    }
    let mut inside = Inside { has_kubeadm_config: true, ..Inside::default() };
    let mut etcd = Etcd::default();
    for (id, (name, conditions)) in (1..).zip(machines) {
        let Some(machine) = seen.machines.iter().find(|machine| machine.name == name) else { continue };
        let Some(node) = &machine.node else { continue };
        // A deleting machine's conditions say only that.
        let is_well = |type_| machine.deletion.is_some() || find(conditions, type_).is_some_and(Condition::is_true);
        let pod = |type_| if is_well(type_) { Pod::Ready } else { Pod::Starting };
        let state = Node {
            unreachable: find(conditions, API_SERVER_POD).is_some_and(|it| it.status == ConditionStatus::Unknown),
            api_server: pod(API_SERVER_POD),
            controller_manager: pod(CONTROLLER_MANAGER_POD),
            scheduler: pod(SCHEDULER_POD),
            etcd: pod(ETCD_POD),
            ..Node::healthy()
        };
        inside.nodes.insert(node.clone(), state);
        let learner = find(conditions, ETCD_MEMBER).is_some_and(|it| it.reason == LEARNER);
        etcd.members.push(Member { id, name: node.clone(), learner, alarms: Vec::new() });
        etcd.answering.extend(is_well(ETCD_MEMBER).then(|| node.clone()));
    }
    inside.etcd = (desired.stacked_etcd && !etcd.answering.is_empty()).then_some(etcd);
    seen.workload = Workload::Reachable(inside);
}
