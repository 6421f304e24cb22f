//! How one KubeadmControlPlane passes from upstream's provider to ours and back, while both are installed.
//!
//! Upstream stands still for any pause, and we work only under ours. Each write below is made on the version of the
//! object that was read, so at no moment are both in charge.

use crate::bootstrap::SECRETS_UP_TO_DATE;
use crate::conditions::{self, Condition, PAUSED};
use crate::contract::annotation;
use crate::control_plane::{AUTHORITIES_EXPIRING, ROTATING, SNAPSHOTS_ENCRYPTED, SNAPSHOTS_HEALTHY};
use crate::family::ControlPlane;
use crate::meta::Meta;

/// The value of `cluster.x-k8s.io/paused` that asks for us.
pub const PAUSE: &str = "capstan";
/// The annotation in which the command and the operator answer each other.
pub const CLAIM: &str = "capstan.cluster.x-k8s.io/takeover";
pub const ACTIVE: &str = "Active";
pub const RETURNING: &str = "Returning";
pub const RETURNED: &str = "Returned";
/// True while we are in charge. Its message is the activity, for which upstream's status has no field.
pub const IN_CHARGE: &str = "CapstanInCharge";
/// On a canary's Cluster. Core drops a paused control plane's events, so each change of this stands in for one.
pub const NUDGE: &str = "capstan.cluster.x-k8s.io/control-plane-seen";

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Stage {
    /// Our pause is not there.
    Upstream,
    /// Upstream has yet to show that it stands still. It does so between two of its passes.
    Asked,
    /// It has, and the operator has yet to write its claim.
    Offered,
    Active,
    /// The operator is asked to stop.
    Returning,
    /// It has stopped, and the pause may go.
    Returned,
}

pub fn stage(control_plane: &ControlPlane) -> Stage {
    if control_plane.annotation(annotation::PAUSED) != Some(PAUSE) {
        return Stage::Upstream;
    }
    match control_plane.annotation(CLAIM) {
        Some(RETURNING) => Stage::Returning,
        Some(RETURNED) => Stage::Returned,
        // A move keeps the claim, and drops upstream's word.
        _ if !conditions::is_true(control_plane.conditions(), PAUSED) => Stage::Asked,
        Some(ACTIVE) => Stage::Active,
        _ => Stage::Offered,
    }
}

/// Whether upstream would neither update this condition of a control plane nor remove it.
pub fn is_only_ours(condition: &Condition) -> bool {
    let of_keys = ["CertificatesExpiring", AUTHORITIES_EXPIRING, ROTATING];
    let others = [IN_CHARGE, SECRETS_UP_TO_DATE, SNAPSHOTS_HEALTHY, SNAPSHOTS_ENCRYPTED];
    of_keys.into_iter().chain(others).any(|type_| type_ == condition.type_)
}
