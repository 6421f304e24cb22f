//! What scenarios about a control plane are made of.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{Cluster, Shape};
use crate::kubectl::{self, text};
use crate::{progress, wait};

pub const CONTROL_PLANE: &str = "capstancontrolplane";
/// Long, because nodes share their cores. A passing scenario waits for events, never for this.
pub const PATIENCE: u64 = 900;

pub fn create(cluster: &Cluster, shape: Shape) -> Result<()> {
    timed(&format!("Creating {}", cluster.name), || {
        cluster.apply()?;
        settle(cluster, shape)
    })
}

/// Waits until the cluster has this shape and its control plane has nothing left to do.
pub fn settle(cluster: &Cluster, shape: Shape) -> Result<()> {
    cluster.wait_for(shape, PATIENCE)?;
    wait_for_control_plane(cluster, "to settle", |control_plane| {
        let (status, activity) = (&control_plane["status"], activity(control_plane));
        ensure!(status["observedGeneration"] == control_plane["metadata"]["generation"], "its status is behind");
        ensure!(activity.is_empty(), "{activity}");
        ensure!(status["upToDateReplicas"] == shape.control_planes, "{} are up to date", status["upToDateReplicas"]);
        kubectl::require(control_plane, "Available")
    })
}

pub fn wait_for_control_plane(cluster: &Cluster, what: &str, check: impl Fn(&Value) -> Result<()>) -> Result<()> {
    wait::until(&format!("the control plane {what}"), 180, || check(&cluster.only(CONTROL_PLANE)?))
}

pub fn wait_for_activity(cluster: &Cluster, words: &str) -> Result<()> {
    wait_for_control_plane(cluster, &format!("to say {words:?}"), |control_plane| {
        ensure!(activity(control_plane).contains(words), "it says {:?}", activity(control_plane));
        Ok(())
    })
}

pub fn activity(control_plane: &Value) -> &str {
    text(&control_plane["status"]["capstan"]["activity"])
}

pub fn timed<T>(what: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    let outcome = work()?;
    progress!("{what} took {} s", began.elapsed().as_secs());
    Ok(outcome)
}
