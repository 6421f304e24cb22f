//! Machines' addresses and volumes.
//!
//! Podman forgets a stopped container's address, and notices that two containers want the same one only when the
//! second starts. But it does keep volume names unique. So a machine's volumes are named after its address, and
//! creating the first of them is the claim to that address, whatever else runs or crashes at the time.

use std::net::Ipv4Addr;

use capstan_api::infrastructure::NODE_VOLUMES;
use serde::Deserialize;
use serde_json::json;

use super::Podman;
use super::names::{Labels, label};
use crate::{ErrorKind, Result};

const CLAIM: &str = NODE_VOLUMES[0];

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Volume {
    name: String,
    labels: Option<Labels>,
}

impl Volume {
    fn label(&self, key: &str) -> Option<&str> {
        self.labels.as_ref()?.get(key).map(String::as_str)
    }

    fn address(&self) -> Option<Ipv4Addr> {
        self.label(label::ADDRESS)?.parse().ok()
    }
}

impl Podman {
    /// Claims an address, or finds the machine's earlier claim, and creates its volumes.
    pub(super) async fn reserve(&self, machine: &str) -> Result<Ipv4Addr> {
        let subnet = self.subnet().await?;
        let volumes = self.volumes().await?;
        let is_own = |volume: &&Volume| volume.label(label::MACHINE) == Some(machine);
        let claimed = volumes.iter().filter(is_own).filter_map(Volume::address);
        // Starting from a hash makes a contest rare, and so too the reuse of an address that was just given up.
        let free = subnet.machine_addresses(self.names.hash(machine));
        let free = free.into_iter().filter(|address| volumes.iter().all(|volume| volume.address() != Some(*address)));
        let candidates: Vec<_> = claimed.chain(free).collect();
        'candidates: for address in candidates {
            for directory in NODE_VOLUMES {
                if !self.take_volume(machine, address, directory).await? {
                    continue 'candidates;
                }
            }
            return Ok(address);
        }
        Err(ErrorKind::NoFreeAddress.with(format!("every address in {} is taken", subnet.range)))
    }

    /// Removes one machine's volumes, or the whole cluster's. Claims go last.
    pub(super) async fn remove_volumes(&self, machine: Option<&str>) -> Result<()> {
        let mut volumes = self.volumes().await?;
        volumes.retain(|volume| machine.is_none() || volume.label(label::MACHINE) == machine);
        volumes.sort_by_key(|volume| volume.address().is_some_and(|ip| volume.name == self.names.volume(ip, CLAIM)));
        for volume in volumes {
            self.client.delete(&format!("/volumes/{}", volume.name)).await?;
        }
        Ok(())
    }

    /// False if the volume is somebody else's.
    async fn take_volume(&self, machine: &str, address: Ipv4Addr, directory: &str) -> Result<bool> {
        let name = self.names.volume(address, directory);
        let labels = self.names.labels(&[(label::MACHINE, machine), (label::ADDRESS, &address.to_string())]);
        let volume: Volume = match self.client.post("/volumes/create", &json!({"Name": name, "Label": labels})).await {
            // A taken name gives the same status as any other failure.
            Err(error) if error.kind == ErrorKind::Refused => {
                self.client.find(&format!("/volumes/{name}/json")).await?.ok_or(error)?
            }
            created => created?,
        };
        Ok(volume.labels == Some(labels))
    }

    async fn volumes(&self) -> Result<Vec<Volume>> {
        let volumes: Option<Vec<Volume>> = self.client.get(&format!("/volumes/json?{}", self.names.filter())).await?;
        let is_ours = |volume: &Volume| volume.labels.as_ref().is_some_and(|labels| self.names.owns(labels));
        Ok(volumes.into_iter().flatten().filter(is_ours).collect())
    }
}
