//! CapstanControlPlane, its template, and CapstanRestore.

pub mod coredns;
mod etcd;
mod naming;
mod recipients;
mod restore;
mod rotation;
mod schedule;
mod spec;
mod staging;
mod status;
mod template;
mod validation;
mod window;

pub use etcd::*;
pub use naming::*;
pub use recipients::*;
pub use restore::*;
pub use rotation::*;
pub use schedule::ScheduleError;
pub use spec::*;
pub use status::*;
pub use template::*;
pub use window::*;

/// On a control plane whose `spec.version` may fall below its machines', for a restore to follow.
pub const DOWNGRADE_FOR_RESTORE: &str = "capstan.cluster.x-k8s.io/downgrade-for-restore";

/// These keep the kubeadm control plane's names, which tools and other providers look for.
pub mod annotation {
    pub const SKIP_COREDNS: &str = "controlplane.cluster.x-k8s.io/skip-coredns";
    pub const SKIP_KUBE_PROXY: &str = "controlplane.cluster.x-k8s.io/skip-kube-proxy";
    /// On the control plane, from the deletion of an unhealthy Machine until its replacement exists.
    pub const REMEDIATION_IN_PROGRESS: &str = "controlplane.cluster.x-k8s.io/remediation-in-progress";
    /// On a Machine that replaces an unhealthy one.
    pub const REMEDIATION_FOR: &str = "controlplane.cluster.x-k8s.io/remediation-for";
    /// On a Machine, until its etcd member is removed.
    pub const PRE_TERMINATE_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";
}

/// On a Machine whose Node we drain. Its value is when that began.
pub const PRE_DRAIN_HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/capstan-drain";

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
