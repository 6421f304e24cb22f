//! The operator's side of taking one of upstream's control planes over, and of handing it back.

mod nudge;

use std::sync::Arc;

use anyhow::Result;
use capstan_api::capi::Cluster;
use capstan_api::meta::Meta;
use capstan_api::takeover::{self, ACTIVE, CLAIM, RETURNED, Stage};
use capstan_runtime::Cache;
use tokio::sync::Notify;

pub use self::nudge::Nudger;
use crate::objects::ControlPlane;
use crate::patch::annotate;
use crate::stores::Stores;
use crate::subject::Subject;
use crate::{machines, report};

/// Waits until some control plane asks for us, or has done so before.
pub async fn await_first(control_planes: &Cache<ControlPlane>) {
    let asked = Arc::new(Notify::new());
    let announcer = asked.clone();
    control_planes.on_change(move |_, new| {
        if new.is_some_and(concerns_us) {
            announcer.notify_one();
        }
    });
    control_planes.ready().await;
    if !control_planes.all().iter().any(|control_plane| concerns_us(control_plane)) {
        asked.notified().await;
    }
}

fn concerns_us(control_plane: &ControlPlane) -> bool {
    takeover::stage(control_plane) != Stage::Upstream || control_plane.annotation(CLAIM).is_some()
}

/// Gives our answer to what has been asked. Returns the control plane if we are then in charge of it.
pub async fn hand_over(
    stores: &Stores,
    control_plane: Arc<ControlPlane>,
    cluster: Option<Arc<Cluster>>,
) -> Result<Option<Arc<ControlPlane>>> {
    let events = &stores.operator.events;
    match takeover::stage(&control_plane) {
        Stage::Active => return Ok(Some(control_plane)),
        // Only `capstan-kubeadm` stores such settings, and it is not upstream that has paused.
        Stage::Offered if control_plane.spec.capstan != Default::default() => {}
        Stage::Offered => {
            let claimed = claim(stores, &control_plane, Some(ACTIVE)).await?;
            events.normal(&*claimed, "TakenOver", "Capstan is in charge, and upstream's provider stands still");
            return Ok(Some(claimed));
        }
        Stage::Returning => {
            if let Some(cluster) = cluster {
                let subject = Subject { stores, control_plane: control_plane.clone(), cluster, replicas: Vec::new() };
                machines::discard_leftovers(&subject).await?;
            }
            let control_plane = report::withdraw(stores, &control_plane).await?;
            claim(stores, &control_plane, Some(RETURNED)).await?;
            events.normal(&*control_plane, "HandedBack", "Capstan has stopped working on this control plane");
        }
        // Somebody has lifted or changed the pause without asking.
        Stage::Upstream if control_plane.annotation(CLAIM).is_some() => {
            let control_plane = report::withdraw(stores, &control_plane).await?;
            claim(stores, &control_plane, None).await?;
        }
        Stage::Upstream | Stage::Asked | Stage::Returned => {}
    }
    Ok(None)
}

async fn claim(stores: &Stores, control_plane: &Arc<ControlPlane>, word: Option<&str>) -> Result<Arc<ControlPlane>> {
    let word = word.map(str::to_owned);
    stores.control_planes.edit_metadata(control_plane, |metadata| annotate(metadata, CLAIM, word)).await
}
