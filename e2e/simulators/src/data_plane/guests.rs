//! VMs as containers that boot systemd and cloud-init.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Result, ensure};
use capstan_lab::command::Run;
use capstan_lab::lab::Lab;
use capstan_lab::netns::Namespace;
use capstan_lab::podman::{self, Podman};
use capstan_lab::{cache, images, tools};
use serde_json::json;

use super::router::Router;
use crate::world::{Vm, World};

const ACCOUNT_LABEL: &str = "capstan.cluster.x-k8s.io/simulated-account";
/// Stands in for programs that would change the host's kernel.
const DO_NOTHING: &[u8] = b"#!/bin/sh\n";

#[derive(Clone)]
pub struct Guests {
    podman: Podman,
    image: String,
    account: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Power {
    On,
    Off,
}

impl Guests {
    pub(super) fn new(lab: &Lab, account: &str) -> Result<Self> {
        Ok(Self { podman: lab.podman().clone(), image: images::node(tools::NEW_KUBERNETES)?, account: account.into() })
    }

    /// Brings the containers, which `known` lists by provider ID, in line with the VMs.
    pub(super) fn sync(&self, known: &mut BTreeMap<String, Power>, router: &Router, world: &World) -> Result<()> {
        for (id, power) in known.clone() {
            match world.vm(&id) {
                None => {
                    self.remove(&[self.container(&id)])?;
                    known.remove(&id);
                }
                Some(vm) if power == Power::On && !vm.running => {
                    self.podman.command().args(["stop", "--time=0", &self.container(&id)]).run()?;
                    known.insert(id.clone(), Power::Off);
                }
                Some(_) => continue,
            }
            router.unplug(&id)?;
        }
        for vm in world.vms.iter().filter(|vm| vm.running) {
            router.plug(vm)?;
            if !known.contains_key(&vm.provider_id) {
                self.create(vm, &Namespace::named(&router.guest_name(&vm.provider_id))?)?;
                known.insert(vm.provider_id.clone(), Power::Off);
            }
            if known.get(&vm.provider_id) == Some(&Power::Off) {
                self.podman.command().args(["start", &self.container(&vm.provider_id)]).run()?;
                known.insert(vm.provider_id.clone(), Power::On);
            }
        }
        Ok(())
    }

    fn create(&self, vm: &Vm, network: &Namespace) -> Result<()> {
        let (name, seed) = (self.container(&vm.provider_id), seed(vm)?);
        let mut create = self.podman.command();
        create.args(["create", "--replace", "--name", &name, "--hostname", &vm.hostname]).args(podman::node_options()?);
        create.arg(format!("--label={ACCOUNT_LABEL}={}", self.account));
        create.arg(format!("--network=ns:{}", network.path().display()));
        create.args(vm.private_address().map(|address| format!("--add-host={}:{address}", vm.hostname)));
        create.arg(&self.image).args(podman::init_command()).run()?;
        self.podman.command().args(["cp", "-", &format!("{name}:/")]).feed(&seed).map(drop)
    }

    fn container(&self, provider_id: &str) -> String {
        format!("vm-{}-{}", self.account, cache::short_digest(provider_id))
    }

    pub fn exec(&self, provider_id: &str) -> Command {
        self.podman.exec(&self.container(provider_id))
    }

    pub(super) fn containers(&self) -> Result<Vec<String>> {
        let filter = format!("--filter=label={ACCOUNT_LABEL}={}", self.account);
        let names = self.podman.command().args(["ps", "--all", "--format={{.Names}}", &filter]).text()?;
        Ok(names.lines().map(String::from).collect())
    }

    pub(super) fn remove_all(&self) -> Result<()> {
        self.remove(&self.containers()?)
    }

    fn remove(&self, containers: &[String]) -> Result<()> {
        if containers.is_empty() {
            return Ok(());
        }
        self.podman.command().args(["rm", "--force", "--ignore", "--volumes", "--time=0"]).args(containers).run()
    }
}

/// The files that a VM gets before its first boot, as an archive.
fn seed(vm: &Vm) -> Result<Vec<u8>> {
    let mut meta_data = vm.meta_data.clone();
    ensure!(!meta_data["instance-id"].is_null(), "the metadata of {} has no instance-id", vm.provider_id);
    if meta_data["local-hostname"].is_null() {
        meta_data["local-hostname"] = json!(vm.hostname);
    }
    let mut archive = tar::Builder::new(Vec::new());
    for (path, mode, content) in [
        ("var/lib/cloud/seed/nocloud/meta-data", 0o600, meta_data.to_string().as_bytes()),
        ("var/lib/cloud/seed/nocloud/user-data", 0o600, &vm.user_data),
        ("etc/cloud/cloud.cfg.d/99-simulator.cfg", 0o600, include_bytes!("../../guest/cloud.cfg")),
        ("usr/local/sbin/kubeadm", 0o755, include_bytes!("../../guest/kubeadm")),
        ("usr/local/sbin/modprobe", 0o755, DO_NOTHING),
        ("usr/local/sbin/swapoff", 0o755, DO_NOTHING),
    ] {
        let mut header = tar::Header::new_gnu();
        header.set_mode(mode);
        header.set_size(content.len().try_into()?);
        archive.append_data(&mut header, path, content)?;
    }
    Ok(archive.into_inner()?)
}
