//! Apache CloudStack 4.18, as an ordinary user of one account sees it.

mod accounts;
mod api;
mod balancers;
mod catalogue;
mod commands;
mod firewalls;
mod inventory;
mod jobs;
mod lists;
mod networks;
mod request;
mod state;
mod vms;
mod world;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

pub use self::api::pairs as parameters_of;
pub use self::catalogue::{CONSERVING_TIER_OFFERING, IMAGE, ISOLATED_OFFERING, OFFERING, SHARED_OFFERING, ZONE};
use self::request::Parameters;
use self::state::{Record, State, Table};
use crate::server::{Endpoint, Security};
use crate::world::World;
use crate::{Cloud, ClusterSample, Host, Item, MachineSample, RateLimit, Simulator, Strings, UNKNOWN, strings};

pub const CLOUD: Cloud = Cloud { name: "cloudstack", open };

const PATH: &str = "/client/api";
const PROVIDER: &str = "cloudstack:///";
const API_KEY: &str = "Simulated-API_key";
const SECRET_KEY: &str = "Simulated-SECRET_key";
/// CloudStack's default of 25 calls a second, counted over ten seconds.
const RATE_LIMIT: RateLimit = RateLimit { burst: 250, per_hour: 90_000 };
const PROJECT: &str = "Platform team";
const KEY_PAIR: &str = "admin";

type Shared = Arc<Mutex<State>>;

pub struct CloudStack {
    state: Shared,
    endpoint: Endpoint,
}

/// What differs between installations.
pub struct Settings {
    pub page_cap: usize,
    pub user_data_limit: usize,
    /// `allow.user.expunge.recover.vm`, which CloudStack's `UserVmManager` turns off by default.
    pub allows_expunge: bool,
    /// CloudStack expunges a destroyed VM itself after a day or two, which here takes no time. With this, the VM stays,
    /// unseen and holding its name and its network, until [`CloudStack::expunge_overdue`].
    pub delays_expunge: bool,
    /// `listCapabilities` says that the caller may expunge, though the VMs' owner may not.
    pub claims_expunge: bool,
    /// The commands that the keys may use. By default they are those that the manual gives. `None` stands for all.
    pub role: Option<BTreeSet<String>>,
    pub vm_limit: Option<usize>,
    pub shows_free_addresses: bool,
    /// Releases before 4.18 take a load balancer rule's `cidrlist` and ignore it.
    pub filters_balancer_rules: bool,
    /// Without this, deployments fail in their jobs, and leave their VMs behind.
    pub has_capacity: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            page_cap: 500,
            user_data_limit: 32_768,
            allows_expunge: false,
            delays_expunge: false,
            claims_expunge: false,
            role: Some(crate::permissions::cloudstack()),
            vm_limit: None,
            shows_free_addresses: true,
            filters_balancer_rules: true,
            has_capacity: true,
        }
    }
}

fn open(host: Arc<Host>) -> Result<Arc<dyn Simulator>> {
    let mut state = State::new(host.clone());
    state.stock_catalogue();
    state.replenish_addresses();
    let state = Arc::new(Mutex::new(state));
    let endpoint = host.serve(Arc::new(api::Server::new(state.clone())), Security::PrivateCa)?;
    Ok(Arc::new(CloudStack { state, endpoint }))
}

impl CloudStack {
    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.advance(None);
        state
    }

    pub fn expunge_overdue(&self) {
        let mut state = self.state();
        for id in state.ids_where(Table::Vms, "state", "Destroyed") {
            state.expunge(&id);
        }
    }

    pub fn configure(&self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.state().settings);
    }

    pub fn add_zone(&self, name: &str) {
        let mut state = self.state();
        state.add_zone(name);
        state.replenish_addresses();
    }

    /// Carries out a command, and its job, as the account's owner would by hand. Returns the object or list in the
    /// result, or null.
    pub fn call(&self, command: &str, parameters: Value) -> Result<Value> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let pairs = parameters.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), text(value)));
        let mut state = self.state();
        state.as_user = true;
        let mut outcome = state.execute(&Parameters::new(pairs.chain([("command".to_owned(), command.to_owned())])));
        if let Some(job) = outcome.as_ref().ok().and_then(|answer| answer["jobid"].as_str()).map(str::to_owned) {
            state.advance(Some(&job));
            outcome = state.job_outcome(&job).unwrap_or(outcome);
        }
        state.as_user = false;
        let result = outcome.map_err(|failure| anyhow!("{command}: {} ({})", failure.text, failure.code))?;
        let mut values = result.as_object().into_iter().flatten().map(|(_, value)| value);
        Ok(values.find(|value| value.is_object() || value.is_array()).cloned().unwrap_or_default())
    }

    /// The ID of what a list command knows by exactly this name.
    pub fn id_of(&self, command: &str, name: &str) -> Result<String> {
        let listed = self.call(command, json!({"templatefilter": "executable"}))?;
        let found = listed.as_array().into_iter().flatten().find(|record| record["name"] == name);
        Ok(found.with_context(|| format!("{command} has no {name}"))?.id().to_owned())
    }

    /// Makes a network in the first zone, as a user or an administrator would. `more` adds to the parameters.
    pub fn bring_network(&self, name: &str, offering: &str, more: Value) -> Result<Value> {
        let offering = self.id_of("listNetworkOfferings", offering)?;
        let mut parameters =
            json!({"name": name, "zoneid": self.id_of("listZones", ZONE)?, "networkofferingid": offering});
        more.as_object().into_iter().flatten().for_each(|(name, value)| parameters[name] = value.clone());
        let network = self.call("createNetwork", parameters)?;
        let mut state = self.state();
        let record = state.find(Table::Networks, network.id()).context("the network has gone")?.clone();
        state.implement_network(&record).map_err(|failure| anyhow!(failure.text))?;
        Ok(network)
    }

    fn vm_id(&self, provider_id: &str) -> Result<String> {
        let id = provider_id.strip_prefix(PROVIDER).filter(|id| self.state().find(Table::Vms, id).is_some());
        Ok(id.with_context(|| format!("there is no VM {provider_id}"))?.to_owned())
    }

    fn credentials_with(&self, secret: &str) -> Strings {
        let (url, authority) =
            (format!("{}{PATH}", self.endpoint.url), self.endpoint.authority.as_deref().unwrap_or_default());
        strings([
            ("url", url.as_str()),
            ("access-key", API_KEY),
            ("secret-key", secret),
            ("ca.crt", authority),
            ("request-burst", "1000000"),
        ])
    }
}

impl Simulator for CloudStack {
    fn credentials(&self) -> Strings {
        self.credentials_with(SECRET_KEY)
    }

    fn wrong_credentials(&self) -> Strings {
        self.credentials_with("Another-secret")
    }

    fn cluster_spec(&self, sample: ClusterSample) -> Result<Value> {
        Ok(match sample {
            ClusterSample::Minimal => json!({}),
            ClusterSample::Full => {
                if self.id_of("listProjects", PROJECT).is_err() {
                    let project = self.call("createProject", json!({"name": PROJECT, "displaytext": PROJECT}))?;
                    self.call(
                        "registerSSHKeyPair",
                        json!({"name": KEY_PAIR, "publickey": "ssh-ed25519 AAAA", "projectid": project["id"]}),
                    )?;
                }
                let ssh = json!({"port": 22, "sourceRanges": ["192.0.2.0/24"], "description": "SSH"});
                let tier = json!({"offering": {"name": CONSERVING_TIER_OFFERING}});
                json!({"project": {"name": PROJECT}, "vpc": {}, "network": tier, "firewallRules": [ssh]})
            }
            ClusterSample::BroughtNetwork => {
                let network = self.bring_network("brought", ISOLATED_OFFERING, json!({}))?;
                json!({"network": {"id": network["id"]}, "egressRules": [{"protocol": "TCP"}, {"protocol": "UDP"}]})
            }
        })
    }

    fn machine_spec(&self, sample: MachineSample) -> Result<Option<Value>> {
        let mut spec = json!({"offering": {"name": OFFERING}, "image": {"name": IMAGE}});
        match sample {
            MachineSample::Minimal => {}
            MachineSample::Full => {
                spec["volumes"] = json!([{"offering": {"name": "Custom"}, "sizeGiB": 20}]);
                spec["portForwarding"] = json!([{"port": 22, "publicPort": 2200, "publicEndPort": 2999}]);
                (spec["sshKeys"], spec["affinity"]) = (json!([KEY_PAIR]), json!("Apart"));
            }
            MachineSample::UnknownImage => spec["image"]["name"] = json!(UNKNOWN),
            MachineSample::UnknownOffering => spec["offering"]["name"] = json!(UNKNOWN),
        }
        Ok(Some(spec))
    }

    fn template_variables(&self) -> Strings {
        strings([("CLOUDSTACK_ZONE", ZONE), ("CLOUDSTACK_OFFERING", OFFERING), ("CLOUDSTACK_IMAGE", IMAGE)])
    }

    fn inventory(&self) -> Result<Vec<Item>> {
        Ok(self.state().inventory())
    }

    fn remove(&self, item: &Item) -> Result<()> {
        self.state().remove_item(item)
    }

    fn stop_instance(&self, provider_id: &str) -> Result<()> {
        let id = self.vm_id(provider_id)?;
        self.state().update(Table::Vms, &id, json!({"state": "Stopped"}));
        Ok(())
    }

    fn delete_instance(&self, provider_id: &str) -> Result<()> {
        let id = self.vm_id(provider_id)?;
        self.state().expunge(&id);
        Ok(())
    }

    fn limit_instances(&self, most: usize) -> Result<bool> {
        self.configure(|settings| settings.vm_limit = Some(most));
        Ok(true)
    }

    fn rate_limit(&self) -> Option<RateLimit> {
        Some(RATE_LIMIT)
    }

    fn world(&self) -> Result<World> {
        Ok(self.state().world())
    }
}
