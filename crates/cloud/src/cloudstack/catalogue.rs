//! Looking up what the spec names: zones, offerings, templates and keys.

use std::collections::BTreeMap;
use std::time::Duration;

use capstan_api::infrastructure::{CloudStackMachine, CloudStackRef};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::CloudStack;
use super::call::Call;
use super::model::{Entry, Zone, the_one};
use crate::{Capacity, ErrorKind, Result};

/// Long enough for the machines of one scale-up to share their look-ups.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);
/// What kubeadm demands.
const LEAST_CORES: u64 = 2;
const LEAST_MEMORY_MIB: u64 = 2048;

/// Entries by command, zone and reference.
pub type Remembered = Mutex<BTreeMap<String, (Instant, Entry)>>;

#[derive(Clone, Copy)]
pub enum Shelf {
    ComputeOffering,
    DiskOffering,
    NetworkOffering,
    VpcOffering,
    Template,
    AffinityGroup,
}

impl Shelf {
    fn listing(self, zone: Option<&Zone>) -> (Call, &'static str, ErrorKind) {
        let zone = zone.map(|zone| &zone.id);
        let in_zone = |command| Call::new(command).maybe("zoneid", zone);
        match self {
            Self::ComputeOffering => (in_zone("listServiceOfferings"), "compute offering", ErrorKind::TypeUnavailable),
            Self::DiskOffering => (in_zone("listDiskOfferings"), "disk offering", ErrorKind::TypeUnavailable),
            Self::NetworkOffering => (in_zone("listNetworkOfferings"), "network offering", ErrorKind::InvalidSpec),
            Self::VpcOffering => (in_zone("listVPCOfferings"), "VPC offering", ErrorKind::InvalidSpec),
            Self::AffinityGroup => (Call::in_project("listAffinityGroups"), "affinity group", ErrorKind::InvalidSpec),
            Self::Template => {
                let call = Call::in_project("listTemplates").with("templatefilter", "executable").maybe("zoneid", zone);
                (call, "template", ErrorKind::ImageUnavailable)
            }
        }
    }
}

pub fn by_name(name: &str) -> CloudStackRef {
    CloudStackRef { id: None, name: Some(name.to_owned()) }
}

/// Without what a label cannot hold, as the vendor's cloud-controller-manager has it.
pub fn label_value(name: &str) -> Option<String> {
    let kept: String = name.chars().filter(|c| c.is_ascii_alphanumeric() || "-_.".contains(*c)).take(63).collect();
    Some(kept.trim_matches(|c: char| !c.is_ascii_alphanumeric()).to_owned()).filter(|value| !value.is_empty())
}

impl Zone {
    /// A failure domain's name is a label value, which a zone's need not be.
    pub fn is(&self, name: &str) -> bool {
        self.name == name || label_value(&self.name).as_deref() == Some(name)
    }
}

impl CloudStack {
    pub(super) async fn look_up(&self, shelf: Shelf, wanted: &CloudStackRef, zone: Option<&Zone>) -> Result<Entry> {
        let (call, what, kind) = shelf.listing(zone);
        let key = format!("{what}/{}/{wanted:?}", zone.map_or("", |zone| &zone.id));
        self.catalogue.lock().retain(|_, (at, _)| at.elapsed() < REMEMBERED_FOR);
        if let Some((_, entry)) = self.catalogue.lock().get(&key) {
            return Ok(entry.clone());
        }
        let mut found = self.entries(call.clone(), wanted).await?;
        if matches!(shelf, Shelf::Template) && !found.iter().any(|entry| entry.named.is(wanted)) {
            found = self.entries(call.with("templatefilter", "sharedexecutable"), wanted).await?;
        }
        let place = |error: crate::Error| match zone {
            Some(zone) => error.during(&format!("in the zone {}", zone.name)),
            None => error,
        };
        let entry = the_one(found, |entry| &entry.named, wanted, what, kind).map_err(place)?;
        if entry.isready == Some(false) {
            return Err(place(kind.with(format!("the {what} {:?} is not ready", entry.named.name))));
        }
        self.catalogue.lock().insert(key, (Instant::now(), entry.clone()));
        Ok(entry)
    }

    async fn entries(&self, call: Call, wanted: &CloudStackRef) -> Result<Vec<Entry>> {
        match &wanted.id {
            Some(id) => self.client.list_by_id(call, id).await,
            None => self.client.list(call.maybe("name", wanted.name.as_ref())).await,
        }
    }

    pub(super) async fn zones(&self) -> Result<Vec<Zone>> {
        self.client.list(Call::new("listZones")).await
    }

    pub(super) async fn zone(&self, name: &str) -> Result<Zone> {
        if let Some(zone) = self.known_zones.lock().iter().find(|zone| zone.is(name)) {
            return Ok(zone.clone());
        }
        let zones = self.zones().await?;
        self.known_zones.lock().clone_from(&zones);
        zones.iter().find(|zone| zone.is(name)).cloned().ok_or_else(|| {
            ErrorKind::InvalidSpec.with(format!("the zone {name:?} does not exist; there are {}", zone_names(&zones)))
        })
    }

    pub(super) async fn require_key_pair(&self, name: &str) -> Result<()> {
        #[derive(serde::Deserialize)]
        struct KeyPair {
            name: String,
        }
        let keys: Vec<KeyPair> = self.client.list(Call::in_project("listSSHKeyPairs").with("name", name)).await?;
        match keys.iter().any(|key| key.name == name) {
            true => Ok(()),
            false => Err(ErrorKind::InvalidSpec.with(format!("the SSH key pair {name:?} does not exist"))),
        }
    }
}

pub fn zone_names(zones: &[Zone]) -> String {
    zones.iter().map(|zone| zone.name.as_str()).collect::<Vec<_>>().join(", ")
}

/// What a machine would have. One too small for Kubernetes is refused.
pub fn capacity(settings: &CloudStackMachine, offering: &Entry, template: &Entry) -> Result<Capacity> {
    let name = &offering.named.name;
    let refuse = |problem| ErrorKind::TypeUnavailable.with(format!("the compute offering {name:?} {problem}"));
    let size = |fixed: Option<u64>, key: &str| {
        let chosen = settings.details.as_ref().and_then(|details| details.get(key)?.parse().ok());
        let size = if offering.iscustomized { chosen.or(fixed) } else { fixed };
        size.ok_or_else(|| refuse(format!("has a custom size, so details.{key} must be a whole number")))
    };
    let (cores, memory) = (size(offering.cpunumber, "cpuNumber")?, size(offering.memory, "memory")?);
    if cores < LEAST_CORES || memory < LEAST_MEMORY_MIB {
        let least = format!("{LEAST_CORES} cores and {LEAST_MEMORY_MIB} MB");
        return Err(refuse(format!("gives {cores} cores and {memory} MB, and a node needs at least {least}")));
    }
    let root_gib = offering.rootdisksize.filter(|size| *size > 0).or(settings.root_gib().map(u64::from));
    Ok(Capacity {
        cpu_millis: cores.saturating_mul(1000),
        memory_bytes: memory.saturating_mul(1 << 20),
        disk_bytes: root_gib.map(|size| size.saturating_mul(1 << 30)).or(template.size),
        architecture: if template.arch.as_deref() == Some("aarch64") { "arm64" } else { "amd64" }.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offerings_name_becomes_a_label_value() {
        assert_eq!(label_value("Large Instance (4 GB).").as_deref(), Some("LargeInstance4GB"));
        assert_eq!(label_value("大"), None);
    }
}
