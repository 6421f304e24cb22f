//! Finding and deleting VMs.

use std::net::IpAddr;

use super::call::Call;
use super::catalogue::label_value;
use super::model::{Capabilities, Vm, Volume};
use super::{CloudStack, failures};
use crate::names::label;
use crate::{ErrorKind, Instance, Reach, Result, State, resource, wait};

const PROVIDER: &str = "cloudstack:///";

impl Vm {
    pub fn machine(&self) -> &str {
        self.tags.get(label::MACHINE).unwrap_or(&self.name)
    }

    pub fn instance(&self) -> Instance {
        Instance {
            machine: self.machine().to_owned(),
            provider_id: format!("{PROVIDER}{}", self.id),
            hostname: self.name.clone(),
            internal_dns: None,
            internal_ip: self.default_nic().and_then(|nic| nic.ipaddress).map(IpAddr::V4),
            external_ips: self.publicip.map(IpAddr::V4).into_iter().collect(),
            failure_domain: label_value(&self.zonename),
            region: label_value(&self.zonename),
            instance_type: label_value(&self.serviceofferingname),
            labels: Default::default(),
            detail: (self.state != "Running").then(|| format!("CloudStack reports the state {}", self.state)),
            state: match self.state.as_str() {
                "Starting" => State::Starting,
                "Stopping" | "Stopped" | "Shutdown" | "Error" => State::Stopped,
                // Its host may be out of touch, which says nothing of the VM.
                _ => State::Running,
            },
            resources: [resource("virtualMachine", &self.id)]
                .into_iter()
                .chain(self.recorded_disk().map(|id| resource("volume", id)))
                .collect(),
        }
    }

    pub fn is_live(&self) -> bool {
        !self.is_destroyed() && self.failure().is_none()
    }

    fn is_busy(&self) -> bool {
        self.jobid.is_some() || matches!(self.state.as_str(), "Starting" | "Stopping" | "Migrating")
    }
}

/// The VM's ID, from either spelling that is in use.
pub fn vm_id(provider_id: &str) -> Option<String> {
    let id = provider_id
        .strip_prefix("external-")
        .unwrap_or(provider_id)
        .strip_prefix("cloudstack://")?
        .trim_start_matches('/');
    let is_uuid =
        id.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && id.chars().all(|c| c == '-' || c.is_ascii_hexdigit());
    is_uuid.then(|| id.to_ascii_lowercase())
}

pub fn normal_provider_id(provider_id: &str) -> Option<String> {
    vm_id(provider_id).map(|id| format!("{PROVIDER}{id}"))
}

/// Leaves out the statistics, which make the call slow.
pub fn listing() -> Call {
    Call::in_project("listVirtualMachines").with("details", "nics,servoff")
}

impl CloudStack {
    pub(super) async fn tagged_vms(&self) -> Result<Vec<Vm>> {
        let mut vms: Vec<Vm> = self.client.list(listing().with_tags([self.marks.tag()])).await?;
        vms.retain(|vm| self.marks.owns_vm(vm));
        Ok(vms)
    }

    pub(super) async fn reachable_vms(&self) -> Result<Vec<Vm>> {
        let mut vms = match self.reach {
            Reach::Cluster => self.tagged_vms().await?,
            Reach::Account => self.client.list(listing()).await?,
        };
        vms.retain(Vm::is_live);
        Ok(vms)
    }

    pub(super) async fn vm_of(&self, machine: &str) -> Result<Option<Vm>> {
        let named = self.named(&self.marks.host_name(machine)).await?.filter(Vm::is_live);
        if named.is_some() {
            return Ok(named);
        }
        Ok(self.tagged_for(machine).await?.into_iter().find(Vm::is_live))
    }

    /// Those that failed or are destroyed too. A VM has its name from the start, and tags that survive a rename.
    pub(super) async fn vms_of(&self, machine: &str) -> Result<Vec<Vm>> {
        let mut vms = self.tagged_for(machine).await?;
        let newest = self.named(&self.marks.host_name_after(machine, failures::causes(&vms).len())).await?;
        let untagged = newest.filter(|newest| vms.iter().all(|vm| vm.id != newest.id));
        vms.extend(untagged);
        Ok(vms)
    }

    async fn named(&self, name: &str) -> Result<Option<Vm>> {
        let mut found: Vec<Vm> = self.client.list(listing().with("name", name)).await?;
        found.retain(|vm| vm.name == name && self.marks.owns_vm(vm));
        Ok(found.into_iter().min_by_key(Vm::is_destroyed))
    }

    async fn tagged_for(&self, machine: &str) -> Result<Vec<Vm>> {
        let mut found: Vec<Vm> = self.client.list(listing().with_tags([(label::MACHINE, machine)])).await?;
        found.retain(|vm| vm.machine() == machine && self.marks.owns_vm(vm));
        Ok(found)
    }

    pub(super) async fn vm_by_id(&self, id: &str) -> Result<Option<Vm>> {
        Ok(self.client.list_by_id(listing(), id).await?.pop())
    }

    /// A list shows either the account's own VMs or those of projects, so both are asked.
    pub(super) async fn is_absent(&self, id: &str) -> Result<bool> {
        let mut projects = [None, Some(-1)];
        projects.rotate_left(self.settings.project.is_some().into());
        for project in projects {
            let call = Call::new("listVirtualMachines").with("details", "min").with("listall", true);
            let found: Vec<Vm> = self.client.list_by_id(call.maybe("projectid", project), id).await?;
            if found.iter().any(|vm| !vm.is_destroyed()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) async fn delete_machine(&self, machine: &str) -> Result<()> {
        // A failed VM goes last, since the next one's name is known by how many there are.
        let mut vms = self.vms_of(machine).await?;
        vms.sort_by_key(|vm| vm.failure().is_some());
        for vm in vms {
            self.destroy(vm).await?;
        }
        self.deployments.lock().remove(machine);
        self.delete_loose_disks((label::MACHINE, machine)).await
    }

    pub(super) async fn delete_strays(&self) -> Result<()> {
        for vm in self.tagged_vms().await? {
            self.destroy(vm).await?;
        }
        let untagged: Vec<Vm> = self.client.list(listing().with("keyword", self.marks.name())).await?;
        for vm in untagged.into_iter().filter(|vm| self.marks.owns_vm(vm)) {
            self.destroy(vm).await?;
        }
        self.delete_loose_disks(self.marks.tag()).await
    }

    /// Whether it is worth trying. CloudStack tells of the caller's right, and then checks the owner's.
    async fn may_expunge(&self) -> Result<bool> {
        let read = async || match self.client.get::<Capabilities>(Call::new("listCapabilities")).await {
            Err(error) if error.kind == ErrorKind::Denied => Ok(true),
            outcome => outcome.map(|capabilities| capabilities.allowuserexpungerecovervm),
        };
        self.may_expunge.get_or_try_init(read).await.copied()
    }

    /// False if CloudStack will not expunge it.
    pub(super) async fn try_to_expunge(&self, vm: &Vm, is_destroyed: bool) -> Result<bool> {
        if !self.may_expunge().await? {
            return Ok(false);
        }
        let call = match is_destroyed {
            true => Call::new("expungeVirtualMachine").with("id", &vm.id),
            false => self.destruction(vm).await?.with("expunge", true),
        };
        match self.client.run(call).await {
            Err(error) if matches!(error.kind, ErrorKind::Refused | ErrorKind::Denied) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    async fn destruction(&self, vm: &Vm) -> Result<Call> {
        let disk = self.own_disk(vm).await?.map(|disk| disk.id);
        Ok(Call::new("destroyVirtualMachine").with("id", &vm.id).with_list("volumeids", disk))
    }

    /// Where users may not expunge, the VM stays destroyed until CloudStack does that itself.
    pub(super) async fn destroy(&self, mut vm: Vm) -> Result<()> {
        if vm.is_busy() {
            let look =
                || async { Ok(Some(self.vm_by_id(&vm.id).await?).filter(|vm| !vm.as_ref().is_some_and(Vm::is_busy))) };
            let what = format!("the VM {}, which is {}, to be free for deletion", vm.name, vm.state);
            let Some(settled) = wait::until(&what, look).await? else { return Ok(()) };
            vm = settled;
        }
        if !vm.is_destroyed() {
            if self.try_to_expunge(&vm, false).await? {
                return Ok(());
            }
            self.client.run(self.destruction(&vm).await?).await?;
        }
        // The refusal may have had a cause that has passed.
        if vm.state != "Expunging" && self.try_to_expunge(&vm, true).await? {
            return Ok(());
        }
        self.delete_forwards(&vm).await
    }

    /// The data disk that came with the VM, as against those that a CSI driver has attached. Until it is tagged, it
    /// is known by the number that CloudStack gives both it and the root disk.
    pub(super) async fn own_disk(&self, vm: &Vm) -> Result<Option<Volume>> {
        let volumes: Vec<Volume> =
            self.client.list(Call::in_project("listVolumes").with("virtualmachineid", &vm.id)).await?;
        let twin = volumes.iter().find_map(|volume| Some(format!("DATA-{}", volume.name.strip_prefix("ROOT-")?)));
        let is_tagged = |volume: &Volume| {
            self.marks.is_tagged(&volume.tags) && volume.tags.get(label::MACHINE) == Some(vm.machine())
        };
        Ok(volumes.into_iter().find(|volume| is_tagged(volume) || Some(&volume.name) == twin.as_ref()))
    }

    /// A data disk outlives a VM that somebody else deleted.
    async fn delete_loose_disks(&self, tag: (&str, &str)) -> Result<()> {
        let volumes: Vec<Volume> = self.client.list(Call::in_project("listVolumes").with_tags([tag])).await?;
        for volume in
            volumes.iter().filter(|volume| self.marks.is_tagged(&volume.tags) && volume.tags.get(tag.0) == Some(tag.1))
        {
            if volume.virtualmachineid.is_none()
                && !matches!(volume.state.as_str(), "Destroy" | "Expunging" | "Expunged")
            {
                self.client.tell(Call::new("deleteVolume").with("id", &volume.id)).await?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_of_a_provider_id_are_read_and_nothing_else() {
        let id = "0b1f6a52-7c0e-4a39-9d5e-3f2a1c4b5d6e";
        for prefix in ["cloudstack:///", "external-cloudstack://", "external-cloudstack:///"] {
            assert_eq!(normal_provider_id(&format!("{prefix}{id}")), Some(format!("cloudstack:///{id}")));
        }
        for other in [id, "cloudstack:///", "cloudstack:///17", "hcloud://17"] {
            assert_eq!(normal_provider_id(other), None);
        }
    }
}
