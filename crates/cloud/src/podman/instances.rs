//! Machines: containers that run systemd, and boot through cloud-init as a virtual machine would.

use std::net::Ipv4Addr;
use std::path::Path;

use capstan_api::contract::BOOTSTRAP_SENTINEL;
use capstan_api::infrastructure::{CapstanMachineSpec, NODE_VOLUMES, PodmanMachine};
use serde_json::{Value, json};

use super::addresses::Owner;
use super::containers::{Container, File};
use super::names::{PROVIDER_ID_PREFIX, label};
use super::{Podman, exec, node_proxy};
use crate::user_data::CLOUD_INIT_SETTINGS;
use crate::{BootProgress, Capacity, ErrorKind, Instance, InstanceRequest, Result, State, resource};

/// cloud-init writes this last, whether or not the user data succeeded.
const CLOUD_INIT_RESULT: &str = "/var/lib/cloud/data/result.json";
/// cloud-init writes this early in each boot.
const CLOUD_INIT_BEGUN: &str = "/run/cloud-init/instance-data.json";
const CLOUD_INIT_LOG: &str = "/var/log/cloud-init-output.log";
/// Recent versions of systemd refuse to start on cgroup v1 without these.
const CGROUP_V1_ARGUMENTS: [&str; 2] = ["SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1", "systemd.unified_cgroup_hierarchy=0"];
const SYSTEMD_HALT_SIGNAL: u8 = 37;
const IN_MEMORY: [&str; 3] = ["/run", "/run/lock", "/tmp"];
const DEVICE_MAPPER: &str = "/dev/mapper";
const CPU_PERIOD_MICROS: u64 = 100_000;

/// The request's Podman settings, and the image that they come to.
pub fn settings<'a>(request: &InstanceRequest<'a>) -> Result<(&'a PodmanMachine, String)> {
    let invalid = |problem| ErrorKind::InvalidSpec.with(problem);
    let settings = own_settings(request.spec)?;
    let image = settings.image_for(request.kubernetes_version.as_ref());
    Ok((settings, image.ok_or_else(|| invalid("the Machine has no version, so spec.podman.image needs a tag"))?))
}

fn own_settings(spec: &CapstanMachineSpec) -> Result<&PodmanMachine> {
    spec.podman.as_ref().ok_or_else(|| ErrorKind::InvalidSpec.with("the cluster needs spec.podman on its machines"))
}

impl Podman {
    /// A machine has the whole host, up to its limits.
    pub(super) async fn capacity_of(&self, spec: &CapstanMachineSpec) -> Result<Capacity> {
        let settings = own_settings(spec)?;
        let host = &self.info().await?.host;
        Ok(Capacity {
            cpu_millis: host.cpus.saturating_mul(1000).min(settings.cpu_limit_millis().unwrap_or(u64::MAX)),
            memory_bytes: host.mem_total.min(settings.memory_limit_bytes().unwrap_or(u64::MAX)),
            disk_bytes: None,
            architecture: host.arch.clone(),
        })
    }

    /// Every machine within reach.
    pub(super) async fn machines(&self) -> Result<Vec<Container>> {
        let mut containers = self.containers().await?;
        if self.reach == crate::Reach::Account {
            containers.extend(self.neighbours().await?);
        }
        containers.retain(|container| container.machine().is_some());
        Ok(containers)
    }

    pub(super) async fn launch(&self, request: &InstanceRequest<'_>) -> Result<Instance> {
        let name = self.names.machine(request.machine);
        let container = match self.container(&name).await? {
            Some(container) => container,
            None => self.create_machine(&name, request).await?,
        };
        let instance = self.as_instance(&container)?;
        if !container.running {
            self.seed(&container, &instance, request).await?;
            self.preload(&container, own_settings(request.spec)?.preloaded_images()).await?;
            self.start(&container).await?;
        }
        Ok(Instance { state: State::Running, ..instance })
    }

    /// Writes what a virtual machine would get from its cloud.
    async fn seed(&self, container: &Container, instance: &Instance, request: &InstanceRequest<'_>) -> Result<()> {
        let meta_data = json!({
            "instance-id": container.name,
            "local-hostname": container.name,
            "local-ipv4": instance.internal_ip,
            "provider-id": instance.provider_id,
        });
        let meta_data = meta_data.to_string();
        let proxy_settings = match &self.node_proxy {
            Some(proxy) => Some(proxy.systemd_settings(request, self.subnet().await?.range)),
            None => None,
        };
        let private = |path, content| File { path, mode: 0o600, content };
        let mut files = vec![
            private("/var/lib/cloud/seed/nocloud/meta-data", meta_data.as_bytes()),
            private("/var/lib/cloud/seed/nocloud/user-data", request.user_data),
            private("/etc/cloud/cloud.cfg.d/99_capstan.cfg", CLOUD_INIT_SETTINGS.as_bytes()),
        ];
        files.extend(proxy_settings.as_ref().map(|text| private(node_proxy::SYSTEMD_SETTINGS, text.as_bytes())));
        self.upload(container, &files).await
    }

    async fn create_machine(&self, name: &str, request: &InstanceRequest<'_>) -> Result<Container> {
        let (settings, image) = settings(request)?;
        let info = self.info().await?;
        let mut command = vec!["/sbin/init"];
        if info.host.has_cgroup_v1() {
            command.extend(CGROUP_V1_ARGUMENTS);
        }
        let address = self.reserve(Owner::Machine(request.machine), None).await?;
        let mut labels = vec![(label::MACHINE, request.machine)];
        labels.extend(request.control_plane.then_some((label::CONTROL_PLANE, "true")));
        labels.extend(request.failure_domain.map(|domain| (label::FAILURE_DOMAIN, domain)));
        let spec = json!({
            "image": image,
            "command": command,
            // On cgroup v1, Podman's systemd mode would give every machine the host's own systemd hierarchy, where
            // each kubelet would try to remove the others' pods. So the rest of what that mode does is done here.
            "systemd": "false",
            "stop_signal": SYSTEMD_HALT_SIGNAL,
            "privileged": true,
            "terminal": true,
            "cgroupns": {"nsmode": "private"},
            "sysctl": {"net.ipv4.ip_forward": "1"},
            "volumes": NODE_VOLUMES.map(|directory| self.volume_mount(address, directory)),
            "mounts": mounts(settings, info.store.needs_device_mapper()),
            "resource_limits": resource_limits(settings),
        });
        self.create_container(name, address, &labels, spec).await
    }

    /// Podman's defaults for a volume would break pods that use set-user-ID programs or devices.
    fn volume_mount(&self, address: Ipv4Addr, directory: &str) -> Value {
        json!({"Name": self.names.volume(address, directory), "Dest": directory, "Options": ["exec", "suid", "dev"]})
    }

    pub(super) fn as_instance(&self, container: &Container) -> Result<Instance> {
        let name = &container.name;
        let not_a_machine = || ErrorKind::NameTaken.with(format!("container {name} is not a machine"));
        let (machine, address) = (container.machine().ok_or_else(not_a_machine)?, container.address());
        let claimed = address.filter(|_| self.names.owns(&container.labels)).into_iter();
        let volumes =
            claimed.flat_map(|address| NODE_VOLUMES.map(|it| resource("volume", self.names.volume(address, it))));
        Ok(Instance {
            machine: machine.to_owned(),
            provider_id: format!("{PROVIDER_ID_PREFIX}{name}"),
            hostname: name.clone(),
            internal_ip: address.map(Into::into),
            failure_domain: container.labels.get(label::FAILURE_DOMAIN).cloned(),
            state: if container.running { State::Running } else { State::Stopped },
            resources: [resource("container", name)].into_iter().chain(volumes).collect(),
            ..Instance::default()
        })
    }

    pub(super) async fn read_boot_progress(&self, name: &str) -> Result<BootProgress> {
        // In this order, a boot that succeeds between the two reads is not taken for a failure.
        let finished = self.has_file(name, CLOUD_INIT_RESULT).await?;
        Ok(match self.has_file(name, BOOTSTRAP_SENTINEL).await? {
            true => BootProgress::Succeeded,
            false if finished => BootProgress::Failed,
            false => BootProgress::Running,
        })
    }

    /// On cgroup v2, a process that enters before systemd has divided the cgroup keeps it from enabling controllers.
    pub(super) async fn can_exec_in(&self, machine: &str) -> Result<bool> {
        Ok(self.info().await?.host.has_cgroup_v1() || self.has_file(machine, CLOUD_INIT_BEGUN).await?)
    }

    pub(super) async fn cloud_init_log(&self, name: &str) -> Result<String> {
        exec::run(&self.client, name, &["tail", "-n", "100", CLOUD_INIT_LOG]).await
    }
}

fn mounts(settings: &PodmanMachine, needs_device_mapper: bool) -> Vec<Value> {
    let extra = settings.extra_mounts.as_deref().unwrap_or_default();
    let is_free = |path: &&str| extra.iter().all(|mount| Path::new(&mount.container_path) != Path::new(path));
    let in_memory = |path| json!({"type": "tmpfs", "source": "tmpfs", "destination": path, "options": ["rw", "exec"]});
    let mut mounts: Vec<_> = IN_MEMORY.into_iter().filter(is_free).map(in_memory).collect();
    if needs_device_mapper && is_free(&DEVICE_MAPPER) {
        mounts.push(bind(DEVICE_MAPPER, DEVICE_MAPPER, true));
    }
    mounts.extend(extra.iter().map(|it| bind(&it.host_path, &it.container_path, it.read_only == Some(true))));
    mounts
}

fn bind(source: &str, destination: &str, read_only: bool) -> Value {
    let options = ["rbind", if read_only { "ro" } else { "rw" }];
    json!({"type": "bind", "source": source, "destination": destination, "options": options})
}

fn resource_limits(settings: &PodmanMachine) -> Value {
    let cpu = |millis| json!({"quota": millis * CPU_PERIOD_MICROS / 1000, "period": CPU_PERIOD_MICROS});
    json!({
        "cpu": settings.cpu_limit_millis().map(cpu),
        "memory": settings.memory_limit_bytes().map(|bytes| json!({"limit": bytes})),
        // Podman's default of 2,048 threads suits one program, and here all of a node's pods would share it.
        "pids": {"limit": -1},
    })
}
