//! An open account: what a test holds, and what its simulator is given.

use std::net::Ipv4Addr;
use std::ops::Deref;
use std::sync::Arc;

use anyhow::{Context, Result};
use ipnet::{Ipv4AddrRange, Ipv4Net};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::AbortHandle;

use crate::calls::Calls;
use crate::server::{self, Endpoint, Security};
use crate::{Api, Cloud, Simulator, Site};

/// Half of the range that is set aside for benchmarks. The data plane has the other half.
const UNROUTED_ADDRESSES: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 19, 0, 0), 16);

/// A test's account, which also has every method of [`Simulator`]. Its API stops when this is dropped.
pub struct Account {
    pub cloud: Cloud,
    simulator: Arc<dyn Simulator>,
    host: Arc<Host>,
}

impl Account {
    /// An account whose VMs are only records.
    pub fn open(cloud: Cloud, site: &Site) -> Result<Self> {
        Self::with_addresses(cloud, site, UNROUTED_ADDRESSES)
    }

    pub(crate) fn with_addresses(cloud: Cloud, site: &Site, public: Ipv4Net) -> Result<Self> {
        let host = Arc::new(Host {
            site: site.clone(),
            calls: Arc::default(),
            public_addresses: Mutex::new(public.hosts()),
            servers: Mutex::default(),
        });
        Ok(Self { cloud, simulator: (cloud.open)(host.clone())?, host })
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
}
