//! An account's router, and its links to the lab and to each VM.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use capstan_lab::command::Run;
use capstan_lab::lab::Lab;
use capstan_lab::netns::Namespace;
use capstan_lab::{cache, cmd, progress, proxy};
use ipnet::Ipv4Net;
use parking_lot::Mutex;

use crate::world::{Internet, Vm, World};

/// The router's address on every VM's link.
const GATEWAY: Ipv4Addr = Ipv4Addr::new(100, 64, 255, 1);
/// After the main table, which has the VMs' own addresses.
const FIRST_TABLE: usize = 40_000;
const MOST_ACCOUNTS: u8 = 32;

pub struct Router {
    lab: Lab,
    /// No other account in the lab has it.
    slot: u8,
    name: String,
    namespace: Namespace,
    state: Mutex<State>,
    _claim: File,
}

#[derive(Default)]
struct State {
    /// By provider ID.
    links: BTreeMap<String, Links>,
    links_made: usize,
    /// The arguments of `ip route`.
    routes: BTreeSet<String>,
}

struct Links {
    guest: Namespace,
    /// Each address of the VM, with the number of its link.
    numbers: BTreeMap<Ipv4Addr, usize>,
}

impl Router {
    pub fn claim(lab: &Lab) -> Result<Self> {
        let claim = |slot| {
            let file = File::create(lab.file(&format!("router-{slot}.lock"))).ok()?;
            file.try_lock().ok().map(|()| (slot, file))
        };
        let (slot, claim) = (0..MOST_ACCOUNTS).find_map(claim).context("the lab has no room for another account")?;
        let name = format!("{}-{slot}", cache::short_digest(lab.name()));
        let (namespace, state) = (Namespace::named(&name)?, Mutex::default());
        let router = Self { lab: lab.clone(), slot, name, namespace, state, _claim: claim };
        router.remove()?;
        router.connect()?;
        Ok(router)
    }

    /// It has no default route: beyond the account, it knows only where the simulators listen.
    fn connect(&self) -> Result<()> {
        Namespace::create(&self.name)?;
        let (uplink, near, far) = (self.uplink(), self.lab_address(), Ipv4Addr::new(100, 64, self.slot, 2));
        ip(
            self.lab.network(),
            [
                format!("link add {uplink} up type veth peer name uplink netns {}", self.namespace.name()),
                format!("address add {near}/30 dev {uplink}"),
                format!("route add {} via {far}", self.public_range()),
            ],
        )?;
        ip(
            &self.namespace,
            [
                "link set uplink up".into(),
                format!("address add {far}/30 dev uplink"),
                format!("address add {GATEWAY}/32 dev lo"),
                format!("route add {} via {near}", proxy::ADDRESS),
            ],
        )?;
        self.namespace.within(|| {
            for (setting, value) in [("ip_forward", "1"), ("conf/all/rp_filter", "0"), ("conf/default/rp_filter", "0")]
            {
                std::fs::write(format!("/proc/sys/net/ipv4/{setting}"), value)?;
            }
            Ok(())
        })?;
        self.namespace.command("iptables").args("-t nat -A POSTROUTING -o uplink -j MASQUERADE".split(' ')).run()
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    pub fn public_range(&self) -> Ipv4Net {
        Ipv4Net::new_assert(Ipv4Addr::new(198, 18, self.slot, 0), 24)
    }

    pub fn lab_address(&self) -> Ipv4Addr {
        Ipv4Addr::new(100, 64, self.slot, 1)
    }

    fn uplink(&self) -> String {
        format!("cloud{}", self.slot)
    }

    /// The name of a VM's network namespace.
    pub fn guest_name(&self, provider_id: &str) -> String {
        format!("{}-{}", self.name, cache::short_digest(provider_id))
    }

    /// Makes the VM's namespace and whichever of its links it lacks.
    pub fn plug(&self, vm: &Vm) -> Result<()> {
        let State { links, links_made, .. } = &mut *self.state.lock();
        if !links.contains_key(&vm.provider_id) {
            let guest = Namespace::create(&self.guest_name(&vm.provider_id))?;
            links.insert(vm.provider_id.clone(), Links { guest, numbers: BTreeMap::new() });
        }
        let Links { guest, numbers } = links.get_mut(&vm.provider_id).context("the VM has no namespace")?;
        for (interface, address, reach) in interfaces(vm) {
            if numbers.contains_key(&address) {
                continue;
            }
            *links_made += 1;
            let (link, table) = (format!("vm{links_made}"), FIRST_TABLE + *links_made);
            ip(
                &self.namespace,
                [
                    format!("link add {link} up type veth peer name {interface} netns {}", guest.name()),
                    format!("route replace {address} dev {link} src {GATEWAY}"),
                    format!("rule add iif {link} priority {table} table {table}"),
                ],
            )?;
            ip(
                guest,
                [
                    format!("link set {interface} up"),
                    format!("address add {address}/32 dev {interface}"),
                    format!("route add {reach} via {GATEWAY} dev {interface} onlink"),
                ],
            )?;
            numbers.insert(address, *links_made);
        }
        Ok(())
    }

    pub fn unplug(&self, provider_id: &str) -> Result<()> {
        let mut state = self.state.lock();
        let Some(Links { guest, numbers }) = state.links.remove(provider_id) else { return Ok(()) };
        // The kernel drops the routes through a link with it.
        state.routes.retain(|route| numbers.values().all(|number| !route.contains(&format!(" dev vm{number} "))));
        ip(&self.namespace, numbers.values().map(|number| format!("link delete vm{number}"))).and(guest.delete())
    }

    /// Gives each VM's private link exactly the routes that the cloud would use for it.
    pub fn route(&self, world: &World) -> Result<()> {
        let mut state = self.state.lock();
        let link = |vm: &Vm| {
            let number = state.links.get(&vm.provider_id)?.numbers.get(&vm.private_address()?)?;
            (!vm.checks_addresses).then_some(*number)
        };
        let mut wanted = BTreeSet::new();
        for (sender, from) in world.vms.iter().filter_map(|vm| Some((vm, link(vm)?))) {
            for route in world.routes_of(sender) {
                let (destination, gateway, table) = (route.destination, route.gateway, FIRST_TABLE + from);
                if let Some(to) = world.vms.iter().filter(|vm| vm.private_address() == Some(gateway)).find_map(link) {
                    wanted.insert(format!("{destination} via {gateway} dev vm{to} onlink table {table}"));
                }
            }
        }
        if wanted != state.routes {
            let stale = state.routes.difference(&wanted).map(|route| format!("route delete {route}"));
            let fresh = wanted.difference(&state.routes).map(|route| format!("route replace {route}"));
            ip(&self.namespace, stale.chain(fresh))?;
            state.routes = wanted;
        }
        Ok(())
    }

    /// Adds and removes addresses of the router's own.
    pub fn readdress(&self, before: &BTreeSet<Ipv4Addr>, after: &BTreeSet<Ipv4Addr>) -> Result<()> {
        let stale = before.difference(after).map(|address| format!("address delete {address}/32 dev lo"));
        let fresh = after.difference(before).map(|address| format!("address replace {address}/32 dev lo"));
        ip(&self.namespace, stale.chain(fresh))
    }

    fn remove(&self) -> Result<()> {
        // A namespace outlives its name while a process is in it, and so would the lab's route.
        let _ = ip(self.lab.network(), [format!("link delete {}", self.uplink())]);
        let prefix = format!("{}-", self.namespace.name());
        for entry in std::fs::read_dir("/run/netns")?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(&prefix) {
                cmd!("ip", "netns", "delete", entry.file_name()).run()?;
            }
        }
        self.namespace.delete()
    }
}

impl Drop for Router {
    fn drop(&mut self) {
        if let Err(error) = self.remove() {
            progress!("The simulator's network may be left: {error:#}");
        }
    }
}

/// Each interface's name and address, and the range that the guest sends through it.
fn interfaces(vm: &Vm) -> Vec<(&'static str, Ipv4Addr, Ipv4Net)> {
    let everywhere = Ipv4Net::default();
    match vm.internet {
        Internet::Interface(public) => {
            let private = vm.private.map(|private| ("enp7s0", private.address, private.network));
            [("eth0", public, everywhere)].into_iter().chain(private).collect()
        }
        _ => Vec::from_iter(vm.private_address().map(|address| ("eth0", address, everywhere))),
    }
}

fn ip(namespace: &Namespace, commands: impl IntoIterator<Item = String>) -> Result<()> {
    let batch: String = commands.into_iter().map(|command| command + "\n").collect();
    if !batch.is_empty() {
        namespace.command("ip").args(["-batch", "-"]).feed(batch.as_bytes()).with_context(|| batch.clone())?;
    }
    Ok(())
}
