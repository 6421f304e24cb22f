//! The snapshot that the planner decides from: plain values, read in one pass.

use std::collections::{BTreeMap, BTreeSet};

use capstan_api::joins::Turn;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Drift;
use crate::observe::Obstacle;

/// Everything known about one control plane, apart from its spec.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observed {
    /// The control plane has a deletion timestamp.
    pub deleting: bool,
    /// The cluster has run: the control plane has the annotation that [`Step::MarkInitialized`](super::Step) writes,
    /// or its status or the Cluster's says so.
    pub initialized: bool,
    /// The annotation that [`Step::MarkInitialized`](super::Step) writes is there.
    pub marked_initialized: bool,
    /// The annotation that [`Step::StartRollout`](super::Step) writes is there.
    pub rollout_started: bool,
    /// The control plane's `remediation-in-progress` annotation.
    pub remediation: Option<Remediation>,
    /// The Cluster's infrastructure is provisioned.
    pub infrastructure_provisioned: bool,
    /// The Cluster has a control-plane endpoint.
    pub has_endpoint: bool,
    /// Why the cluster's certificates cannot be used, if they cannot. Names Secrets, never their content.
    pub certificates_problem: Option<String>,
    /// Why the name template gives no name for this cluster.
    pub naming_problem: Option<String>,
    pub obstacles: Vec<Obstacle>,
    pub cluster_created: Timestamp,
    /// The version that the Cluster's topology is about to give the control plane, if it differs from `spec.version`
    /// and `spec.version` is not the topology's current upgrade step.
    pub pending_version: Option<String>,
    /// The Cluster's failure domains that take control-plane machines.
    pub failure_domains: Vec<String>,
    /// Every control-plane Machine of the Cluster, whoever controls it, in any order.
    pub machines: Vec<Machine>,
    /// How many worker Machines and MachinePools the Cluster has. Only read while `deleting`.
    pub workers: usize,
    pub upgrade_snapshot: UpgradeSnapshot,
    /// The annotation that [`Step::OweSnapshot`](super::Step) writes is there.
    pub snapshot_owed: bool,
    /// When a machine last failed to come up in each failure domain, under this generation of the spec.
    pub failed_domains: BTreeMap<String, Timestamp>,
    /// The keys are those of a cluster that has run elsewhere, so only a restore may make the first machine.
    pub awaits_restore: bool,
    /// A restore has taken the old control plane away, and the new one does not serve yet.
    pub restoring: bool,
    /// The etcd member that is being defragmented.
    pub defragmenting: Option<String>,
    pub workload: Workload,
}

/// The snapshot of etcd that comes before `spec.version`'s first machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum UpgradeSnapshot {
    /// It has been taken, or the spec asks for none.
    #[default]
    NotNeeded,
    Untried,
    Failed,
}

impl Workload {
    pub fn inside(&self) -> Option<&Inside> {
        match self {
            Self::Reachable(inside) => Some(inside),
            Self::Unreachable { .. } => None,
        }
    }
}

impl Observed {
    pub fn etcd(&self) -> Option<&Etcd> {
        self.workload.inside()?.etcd.as_ref()
    }

    pub(crate) fn etcd_mut(&mut self) -> Option<&mut Etcd> {
        match &mut self.workload {
            Workload::Reachable(inside) => inside.etcd.as_mut(),
            Workload::Unreachable { .. } => None,
        }
    }

    pub(crate) fn edit_machine(&mut self, name: &str, change: impl FnMut(&mut Machine)) {
        self.machines.iter_mut().filter(|machine| machine.name == name).for_each(change);
    }

    /// Gives each Machine that lacks a `nodeRef` the Node that core will give it: the only one with its provider ID.
    /// Core takes half a minute to connect to a new cluster, and falls behind under load.
    pub fn match_nodes(&mut self) {
        let Workload::Reachable(inside) = &self.workload else { return };
        let mut claimed: BTreeSet<_> = self.machines.iter().filter_map(|machine| machine.node.clone()).collect();
        for machine in self.machines.iter_mut().filter(|it| it.node.is_none() && it.provider_id.is_some()) {
            let mut matches = inside.nodes.iter().filter(|(_, node)| node.provider_id == machine.provider_id);
            if let (Some((name, _)), None) = (matches.next(), matches.next())
                && claimed.insert(name.clone())
            {
                machine.node = Some(name.clone());
            }
        }
    }
}

/// A control-plane Machine.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    pub name: String,
    pub created: Timestamp,
    pub controller: Controller,
    /// `spec.version`.
    pub version: String,
    /// `status.nodeInfo.kubeletVersion`.
    pub kubelet_version: Option<String>,
    pub failure_domain: Option<String>,
    /// `spec.providerID`.
    pub provider_id: Option<String>,
    /// The name in `status.nodeRef`, or the one that [`Observed::match_nodes`] has found.
    pub node: Option<String>,
    /// Core has found its Node, so health checks see that too.
    pub has_node_ref: bool,
    pub turn: Turn,
    /// It has the annotations that [`Step::EndStaging`](super::Step) removes.
    pub is_staged: bool,
    /// Its data comes from a bootstrap provider that holds a staged machine back. An earlier release would not.
    pub honours_staging: bool,
    /// Its infrastructure has been provisioned, so it has a host and an address.
    pub has_instance: bool,
    /// The fields in which it differs from the control plane's spec, as [`drift`](super::drift) gives them.
    pub drift: Vec<Drift>,
    /// It is older than the stage that a rotation is in.
    pub has_earlier_keys: bool,
    /// `status.certificatesExpiryDate`, or the live certificate's date where that has just been read.
    pub certificates_expire: Option<Timestamp>,
    /// How long the live certificate lasts in all, if it has just been read.
    pub live_certificate_life: Option<SignedDuration>,
    /// Its config leaves the control-plane taint on, as [`expects_taint`](super::expects_taint) says.
    pub expects_taint: bool,
    /// It has the `cluster.x-k8s.io/delete-machine` annotation.
    pub delete_requested: bool,
    /// It has the `cluster.x-k8s.io/remediate-machine` annotation.
    pub remediate_requested: bool,
    /// Its `HealthCheckSucceeded` condition, if that is True or False.
    pub health_check: Option<bool>,
    /// Its `OwnerRemediated` condition is False.
    pub awaits_remediation: bool,
    /// Its `remediation-for` annotation.
    pub remediation_for: Option<Remediation>,
    /// Its `InfrastructureReady` condition is False although `status.initialization.infrastructureProvisioned` is true.
    pub infrastructure_failed: bool,
    /// Its infrastructure provider says that it could not make or start an instance.
    pub lacks_instance: bool,
    /// When core asked for its instance to be destroyed.
    pub infrastructure_deleted: Option<Timestamp>,
    /// The first line of what its infrastructure provider says has gone wrong.
    pub boot_problem: Option<String>,
    /// It has the annotation that [`Step::RemoveMember`](super::Step) writes.
    pub member_removed: bool,
    /// The UID of the restore request that it was made for.
    pub first_machine_of: Option<String>,
    /// Its `Ready` condition, if that is True or False.
    pub ready: Option<bool>,
    /// The message of its `Ready` condition.
    pub ready_message: String,
    /// Its `Available` condition is True.
    pub available: bool,
    /// It has the `kcp-cleanup` pre-terminate hook.
    pub has_hook: bool,
    pub has_drain_hook: bool,
    pub deletion: Option<Deletion>,
}

/// Who controls a Machine.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Controller {
    /// This control plane, by UID.
    #[default]
    Us,
    /// It has no controller, or one with this control plane's kind and name but another UID, as after a restore.
    Nobody {
        /// Its `configRef` is of the kind that this control plane writes.
        has_our_config: bool,
    },
    /// Something else, as `Kind/name`.
    Other(String),
}

/// How far a Machine's deletion has come.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Deletion {
    pub since: Timestamp,
    /// Its `Deleting` condition has the reason `WaitingForPreTerminateHook`, so the drain is over.
    pub drained: bool,
    /// Core says that its instance has been destroyed.
    pub destroyed: bool,
    /// The names of its pre-terminate hooks other than `kcp-cleanup`.
    pub other_hooks: Vec<String>,
}

/// One remediation, in the JSON form of the `remediation-in-progress` and `remediation-for` annotations.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Remediation {
    pub machine: String,
    pub timestamp: Timestamp,
    #[serde(default)]
    pub retry_count: u32,
}

/// The workload cluster, as far as it can be seen.
#[derive(Clone, Debug, PartialEq)]
pub enum Workload {
    /// Its API server cannot be read, or its watches have not yet listed everything.
    Unreachable {
        /// When this process last read it or, if it never has, first tried to. Health conditions keep their values
        /// for a while from then, so that a restart does not make them flap.
        last_seen: Option<Timestamp>,
    },
    Reachable(Inside),
}

impl Default for Workload {
    fn default() -> Self {
        Self::Unreachable { last_seen: None }
    }
}

/// What was read from the workload cluster. Nodes and pods may come from a cache; `etcd` may not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inside {
    /// `kube-system/kubeadm-config` exists. Only read until the control plane is initialised.
    pub has_kubeadm_config: bool,
    /// By name: the Nodes of control-plane Machines, and any other with the control-plane label.
    pub nodes: BTreeMap<String, Node>,
    /// `None` with external etcd, and when no member answered.
    pub etcd: Option<Etcd>,
}

/// A Node and its static pods. [`Node::new`] builds one from the API objects.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub provider_id: Option<String>,
    /// It is tainted unreachable or its `Ready` condition is Unknown, so its pods' status is out of date.
    pub unreachable: bool,
    pub has_label: bool,
    pub has_taint: bool,
    pub api_server: Pod,
    pub controller_manager: Pod,
    pub scheduler: Pod,
    pub etcd: Pod,
}

/// The state of a static pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Pod {
    #[default]
    Missing,
    Starting,
    Ready,
    /// With Kubernetes' one-word reason, such as `CrashLoopBackOff`.
    Failed(String),
}

/// Stacked etcd, read afresh in this pass.
///
/// Ask one member for the alarms and *then* for the member list. The alarm call goes through the raft log, so it
/// proves that there is a quorum and that the list which follows holds every earlier change. If either call fails,
/// try the next member.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Etcd {
    pub members: Vec<Member>,
    /// The leader's ID, from a Status call.
    pub leader: u64,
    /// The names of the members that answered a Status call in this pass, and knew a leader. Ask every named member
    /// of the list, at its own pod. A Node takes most of a minute to be marked unreachable; this does not.
    pub answering: BTreeSet<String>,
    /// The newest that any member reports.
    pub revision: i64,
    /// By name, for the members that answered.
    pub sizes: BTreeMap<String, Size>,
    /// Likewise their releases, such as `3.6.5`.
    pub versions: BTreeMap<String, String>,
}

/// A member's database, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Size {
    pub file: i64,
    /// What a defragmentation would leave.
    pub used: i64,
    /// etcd reports it from 3.6.
    pub quota: Option<i64>,
}

/// An etcd member.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    pub id: u64,
    /// Its Node's name. Empty from when it is added until it first starts.
    pub name: String,
    pub learner: bool,
    /// Its active alarms, such as `NOSPACE`.
    pub alarms: Vec<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Machines are a provider ID and a `nodeRef`; Nodes are a name and a provider ID. Empty is unset.
    fn matched(machines: &[(&str, &str)], nodes: &[(&str, &str)]) -> Vec<String> {
        let set = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
        let machine =
            |(id, node): &(&str, &str)| Machine { provider_id: set(id), node: set(node), ..Machine::default() };
        let node = |(name, id): &(&str, &str)| ((*name).to_owned(), Node { provider_id: set(id), ..Node::healthy() });
        let mut seen = Observed {
            machines: machines.iter().map(machine).collect(),
            workload: Workload::Reachable(Inside { nodes: nodes.iter().map(node).collect(), ..Inside::default() }),
            ..Observed::default()
        };
        seen.match_nodes();
        seen.machines.into_iter().map(|machine| machine.node.unwrap_or_default()).collect()
    }

    #[test]
    fn a_machine_gets_the_node_with_its_provider_id() {
        assert_eq!(matched(&[("1", ""), ("2", ""), ("3", "")], &[("a", "2"), ("b", "1")]), ["b", "a", ""]);
        assert_eq!(matched(&[("1", "b")], &[("a", "1")]), ["b"]);
    }

    #[test]
    fn a_doubtful_match_is_left_to_core() {
        assert_eq!(matched(&[("", "")], &[("a", "")]), [""]);
        assert_eq!(matched(&[("1", "")], &[("a", "1"), ("b", "1")]), [""]);
        assert_eq!(matched(&[("1", ""), ("2", "a")], &[("a", "1")]), ["", "a"]);
    }
}
