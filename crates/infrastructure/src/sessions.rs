//! Each cluster's backend, kept between passes.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use capstan_api::capi::Cluster;
use capstan_api::infrastructure::{CapstanCluster, CapstanClusterSpec};
use capstan_api::meta::Meta;
use capstan_cloud::{Backend, Credentials, ErrorKind, Inventory, Policy};
use capstan_runtime::Key;
use kube::Client;
use parking_lot::Mutex;

use crate::credentials;
use crate::fleet::{Fleet, capstan_machine_key};

/// Credentials are read again after this long. Watching them would mean watching every Secret.
const CREDENTIALS_LIFETIME: Duration = Duration::from_secs(5);
const DEFAULT_API_SERVER_PORT: u16 = 6443;

pub struct Sessions {
    client: Client,
    policy: Policy,
    open: Mutex<HashMap<Key, Entry>>,
}

#[derive(Clone)]
pub struct Session {
    pub backend: Arc<dyn Backend>,
    pub inventory: Arc<Inventory>,
    /// Held while Services' load balancers change, so that none is made behind the cluster's deletion.
    pub services_turn: Arc<tokio::sync::Mutex<()>>,
    endpoint_turn: Arc<tokio::sync::Mutex<()>>,
}

struct Entry {
    session: Session,
    spec: CapstanClusterSpec,
    credentials: Credentials,
    read_at: Instant,
}

impl Sessions {
    pub fn new(client: Client, policy: Policy) -> Self {
        Self { client, policy, open: Mutex::default() }
    }

    pub async fn get(&self, cluster: &CapstanCluster) -> Result<Session> {
        let (key, spec) = (Key::of(cluster), &cluster.spec);
        let is_fresh = |entry: &&Entry| entry.spec == *spec && entry.read_at.elapsed() < CREDENTIALS_LIFETIME;
        if let Some(entry) = self.open.lock().get(&key).filter(is_fresh) {
            return Ok(entry.session.clone());
        }
        let secret = credentials::read(&self.client, cluster).await?;
        let credentials = secret.data.iter().flatten().map(|(key, value)| (key.clone(), value.0.clone())).collect();
        let mut open = self.open.lock();
        let session = match open.get(&key) {
            Some(entry) if entry.spec == *spec && entry.credentials == credentials => entry.session.clone(),
            old => {
                let backend =
                    capstan_cloud::open(spec, &credentials, &self.policy).map_err(|error| match error.kind {
                        ErrorKind::InvalidCredentials => {
                            error.kind.with(format!("in the Secret {}, {error}", secret.name()))
                        }
                        _ => error,
                    })?;
                let turns =
                    old.map(|Entry { session, .. }| (session.services_turn.clone(), session.endpoint_turn.clone()));
                let (services_turn, endpoint_turn) = turns.unwrap_or_default();
                Session { inventory: Arc::new(Inventory::new(backend.clone())), backend, services_turn, endpoint_turn }
            }
        };
        open.insert(key, Entry { session: session.clone(), spec: spec.clone(), credentials, read_at: Instant::now() });
        Ok(session)
    }

    pub fn forget(&self, cluster: &Key) {
        self.open.lock().remove(cluster);
    }
}

impl Session {
    /// Brings the load balancer's members up to date. Returns the deleted machines that are still among them.
    pub async fn sync_endpoint(&self, fleet: &Fleet, cluster: &Cluster) -> Result<BTreeSet<String>> {
        // Machines are read during the turn, or a pass that waited would put back one that has just left.
        let _turn = self.endpoint_turn.lock().await;
        let machines = fleet.machines.in_cluster(cluster.ns(), cluster.name());
        let leaving = machines.iter().filter(|machine| machine.is_deleting());
        let leaving = leaving.filter_map(|machine| Some(capstan_machine_key(machine)?.name)).collect();
        Ok(self.backend.sync_endpoint(api_server_port(cluster), &leaving).await?)
    }
}

pub fn api_server_port(cluster: &Cluster) -> u16 {
    let port = cluster.spec.cluster_network.api_server_port.and_then(|port| port.try_into().ok());
    port.unwrap_or(DEFAULT_API_SERVER_PORT)
}
