//! A machine's extra disks. They are made before its server, so that the first boot finds them.

use capstan_api::infrastructure::HetznerMachine;
use serde::Deserialize;
use serde_json::json;

use super::client::Resource;
use super::server::{Server, VOLUMES};
use super::{Hetzner, Id, labels};
use crate::names::{digest, host_name};
use crate::{ErrorKind, Result};

#[derive(Deserialize)]
struct Volume {
    id: Id,
    name: String,
    status: String,
    server: Option<Id>,
}

impl Resource for Volume {
    const NAME: &str = "volume";
}

impl Hetzner {
    pub(super) async fn ensure_volumes(
        &self,
        machine: &str,
        settings: &HetznerMachine,
        location: &str,
    ) -> Result<Vec<Id>> {
        let Some(wanted) = settings.volumes.as_ref().filter(|wanted| !wanted.is_empty()) else { return Ok(vec![]) };
        let present = self.client.labelled::<Volume>(&self.owner.machine_selector(machine)).await?;
        let (host, mut ids) = (host_name(&self.owner.cluster_id, machine), Vec::new());
        for (index, volume) in wanted.iter().enumerate() {
            let name = format!("{host:.48}-{:.8}-{index}", digest(&host));
            ids.push(match present.iter().find(|volume| volume.name == name) {
                Some(volume) if volume.status == "available" => volume.id,
                Some(_) => {
                    return Err(ErrorKind::Pending.with(format!("Waiting for Hetzner to make the volume {name}")));
                }
                None => {
                    let labels = self.owner.machine_labels(machine);
                    let mut body =
                        json!({"name": name, "size": volume.size_gib, "location": location, "labels": labels});
                    if let Some(format) = volume.format {
                        body["format"] = json!(format);
                    }
                    self.client.create::<Volume>(&body).await?.id
                }
            });
        }
        Ok(ids)
    }

    /// Puts back those of the server's own volumes that have been detached.
    pub(super) async fn attach_volumes(&self, server: &Server) -> Result<()> {
        for id in labels::read_ids(&server.labels, VOLUMES) {
            let gone =
                || ErrorKind::Gone.with(format!("the volume {id} of the server {} has been deleted", server.name));
            if self.client.get::<Volume>(id).await?.ok_or_else(gone)?.server.is_none() {
                self.client.act::<Volume>(id, "attach", &json!({"server": server.id})).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn delete_volumes(&self, selector: &str) -> Result<()> {
        for Volume { id, name, server, .. } in self.client.labelled(selector).await? {
            if let Some(server) = server {
                return Err(
                    ErrorKind::Pending.with(format!("Waiting for the volume {name} to leave the server {server}"))
                );
            }
            self.client.delete::<Volume>(id).await?;
        }
        Ok(())
    }
}
