//! The endpoint: an HAProxy container whose members are the cluster's control-plane containers.

use std::collections::BTreeSet;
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
use crate::membership::{self, Candidate, Membership};
use crate::{ErrorKind, Result};

const SYNC_DEADLINE: Duration = Duration::from_secs(60);

/// The balancer's process ID, and the members that it was last seen to have.
pub type Applied = (i64, Servers);

/// A control-plane container.
struct ApiServer {
    /// As HAProxy knows it.
    name: String,
    machine: String,
    address: SocketAddrV4,
}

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
        let api_server = |container: &Container| {
            let machine = container.machine()?.to_owned();
            let address = SocketAddrV4::new(container.address()?, port);
            Some(ApiServer { name: self.names.machine(&machine), machine, address })
        };
        let control_plane = containers.iter().filter(|container| container.labels.contains_key(label::CONTROL_PLANE));
        let servers: Vec<_> = control_plane.filter_map(api_server).collect();

        // Asking HAProxy takes an exec. If it has what it would have with every server ready, nothing is left to do.
        let (goal, lingering) = planned(&servers, leaving, |_| true);
        if *self.applied_members.lock() == Some((balancer.pid, goal.clone())) {
            return Ok(lingering);
        }
        *self.applied_members.lock() = None;
        self.client.within(SYNC_DEADLINE, self.change_members(balancer, &servers, leaving, goal)).await
    }

    async fn change_members(
        &self,
        balancer: &Container,
        servers: &[ApiServer],
        leaving: &BTreeSet<String>,
        goal: Servers,
    ) -> Result<BTreeSet<String>> {
        let mut admin = Admin::connect(&self.client, &balancer.name).await?;
        let present = admin.servers().await?;
        let is_ready = |name: &str| present.get(name).is_some_and(|state| state.up && state.enabled);
        let (members, lingering) = planned(servers, leaving, is_ready);
        self.save_config(balancer, &members).await?;

        let is_member = |name: &str, state: &ServerState| members.get(name) == Some(&state.address);
        let surplus = present.iter().filter(|(name, state)| !is_member(name, state));
        let surplus: Vec<_> = surplus.map(|(name, _)| name.as_str()).collect();
        let is_leaving = |name: &&str| servers.iter().any(|it| it.name == *name && leaving.contains(&it.machine));
        let to_drain: Vec<_> = surplus.iter().copied().filter(is_leaving).collect();
        if !to_drain.is_empty() {
            for name in &to_drain {
                admin.stop_sending_to(name).await?;
            }
            drain::drain(&mut admin, &to_drain).await?;
        }
        let mut settled = members == goal;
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
        *self.applied_members.lock() = settled.then_some((balancer.pid, goal));
        Ok(lingering)
    }

    async fn save_config(&self, balancer: &Container, servers: &Servers) -> Result<()> {
        let config = haproxy::config(servers);
        self.upload(balancer, &[File { path: haproxy::CONFIG_PATH, mode: 0o644, content: config.as_bytes() }]).await
    }
}

fn gone(name: &str) -> crate::Error {
    ErrorKind::Gone.with(format!("the load balancer {name} was removed, and is not made again"))
}

/// The members, and the leaving machines among them.
fn planned(
    servers: &[ApiServer],
    leaving: &BTreeSet<String>,
    is_ready: impl Fn(&str) -> bool,
) -> (Servers, BTreeSet<String>) {
    // HAProxy takes any address, so it does not matter who is a member already.
    let candidate = |server: &ApiServer| Candidate {
        id: (server.name.clone(), server.address),
        machine: server.machine.clone(),
        is_member: false,
        can_join: true,
        is_ready: is_ready(&server.name),
    };
    let Membership { members, lingering } = membership::plan(servers.iter().map(candidate).collect(), leaving);
    (members.into_iter().collect(), lingering)
}
