//! The part of the status that says whether we work on a control plane, and on what.

use std::sync::Arc;

use anyhow::Result;
use capstan_api::conditions::{self, Condition};
use capstan_api::control_plane::ControlPlaneStatus;
use capstan_api::takeover::{IN_CHARGE, is_only_ours};
use jiff::Timestamp;

use crate::objects::ControlPlane;
use crate::stores::{Charge, Stores};

#[derive(Clone, Copy, PartialEq)]
pub enum Halt<'a> {
    Paused,
    NoCluster,
    Failure(&'a str),
}

impl<'a> Halt<'a> {
    pub fn activity(self) -> &'a str {
        match self {
            Self::Paused => "paused",
            Self::NoCluster => "no Cluster has taken up this control plane yet",
            Self::Failure(text) => text,
        }
    }
}

/// For a control plane that is not being worked on. The rest of its status stays as it was last seen.
pub async fn write_halted(stores: &Stores, control_plane: &Arc<ControlPlane>, halt: Halt<'_>) -> Result<()> {
    let mut status = control_plane.status.clone().unwrap_or_default();
    let paused = halt == Halt::Paused;
    // Providers are exchanged during a pause.
    if paused && control_plane.conventions().is_shared {
        status.conditions.retain(|it| it.type_ == IN_CHARGE || !is_only_ours(it));
    }
    let activity = Some(halt.activity().to_owned());
    set(stores.charge, &mut status, paused, activity, control_plane.metadata.generation, Timestamp::now());
    write(stores, control_plane, status).await.map(drop)
}

/// Leaves a canary's status as upstream would have it.
pub async fn withdraw(stores: &Stores, control_plane: &Arc<ControlPlane>) -> Result<Arc<ControlPlane>> {
    let Some(mut status) = control_plane.status.clone() else { return Ok(control_plane.clone()) };
    status.conditions.retain(|condition| !is_only_ours(condition));
    write(stores, control_plane, status).await
}

pub fn set(
    charge: Charge,
    status: &mut ControlPlaneStatus,
    paused: bool,
    activity: Option<String>,
    generation: Option<i64>,
    now: Timestamp,
) {
    let condition = match charge {
        Charge::All(_) => {
            status.capstan.activity = activity;
            Condition::paused(paused)
        }
        // `Paused` is upstream's, and its CRD would drop our own fields.
        Charge::Canaries => {
            status.capstan = Default::default();
            Condition::new(IN_CHARGE, true, "InCharge", activity.unwrap_or_default())
        }
    };
    conditions::set(&mut status.conditions, condition, generation, now);
}

pub async fn write(
    stores: &Stores,
    control_plane: &Arc<ControlPlane>,
    status: ControlPlaneStatus,
) -> Result<Arc<ControlPlane>> {
    let set = |control_plane: &mut ControlPlane| control_plane.status = Some(status);
    match stores.charge {
        Charge::All(_) => stores.control_planes.edit_status(control_plane, set).await,
        Charge::Canaries => stores.control_planes.edit_shared_status(control_plane, set).await,
    }
}
