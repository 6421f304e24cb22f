//! The annotation that says how far a restore has come.

use anyhow::{Context, Result};
use capstan_api::control_plane::annotation::REMEDIATION_IN_PROGRESS;
use capstan_api::meta::Meta;
use capstan_planner::observe::RESTORE_RECORD as RECORD;
use capstan_planner::restore::Record;
use kube::api::ObjectMeta;

use crate::objects::ControlPlane;
use crate::patch::annotate;
use crate::subject::Subject;

/// `clusterctl move` waits while any object has this.
const BLOCK_MOVE: &str = "clusterctl.cluster.x-k8s.io/block-move";

pub fn exists(control_plane: &ControlPlane) -> bool {
    control_plane.annotation(RECORD).is_some()
}

/// `None` too for a record that a backup tool has copied from another control plane.
pub fn read(control_plane: &ControlPlane) -> Result<Option<Record>> {
    let record = control_plane.annotation(RECORD).map(serde_json::from_str::<Record>).transpose();
    let record = record.with_context(|| format!("the annotation {RECORD} is damaged; remove it"))?;
    Ok(record.filter(|record| Some(&record.control_plane) == control_plane.metadata.uid.as_ref()))
}

pub async fn write(subject: &mut Subject<'_>, record: Option<&Record>) -> Result<()> {
    let text = record.map(serde_json::to_string).transpose()?;
    let write = |metadata: &mut ObjectMeta| {
        annotate(metadata, RECORD, text);
        annotate(metadata, BLOCK_MOVE, record.map(|_| "a restore is running".into()));
        if record.is_some() {
            annotate(metadata, REMEDIATION_IN_PROGRESS, None);
        }
    };
    subject.control_plane = subject.stores.control_planes.edit_metadata(&subject.control_plane, write).await?;
    Ok(())
}
