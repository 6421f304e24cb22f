//! A machine's VM.

use std::net::Ipv4Addr;

use base64::prelude::*;
use capstan_api::infrastructure::OutscaleSubnetRole::{ControlPlane, Public, Worker};
use capstan_api::infrastructure::{CapstanMachineSpec, OutscaleAffinity, OutscaleMachine, OutscaleVolume};
use capstan_api::meta::is_qualified_name;
use serde_json::{Value, json};

use super::Outscale;
use super::client::field;
use super::firewall::{CONTROL_PLANE, CONTROLLERS, NODES};
use super::model::{Image, Subnet, Tags, Vm};
use super::tags::{self, AUTO_ATTACH, PURPOSE};
use super::vms::encode_user_data;
use crate::names::{digest, label};
use crate::user_data::{self, Form};
use crate::{ErrorKind, Instance, InstanceRequest, Reach, Result, State, resource};

const USER_DATA_LIMIT: usize = 500 << 10;
const ROOT_DEVICE: &str = "/dev/sda1";
const NET_LABEL: &str = "topology.outscale.com/net";
const ROLE_LABEL: &str = "role.outscale.com/";

pub fn settings(spec: &CapstanMachineSpec) -> Result<&OutscaleMachine> {
    spec.outscale
        .as_ref()
        .ok_or_else(|| ErrorKind::InvalidSpec.with("the cluster is on OUTSCALE, so spec.outscale is needed"))
}

impl Outscale {
    /// Of a machine's VM and its public IP. It is the account's only one, so a search for it finds little else.
    fn machine_purpose(&self, machine: &str) -> String {
        format!("machine-{:.16}", digest(&format!("{}/{machine}", self.id)))
    }

    pub(super) async fn machine_vm(&self, machine: &str) -> Result<Option<Vm>> {
        Ok(self.serving::<Vm>(&self.machine_purpose(machine)).await?.into_iter().min_by_key(Vm::is_leaving))
    }

    /// The VMs that may be the cluster's Nodes.
    pub(super) async fn node_vms(&self) -> Result<Vec<Vm>> {
        if self.reach == Reach::Cluster {
            return Ok(self.owned::<Vm>().await?.into_iter().filter(|vm| vm.tags.has(label::MACHINE)).collect());
        }
        // Addresses, and so host names, repeat from Net to Net. Tagged VMs show which Net is meant.
        let mut vms = self.client.list::<Vm>(json!({})).await?;
        let nets: Vec<_> =
            vms.iter().filter(|vm| vm.tags.has(&self.vendor_tag())).map(|vm| vm.net_id.clone()).collect();
        vms.retain(|vm| nets.is_empty() || nets.contains(&vm.net_id));
        Ok(vms)
    }

    /// The request for the VM, less its groups and user data.
    pub(super) async fn check_machine(&self, request: &InstanceRequest<'_>) -> Result<Value> {
        let spec = settings(request.spec)?;
        let widest_address = Ipv4Addr::BROADCAST.to_string();
        fit_user_data(request, &self.machine_tags(request, spec).with(AUTO_ATTACH, widest_address))?;
        let image = self.image(&spec.image, request.kubernetes_version.as_ref()).await?;
        self.size_of(spec.vm_type()).await?;
        let subnets = self.subnets().await?;
        let mut body = json!({
            "ImageId": image.id, "VmType": spec.vm_type(), "SubnetId": self.choose_subnet(request, spec, &subnets)?.id,
            "BlockDeviceMappings": disks(spec, &image)?,
        });
        if let Some(name) = spec.ssh_keys.iter().flatten().next() {
            self.require_keypair(name).await?;
            body["KeypairName"] = json!(name);
        }
        if let Some(address) = &spec.private_ip {
            body["PrivateIps"] = json!([address]);
        }
        Ok(body)
    }

    fn choose_subnet<'a>(
        &self,
        request: &InstanceRequest<'_>,
        spec: &OutscaleMachine,
        subnets: &'a [Subnet],
    ) -> Result<&'a Subnet> {
        let private = if request.control_plane { ControlPlane } else { Worker };
        let role = if spec.public_ipv4 == Some(true) { Public } else { private };
        let address = spec.private_ip.as_ref().and_then(|address| address.parse::<Ipv4Addr>().ok());
        let mut fitting = self.with_role(subnets, role);
        fitting.retain(|subnet| request.failure_domain.is_none_or(|name| name == subnet.subregion_name));
        fitting.retain(|subnet| address.is_none_or(|address| subnet.ip_range.contains(&address)));
        fitting.into_iter().min_by_key(|subnet| subnet.available_ips_count == 0).ok_or_else(|| {
            let place = request.failure_domain.map(|name| format!(" in {name}")).unwrap_or_default();
            let holding = address.map(|address| format!(" that holds {address}")).unwrap_or_default();
            ErrorKind::InvalidSpec.with(format!("the cluster has no {role:?} subnet{place}{holding}"))
        })
    }

    fn machine_tags(&self, request: &InstanceRequest<'_>, spec: &OutscaleMachine) -> Tags {
        let mut tags = self.tags_for(&self.machine_purpose(request.machine)).with("Name", request.machine);
        tags = tags.with(label::MACHINE, request.machine).with(self.vendor_tag(), "owned");
        tags = match request.control_plane {
            true => tags.with(label::CONTROL_PLANE, &self.id).with_role("controlplane"),
            false => tags.with_role("worker"),
        };
        let repulsion = match spec.affinity.unwrap_or_default() {
            OutscaleAffinity::None => None,
            OutscaleAffinity::PreferApart => Some("osc.fcu.repulse_server"),
            OutscaleAffinity::Apart => Some("osc.fcu.repulse_server_strict"),
        };
        if let Some(key) = repulsion {
            let role = if request.control_plane { CONTROL_PLANE } else { NODES };
            tags = tags.with(key, format!("{}-{:.200}", self.id, request.group.unwrap_or(role)));
        }
        tags.0.extend(spec.tags.clone().unwrap_or_default());
        tags
    }

    pub(super) async fn create_machine(&self, request: &InstanceRequest<'_>) -> Result<Instance> {
        let spec = settings(request.spec)?;
        let mut tags = self.machine_tags(request, spec);
        match self.machine_vm(request.machine).await? {
            Some(vm) if vm.is_leaving() => {
                return Err(ErrorKind::Pending.with(format!("Waiting for {} to terminate", vm.id)));
            }
            Some(vm) => return Ok(self.as_instance(&self.tagged(vm, tags).await?)),
            None => {}
        }
        let mut body = self.check_machine(request).await?;
        let groups = self.own_groups().await?;
        let purposes = [NODES, CONTROLLERS].into_iter().chain(request.control_plane.then_some(CONTROL_PLANE));
        let ids = purposes.map(|purpose| Some(&groups.get(purpose)?.id)).collect::<Option<Vec<_>>>();
        body["SecurityGroupIds"] =
            json!(ids.ok_or_else(|| ErrorKind::Pending.with("Waiting for the cluster's security groups"))?);

        // The address comes first, since a VM in a public subnet has no way out without one.
        if spec.public_ipv4 == Some(true) {
            let ip = self.search_ip(&self.machine_purpose(request.machine)).await?.or_create().await?;
            self.admit_to_api(&groups, &ip, request.api_server_port).await?;
            tags = tags.with(AUTO_ATTACH, ip.public_ip);
        }
        body["UserData"] = fit_user_data(request, &tags)?.into();
        Ok(self.as_instance(&self.launch(body, tags).await?))
    }

    pub(super) async fn repair_machine(&self, request: &InstanceRequest<'_>, instance: &Instance) -> Result<()> {
        let lacks_address = instance.state == State::Running && instance.external_ips.is_empty();
        if lacks_address
            && settings(request.spec)?.public_ipv4 == Some(true)
            && let Some(vm) = self.machine_vm(request.machine).await?
        {
            let ip = self.search_ip(&self.machine_purpose(request.machine)).await?.or_create().await?;
            self.admit_to_api(&self.own_groups().await?, &ip, request.api_server_port).await?;
            self.relink(&vm, &ip).await?;
        }
        Ok(())
    }

    pub(super) async fn delete_machine(&self, machine: &str) -> Result<()> {
        let purpose = self.machine_purpose(machine);
        let mut vms = self.client.list_all::<Vm>(tags::filter(PURPOSE, &purpose), None).await?;
        vms.retain(|vm| self.serves(vm, &purpose));
        let never_had_address = !vms.is_empty() && vms.iter().all(|vm| !vm.tags.has(AUTO_ATTACH));
        self.retire(vms).await?;
        if never_had_address { Ok(()) } else { self.release_ip(&purpose).await }
    }

    /// Terminates those that are not yet, and removes from a brought Net the routes that lead to any of them.
    pub(super) async fn retire(&self, vms: Vec<Vm>) -> Result<()> {
        let live: Vec<_> = vms.iter().filter(|vm| vm.state != "terminated").cloned().collect();
        self.terminate(&live).await?;
        match self.settings.net_id().filter(|_| !vms.is_empty()) {
            Some(net) => self.remove_routes_to(net, &vms).await,
            None => Ok(()),
        }
    }

    pub(super) fn as_instance(&self, vm: &Vm) -> Instance {
        let state = match vm.state.as_str() {
            "pending" => State::Starting,
            "running" => State::Running,
            _ => State::Stopped,
        };
        let known = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
        let volumes = vm.block_device_mappings.iter().map(|mapping| resource("volume", &mapping.bsu.volume_id));
        let address = vm.tags.get(AUTO_ATTACH).map(|address| resource("public-ip", address));
        let roles = vm.tags.roles().map(|role| format!("{ROLE_LABEL}{role}")).filter(|key| is_qualified_name(key));
        let net = known(&vm.net_id).map(|net| (NET_LABEL.to_owned(), net));
        Instance {
            machine: vm.tags.get(label::MACHINE).filter(|_| self.owns(vm)).unwrap_or(&vm.id).to_owned(),
            provider_id: vm.provider_id(),
            hostname: vm.private_dns_name.clone(),
            internal_dns: known(&vm.private_dns_name),
            internal_ip: vm.address().map(Into::into),
            external_ips: vm.public_ip.parse().into_iter().collect(),
            failure_domain: known(&vm.placement.subregion_name),
            region: known(self.client.region()),
            instance_type: known(&vm.vm_type),
            labels: roles.map(|key| (key, String::new())).chain(net).collect(),
            state,
            detail: known(format!("{} {:.200}", vm.state, vm.state_reason).trim()).filter(|_| state != State::Running),
            resources: [resource("vm", &vm.id)].into_iter().chain(volumes).chain(address).collect(),
        }
    }

    pub(super) async fn console(&self, instance: &Instance) -> Result<String> {
        let reply = self.client.call("ReadConsoleOutput", json!({"VmId": vm_id(&instance.provider_id)})).await?;
        let output = BASE64_STANDARD.decode(field::<String>(&reply, "ConsoleOutput")?);
        let output = output.map_err(|_| ErrorKind::Refused.with("the console's output is not base64"))?;
        // It is the last 64 KiB, so it may begin or end within a line, where a secret would not be recognised.
        let text = String::from_utf8_lossy(&output);
        let text = text.split_once('\n').filter(|_| output.len() >= 60 << 10).map_or(&*text, |(_, rest)| rest);
        Ok(text.rsplit_once('\n').map_or("", |(whole, _)| whole).to_owned())
    }
}

pub fn vm_id(provider_id: &str) -> &str {
    provider_id.rsplit('/').next().unwrap_or_default()
}

fn fit_user_data(request: &InstanceRequest<'_>, tags: &Tags) -> Result<String> {
    user_data::fit(request, USER_DATA_LIMIT, |(Form::Plain(data) | Form::Gzip(data))| {
        Some(encode_user_data(tags, data))
    })
}

pub fn disks(spec: &OutscaleMachine, image: &Image) -> Result<Vec<Value>> {
    let root = spec.root_volume();
    let snapshot = image.block_device_mappings.iter().find(|mapping| mapping.device_name == image.root_device_name);
    if let Some(needed) = snapshot.map(|mapping| mapping.bsu.volume_size).filter(|needed| *needed > root.size_gib) {
        let problem = format!("rootVolume has {} GiB, and the image {} needs {needed}", root.size_gib, image.id);
        return Err(ErrorKind::InvalidSpec.with(problem));
    }
    let disk = |device: String, volume: &OutscaleVolume| {
        let mut disk = json!({
            "VolumeSize": volume.size_gib, "VolumeType": volume.type_.unwrap_or_default(),
            "DeleteOnVmDeletion": true,
        });
        if let Some(iops) = volume.iops {
            disk["Iops"] = iops.into();
        }
        json!({"DeviceName": device, "Bsu": disk})
    };
    let data = ('b'..='z')
        .zip(spec.volumes.iter().flatten())
        .map(|(letter, volume)| disk(format!("/dev/xvd{letter}"), volume));
    Ok([disk(ROOT_DEVICE.to_owned(), &root)].into_iter().chain(data).collect())
}
