//! Addresses, and machines' volumes.
//!
//! Podman forgets a stopped container's address, and notices that two containers want the same one only when the
//! second starts. But it does keep volume names unique. So a machine's volumes are named after its address, and
//! creating the first of them is the claim to that address, whatever else runs or crashes at the time. A load
//! balancer claims its address with such a volume too, and never mounts it.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use capstan_api::infrastructure::NODE_VOLUMES;
use serde::Deserialize;
use serde_json::json;

use super::Podman;
use super::names::{Labels, label};
use crate::{ErrorKind, Result};

const CLAIM: &str = NODE_VOLUMES[0];

#[derive(Clone, Copy)]
pub enum Owner<'a> {
    Machine(&'a str),
    Endpoint,
    /// By its UID.
    Service(&'a str),
}

impl<'a> Owner<'a> {
    fn label(self) -> (&'static str, &'a str) {
        match self {
            Self::Machine(name) => (label::MACHINE, name),
            Self::Endpoint => (label::ENDPOINT, "true"),
            Self::Service(uid) => (label::SERVICE_UID, uid),
        }
    }

    fn directories(self) -> &'static [&'static str] {
        if matches!(self, Self::Machine(_)) { &NODE_VOLUMES } else { &[CLAIM] }
    }
}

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

    fn belongs_to(&self, owner: Owner<'_>) -> bool {
        let (key, value) = owner.label();
        self.label(key) == Some(value)
    }

    fn address(&self) -> Option<Ipv4Addr> {
        self.label(label::ADDRESS)?.parse().ok()
    }
}

impl Podman {
    /// Claims an address, or finds the owner's earlier claim, and creates its volumes.
    pub(super) async fn reserve(&self, owner: Owner<'_>, wanted: Option<Ipv4Addr>) -> Result<Ipv4Addr> {
        let subnet = self.subnet().await?;
        let volumes = self.volumes().await?;
        let mut taken: BTreeSet<_> = volumes.iter().filter_map(Volume::address).collect();
        if self.settings.existing_network().is_some() {
            taken.extend(self.neighbours().await?.iter().filter_map(|neighbour| neighbour.address()));
        }
        let claimed = volumes.iter().filter(|volume| volume.belongs_to(owner)).filter_map(Volume::address);
        // Starting from a hash makes a contest rare, and so too the reuse of an address that was just given up.
        let free = subnet.machine_addresses(self.names.hash(owner.label().1));
        let mut candidates: Vec<_> = claimed.chain(free.into_iter().filter(|free| !taken.contains(free))).collect();
        candidates.retain(|address| wanted.is_none_or(|wanted| wanted == *address));
        'candidates: for address in candidates {
            for directory in owner.directories() {
                if !self.take_volume(owner, address, directory).await? {
                    continue 'candidates;
                }
            }
            return Ok(address);
        }
        Err(ErrorKind::NoFreeAddress.with(match wanted {
            Some(wanted) => format!("{wanted} is not a free address of {}", subnet.range),
            None => format!("every address in {} is taken", subnet.range),
        }))
    }

    /// The Services that have claimed an address, which is the first thing made for one and the last removed.
    pub(super) async fn claiming_services(&self) -> Result<BTreeSet<String>> {
        let volumes = self.volumes().await?;
        Ok(volumes.iter().filter_map(|volume| volume.label(label::SERVICE_UID)).map(String::from).collect())
    }

    /// Removes one owner's volumes, or the whole cluster's, but for those of the address `kept`. Claims go last.
    pub(super) async fn remove_volumes(&self, owner: Option<Owner<'_>>, kept: Option<Ipv4Addr>) -> Result<()> {
        let mut volumes = self.volumes().await?;
        volumes.retain(|volume| owner.is_none_or(|owner| volume.belongs_to(owner)));
        volumes.retain(|volume| kept.is_none() || volume.address() != kept);
        volumes.sort_by_key(|volume| volume.address().is_some_and(|ip| volume.name == self.names.volume(ip, CLAIM)));
        for volume in volumes {
            self.client.delete(&format!("/volumes/{}", volume.name)).await?;
        }
        Ok(())
    }

    /// False if the volume is somebody else's.
    async fn take_volume(&self, owner: Owner<'_>, address: Ipv4Addr, directory: &str) -> Result<bool> {
        let name = self.names.volume(address, directory);
        let labels = self.names.labels(&[owner.label(), (label::ADDRESS, &address.to_string())]);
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
