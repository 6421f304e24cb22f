//! Hetzner's own images, which have names, and a project's snapshots, which have only labels.

use serde_json::{Value, json};

use super::labels::Labels;
use super::table::{Id, LONG_AGO};

#[derive(Clone)]
pub struct Image {
    pub id: Id,
    pub name: Option<&'static str>,
    pub architecture: String,
    pub labels: Labels,
    pub created: String,
}

impl Image {
    pub fn stock() -> Vec<Self> {
        let images = [(1, "debian-13", "x86"), (2, "debian-13", "arm"), (3, "ubuntu-24.04", "x86")];
        let image = |(id, name, architecture): (Id, _, &str)| Self {
            id,
            name: Some(name),
            architecture: architecture.to_owned(),
            labels: Labels::new(),
            created: LONG_AGO.to_owned(),
        };
        images.map(image).into()
    }

    pub fn json(&self) -> Value {
        json!({
            "id": self.id, "name": self.name, "description": self.name.unwrap_or("snapshot"), "labels": self.labels,
            "type": if self.name.is_some() { "system" } else { "snapshot" }, "status": "available",
            "architecture": self.architecture, "created": self.created, "created_from": null, "bound_to": null,
            "deleted": null, "deprecated": null, "disk_size": 5, "image_size": null, "os_flavor": "unknown",
            "os_version": null, "protection": {"delete": false},
        })
    }
}
