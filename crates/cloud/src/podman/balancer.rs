//! The endpoint: an HAProxy container whose members are the cluster's control-plane containers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use capstan_api::capi::ApiEndpoint;
use serde_json::json;

use super::addresses::Owner;
use super::containers::{Container, File};
use super::haproxy::{self, Admin, ServerState, Servers};
use super::names::label;
use super::network::Subnet;
use super::{Podman, drain};
use crate::{ErrorKind, Result};

const SYNC_DEADLINE: Duration = Duration::from_secs(60);

/// The balancer's process ID, and the members that it was last seen to have.
pub type Applied = (i64, Servers);

impl Podman {
    pub(super) async fn ensure_balancer(&self, subnet: Subnet, published: Option<&ApiEndpoint>) -> Result<ApiEndpoint> {
        let name = self.names.balancer();
        let container = match self.container(&name).await? {
            Some(container) => container,
            None if published.is_some() => return Err(gone(&name)),
            None => {
                let address = match self.settings.existing_network() {
                    Some(_) => self.reserve(Owner::Endpoint, None).await?,
                    None => subnet.balancer_address(),
                };
                self.create_haproxy(&name, address, &[], &["-db", "-f", haproxy::CONFIG_PATH]).await?
            }
        };
        let address = container.address().unwrap_or(subnet.balancer_address());
        let endpoint = ApiEndpoint { host: address.to_string(), port: haproxy::PORT.into() };
        if let Some(published) = published.filter(|published| **published != endpoint) {
            let problem = format!("the cluster's endpoint is {published}, but its load balancer is at {endpoint}");
            return Err(ErrorKind::InvalidSpec.with(problem));
        }
        if !container.running {
            *self.applied_members.lock() = None;
            self.save_config(&container, &Servers::new()).await?;
            self.start(&container).await?;
        }
        Ok(endpoint)
    }

    pub(super) async fn create_haproxy(
        &self,
        name: &str,
        address: Ipv4Addr,
        labels: &[(&str, &str)],
        arguments: &[&str],
    ) -> Result<Container> {
        let (image, policy) = self.settings.load_balancer_image();
        self.require_image(image, policy).await?;
        let spec = json!({
            "image": image,
            "entrypoint": ["haproxy"],
            "command": arguments,
            "user": "65534:65534",
            "cap_drop": ["ALL"],
            "no_new_privileges": true,
            "sysctl": {"net.ipv4.ip_unprivileged_port_start": "0"},
        });
        self.create_container(name, address, labels, spec).await
    }

    pub(super) async fn sync_members(&self, port: u16, leaving: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        let (containers, name) = (self.containers().await?, self.names.balancer());
        let balancer = containers.iter().find(|container| container.name == name).ok_or_else(|| gone(&name))?;
        if !balancer.running {
            let log = self.console_log(&name).await.unwrap_or_default();
            let last_line = log.lines().last().unwrap_or("it printed nothing");
            return Err(ErrorKind::Refused.with(format!("the load balancer {name} is not running: {last_line}")));
        }
        let (mut staying, mut going) = (Servers::new(), Servers::new());
        for container in containers.iter().filter(|container| container.labels.contains_key(label::CONTROL_PLANE)) {
            if let Some((machine, address)) = container.machine().zip(container.address()) {
                let group = if leaving.contains(machine) { &mut going } else { &mut staying };
                group.insert(self.names.machine(machine), SocketAddrV4::new(address, port));
            }
        }
        // With nobody to take over, there is nothing to wait for and nothing to drain.
        if staying.is_empty() {
            staying = std::mem::take(&mut going);
        }
        let mut members = staying.clone();
        if *self.applied_members.lock() != Some((balancer.pid, staying.clone())) {
            *self.applied_members.lock() = None;
            members = self.client.within(SYNC_DEADLINE, self.change_members(balancer, staying, &going)).await?;
        }
        Ok(leaving.iter().filter(|machine| members.contains_key(&self.names.machine(machine))).cloned().collect())
    }

    async fn change_members(&self, balancer: &Container, staying: Servers, going: &Servers) -> Result<Servers> {
        let mut admin = Admin::connect(&self.client, &balancer.name).await?;
        let present = admin.servers().await?;
        let members = members(&present, &staying, going);
        self.save_config(balancer, &members).await?;

        let is_member = |name: &str, state: &ServerState| members.get(name) == Some(&state.address);
        let surplus = present.iter().filter(|(name, state)| !is_member(name, state));
        let surplus: Vec<_> = surplus.map(|(name, _)| name.as_str()).collect();
        let to_drain: Vec<_> = surplus.iter().copied().filter(|name| going.contains_key(*name)).collect();
        if !to_drain.is_empty() {
            for name in &to_drain {
                admin.stop_sending_to(name).await?;
            }
            drain::drain(&mut admin, &to_drain).await?;
        }
        let mut settled = members == staying;
        for name in surplus {
            settled &= admin.remove(name).await?;
        }
        for (name, address) in &members {
            match present.get(name).filter(|state| state.address == *address) {
                None => admin.add(name, *address).await?,
                Some(state) if !state.enabled => admin.enable(name).await?,
                Some(_) => {}
            }
        }
        admin.close().await;
        *self.applied_members.lock() = settled.then_some((balancer.pid, staying));
        Ok(members)
    }

    async fn save_config(&self, balancer: &Container, servers: &Servers) -> Result<()> {
        let config = haproxy::config(servers);
        self.upload(balancer, &[File { path: haproxy::CONFIG_PATH, mode: 0o644, content: config.as_bytes() }]).await
    }
}

fn gone(name: &str) -> crate::Error {
    ErrorKind::Gone.with(format!("the load balancer {name} was removed, and is not made again"))
}

/// Who should be a member now. Those that are `going` remain until one that is `staying` can take their traffic.
fn members(present: &BTreeMap<String, ServerState>, staying: &Servers, going: &Servers) -> Servers {
    let can_take_over = staying.keys().any(|name| present.get(name).is_some_and(|state| state.up && state.enabled));
    staying.iter().chain(going.iter().filter(|_| !can_take_over)).map(|(name, at)| (name.clone(), *at)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_leaves_only_when_another_is_ready() {
        let address = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 6443);
        let one = |name: &str| Servers::from([(name.to_owned(), address)]);
        let members_when = |new_is_up| {
            let state = |name: &str, up| (name.to_owned(), ServerState { address, up, enabled: true });
            let present = [state("old", true), state("new", new_is_up)].into();
            members(&present, &one("new"), &one("old")).into_keys().collect::<Vec<_>>()
        };
        assert_eq!(members_when(false), ["new", "old"]);
        assert_eq!(members_when(true), ["new"]);
    }
}
