//! Reading a Node and its static pods into the snapshot.

use std::borrow::Borrow;
use std::fmt;

use k8s_openapi::api::core::v1 as k8s;

use super::{Node, Pod};

/// The key of both the label and the taint that kubeadm puts on a control-plane Node.
pub const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";

impl Node {
    /// `find_pod` looks up a pod in `kube-system` by name.
    pub fn new<P: Borrow<k8s::Pod>>(node: &k8s::Node, find_pod: impl Fn(&str) -> Option<P>) -> Self {
        let name = node.metadata.name.as_deref().unwrap_or_default();
        let pod = |component| find_pod(&format!("{component}-{name}")).map_or(Pod::Missing, |it| Pod::new(it.borrow()));
        let has_taint = |key| node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).any(|it| it.key == key);
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        Self {
            provider_id: node.spec.as_ref().and_then(|spec| spec.provider_id.clone()).filter(|id| !id.is_empty()),
            unreachable: has_taint("node.kubernetes.io/unreachable")
                || conditions.any(|condition| condition.type_ == "Ready" && condition.status == "Unknown"),
            has_label: node.metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(CONTROL_PLANE_ROLE)),
            has_taint: has_taint(CONTROL_PLANE_ROLE),
            api_server: pod("kube-apiserver"),
            controller_manager: pod("kube-controller-manager"),
            scheduler: pod("kube-scheduler"),
            etcd: pod("etcd"),
        }
    }

    /// A Node as kubeadm leaves it, with every pod ready.
    pub fn healthy() -> Self {
        Self {
            provider_id: None,
            unreachable: false,
            has_label: true,
            has_taint: true,
            api_server: Pod::Ready,
            controller_manager: Pod::Ready,
            scheduler: Pod::Ready,
            etcd: Pod::Ready,
        }
    }

    /// The static pods that it should run, by component.
    pub fn pods(&self, stacked_etcd: bool) -> impl Iterator<Item = (&'static str, &Pod)> {
        let always = [
            ("kube-apiserver", &self.api_server),
            ("kube-controller-manager", &self.controller_manager),
            ("kube-scheduler", &self.scheduler),
        ];
        always.into_iter().chain(stacked_etcd.then_some(("etcd", &self.etcd)))
    }
}

impl Pod {
    fn new(pod: &k8s::Pod) -> Self {
        let Some(status) = &pod.status else { return Self::Starting };
        let is_ready = status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True");
        match status.phase.as_deref() {
            Some("Running") if is_ready => Self::Ready,
            Some("Failed" | "Succeeded") => Self::Failed("Terminated".to_owned()),
            _ => status.container_statuses.iter().flatten().find_map(failure).map_or(Self::Starting, Self::Failed),
        }
    }
}

/// A container that keeps crashing passes through several states. They share one reason, or each turn would
/// rewrite the conditions.
fn failure(container: &k8s::ContainerStatus) -> Option<String> {
    let has_exited = |state: &Option<k8s::ContainerState>| state.as_ref().is_some_and(|it| it.terminated.is_some());
    if has_exited(&container.state) || (has_exited(&container.last_state) && !container.ready) {
        return Some("CrashLoopBackOff".to_owned());
    }
    match container.state.as_ref()?.waiting.as_ref()?.reason.as_deref()? {
        "ContainerCreating" | "PodInitializing" => None,
        "ErrImagePull" => Some("ImagePullBackOff".to_owned()),
        reason => Some(reason.to_owned()),
    }
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => write!(f, "does not exist"),
            Self::Starting => write!(f, "is not ready"),
            Self::Ready => write!(f, "is ready"),
            Self::Failed(reason) => write!(f, "is failing ({reason})"),
        }
    }
}
