//! What Hetzner offers every project: locations and types.

use serde::Deserialize;
use serde_json::{Value, json};

use super::table::Id;
use super::wire::{Refusal, invalid};

/// Most fields that name something take its ID too, as a number or as text.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum Reference {
    Id(Id),
    Name(String),
}

impl Reference {
    pub fn is(&self, id: Id, name: Option<&str>) -> bool {
        match self {
            Self::Id(wanted) => *wanted == id,
            Self::Name(wanted) => Some(wanted.as_str()) == name || *wanted == id.to_string(),
        }
    }
}

pub struct Location {
    id: Id,
    pub name: &'static str,
    pub zone: &'static str,
    country: &'static str,
}

pub static LOCATIONS: [Location; 6] = [
    Location { id: 1, name: "fsn1", zone: "eu-central", country: "DE" },
    Location { id: 2, name: "nbg1", zone: "eu-central", country: "DE" },
    Location { id: 3, name: "hel1", zone: "eu-central", country: "FI" },
    Location { id: 4, name: "ash", zone: "us-east", country: "US" },
    Location { id: 5, name: "hil", zone: "us-west", country: "US" },
    Location { id: 6, name: "sin", zone: "ap-southeast", country: "SG" },
];

impl Location {
    pub fn find(wanted: &Reference) -> Result<&'static Self, Refusal> {
        LOCATIONS.iter().find(|it| wanted.is(it.id, Some(it.name))).ok_or_else(|| invalid("unknown location"))
    }

    pub fn in_zone(zone: &str) -> Result<&'static Self, Refusal> {
        LOCATIONS.iter().find(|it| it.zone == zone).ok_or_else(|| invalid("unknown network zone"))
    }

    pub fn json(&self) -> Value {
        json!({
            "id": self.id, "name": self.name, "description": self.name, "city": self.name, "country": self.country,
            "latitude": 0.0, "longitude": 0.0, "network_zone": self.zone,
        })
    }
}

pub struct ServerType {
    id: Id,
    pub name: &'static str,
    pub architecture: &'static str,
    cores: u32,
    memory: f64,
    pub disk: u32,
    europe_only: bool,
}

pub static SERVER_TYPES: [ServerType; 5] = [
    ServerType { id: 45, name: "cax11", architecture: "arm", cores: 2, memory: 4.0, disk: 40, europe_only: true },
    ServerType { id: 96, name: "ccx13", architecture: "x86", cores: 2, memory: 8.0, disk: 80, europe_only: false },
    ServerType { id: 109, name: "cpx22", architecture: "x86", cores: 2, memory: 4.0, disk: 80, europe_only: true },
    ServerType { id: 110, name: "cpx32", architecture: "x86", cores: 4, memory: 8.0, disk: 160, europe_only: true },
    ServerType { id: 114, name: "cx23", architecture: "x86", cores: 2, memory: 4.0, disk: 40, europe_only: true },
];

impl ServerType {
    pub fn find(wanted: &Reference) -> Result<&'static Self, Refusal> {
        SERVER_TYPES.iter().find(|it| wanted.is(it.id, Some(it.name))).ok_or_else(|| invalid("unknown server type"))
    }

    pub fn is_offered_in(&self, location: &Location) -> bool {
        !self.europe_only || location.zone == "eu-central"
    }

    pub fn json(&self, is_available: bool) -> Value {
        let locations = LOCATIONS.iter().filter(|location| self.is_offered_in(location));
        let offer = |it: &Location| {
            json!({
                "id": it.id, "name": it.name, "deprecation": null, "available": is_available, "recommended": false,
            })
        };
        let locations: Vec<_> = locations.map(offer).collect();
        json!({
            "id": self.id, "name": self.name, "description": self.name, "architecture": self.architecture,
            "cores": self.cores, "memory": self.memory, "disk": self.disk, "storage_type": "local",
            "cpu_type": if self.name.starts_with("ccx") { "dedicated" } else { "shared" },
            "deprecated": false, "prices": [], "locations": locations,
        })
    }
}

pub struct BalancerType {
    id: Id,
    name: &'static str,
    pub services: usize,
    pub targets: usize,
}

pub static BALANCER_TYPES: [BalancerType; 3] = [
    BalancerType { id: 1, name: "lb11", services: 5, targets: 25 },
    BalancerType { id: 2, name: "lb21", services: 15, targets: 75 },
    BalancerType { id: 3, name: "lb31", services: 30, targets: 150 },
];

impl BalancerType {
    pub fn find(wanted: &Reference) -> Result<&'static Self, Refusal> {
        let found = BALANCER_TYPES.iter().find(|it| wanted.is(it.id, Some(it.name)));
        found.ok_or_else(|| invalid("unknown load balancer type"))
    }

    pub fn json(&self) -> Value {
        json!({
            "id": self.id, "name": self.name, "description": self.name, "deprecated": null, "prices": [],
            "max_services": self.services, "max_targets": self.targets,
            "max_connections": 10_000 * self.id, "max_assigned_certificates": 10 * self.id,
        })
    }
}
