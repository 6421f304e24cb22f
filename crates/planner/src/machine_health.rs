//! The conditions that the control plane keeps on each of its Machines.

use capstan_api::conditions::Condition;
use capstan_api::conditions::ConditionStatus::{self, False, True, Unknown};
use capstan_api::version::Version;

use super::pods::CONTROL_PLANE_ROLE;
use super::reasons::raised;
use super::view::{View, is_marked, is_waiting};
use super::{Blocker, Machine, Node, Pod, remediation, rollout};

pub const API_SERVER_POD: &str = "APIServerPodHealthy";
pub const CONTROLLER_MANAGER_POD: &str = "ControllerManagerPodHealthy";
pub const SCHEDULER_POD: &str = "SchedulerPodHealthy";
pub const LABELS_AND_TAINTS: &str = "NodeKubeadmLabelsAndTaintsSet";
pub const ETCD_POD: &str = "EtcdPodHealthy";
pub const ETCD_MEMBER: &str = "EtcdMemberHealthy";
/// A reason of [`ETCD_MEMBER`].
pub const LEARNER: &str = "Learner";

/// A condition's status, reason and message.
type Verdict = (ConditionStatus, &'static str, String);

/// The health conditions, all of which a Machine needs in order to be Ready. In another order than upstream's, a
/// hand-over would edit each Machine.
pub fn readiness_gates(external_etcd: bool) -> &'static [&'static str] {
    if external_etcd {
        &[LABELS_AND_TAINTS, API_SERVER_POD, CONTROLLER_MANAGER_POD, SCHEDULER_POD]
    } else {
        &[LABELS_AND_TAINTS, API_SERVER_POD, CONTROLLER_MANAGER_POD, SCHEDULER_POD, ETCD_POD, ETCD_MEMBER]
    }
}

pub fn health(view: &View, machine: &Machine) -> Vec<Condition> {
    let condition = |gate: &&str| {
        let (status, reason, message) = judge(view, machine, gate).unwrap_or_else(|unjudged| unjudged);
        Condition::new(gate, status, reason, message)
    };
    readiness_gates(!view.desired.stacked_etcd).iter().map(condition).collect()
}

/// `Err` is the verdict when the thing itself cannot be looked at.
fn judge(view: &View, machine: &Machine, gate: &str) -> Result<Verdict, Verdict> {
    if machine.deletion.is_some() {
        return Err((False, "Deleting", "the Machine is being deleted".into()));
    }
    if is_waiting(machine) {
        return Err((Unknown, "WaitingForTurn", "the Machine is staged, and waiting its turn to join".into()));
    }
    let name = machine.node.as_ref().ok_or_else(|| uninspected("the Machine has no Node yet"))?;
    view.inside().ok_or_else(|| (Unknown, "ConnectionDown", Blocker::WorkloadUnreachable.to_string()))?;
    if gate == ETCD_MEMBER {
        return member(view, machine, name);
    }
    let node = view.node(machine).ok_or_else(|| uninspected(format!("Node {name} does not exist")))?;
    let (component, pod) = match gate {
        API_SERVER_POD => ("kube-apiserver", &node.api_server),
        CONTROLLER_MANAGER_POD => ("kube-controller-manager", &node.controller_manager),
        SCHEDULER_POD => ("kube-scheduler", &node.scheduler),
        ETCD_POD => ("etcd", &node.etcd),
        _ => return Ok(labels_and_taints(machine, name, node)),
    };
    if node.unreachable {
        return Err(uninspected(format!("Node {name} is unreachable")));
    }
    let reason = match pod {
        Pod::Ready => return Ok((True, "Running", String::new())),
        Pod::Missing => "DoesNotExist",
        Pod::Starting => "Provisioning",
        Pod::Failed(_) => "Failed",
    };
    Ok((False, reason, format!("pod {component}-{name} {pod}")))
}

fn member(view: &View, machine: &Machine, name: &str) -> Result<Verdict, Verdict> {
    view.etcd().ok_or_else(|| uninspected(Blocker::EtcdUnreachable.to_string()))?;
    let problem = match view.member(machine) {
        None => "does not exist".to_owned(),
        Some(member) if member.learner => {
            return Ok((False, LEARNER, format!("etcd member {name} is still a learner")));
        }
        Some(member) if !member.alarms.is_empty() => raised(&member.alarms),
        Some(member) if !view.answers(member) => "does not answer".to_owned(),
        Some(_) => return Ok((True, "Healthy", String::new())),
    };
    Ok((False, "NotHealthy", format!("etcd member {name} {problem}")))
}

fn labels_and_taints(machine: &Machine, name: &str, node: &Node) -> Verdict {
    let missing = match (node.has_label, node.has_taint || !machine.expects_taint) {
        (true, true) => return (True, "Set", String::new()),
        (false, true) => "label",
        (true, false) => "taint",
        (false, false) => "label and taint",
    };
    (False, "NotSet", format!("Node {name} lacks the {missing} {CONTROL_PLANE_ROLE}"))
}

fn uninspected(why: impl Into<String>) -> Verdict {
    (Unknown, "InspectionFailed", why.into())
}

pub fn up_to_date(view: &View, machine: &Machine) -> Condition {
    if let Some(obstacle) = view.seen.obstacles.iter().find(|obstacle| obstacle.obscures(&machine.name)) {
        return Condition::new("UpToDate", Unknown, "NotUnderstood", obstacle.to_string());
    }
    let mut reasons: Vec<_> = rollout::reasons(view, machine).iter().map(ToString::to_string).collect();
    // No reason for a rollout: the same image would give the same kubelet again.
    let release = |text: &str| text.parse::<Version>().ok().map(|it| (it.release(), it.0.patch));
    if let Some(kubelet) = machine.kubelet_version.as_ref().filter(|it| release(it) != release(&machine.version)) {
        reasons.push(format!("runs kubelet {kubelet}, not {}", machine.version));
    }
    let reason = if reasons.is_empty() { "UpToDate" } else { "NotUpToDate" };
    Condition::new("UpToDate", reasons.is_empty(), reason, reasons.join("; "))
}

/// `None` unless the machine is marked and there is something to add to what the health check wrote.
pub fn owner_remediated(view: &View, machine: &Machine) -> Option<Condition> {
    if !is_marked(machine) {
        return None;
    }
    let (reason, message) = if machine.deletion.is_some() {
        ("MachineDeleting", "the Machine is being deleted".to_owned())
    } else {
        let blocker = remediation::remediate(&view.only(|other| !is_waiting(other)), machine).err()?;
        let needs_help = matches!(
            blocker,
            Blocker::QuorumLost { .. }
                | Blocker::WouldLoseQuorum { .. }
                | Blocker::LastHealthyMachine { .. }
                | Blocker::RetriesExhausted { .. }
        );
        (if needs_help { "CannotBeRemediated" } else { "RemediationDeferred" }, blocker.to_string())
    };
    Some(Condition::new("OwnerRemediated", false, reason, message))
}
