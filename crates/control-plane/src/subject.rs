//! The control plane that a pass works on, with its Cluster and Machines.

use std::sync::Arc;

use anyhow::{Context, Result};
use capstan_api::capi::Cluster;
use capstan_api::meta::Meta;
use capstan_planner::Controller;
use capstan_planner::observe::{self, Management};
use capstan_runtime::Key;

use crate::objects::{ControlPlane, Replica};
use crate::patch::annotate;
use crate::stores::Stores;

/// Whoever writes one of these objects puts the result back here.
pub struct Subject<'a> {
    pub stores: &'a Stores,
    pub control_plane: Arc<ControlPlane>,
    pub cluster: Arc<Cluster>,
    pub replicas: Vec<Replica>,
}

impl Subject<'_> {
    pub fn management(&self) -> Management<'_> {
        Management { control_plane: &self.control_plane, cluster: &self.cluster, replicas: &self.replicas }
    }

    pub fn cluster_key(&self) -> Key {
        Key::of(&*self.cluster)
    }

    pub fn replica(&self, name: &str) -> Result<&Replica> {
        let replica = self.replicas.iter().find(|replica| replica.machine.name() == name);
        replica.with_context(|| format!("there is no Machine {name}"))
    }

    pub fn controls(&self, replica: &Replica) -> bool {
        observe::controller(&replica.machine, &self.control_plane) == Controller::Us
    }

    /// Whether the API server has the control plane as it is here.
    pub async fn is_current(&self) -> Result<bool> {
        let ours = &self.control_plane;
        let live = self.stores.control_planes.get_live(ours.ns(), ours.name()).await?;
        Ok(live.is_some_and(|live| live.metadata.resource_version == ours.metadata.resource_version))
    }

    /// `None` removes the control plane's annotation.
    pub async fn annotate(&mut self, key: &str, value: Option<String>) -> Result<()> {
        let cache = &self.stores.control_planes;
        self.control_plane =
            cache.edit_metadata(&self.control_plane, |metadata| annotate(metadata, key, value)).await?;
        Ok(())
    }

    pub fn tell(&self, reason: &str, note: impl Into<String>) {
        self.stores.operator.events.normal(&*self.control_plane, reason, note);
    }

    pub fn warn(&self, reason: &str, note: impl Into<String>) {
        self.stores.operator.events.warning(&*self.control_plane, reason, note);
    }
}
