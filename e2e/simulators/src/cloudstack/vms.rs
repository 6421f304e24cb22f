//! VMs and their volumes.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use base64::prelude::*;
use serde_json::{Value, json};

use super::jobs::{SLOW, success};
use super::lists::EVERYONE;
use super::networks::range_of;
use super::request::{Failure, Outcome, Parameters, invalid, require};
use super::state::{Record, State, Table, shown, uuid};

fn is_host_name(name: &str) -> bool {
    let is_made_well = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') && !name.ends_with('-');
    name.len() <= 63 && name.starts_with(|c: char| c.is_ascii_alphabetic()) && is_made_well
}

impl State {
    pub fn deploy(&mut self, p: &Parameters) -> Outcome {
        let (zone, project) = (self.named(Table::Zones, p, "zoneid")?, json!(p.get("projectid")));
        let (offering, template) = (
            self.named(Table::ComputeOfferings, p, "serviceofferingid")?,
            self.named(Table::Templates, p, "templateid")?,
        );
        require(
            template["zoneid"] == zone["id"] && template["isready"] == true,
            431,
            "The template is not available in the zone",
        )?;
        let details = p.maps("details").pop().unwrap_or_default();
        let size = |field: &str, key: &str| match (offering[field].as_u64(), details.get(key)) {
            (Some(fixed), None) => Ok(fixed),
            (Some(_), Some(_)) => Err(invalid(format!("The {key} of this offering is not customizable"))),
            (None, chosen) => chosen
                .and_then(|it| it.parse().ok())
                .ok_or_else(|| invalid(format!("Need to specify custom parameter {key}"))),
        };
        let (cores, speed, memory) =
            (size("cpunumber", "cpuNumber")?, size("cpuspeed", "cpuSpeed")?, size("memory", "memory")?);
        let name = p.get("name").map_or_else(|| format!("VM-{}", uuid()), str::to_owned);
        require(
            is_host_name(&name),
            431,
            "Invalid name. Vm name can contain ASCII letters, digits and hyphens, and must start with a letter",
        )?;
        let user_data = p.get("userdata").unwrap_or_default();
        let limit = self.settings.user_data_limit;
        require(user_data.len() <= limit, 431, format!("User data has exceeded configurable max length : {limit}"))?;
        require(BASE64_STANDARD.decode(user_data).is_ok(), 431, "User data is not base64 encoded")?;
        if let Some(key) = p.get("keypair") {
            let exists = self.having(Table::KeyPairs, "name", key).any(|pair| pair["_project"] == project);
            require(exists, 431, format!("A key pair with name '{key}' was not found"))?;
        }
        let mut groups = Vec::new();
        for id in p.list("affinitygroupids") {
            let group = self.existing(Table::AffinityGroups, id)?;
            require(group["_project"] == project, 531, "The affinity group has another owner")?;
            groups.push(shown(&group));
        }
        self.require_room_for_vm()?;
        let disks = self.disk_sizes(p, &template)?;
        let nics = self.new_nics(p, &zone, &name)?;
        let vm = json!({
            "name": name, "displayname": p.get("displayname").unwrap_or(&name), "state": "Starting",
            "zoneid": zone["id"], "zonename": zone["name"], "projectid": project,
            "serviceofferingid": offering["id"], "serviceofferingname": offering["name"],
            "templateid": template["id"], "templatename": template["name"],
            "cpunumber": cores, "cpuspeed": speed, "memory": memory, "details": details, "keypairs": p.get("keypair"),
            "affinitygroup": groups, "nic": nics, "tags": [], "_userdata": user_data,
        });
        let id = self.insert(Table::Vms, project.clone(), vm);
        self.serial += 1;
        for (prefix, kind, size) in disks {
            let volume = json!({
                "name": format!("{prefix}-{}", self.serial), "type": kind, "size": size, "state": "Ready",
                "virtualmachineid": id, "zoneid": zone["id"], "tags": [],
            });
            self.insert(Table::Volumes, project.clone(), volume);
        }
        self.enqueue_creation(p, SLOW, (Table::Vms, "virtualmachine", id), |state, id| {
            let started = state.start(id);
            if started.is_err() {
                state.update(Table::Vms, id, json!({"state": "Error"}));
                state.remove_where(Table::Volumes, "virtualmachineid", id);
            }
            started
        })
    }

    fn disk_sizes(&self, p: &Parameters, template: &Value) -> Outcome<Vec<(&'static str, &'static str, u64)>> {
        let (least, bytes) = (template["size"].as_u64().unwrap_or_default(), |gib: u32| u64::from(gib) << 30);
        let root = p.parsed("rootdisksize")?.map_or(least, bytes);
        require(root >= least, 431, "Unsupported: rootdisksize override is smaller than template size")?;
        let mut disks = vec![("ROOT", "ROOT", root)];
        if p.get("diskofferingid").is_some() {
            let offering = self.named(Table::DiskOfferings, p, "diskofferingid")?;
            let size = match offering["iscustomized"] == true {
                true => p
                    .parsed("size")?
                    .map(bytes)
                    .ok_or_else(|| invalid("This disk offering requires a custom size specified"))?,
                false => offering["disksize"].as_u64().unwrap_or_default() << 30,
            };
            disks.push(("DATA", "DATADISK", size));
        }
        Ok(disks)
    }

    /// The first is the default one.
    fn new_nics(&self, p: &Parameters, zone: &Value, name: &str) -> Outcome<Vec<Value>> {
        let mut places: Vec<_> =
            p.list("networkids").into_iter().map(|id| BTreeMap::from([("networkid", id)])).collect();
        let mapped = p.maps("iptonetworklist");
        require(
            mapped.is_empty() != places.is_empty(),
            431,
            "NetworkIds can't be specified along with ipToNetworkMap",
        )?;
        places.extend(mapped);
        let mut nics = Vec::new();
        for place in places {
            let mut nic = self.new_nic(p, &place, zone, name)?;
            nic["isdefault"] = json!(nics.is_empty());
            nics.push(nic);
        }
        Ok(nics)
    }

    fn new_nic(&self, p: &Parameters, placed: &BTreeMap<&str, &str>, zone: &Value, name: &str) -> Outcome {
        let network = self.existing(Table::Networks, placed.get("networkid").unwrap_or(&""))?;
        require(network["zoneid"] == zone["id"], 431, "The network doesn't belong to the zone")?;
        require(
            network["_project"] == EVERYONE || network["_project"] == json!(p.get("projectid")),
            531,
            "Unable to use the network, permission denied",
        )?;
        let neighbours = self.vms_in(network.id());
        let is_unique = neighbours.iter().all(|vm| vm["name"] != name);
        require(is_unique, 431, format!("The vm with hostName {name} already exists in the network domain"))?;
        let is_free = |vms: &[&Value], ip: Ipv4Addr| {
            let mut nics = vms.iter().flat_map(|vm| vm.items("nic"));
            network.address("gateway") != Some(ip) && nics.all(|nic| nic.address("ipaddress") != Some(ip))
        };
        let ip = match placed.get("ip").copied().or(p.get("ipaddress")) {
            Some(ip) => ip.parse().ok().filter(|ip| range_of(&network).contains(ip) && is_free(&neighbours, *ip)),
            // Networks may overlap, and the data plane has one router for all of them.
            None => range_of(&network).hosts().skip(9).find(|ip| is_free(&Vec::from_iter(self.all(Table::Vms)), *ip)),
        };
        let ip = ip.ok_or_else(|| Failure::new(533, "Unable to acquire Guest IP address for network"))?;
        Ok(json!({
            "id": uuid(), "networkid": network["id"], "ipaddress": ip, "gateway": network["gateway"],
            "netmask": network["netmask"],
        }))
    }

    fn start(&mut self, id: &str) -> Outcome<()> {
        require(self.settings.has_capacity, 533, "Unable to create a deployment for VM: no suitable host")?;
        let vm = self.existing(Table::Vms, id)?;
        self.implement_network(&self.existing(Table::Networks, vm["nic"][0].text("networkid"))?)?;
        self.update(Table::Vms, id, json!({"state": "Running"}));
        Ok(())
    }

    pub fn power(&mut self, p: &Parameters, on: bool) -> Outcome {
        let id = p.required("id")?.to_owned();
        self.enqueue(p, SLOW, move |state| {
            let is_ready = state.existing(Table::Vms, &id)?["state"] == if on { "Stopped" } else { "Running" };
            require(is_ready, 431, "The VM is not in the right state")?;
            match on {
                true => state.start(&id)?,
                false => state.update(Table::Vms, &id, json!({"state": "Stopped"})),
            }
            state.wrapped(Table::Vms, &id, "virtualmachine")
        })
    }

    pub fn destroy(&mut self, p: &Parameters) -> Outcome {
        let (id, expunge) = (p.required("id")?.to_owned(), p.flag("expunge") == Some(true));
        let volumes: Vec<_> = p.list("volumeids").into_iter().map(str::to_owned).collect();
        self.enqueue(p, SLOW, move |state| {
            let vm = state.existing(Table::Vms, &id)?;
            require(!expunge || state.settings.allows_expunge, 531, "Parameter expunge can be passed by Admin only")?;
            require(vm["state"] != "Starting", 530, "Unable to destroy the vm because it is not in the correct state")?;
            for volume in &volumes {
                let volume = state.existing(Table::Volumes, volume)?;
                require(
                    volume["virtualmachineid"] == *id && volume["type"] == "DATADISK",
                    431,
                    "The volume is not a data disk of the VM",
                )?;
            }
            volumes.iter().for_each(|volume| state.remove_where(Table::Volumes, "id", volume));
            state.update(Table::Vms, &id, json!({"state": "Destroyed"}));
            let result = state.wrapped(Table::Vms, &id, "virtualmachine");
            if expunge || !state.settings.delays_expunge {
                state.expunge(&id);
            }
            result
        })
    }

    pub fn expunge_destroyed(&mut self, p: &Parameters) -> Outcome {
        let id = p.required("id")?.to_owned();
        self.enqueue(p, SLOW, move |state| {
            require(state.settings.allows_expunge, 531, "Expunging a vm can only be done by an Admin")?;
            require(
                state.existing(Table::Vms, &id)?["state"] == "Destroyed",
                431,
                "Please destroy the vm before expunge",
            )?;
            state.expunge(&id);
            success()
        })
    }

    /// Data disks stay, detached.
    pub fn expunge(&mut self, id: &str) {
        for volume in self.having(Table::Volumes, "virtualmachineid", id).cloned().collect::<Vec<_>>() {
            match volume["type"] == "ROOT" {
                true => self.remove_where(Table::Volumes, "id", volume.id()),
                false => self.update(Table::Volumes, volume.id(), json!({"virtualmachineid": null})),
            }
        }
        self.all(Table::BalancerRules).to_vec().iter().for_each(|rule| self.drop_member(rule.id(), id));
        self.remove_where(Table::Forwards, "virtualmachineid", id);
        self.remove_where(Table::Vms, "id", id);
    }

    /// Only as a CSI driver makes them: attached from the start.
    pub fn create_volume(&mut self, p: &Parameters) -> Outcome {
        let vm = self.named(Table::Vms, p, "virtualmachineid")?;
        let volume = json!({
            "name": p.required("name")?, "type": "DATADISK", "state": "Ready", "virtualmachineid": vm["id"],
            "zoneid": vm["zoneid"], "tags": [],
        });
        let id = self.insert(Table::Volumes, vm["_project"].clone(), volume);
        self.enqueue_creation(p, SLOW, (Table::Volumes, "volume", id), |_, _| Ok(()))
    }

    pub fn delete_volume(&mut self, p: &Parameters) -> Outcome {
        let volume = self.named(Table::Volumes, p, "id")?;
        require(volume["virtualmachineid"].is_null(), 431, "Please specify a volume that is not attached to any VM")?;
        self.remove_where(Table::Volumes, "id", volume.id());
        // Synchronous calls quote this.
        Ok(json!({"success": "true"}))
    }
}
