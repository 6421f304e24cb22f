//! VMs and their volumes.

use std::net::Ipv4Addr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::catalogue::IMAGE_GIB;
use super::error::{Outcome, error, require};
use super::fields::Fields;
use super::reads::validate_tags;
use super::state::{BALANCER, IMAGE, KEYPAIR, REGION, SUBNET, State, VM, VOLUME};

const USER_DATA_LIMIT: usize = 500 << 10;
const ROOT_DEVICE: &str = "/dev/sda1";
const SECTION_START: &[u8] = b"-----BEGIN OUTSCALE SECTION-----\n";
const SECTION_END: &[u8] = b"-----END OUTSCALE SECTION-----\n";

pub fn provider_id(vm: &Value) -> String {
    format!("aws:///{}/{}", vm["Placement"].text("SubregionName"), vm.text("VmId"))
}

/// The lines of the section for the cloud that user data may start with, and what the guest is given.
pub fn split_user_data(holder: &Value) -> Outcome<(Vec<String>, Vec<u8>)> {
    let data = BASE64_STANDARD.decode(holder.text("UserData")).map_err(|_| error(4047, "UserData"))?;
    let parts = data.strip_prefix(SECTION_START).and_then(|rest| {
        let (section, rest) = rest.split_at(rest.windows(SECTION_END.len()).position(|window| window == SECTION_END)?);
        Some((String::from_utf8_lossy(section), rest.strip_prefix(SECTION_END)?))
    });
    let Some((section, rest)) = parts else { return Ok((Vec::new(), data)) };
    let lines: Vec<_> = section.lines().map(str::to_owned).collect();
    let is_hidden = lines.iter().any(|line| line == "filter_private_section=true");
    Ok((lines, if is_hidden { rest.to_vec() } else { data.clone() }))
}

/// The vendor's examples show only the cloud's own tags and plain words in user data, so no other is taken.
fn is_sure_to_be_taken(key: &str, value: &str) -> bool {
    !value.is_empty() && (key.starts_with("osc.fcu.") || key.bytes().all(|letter| letter.is_ascii_lowercase()))
}

impl State {
    pub(super) fn create_vms(&mut self, request: &Value) -> Outcome {
        if let Some(made) = self.replay(VM, request)? {
            return Ok(json!({"Vms": made}));
        }
        let count = request["MaxVmsCount"].as_u64().unwrap_or(1);
        require((1..=200).contains(&count), 4018, "MaxVmsCount")?;
        let made = (0..count).map(|_| self.create_vm(request)).collect::<Outcome<Vec<_>>>()?;
        self.remember(VM, request, &made);
        Ok(json!({"Vms": made}))
    }

    fn create_vm(&mut self, request: &Value) -> Outcome {
        let (image, subnet) = (self.named(IMAGE, request)?, self.named(SUBNET, request)?);
        let vm_type = request["VmType"].as_str().unwrap_or("t2.small");
        require(self.offers(vm_type), 5024, vm_type)?;
        require(request.text("UserData").len() <= USER_DATA_LIMIT, 4106, "UserData")?;
        let address = match request.texts("PrivateIps").first() {
            None => self.free_addresses(subnet)?.next().ok_or_else(|| error(10_021, "the subnet is full"))?,
            Some(text) => {
                let wanted: Ipv4Addr = text.parse().map_err(|_| error(4030, *text))?;
                self.free_addresses(subnet)?.find(|free| *free == wanted).ok_or_else(|| error(9031, *text))?
            }
        };
        let mut vm = json!({
            "State": "pending", "VmType": vm_type, "ImageId": image["ImageId"], "Architecture": image["Architecture"],
            "NetId": subnet["NetId"], "SubnetId": subnet["SubnetId"], "PrivateIp": address,
            "PrivateDnsName": format!("ip-{}.{REGION}.compute.internal", address.to_string().replace('.', "-")),
            "Placement": {"SubregionName": subnet["SubregionName"], "Tenancy": "default"},
            "SecurityGroups": self.group_summaries(request, subnet)?, "IsSourceDestChecked": true,
            "ClientToken": request.text("ClientToken"), "UserData": request.text("UserData"),
            "RootDeviceName": ROOT_DEVICE, "CreationDate": Timestamp::now(),
        });
        if request["KeypairName"].is_string() {
            vm["KeypairName"] = self.named(KEYPAIR, request)?["KeypairName"].clone();
        }
        for line in split_user_data(request)?.0 {
            if let Some((key, value)) = line.strip_prefix("tags.").and_then(|tag| tag.split_once('='))
                && is_sure_to_be_taken(key, value)
            {
                vm.set_tag(key, value);
            }
        }
        validate_tags(&vm)?;
        let volumes = volumes(request)?;
        vm["VmId"] = self.new_id("i").into();
        for mut volume in volumes {
            volume["SubregionName"] = vm["Placement"]["SubregionName"].clone();
            volume["LinkedVolumes"][0]["VmId"] = vm["VmId"].clone();
            let volume = self.add(VOLUME, volume);
            let link = &volume["LinkedVolumes"][0];
            let disk = json!({"VolumeId": volume["VolumeId"], "DeleteOnVmDeletion": link["DeleteOnVmDeletion"]});
            vm.push("BlockDeviceMappings", json!({"DeviceName": link["DeviceName"], "Bsu": disk}));
        }
        Ok(self.add(VM, vm))
    }

    fn group_summaries(&self, request: &Value, inside: &Value) -> Outcome {
        let summary = |group: &Value| {
            json!({
                "SecurityGroupId": group["SecurityGroupId"], "SecurityGroupName": group["SecurityGroupName"],
            })
        };
        Ok(self.groups_for(&request.texts("SecurityGroupIds"), inside)?.into_iter().map(summary).collect())
    }

    pub(super) fn update_vm(&mut self, request: &Value) -> Outcome {
        let groups = self.group_summaries(request, self.named(VM, request)?)?;
        let vm = self.named_mut(VM, request)?;
        if request["SecurityGroupIds"].is_array() {
            vm["SecurityGroups"] = groups;
        }
        if let Some(checked) = request["IsSourceDestChecked"].as_bool() {
            vm["IsSourceDestChecked"] = checked.into();
        }
        Ok(json!({"Vm": vm}))
    }

    /// Moves those of the request's VMs that are in a state of `from` to the state `to`.
    pub(super) fn move_vms(&mut self, request: &Value, from: &[&str], to: &str) -> Outcome {
        let mut changes = Vec::new();
        for id in request.texts("VmIds") {
            let previous = self.get_mut(VM, id)?.text("State").to_owned();
            let current = if from.contains(&previous.as_str()) { to } else { &previous };
            if current != previous {
                self.set_state(VM, id, to);
            }
            changes.push(json!({"VmId": id, "PreviousState": previous, "CurrentState": current}));
        }
        Ok(json!({"Vms": changes}))
    }

    pub(super) fn read_console(&self, request: &Value) -> Outcome {
        let vm = self.named(VM, request)?;
        let output = BASE64_STANDARD.encode(self.host.boot_log(&provider_id(vm)));
        Ok(json!({"VmId": vm["VmId"], "ConsoleOutput": output}))
    }

    pub(super) fn finish_start(&mut self, id: &str) {
        self.set_state(VM, id, "running");
        if let Some(address) = self.get(VM, id).ok().and_then(|vm| vm.tag("osc.fcu.eip.auto-attach")) {
            // A VM starts even if the address cannot be linked.
            let _ = self.link_ip(&json!({"VmId": id, "PublicIp": address}));
        }
    }

    pub(super) fn finish_stop(&mut self, id: &str) {
        if let Ok(address) = self.get(VM, id).map(|vm| vm["PublicIp"].clone()) {
            self.free_ip(&address);
        }
        self.set_state(VM, id, "stopped");
    }

    /// The VM stays in reads, and the routes to it stay in their tables.
    pub(super) fn terminate(&mut self, id: &str) {
        self.finish_stop(id);
        self.set_state(VM, id, "terminated");
        let is_attached = |volume: &Value| volume["LinkedVolumes"][0]["VmId"] == id;
        let goes_too = |volume: &Value| volume["LinkedVolumes"][0]["DeleteOnVmDeletion"] == true;
        self.resources.retain(|resource| !(is_attached(&resource.shown) && goes_too(&resource.shown)));
        for volume in self.all_mut(VOLUME).filter(|volume| is_attached(volume)) {
            (volume["LinkedVolumes"], volume["State"]) = (json!([]), "available".into());
        }
        for balancer in self.all_mut(BALANCER) {
            balancer.discard("BackendVmIds", |member| member == id);
        }
        if let Ok(vm) = self.get_mut(VM, id) {
            vm.unset(&["NetId", "SubnetId", "PrivateIp", "PrivateDnsName", "SecurityGroups", "BlockDeviceMappings"]);
        }
    }
}

/// The volumes that a request asks for, with the image's root volume unless it describes one.
fn volumes(request: &Value) -> Outcome<Vec<Value>> {
    let mut mappings = request.list("BlockDeviceMappings").to_vec();
    if mappings.iter().all(|mapping| mapping["DeviceName"] != ROOT_DEVICE) {
        mappings.insert(0, json!({"DeviceName": ROOT_DEVICE, "Bsu": {"VolumeSize": IMAGE_GIB}}));
    }
    let volume = |mapping: &Value| {
        let (device, disk) = (mapping.required("DeviceName")?, &mapping["Bsu"]);
        let letters = device.strip_prefix("/dev/xvd").or(device.strip_prefix("/dev/sd")).unwrap_or_default();
        require(
            device == ROOT_DEVICE || matches!(letters.as_bytes(), [b'b'..=b'z'] | [b'b'..=b'z', b'a'..=b'z']),
            4019,
            device,
        )?;
        require(mappings.iter().filter(|other| other["DeviceName"] == device).count() == 1, 9003, device)?;
        let smallest = if device == ROOT_DEVICE { IMAGE_GIB } else { 1 };
        let size = disk.number("VolumeSize", smallest..=14_901).map_err(|_| error(4078, device))?;
        let kind = disk["VolumeType"].as_str().unwrap_or("standard");
        require(matches!(kind, "standard" | "gp2" | "io1"), 4073, kind)?;
        let has_iops = disk.number("Iops", 100..=size.saturating_mul(300).min(13_000)).is_ok();
        require(if kind == "io1" { has_iops } else { disk["Iops"].is_null() }, 4029, device)?;
        let link = json!({
            "DeviceName": device, "DeleteOnVmDeletion": disk["DeleteOnVmDeletion"] != false, "State": "attached",
        });
        let iops = disk["Iops"].as_u64().unwrap_or(100);
        Ok(json!({"Size": size, "VolumeType": kind, "Iops": iops, "State": "in-use", "LinkedVolumes": [link]}))
    };
    mappings.iter().map(volume).collect()
}
