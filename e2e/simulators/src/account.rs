//! An open account: what a test holds, and what its simulator is given.

use std::any::Any;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Deref;
use std::sync::Arc;

use anyhow::{Context, Result};
use capstan_lab::command::Run;
use capstan_lab::lab::Lab;
use ipnet::{Ipv4AddrRange, Ipv4Net};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::AbortHandle;

use crate::calls::Calls;
use crate::data_plane::{DataPlane, Guests, Health};
use crate::server::{self, Endpoint, Security};
use crate::{Api, Cloud, Simulator, Site};

/// Half of the range that is set aside for benchmarks. The data plane has the other half.
const UNROUTED_ADDRESSES: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 19, 0, 0), 16);

/// A test's account, which also has every method of [`Simulator`]. Its API stops when this is dropped.
pub struct Account {
    pub cloud: Cloud,
    simulator: Arc<dyn Simulator>,
    host: Arc<Host>,
    data_plane: Option<DataPlane>,
}

impl Account {
    /// An account whose VMs are only records.
    pub fn open(cloud: Cloud, site: &Site) -> Result<Self> {
        Self::start(cloud, site, None)
    }

    /// An account whose VMs boot as nodes in the lab.
    pub fn with_nodes(cloud: Cloud, lab: &Lab) -> Result<Self> {
        Self::start(cloud, &Site::in_lab(lab)?, Some(DataPlane::new(lab)?))
    }

    fn start(cloud: Cloud, site: &Site, mut data_plane: Option<DataPlane>) -> Result<Self> {
        let public = data_plane.as_ref().map_or(UNROUTED_ADDRESSES, DataPlane::public_range);
        let host = Arc::new(Host {
            site: site.clone(),
            calls: Arc::default(),
            public_addresses: Mutex::new(public.hosts()),
            servers: Mutex::default(),
            guests: data_plane.as_ref().map(|plane| plane.guests.clone()),
            health: data_plane.as_ref().map(|plane| plane.health.clone()),
        });
        let simulator = (cloud.open)(host.clone())?;
        if let Some(plane) = &mut data_plane {
            let simulator = simulator.clone();
            plane.follow(move || simulator.world())?;
        }
        Ok(Self { cloud, simulator, host, data_plane })
    }

    /// The simulator as its own type, for what only one cloud can do.
    pub fn downcast<T: Simulator>(&self) -> Result<&T> {
        let simulator: &dyn Any = &*self.simulator;
        simulator.downcast_ref().context("the account is another cloud's")
    }

    pub fn data_plane(&self) -> Result<&DataPlane> {
        self.data_plane.as_ref().context("this account's VMs are only records")
    }

    pub fn boot_log(&self, provider_id: &str) -> String {
        self.host.boot_log(provider_id)
    }

    pub fn calls(&self) -> &Calls {
        self.host.calls()
    }

    /// The Secret that a CapstanCluster's `identityRef` names.
    pub fn secret(&self, name: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": self.credentials()})
    }
}

impl Deref for Account {
    type Target = dyn Simulator;

    fn deref(&self) -> &Self::Target {
        &*self.simulator
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.calls().clear();
        self.host.servers.lock().iter().for_each(AbortHandle::abort);
    }
}

/// What the framework does for one account's simulator.
pub struct Host {
    site: Site,
    calls: Arc<Calls>,
    public_addresses: Mutex<Ipv4AddrRange>,
    servers: Mutex<Vec<AbortHandle>>,
    guests: Option<Guests>,
    health: Option<Health>,
}

impl Host {
    /// Serves `api` on a port of its own, for as long as the account is open.
    pub fn serve(&self, api: Arc<dyn Api>, security: Security) -> Result<Endpoint> {
        let (endpoint, server) = server::start(&self.site, api, self.calls.clone(), security)?;
        self.servers.lock().push(server);
        Ok(endpoint)
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    pub fn calls(&self) -> &Calls {
        &self.calls
    }

    /// An address that has not been given out before. With the data plane, the lab reaches it, and there are 254.
    pub fn public_address(&self) -> Result<Ipv4Addr> {
        self.public_addresses.lock().next().context("the account has used up its public addresses")
    }

    /// The end of what cloud-init has printed on a VM. It is empty unless the VM is real and runs.
    pub fn boot_log(&self, provider_id: &str) -> String {
        let tail = ["tail", "-n", "100", "/var/log/cloud-init-output.log"];
        self.guests.as_ref().and_then(|guests| guests.exec(provider_id).args(tail).text().ok()).unwrap_or_default()
    }

    /// Whether a listener's target passed its last check, or nothing if VMs are only records.
    pub fn is_healthy(&self, listener: SocketAddrV4, provider_id: &str) -> Option<bool> {
        self.health.as_ref().map(|health| health.is_up(listener, provider_id))
    }
}
