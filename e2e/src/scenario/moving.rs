//! `clusterctl move`, to a management cluster that runs as processes beside the lab's.

use anyhow::Result;
use serde_json::{Value, json};

use super::Cluster;
use crate::command::Run;
use crate::kubectl::{self, Kubectl, name};
use crate::processes::{Management, Provider};
use crate::{progress, wait};

const INVENTORY: &str = "providers.clusterctl.cluster.x-k8s.io";

impl Cluster {
    /// Starts one, and gives this cluster as it will be seen from there.
    pub fn second_management(&self, providers: &[Provider]) -> Result<(Management, Self)> {
        progress!("Starting the second management cluster");
        let second = Management::start_in(self.lab.network(), providers)?;
        let target = Kubectl::new(self.lab.network(), &second.kubeconfig())?;
        copy_inventory(&self.management, &target)?;
        let mut moved = Self::existing(&self.lab, &self.namespace, &self.name)?;
        moved.management = target.in_namespace(&self.namespace);
        Ok((second, moved))
    }

    pub fn move_to(&self, moved: &Self) -> Result<()> {
        progress!("clusterctl move");
        let mut command = self.lab.clusterctl(&["move", "--namespace", &self.namespace, "--to-kubeconfig"]);
        command.arg(moved.management.kubeconfig()).run()
    }
}

/// clusterctl moves only to where its inventory lists the same providers, and processes are not installed by it.
fn copy_inventory(source: &Kubectl, target: &Kubectl) -> Result<()> {
    let unplaced = |mut object: Value| {
        let metadata = &object["metadata"];
        object["metadata"] =
            json!({"name": name(&object), "namespace": metadata["namespace"], "labels": metadata["labels"]});
        object
    };
    target.send(&["create"], &[unplaced(source.get("customresourcedefinition", INVENTORY)?)])?;
    let providers = source.command(&["get", INVENTORY, "--all-namespaces", "--output=json"]).json()?;
    let providers: Vec<_> = kubectl::items(&providers["items"]).iter().cloned().map(unplaced).collect();
    wait::until("the inventory to be accepted", 60, || target.apply(&providers))
}
