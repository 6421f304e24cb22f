//! Deploying a machine's VM.

use base64::prelude::*;
use capstan_api::infrastructure::{CapstanMachineSpec, CloudStackAffinity, CloudStackMachine, CloudStackVolume};

use super::call::Call;
use super::catalogue::{self, Shelf};
use super::interfaces::{self, Interface};
use super::marks::Holder;
use super::model::{Named, Tags, Vm, Zone};
use super::{CloudStack, failures};
use crate::names::{self, label};
use crate::user_data::{self, Form};
use crate::{Capacity, ErrorKind, Instance, InstanceRequest, Result, wait};

const DEPLOY: &str = "deployVirtualMachine";
const USER_DATA_LIMIT: u32 = 32_768;
/// On a VM, so that its status can list the disk without another call.
const DATA_DISK: &str = "capstan.cluster.x-k8s.io/data-disk";

impl Vm {
    pub fn recorded_disk(&self) -> Option<&str> {
        self.tags.get(DATA_DISK)
    }
}

pub fn settings(spec: &CapstanMachineSpec) -> Result<&CloudStackMachine> {
    spec.cloudstack
        .as_ref()
        .ok_or_else(|| ErrorKind::InvalidSpec.with("the cluster needs spec.cloudstack on its machines"))
}

/// A deployment, short of its name and of the affinity group that has to be made for it.
pub struct Plan {
    call: Call,
    groups: Vec<String>,
    additional_interfaces: Vec<Interface>,
}

impl CloudStack {
    pub(super) async fn capacity_of(&self, spec: &CapstanMachineSpec) -> Result<Capacity> {
        let settings = settings(spec)?;
        // Zones may each have a template of this name, and a machine template does not say which zone it is for.
        let mut outcome = self.size_in(settings, self.home_zone().await?).await;
        for zone in self.other_zones().await? {
            if outcome.is_err() {
                outcome = self.size_in(settings, &zone).await;
            }
        }
        outcome.map(|(capacity, _)| capacity)
    }

    /// Also gives the start of the call that deploys it.
    async fn size_in(&self, settings: &CloudStackMachine, zone: &Zone) -> Result<(Capacity, Call)> {
        let offering = self.look_up(Shelf::ComputeOffering, &settings.offering, Some(zone)).await?;
        let template = self.look_up(Shelf::Template, &settings.image, Some(zone)).await?;
        let capacity = catalogue::capacity(settings, &offering, &template)?;
        if let Some((fixed, asked)) = offering.rootdisksize.filter(|size| *size > 0).zip(settings.root_gib())
            && fixed != u64::from(asked)
        {
            let problem = format!("the compute offering {:?} fixes the root disk at {fixed} GiB", offering.named.name);
            return Err(ErrorKind::InvalidSpec.with(problem));
        }
        let call = Call::in_project(DEPLOY).with("zoneid", &zone.id).with("serviceofferingid", offering.named.id);
        Ok((capacity, call.with("templateid", template.named.id).maybe("rootdisksize", settings.root_gib())))
    }

    /// Only reads.
    pub(super) async fn plan(&self, request: &InstanceRequest<'_>) -> Result<Plan> {
        let settings = settings(request.spec)?;
        let user_data = self.encode_user_data(request, settings)?;
        let zone = self.zone_of(request).await?;
        let mut plan = self.plan_in(settings, &zone).await?;
        let own = Interface::new(&self.require_network(&zone).await?, settings.private_ip.as_deref())?;
        let all: Vec<_> = [own].into_iter().chain(plan.additional_interfaces.drain(..)).collect();
        plan.call = interfaces::attach(plan.call, &all)?.with("userdata", user_data);
        Ok(plan)
    }

    pub(super) async fn zone_of(&self, request: &InstanceRequest<'_>) -> Result<Zone> {
        let zone = match request.failure_domain {
            Some(name) => self.zone(name).await?,
            None => self.home_zone().await?.clone(),
        };
        if request.control_plane {
            self.check_control_plane_zone(&zone.name).await?;
        }
        Ok(zone)
    }

    /// The part of a plan that needs nothing of the cluster to exist.
    pub(super) async fn plan_in(&self, settings: &CloudStackMachine, zone: &Zone) -> Result<Plan> {
        if settings.port_forwarding.iter().flatten().next().is_some() {
            self.check_forwarding(zone).await?;
        }
        let (_, mut call) = self.size_in(settings, zone).await?;
        if let Some(disk) = settings.data_disk() {
            call = self.with_disk(call, disk, zone).await?;
        }
        if let Some(key) = settings.ssh_key() {
            self.require_key_pair(key).await?;
        }
        let mut groups = Vec::new();
        for group in settings.affinity_groups.iter().flatten() {
            groups.push(self.look_up(Shelf::AffinityGroup, group, None).await?.named.id);
        }
        for (key, value) in settings.details.iter().flatten() {
            call = call.with(format!("details[0].{key}"), value);
        }
        let additional_interfaces = self.additional_interfaces(settings, zone).await?;
        Ok(Plan { call: call.maybe("keypair", settings.ssh_key()), groups, additional_interfaces })
    }

    fn encode_user_data(&self, request: &InstanceRequest<'_>, settings: &CloudStackMachine) -> Result<String> {
        let limit = self.settings.user_data_limit.unwrap_or(USER_DATA_LIMIT);
        user_data::fit(request, limit as usize, |form| match (form, settings.compress_user_data) {
            (Form::Plain(_), Some(true)) | (Form::Gzip(_), Some(false)) => None,
            (Form::Plain(data) | Form::Gzip(data), _) => Some(BASE64_STANDARD.encode(data)),
        })
    }

    async fn with_disk(&self, call: Call, disk: &CloudStackVolume, zone: &Zone) -> Result<Call> {
        let offering = self.look_up(Shelf::DiskOffering, &disk.offering, Some(zone)).await?;
        let refuse = |problem| {
            Err(ErrorKind::InvalidSpec.with(format!("the disk offering {:?} {problem}", offering.named.name)))
        };
        let call = call.with("diskofferingid", &offering.named.id);
        match (offering.iscustomized, disk.size_gib, offering.disksize.unwrap_or_default()) {
            (true, Some(size), _) => Ok(call.with("size", size)),
            (true, None, _) => refuse("has a custom size, so volumes[0].sizeGiB is needed".to_owned()),
            (false, Some(size), fixed) if u64::from(size) != fixed => refuse(format!("fixes the size at {fixed} GiB")),
            (false, ..) => Ok(call),
        }
    }

    /// It succeeds only once the VM runs, so that a deployment which fails is tried again.
    pub(super) async fn launch(&self, request: &InstanceRequest<'_>) -> Result<Instance> {
        let settings = settings(request.spec)?;
        let earlier = self.vms_of(request.machine).await?;
        let (id, tags) = match earlier.iter().find(|vm| vm.is_live()) {
            Some(vm) => (vm.id.clone(), vm.tags.clone()),
            None => {
                let causes = failures::causes(&earlier);
                failures::require_another_attempt(&causes, settings)?;
                for vm in earlier.iter().filter(|vm| vm.failure().is_none()) {
                    self.destroy(vm.clone()).await?;
                }
                let name = self.marks.host_name_after(request.machine, causes.len());
                (self.deploy(request, settings, &name).await?, Tags::default())
            }
        };
        let mut marks = vec![self.marks.tag(), (label::MACHINE, request.machine)];
        marks.extend(request.control_plane.then_some((label::CONTROL_PLANE, "true")));
        self.tag(Holder { kind: "UserVm", id: &id, tags: &tags }, &marks).await?;

        let mut vm = wait::until("the VM to start", || self.once_running(request.machine, &id)).await?;
        if settings.data_disk().is_some()
            && vm.recorded_disk().is_none()
            && let Some(disk) = self.own_disk(&vm).await?
        {
            let holder = Holder { kind: "Volume", id: &disk.id, tags: &disk.tags };
            self.tag(holder, &[self.marks.tag(), (label::MACHINE, request.machine)]).await?;
            self.tag(vm.holder(), &[(DATA_DISK, &disk.id)]).await?;
            vm.tags = vm.tags.with(&[(DATA_DISK, &disk.id)]);
        }
        self.ensure_forwards(&vm, settings.port_forwarding.as_deref().unwrap_or_default()).await?;
        for failed in earlier.into_iter().filter(|vm| vm.failure().is_some()) {
            self.destroy(failed).await?;
        }
        self.deployments.lock().remove(request.machine);
        Ok(vm.instance())
    }

    pub(super) async fn repair(&self, request: &InstanceRequest<'_>) -> Result<()> {
        let forwards = settings(request.spec)?.port_forwarding.as_deref().unwrap_or_default();
        if !forwards.is_empty()
            && let Some(vm) = self.vm_of(request.machine).await?
        {
            self.ensure_forwards(&vm, forwards).await?;
        }
        Ok(())
    }

    async fn deploy(&self, request: &InstanceRequest<'_>, settings: &CloudStackMachine, name: &str) -> Result<String> {
        let Plan { call, mut groups, .. } = self.plan(request).await?;
        let call = call.with("name", name).with("displayname", self.marks.display_name(name));
        if let Some(affinity) = settings.affinity {
            groups.push(self.ensure_affinity_group(request.group.unwrap_or_default(), affinity).await?);
        }
        let started = self.client.start(call.with_list("affinitygroupids", groups)).await?;
        self.deployments.lock().insert(request.machine.to_owned(), started.jobid);
        Ok(started.id)
    }

    async fn once_running(&self, machine: &str, id: &str) -> Result<Option<Vm>> {
        let job = self.deployments.lock().get(machine).cloned();
        let mut failure = None;
        if let Some(job) = job {
            match self.client.outcome(DEPLOY, &job).await {
                Ok(None) => return Ok(None),
                Err(error) if error.kind != ErrorKind::Refused => return Err(error),
                outcome => failure = outcome.err(),
            }
            self.deployments.lock().remove(machine);
        }
        let failed = |state: &str| ErrorKind::Refused.with(format!("the deployment failed, and left the VM {state}"));
        match self.vm_by_id(id).await? {
            Some(vm) if vm.state == "Running" => Ok(Some(vm)),
            Some(vm) if vm.state == "Error" || vm.is_destroyed() => {
                let failure = failure.unwrap_or_else(|| failed(&vm.state));
                self.set_aside(vm, &failure).await.and(Err(failure))
            }
            Some(vm) if vm.state == "Stopped" && vm.jobid.is_none() => {
                self.client.run(Call::new("startVirtualMachine").with("id", id)).await.map(|()| None)
            }
            Some(_) => Ok(None),
            None => Err(failure.unwrap_or_else(|| failed("deleted"))),
        }
    }

    /// It stays until the cluster is deleted: CloudStack would delete one that a new machine has just joined.
    async fn ensure_affinity_group(&self, group: &str, affinity: CloudStackAffinity) -> Result<String> {
        let kind = match affinity {
            CloudStackAffinity::Apart => "host anti-affinity",
            CloudStackAffinity::Together => "host affinity",
            CloudStackAffinity::PreferApart => "non-strict host anti-affinity",
            CloudStackAffinity::PreferTogether => "non-strict host affinity",
        };
        let name = format!("{}-{:.8}", self.marks.name(), names::digest(&format!("{group}/{kind}")));
        let _alone = self.affinity_turn.lock().await;
        let found: Vec<Named> = self.client.list(Call::in_project("listAffinityGroups").with("name", &name)).await?;
        if let Some(found) = found.into_iter().find(|found| found.name == name && self.marks.describes(found)) {
            return Ok(found.id);
        }
        let call = Call::in_project("createAffinityGroup").with("name", name).with("type", kind);
        Ok(self.client.make::<Named>(call.with("description", self.marks.description())).await?.id)
    }
}
