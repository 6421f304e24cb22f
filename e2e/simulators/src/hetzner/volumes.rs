//! Volumes, which outlive the server that they are attached to.

use serde::Deserialize;
use serde_json::{Value, json};

use super::catalogue::{Location, Reference};
use super::labels::{Labels, is_word};
use super::project::Project;
use super::table::{Id, Row};
use super::wire::{Outcome, parse, refuse, valid};

pub struct Volume {
    size: u32,
    format: Option<String>,
    pub location: &'static Location,
    pub server: Option<Id>,
    is_made: bool,
}

pub fn json(volume: &Row<Volume>) -> Value {
    volume.json(json!({
        "size": volume.size,
        "format": volume.format,
        "location": volume.location.json(),
        "server": volume.server,
        "status": if volume.is_made { "available" } else { "creating" },
        "linux_device": format!("/dev/disk/by-id/scsi-0HC_Volume_{}", volume.id),
        "protection": {"delete": volume.protected},
    }))
}

impl Project {
    pub fn create_volume(&mut self, body: &Value) -> Outcome {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Create {
            name: String,
            size: u32,
            location: Option<Reference>,
            server: Option<Id>,
            format: Option<String>,
            #[serde(default)]
            labels: Labels,
        }
        let Create { name, size, location, server, format, labels } = parse(body)?;
        valid(is_word(&name, 64, "-_."), "invalid input in field 'name'")?;
        valid((10..=10240).contains(&size), "size must be from 10 to 10240")?;
        valid(format.as_deref().is_none_or(|format| ["ext4", "xfs"].contains(&format)), "unknown format")?;
        let location = match (location, server) {
            (Some(location), None) => Location::find(&location)?,
            (None, Some(server)) => self.servers.get(server)?.location,
            _ => return refuse("invalid_input", "give either a location or a server"),
        };
        let id = self.next_id();
        self.volumes.insert(id, name, labels, Volume { size, format, location, server, is_made: false })?;
        let action = self.begin("create_volume", ("volume", id), move |project, succeeded| {
            project.volumes.get_mut(id)?.is_made = true;
            if !succeeded {
                project.volumes.remove(id);
            }
            Ok(())
        });
        Ok((201, json!({"volume": json(self.volumes.get(id)?), "action": action, "next_actions": []})))
    }

    pub fn volume_action(&mut self, id: Id, action: &str, body: &Value) -> Outcome {
        let volume = self.volumes.get(id)?;
        self.require_idle(("volume", id))?;
        let (command, server) = match action {
            "attach" => {
                let server = self.servers.get(parse(&body["server"])?)?;
                valid(volume.server.is_none(), "the volume is already attached")?;
                valid(server.location.name == volume.location.name, "the server is in another location")?;
                ("attach_volume", Some(server.id))
            }
            "detach" => ("detach_volume", None),
            _ => return refuse("not_found", "no such action"),
        };
        self.act(command, ("volume", id), move |project| project.volumes.get_mut(id).map(|it| it.server = server))
    }
}
