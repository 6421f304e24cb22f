//! Hetzner Cloud: one project, behind its REST API.

mod api;
mod balancers;
mod catalogue;
mod certificates;
mod endpoints;
mod firewalls;
mod images;
mod inventory;
mod labels;
mod networks;
mod project;
mod servers;
mod services;
mod table;
mod volumes;
mod wire;
mod world;

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use self::api::Allowance;
use self::images::Image;
use self::project::Project;
use self::table::Id;
use self::wire::{Query, Refusal};
use crate::server::{self, Security};
use crate::world::World;
use crate::{Cloud, ClusterSample, Host, Item, MachineSample, RateLimit, Simulator, Strings, UNKNOWN, strings};

pub const CLOUD: Cloud = Cloud { name: "hetzner", open };
/// The Kubernetes versions that every project has a node snapshot for.
pub const VERSIONS: [&str; 2] = ["v1.33.4", "v1.34.3"];
/// The SSH key that every project has.
pub const SSH_KEY: &str = "admin";

const RATE_LIMIT: RateLimit = RateLimit { burst: 3600, per_hour: 3600 };

pub struct Hetzner {
    url: OnceLock<String>,
    token: String,
    allowance: Mutex<Allowance>,
    project: Mutex<Project>,
}

fn open(host: Arc<Host>) -> Result<Arc<dyn Simulator>> {
    let hetzner = Arc::new(Hetzner {
        url: OnceLock::new(),
        token: format!("{:064x}", rand::random::<u128>()),
        allowance: Mutex::new(Allowance::of(RATE_LIMIT.burst)),
        project: Mutex::new(Project::new(host.clone())),
    });
    for version in VERSIONS {
        hetzner.add_snapshot("x86", strings([("capstan.cluster.x-k8s.io/kubernetes-version", version)]));
    }
    hetzner.call("POST", "ssh_keys", json!({"name": SSH_KEY, "public_key": "ssh-ed25519 AAAA admin"}))?;
    let endpoint = host.serve(hetzner.clone(), Security::Plain)?;
    hetzner.url.get_or_init(|| format!("{}/v1", endpoint.url));
    Ok(hetzner)
}

impl From<Refusal> for anyhow::Error {
    fn from(refusal: Refusal) -> Self {
        anyhow!("{} ({})", refusal.message, refusal.code)
    }
}

fn server_id(provider_id: &str) -> Result<Id> {
    provider_id.strip_prefix("hcloud://").and_then(|id| id.parse().ok()).context("not a server's provider ID")
}

impl Hetzner {
    fn project(&self) -> MutexGuard<'_, Project> {
        let mut project = self.project.lock();
        project.advance(std::time::Instant::now());
        project
    }

    /// What a user does in the console: it is not logged, and its actions end at once. `path` is like `servers/1`.
    pub fn call(&self, method: &str, path: &str, body: Value) -> Result<Value> {
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        let mut project = self.project();
        if method != "GET" {
            project.settle();
        }
        let (_, reply) = project.answer(method, path, &Query(server::form(query)), &body)?;
        if method != "GET" {
            project.settle();
        }
        Ok(reply)
    }

    /// Every resource of a collection, such as `servers`, as the API shows it.
    pub fn all(&self, collection: &str) -> Result<Vec<Value>> {
        Ok(self.project().all(collection)?)
    }

    /// Each snapshot is newer than the last.
    pub fn add_snapshot(&self, architecture: &str, labels: Strings) -> Id {
        let mut project = self.project();
        let (id, created) = (project.next_id(), format!("{}-01-01T00:00:00+00:00", 2000 + project.images.len()));
        project.images.push(Image { id, name: None, architecture: architecture.to_owned(), labels, created });
        id
    }

    /// A token for the same project that may change nothing.
    pub fn read_only_token(&self) -> String {
        self.token.replacen('0', "r", 1)
    }

    /// As if other programs had used the rest of the project's requests.
    pub fn leave_requests(&self, left: u32) {
        *self.allowance.lock() = Allowance::of(left);
    }

    /// The next action with this command is accepted, and then fails with `code`.
    pub fn doom(&self, command: &str, code: &str) {
        self.project().doomed.insert(command.to_owned(), code.to_owned());
    }

    /// Hetzner still lists the type, and has none to give.
    pub fn sell_out(&self, server_type: &str) {
        self.project().sold_out.insert(server_type.to_owned());
    }

    /// Where there is no data plane to probe it, a running server passes health checks unless this says otherwise.
    pub fn set_sick(&self, provider_id: &str, is_sick: bool) -> Result<()> {
        self.project().servers.get_mut(server_id(provider_id)?)?.is_sick = is_sick;
        Ok(())
    }

    fn credentials_with(&self, token: &str) -> Strings {
        strings([("url", self.url.get().map_or("", String::as_str)), ("token", token), ("request-burst", "3600")])
    }
}

impl Simulator for Hetzner {
    fn credentials(&self) -> Strings {
        self.credentials_with(&self.token)
    }

    fn wrong_credentials(&self) -> Strings {
        self.credentials_with(&self.token.replacen('0', "w", 1))
    }

    fn cluster_spec(&self, sample: ClusterSample) -> Result<Value> {
        Ok(match sample {
            ClusterSample::Minimal => json!({}),
            ClusterSample::Full => json!({
                "location": "hel1",
                "loadBalancer": {"type": "lb21", "algorithm": "LeastConnections"},
                "firewallRules": [
                    {"port": 22, "sourceRanges": ["192.0.2.0/24"], "description": "SSH"},
                    {"protocol": "ICMP", "sourceRanges": ["192.0.2.0/24", "2001:db8::/32"]},
                ],
            }),
            ClusterSample::BroughtNetwork => {
                let subnet = |range| json!({"type": "cloud", "network_zone": "eu-central", "ip_range": range});
                let network = json!({
                    "name": format!("brought-{}", self.project().next_id()),
                    "ip_range": "10.0.0.0/8",
                    "subnets": [subnet("10.1.0.0/24"), subnet("10.2.0.0/24")],
                    "routes": [{"destination": "10.200.0.0/16", "gateway": "10.2.0.200"}],
                });
                json!({
                    "network": {
                        "id": self.call("POST", "networks", network)?["network"]["id"], "subnet": "10.1.0.0/24",
                    },
                })
            }
        })
    }

    fn machine_spec(&self, sample: MachineSample) -> Result<Option<Value>> {
        let image = json!({"name": "debian-13"});
        Ok(Some(match sample {
            MachineSample::Minimal => json!({"image": image}),
            MachineSample::Full => json!({
                "type": "cpx32",
                "image": image,
                "sshKeys": [SSH_KEY],
                "volumes": [{"sizeGiB": 10, "format": "ext4"}, {"sizeGiB": 20}],
                "placementGroup": "spread",
            }),
            MachineSample::UnknownImage => json!({"image": {"name": UNKNOWN}}),
            MachineSample::UnknownOffering => json!({"type": UNKNOWN, "image": image}),
        }))
    }

    fn template_variables(&self) -> Strings {
        strings([("HETZNER_SSH_KEY", SSH_KEY)])
    }

    fn inventory(&self) -> Result<Vec<Item>> {
        Ok(self.project().inventory().0.into_iter().map(|(item, _)| item).collect())
    }

    fn remove(&self, item: &Item) -> Result<()> {
        let mut project = self.project();
        let found = project.inventory().0.into_iter().find(|(other, _)| other == item);
        let (_, remove) = found.with_context(|| format!("there is no {item:?}"))?;
        Ok(remove(&mut project)?)
    }

    fn stop_instance(&self, provider_id: &str) -> Result<()> {
        self.call("POST", &format!("servers/{}/actions/poweroff", server_id(provider_id)?), Value::Null).map(drop)
    }

    fn delete_instance(&self, provider_id: &str) -> Result<()> {
        self.call("DELETE", &format!("servers/{}", server_id(provider_id)?), Value::Null).map(drop)
    }

    fn rate_limit(&self) -> Option<RateLimit> {
        Some(RATE_LIMIT)
    }

    fn world(&self) -> Result<World> {
        Ok(self.project().world())
    }
}
