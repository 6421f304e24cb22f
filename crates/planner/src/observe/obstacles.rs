//! What upstream's provider may leave in its kinds that we cannot carry on from.

use std::fmt;

use capstan_api::family::ControlPlane;
use capstan_api::meta::Meta;

use super::Replica;

const UPDATE_IN_PROGRESS: &str = "in-place-updates.internal.cluster.x-k8s.io/update-in-progress";
const PENDING_HOOKS: &str = "runtime.cluster.x-k8s.io/pending-hooks";
/// Up to v1.11 it held what the Machine's config lacked.
const CLUSTER_CONFIGURATION: &str = "controlplane.cluster.x-k8s.io/kubeadm-cluster-configuration";

#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    UnknownField { field: String },
    UnknownConfigField { machine: String, field: String },
    InPlaceUpdate { machine: String },
    OldConfiguration { machine: String },
}

impl Obstacle {
    pub(super) fn of_control_plane(control_plane: &ControlPlane) -> Option<Self> {
        control_plane.unknown_field.clone().map(|field| Self::UnknownField { field })
    }

    pub(super) fn of_replica(replica: &Replica, control_plane: &ControlPlane) -> Option<Self> {
        if !control_plane.conventions().is_shared {
            return None;
        }
        let machine = replica.machine.name().to_owned();
        let mut hooks = replica.machine.annotation(PENDING_HOOKS).unwrap_or_default().split(',');
        if replica.machine.annotation(UPDATE_IN_PROGRESS).is_some() || hooks.any(|hook| hook == "UpdateMachine") {
            return Some(Self::InPlaceUpdate { machine });
        }
        if replica.machine.annotation(CLUSTER_CONFIGURATION).is_some() {
            return Some(Self::OldConfiguration { machine });
        }
        let field = replica.config.as_ref()?.unknown_field.clone()?;
        Some(Self::UnknownConfigField { machine, field })
    }

    /// Whether it hides if this machine is up to date.
    pub fn obscures(&self, name: &str) -> bool {
        match self {
            Self::UnknownField { .. } => true,
            Self::UnknownConfigField { machine, .. }
            | Self::InPlaceUpdate { machine }
            | Self::OldConfiguration { machine } => machine == name,
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownField { field } => {
                write!(f, "the control plane has {field}, which this release does not know")
            }
            Self::UnknownConfigField { machine, field } => {
                write!(f, "the config of Machine {machine} has {field}, which this release does not know")
            }
            Self::InPlaceUpdate { machine } => {
                write!(f, "Machine {machine} is being updated in place, which only upstream's provider can finish")
            }
            Self::OldConfiguration { machine } => write!(
                f,
                "Machine {machine} still has the annotation {CLUSTER_CONFIGURATION}; let upstream's v1.14 migrate it first"
            ),
        }
    }
}
