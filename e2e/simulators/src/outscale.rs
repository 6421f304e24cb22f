//! One OUTSCALE account in one region, after version 1.40.1 of the API's description.
//!
//! Everything is in a Net: the public Cloud is not simulated. The vendor publishes neither its rate limit nor the
//! codes for throttling and most dependencies, so those are the simulator's own choice.

mod api;
mod balancers;
mod catalogue;
mod error;
mod fields;
mod groups;
mod inventory;
mod nets;
mod quotas;
mod reads;
mod signature;
mod state;
mod tables;
mod vms;
mod world;

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

pub use self::catalogue::{IMAGE_NAME, KEYPAIR_NAME, OWN_IMAGE, VENDOR_IMAGE};
pub use self::groups::Ipsec;
use self::state::{REGION, State, VM};
use crate::server::Security;
use crate::world::World;
use crate::{Cloud, ClusterSample, Host, Item, MachineSample, RateLimit, Simulator, Strings, UNKNOWN, strings};

pub const CLOUD: Cloud = Cloud { name: "outscale", open };

const ACCESS_KEY: &str = "SIMULATEDACCESSKEY01";
const SECRET_KEY: &str = "SIMULATEDSECRETKEY0123456789012345678901";
const RATE_LIMIT: RateLimit = RateLimit { burst: 300, per_hour: 36_000 };

pub struct Outscale {
    state: Mutex<State>,
    gate: Mutex<api::Gate>,
    url: OnceLock<String>,
}

fn open(host: Arc<Host>) -> Result<Arc<dyn Simulator>> {
    let (state, gate) = (Mutex::new(State::new(host.clone())), Mutex::new(api::Gate::new()));
    let simulator = Arc::new(Outscale { state, gate, url: OnceLock::new() });
    let endpoint = host.serve(simulator.clone(), Security::Plain)?;
    simulator.url.get_or_init(|| endpoint.url);
    Ok(simulator)
}

impl Outscale {
    /// Carries out an action as the account's owner would by hand. It meets no fault, and only the API's own log
    /// has it.
    pub fn call(&self, action: &str, request: Value) -> Result<Value> {
        let mut state = self.state();
        let reply = state.call(action, &request).with_context(|| action.to_owned())?;
        if !action.starts_with("Read") {
            state.log.push(api::log_entry(&http::HeaderMap::new(), action, 200));
        }
        Ok(reply)
    }

    /// The real cloud takes a minute or two to let go of what a VM or a load balancer used. Until this is called
    /// again, it refuses the calls that can have this code. A new route to the internet takes a while too.
    pub fn linger(&self, code: Option<u32>) {
        self.state().lingering = code;
    }

    /// The keys have the policy that the manual gives, until this lifts it.
    pub fn allow_everything(&self) {
        self.gate.lock().policy = None;
    }

    pub fn set_quota(&self, name: &str, most: usize) {
        self.state().limits.insert(name.to_owned(), most);
    }

    pub fn set_ipsec(&self, treatment: Ipsec) {
        self.state().ipsec = treatment;
    }

    /// While held, `ReadApiLogs` shows no further calls.
    pub fn hold_log(&self, held: bool) {
        let mut state = self.state();
        state.log_shown = held.then_some(state.log.len());
    }

    /// What `ModifyLoadBalancerAttributes` has set.
    pub fn balancer_attributes(&self, name: &str) -> Strings {
        self.state().balancer_details.get(name).map(|details| details.attributes.clone()).unwrap_or_default()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.advance();
        state
    }

    fn credentials_with(&self, access_key: &str) -> Strings {
        let url = self.url.get().map_or("", String::as_str);
        let (main, elb) = (format!("{url}/api/v1"), format!("{url}{}", api::ELB_PATH));
        let keys = [("access-key", access_key), ("secret-key", SECRET_KEY), ("region", REGION)];
        strings(keys.into_iter().chain([
            ("url", main.as_str()),
            ("lbu-url", elb.as_str()),
            ("request-burst", "1000000"),
        ]))
    }

    /// A Net with a public subnet, and a private one behind a NAT service.
    fn bring_network(&self) -> Result<Value> {
        let earlier = self.inventory()?;
        let make = |kind: &str, request: Value| {
            anyhow::Ok(self.call(&format!("Create{kind}"), request)?[kind][format!("{kind}Id")].take())
        };
        let net = make("Net", json!({"IpRange": "10.7.0.0/16"}))?;
        let routed_subnet = |range: &str, key: &str, target: &Value| {
            let subnet = make("Subnet", json!({"NetId": net, "IpRange": range}))?;
            let table = make("RouteTable", json!({"NetId": net}))?;
            self.call("LinkRouteTable", json!({"RouteTableId": table, "SubnetId": subnet}))?;
            self.call("CreateRoute", json!({"RouteTableId": table, "DestinationIpRange": "0.0.0.0/0", key: target}))?;
            anyhow::Ok(subnet)
        };
        let gateway = make("InternetService", json!({}))?;
        self.call("LinkInternetService", json!({"InternetServiceId": gateway, "NetId": net}))?;
        let public = routed_subnet("10.7.0.0/24", "GatewayId", &gateway)?;
        let nat = make("NatService", json!({"SubnetId": public, "PublicIpId": make("PublicIp", json!({}))?}))?;
        self.state().set_state(state::NAT, nat.as_str().unwrap_or_default(), "available");
        let private = routed_subnet("10.7.1.0/24", "NatServiceId", &nat)?;

        let made = self.inventory()?.into_iter().filter(|item| !earlier.contains(item));
        self.state().brought.extend(made.map(|item| item.id));
        let subnets =
            json!([{"id": public, "roles": ["Public"]}, {"id": private, "roles": ["ControlPlane", "Worker"]}]);
        Ok(json!({"network": {"id": net, "subnets": subnets}}))
    }

    fn vm_id(&self, provider_id: &str) -> Result<String> {
        let id = provider_id.rsplit('/').next().unwrap_or_default();
        self.state().get(VM, id)?;
        Ok(id.to_owned())
    }
}

impl Simulator for Outscale {
    fn credentials(&self) -> Strings {
        self.credentials_with(ACCESS_KEY)
    }

    fn wrong_credentials(&self) -> Strings {
        self.credentials_with("UNKNOWNACCESSKEY0001")
    }

    fn cluster_spec(&self, sample: ClusterSample) -> Result<Value> {
        Ok(match sample {
            ClusterSample::Minimal => json!({}),
            ClusterSample::BroughtNetwork => self.bring_network()?,
            ClusterSample::Full => json!({
                "allowedAPIRanges": ["192.0.2.0/24"],
                "firewallRules": [{"protocol": "TCP", "port": 9100, "sourceRanges": ["192.0.2.0/24"]}],
                "bastion": {"image": {"id": VENDOR_IMAGE}, "sshKeys": [KEYPAIR_NAME], "sourceRanges": ["192.0.2.0/24"]},
            }),
        })
    }

    fn machine_spec(&self, sample: MachineSample) -> Result<Option<Value>> {
        let image = json!({"name": IMAGE_NAME});
        Ok(Some(match sample {
            MachineSample::Minimal => json!({"image": image}),
            MachineSample::Full => json!({
                "image": image, "sshKeys": [KEYPAIR_NAME], "volumes": [{"sizeGiB": 20}], "publicIPv4": true,
                "tags": {"team": "platform"},
            }),
            MachineSample::UnknownImage => json!({"image": {"name": UNKNOWN}}),
            MachineSample::UnknownOffering => json!({"image": image, "type": format!("{UNKNOWN}.large")}),
        }))
    }

    fn template_variables(&self) -> Strings {
        strings([("OUTSCALE_IMAGE_ID", OWN_IMAGE)])
    }

    fn inventory(&self) -> Result<Vec<Item>> {
        Ok(self.state().inventory())
    }

    fn remove(&self, item: &Item) -> Result<()> {
        Ok(self.state().remove(item)?)
    }

    fn stop_instance(&self, provider_id: &str) -> Result<()> {
        self.vm_id(provider_id).map(|id| self.state().finish_stop(&id))
    }

    fn delete_instance(&self, provider_id: &str) -> Result<()> {
        self.vm_id(provider_id).map(|id| self.state().terminate(&id))
    }

    fn limit_instances(&self, most: usize) -> Result<bool> {
        self.set_quota("vm_limit", most);
        Ok(true)
    }

    fn rate_limit(&self) -> Option<RateLimit> {
        Some(RATE_LIMIT)
    }

    fn world(&self) -> Result<World> {
        Ok(self.state().world()?)
    }
}
