//! What a spec names and the cluster does not own: locations, types, images and keys.

use capstan_api::infrastructure::{HetznerImage, HetznerMachine};
use capstan_api::version::Version;
use jiff::Timestamp;
use serde::Deserialize;

use super::client::Resource;
use super::labels::selector;
use super::{Hetzner, Id};
use crate::{Capacity, ErrorKind, Result};

const VERSION_LABEL: &str = "capstan.cluster.x-k8s.io/kubernetes-version";
/// Snapshots have no names. Those built for Syself's provider go by this label.
const NAME_LABEL: &str = "caph-image-name";
const GIB: f64 = (1u64 << 30) as f64;

#[derive(Clone, Deserialize)]
pub struct Named {
    pub name: String,
}

#[derive(Clone, Deserialize)]
pub struct Location {
    pub name: String,
    pub network_zone: String,
}

#[derive(Deserialize)]
pub struct ServerType {
    name: String,
    cores: u64,
    memory: f64,
    disk: f64,
    architecture: String,
    locations: Vec<Offer>,
}

#[derive(Deserialize)]
struct Offer {
    name: String,
    available: Option<bool>,
}

#[derive(Deserialize)]
struct Image {
    id: Id,
    architecture: String,
    status: String,
    created: Timestamp,
}

#[derive(Deserialize)]
struct BalancerType {}

#[derive(Deserialize)]
struct SshKey {}

impl Resource for Location {
    const NAME: &str = "location";
}

impl Resource for ServerType {
    const NAME: &str = "server_type";
}

impl Resource for Image {
    const NAME: &str = "image";
}

impl Resource for BalancerType {
    const NAME: &str = "load_balancer_type";
}

impl Resource for SshKey {
    const NAME: &str = "ssh_key";
}

impl ServerType {
    pub fn capacity(&self) -> Capacity {
        let architecture = match self.architecture.as_str() {
            "x86" => "amd64",
            "arm" => "arm64",
            other => other,
        };
        Capacity {
            cpu_millis: self.cores.saturating_mul(1000),
            memory_bytes: (self.memory * GIB) as u64,
            // Hetzner does not say which gigabyte it means, and the smaller promises less.
            disk_bytes: Some((self.disk * 1e9) as u64),
            architecture: architecture.to_owned(),
        }
    }

    pub fn require_in(&self, location: &str) -> Result<()> {
        match self.locations.iter().any(|offered| offered.name == location) {
            true => Ok(()),
            false => Err(ErrorKind::TypeUnavailable.with(format!("{location} has no server type {:?}", self.name))),
        }
    }

    pub fn require_in_stock(&self, location: &str) -> Result<()> {
        if self.locations.iter().any(|offered| offered.name == location && offered.available == Some(false)) {
            let problem = format!("the server type {:?} is sold out in {location} for now", self.name);
            return Err(ErrorKind::TypeUnavailable.with(problem));
        }
        Ok(())
    }
}

impl Hetzner {
    pub(super) async fn zone_of(&self, location: &str) -> Result<String> {
        let all = self.client.offered::<Location>(&[]).await?;
        let names: Vec<_> = all.iter().map(|known| known.name.as_str()).collect();
        let unknown = || format!("there is no location {location:?}, only {}", names.join(", "));
        let found = all.iter().find(|known| known.name == location);
        found.map(|known| known.network_zone.clone()).ok_or_else(|| ErrorKind::InvalidSpec.with(unknown()))
    }

    pub(super) async fn server_type(&self, name: &str) -> Result<ServerType> {
        self.named(name, ErrorKind::TypeUnavailable).await
    }

    pub(super) async fn require_balancer_type(&self, name: &str) -> Result<()> {
        self.named::<BalancerType>(name, ErrorKind::TypeUnavailable).await.map(drop)
    }

    pub(super) async fn require_ssh_keys(&self, settings: &HetznerMachine) -> Result<()> {
        for name in settings.ssh_keys.iter().flatten() {
            self.named::<SshKey>(name, ErrorKind::InvalidSpec).await?;
        }
        Ok(())
    }

    async fn named<R: Resource>(&self, name: &str, missing: ErrorKind) -> Result<R> {
        let found = self.client.offered(&[("name", name)]).await?.pop();
        found.ok_or_else(|| missing.with(format!("there is no {} {name:?}", R::NAME.replace('_', " "))))
    }

    pub(super) async fn image(
        &self,
        wanted: Option<&HetznerImage>,
        version: Option<&Version>,
        server_type: &ServerType,
    ) -> Result<Id> {
        let architecture = server_type.architecture.as_str();
        let search = async |key: &str, value: &str| {
            self.client.offered::<Image>(&[(key, value), ("architecture", architecture)]).await
        };
        let labelled = async |selector: String| {
            Ok((search("label_selector", &selector).await?, format!("with the labels {selector}")))
        };
        let (images, description) = match (wanted, version) {
            (Some(HetznerImage { id: Some(id), .. }), _) => {
                (Vec::from_iter(self.client.get(*id).await?), format!("with the ID {id}"))
            }
            (Some(HetznerImage { name: Some(name), .. }), _) => {
                let mut images = search("name", name).await?;
                if images.is_empty() {
                    images = search("label_selector", &format!("{NAME_LABEL}={name}")).await?;
                }
                (images, format!("named {name:?}"))
            }
            (Some(HetznerImage { labels: Some(labels), .. }), _) => labelled(selector(labels)).await?,
            (_, Some(version)) => labelled(format!("{VERSION_LABEL}={}", version.image_tag())).await?,
            (_, None) => return Err(ErrorKind::InvalidSpec.with("the Machine has no version, so it needs an image")),
        };
        let usable = images.iter().filter(|image| image.architecture == architecture && image.status == "available");
        let missing = || ErrorKind::ImageUnavailable.with(format!("there is no {architecture} image {description}"));
        usable.max_by_key(|image| (image.created, image.id)).map(|image| image.id).ok_or_else(missing)
    }
}
