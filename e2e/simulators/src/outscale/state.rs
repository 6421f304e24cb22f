//! One account's resources, and the changes that time makes to them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::error::{Outcome, error, require};
use super::fields::Fields;
use super::groups::Ipsec;
use crate::Host;

pub const REGION: &str = "eu-west-2";
pub const ACCOUNT: &str = "123456789012";
/// How long a resource stays in a passing state, such as `pending`.
const DELAY: Duration = Duration::from_millis(400);

/// A kind of resource.
#[derive(PartialEq)]
pub struct Kind {
    /// The key of a read's reply. The read is called `Read` and this.
    pub plural: &'static str,
    pub id_field: &'static str,
    prefix: &'static str,
    not_found: u32,
}

const fn kind(plural: &'static str, id_field: &'static str, prefix: &'static str, not_found: u32) -> Kind {
    Kind { plural, id_field, prefix, not_found }
}

pub const NET: &Kind = &kind("Nets", "NetId", "vpc", 5065);
pub const SUBNET: &Kind = &kind("Subnets", "SubnetId", "subnet", 5057);
pub const GATEWAY: &Kind = &kind("InternetServices", "InternetServiceId", "igw", 5001);
pub const NAT: &Kind = &kind("NatServices", "NatServiceId", "nat", 5032);
pub const IP: &Kind = &kind("PublicIps", "PublicIpId", "eipalloc", 5025);
pub const TABLE: &Kind = &kind("RouteTables", "RouteTableId", "rtb", 5046);
pub const GROUP: &Kind = &kind("SecurityGroups", "SecurityGroupId", "sg", 5020);
pub const BALANCER: &Kind = &kind("LoadBalancers", "LoadBalancerName", "", 5030);
pub const VM: &Kind = &kind("Vms", "VmId", "i", 5063);
pub const VOLUME: &Kind = &kind("Volumes", "VolumeId", "vol", 5064);
pub const IMAGE: &Kind = &kind("Images", "ImageId", "ami", 5023);
pub const KEYPAIR: &Kind = &kind("Keypairs", "KeypairName", "", 5071);
pub const VM_TYPE: &Kind = &kind("VmTypes", "VmTypeName", "", 5024);
pub const SUBREGION: &Kind = &kind("Subregions", "SubregionName", "", 5009);
pub const KINDS: [&Kind; 14] =
    [NET, SUBNET, GATEWAY, NAT, IP, TABLE, GROUP, BALANCER, VM, VOLUME, IMAGE, KEYPAIR, VM_TYPE, SUBREGION];

pub struct Resource {
    pub kind: &'static Kind,
    /// As a read returns it.
    pub shown: Value,
    /// When its state last changed.
    since: Instant,
}

/// What the cloud knows of a load balancer and no read shows.
pub struct BalancerDetails {
    pub private_address: Ipv4Addr,
    pub proxy_policies: BTreeSet<String>,
    pub proxied_ports: BTreeSet<u16>,
    pub attributes: BTreeMap<String, String>,
}

pub struct State {
    pub host: Arc<Host>,
    pub resources: Vec<Resource>,
    pub balancer_details: BTreeMap<String, BalancerDetails>,
    /// By client token: the request, and the IDs of what it made.
    pub tokens: BTreeMap<String, (Value, Vec<String>)>,
    /// What the user made before the test began.
    pub brought: BTreeSet<String>,
    pub log: Vec<Value>,
    /// While the log is held back: how many entries a read shows.
    pub log_shown: Option<usize>,
    /// The code with which one kind of thing is still refused, though all that used it is gone.
    pub lingering: Option<u32>,
    /// By the quota's name.
    pub limits: BTreeMap<String, usize>,
    pub ipsec: Ipsec,
    serial: u32,
}

impl State {
    pub fn new(host: Arc<Host>) -> Self {
        let mut state = Self {
            host,
            resources: Vec::new(),
            balancer_details: BTreeMap::new(),
            tokens: BTreeMap::new(),
            brought: BTreeSet::new(),
            log: Vec::new(),
            log_shown: None,
            lingering: None,
            limits: BTreeMap::new(),
            ipsec: Ipsec::ByNumber,
            serial: rand::random::<u32>() >> 1,
        };
        state.stock_catalogue();
        state
    }

    pub fn require_let_go(&self, code: u32) -> Outcome<()> {
        require(self.lingering != Some(code), code, "")
    }

    pub fn new_id(&mut self, prefix: &str) -> String {
        self.serial += 1;
        format!("{prefix}-{:08x}", self.serial)
    }

    /// Gives the resource an ID unless it has one, and returns it as stored.
    pub fn add(&mut self, kind: &'static Kind, mut shown: Value) -> Value {
        if shown[kind.id_field].is_null() {
            shown[kind.id_field] = self.new_id(kind.prefix).into();
        }
        if shown["Tags"].is_null() && ![VM_TYPE, SUBREGION].contains(&kind) {
            shown["Tags"] = json!([]);
        }
        self.resources.push(Resource { kind, shown: shown.clone(), since: Instant::now() });
        shown
    }

    /// Every resource of a kind, with those that reads go on showing after their end.
    pub fn listed(&self, kind: &'static Kind) -> impl Iterator<Item = &Value> {
        self.resources.iter().filter(move |resource| resource.kind == kind).map(|resource| &resource.shown)
    }

    pub fn all(&self, kind: &'static Kind) -> impl Iterator<Item = &Value> {
        self.listed(kind).filter(|shown| !matches!(shown.text("State"), "terminated" | "deleted"))
    }

    pub fn all_mut(&mut self, kind: &'static Kind) -> impl Iterator<Item = &mut Value> {
        self.resources.iter_mut().filter(move |resource| resource.kind == kind).map(|resource| &mut resource.shown)
    }

    /// The live resources whose `field` is `value`.
    pub fn having<'a>(
        &'a self,
        kind: &'static Kind,
        field: &'a str,
        value: &'a str,
    ) -> impl Iterator<Item = &'a Value> {
        self.all(kind).filter(move |shown| shown[field] == value)
    }

    pub fn get(&self, kind: &'static Kind, id: &str) -> Outcome<&Value> {
        self.all(kind).find(|shown| shown[kind.id_field] == id).ok_or_else(|| kind.missing(id))
    }

    pub fn get_mut(&mut self, kind: &'static Kind, id: &str) -> Outcome<&mut Value> {
        self.all_mut(kind).find(|shown| shown[kind.id_field] == id).ok_or_else(|| kind.missing(id))
    }

    /// The resource that a request names under the kind's usual key.
    pub fn named(&self, kind: &'static Kind, request: &Value) -> Outcome<&Value> {
        self.get(kind, request.required(kind.id_field)?)
    }

    pub fn named_mut(&mut self, kind: &'static Kind, request: &Value) -> Outcome<&mut Value> {
        self.get_mut(kind, request.required(kind.id_field)?)
    }

    pub fn forget(&mut self, kind: &'static Kind, field: &str, value: &str) {
        self.resources.retain(|resource| resource.kind != kind || resource.shown[field] != value);
    }

    pub fn set_state(&mut self, kind: &'static Kind, id: &str, state: &str) {
        for resource in self.resources.iter_mut().filter(|found| found.kind == kind && found.shown[kind.id_field] == id)
        {
            resource.shown["State"] = state.into();
            resource.since = Instant::now();
        }
    }

    /// What an earlier request with the same client token made.
    pub fn replay(&self, kind: &'static Kind, request: &Value) -> Outcome<Option<Vec<Value>>> {
        require(request.text("ClientToken").len() <= 64, 4106, "ClientToken")?;
        let Some((earlier, ids)) = self.tokens.get(request.text("ClientToken")) else { return Ok(None) };
        require(earlier == request, 4091, "the client token was used with other parameters")?;
        Ok(Some(self.listed(kind).filter(|shown| ids.iter().any(|id| shown[kind.id_field] == **id)).cloned().collect()))
    }

    pub fn remember(&mut self, kind: &'static Kind, request: &Value, made: &[Value]) {
        if let Some(token) = request["ClientToken"].as_str() {
            let ids = made.iter().map(|shown| shown.text(kind.id_field).to_owned()).collect();
            self.tokens.insert(token.to_owned(), (request.clone(), ids));
        }
    }

    /// The addresses that a subnet has left. Its first four and its last are reserved.
    pub fn free_addresses(&self, subnet: &Value) -> Outcome<impl Iterator<Item = Ipv4Addr> + use<>> {
        let vms = self.having(VM, "SubnetId", subnet.text("SubnetId")).filter_map(|vm| vm.parsed("PrivateIp").ok());
        let balancers = self.all(BALANCER).filter(|balancer| balancer["Subnets"][0] == subnet["SubnetId"]);
        let balancers = balancers.filter_map(|balancer| self.balancer_details.get(balancer.text("LoadBalancerName")));
        let taken: BTreeSet<Ipv4Addr> = vms.chain(balancers.map(|details| details.private_address)).collect();
        Ok(subnet.parsed::<Ipv4Net>("IpRange")?.hosts().skip(3).filter(move |address| !taken.contains(address)))
    }

    /// Ends the passing states that have lasted long enough.
    pub fn advance(&mut self) {
        let due = self.resources.iter().filter(|resource| resource.since.elapsed() >= DELAY);
        let due = due.filter(|resource| [VM, NAT, BALANCER].contains(&resource.kind));
        let due: Vec<_> = due
            .map(|Resource { kind, shown, .. }| (*kind, shown.text(kind.id_field).to_owned(), shown["State"].clone()))
            .collect();
        for (kind, id, state) in due {
            match (kind.plural, state.as_str().unwrap_or_default()) {
                ("Vms", "pending") if !self.host.calls().starts_are_held() => self.finish_start(&id),
                ("Vms", "stopping") => self.finish_stop(&id),
                ("Vms", "shutting-down") => self.terminate(&id),
                ("NatServices", "pending") => self.set_state(NAT, &id, "available"),
                ("NatServices", "deleting") => self.finish_nat(&id),
                ("LoadBalancers", "provisioning") => self.set_state(BALANCER, &id, "active"),
                ("LoadBalancers", "deleting") => self.finish_balancer(&id),
                _ => {}
            }
        }
    }
}

impl Kind {
    /// The kind whose IDs look like this one. A load balancer has only a name.
    pub fn of(id: &str) -> &'static Self {
        let prefix = id.split_once('-').map(|(prefix, _)| prefix);
        KINDS.into_iter().find(|kind| Some(kind.prefix) == prefix).unwrap_or(BALANCER)
    }

    pub fn missing(&self, id: &str) -> super::error::Error {
        error(self.not_found, format!("The {} '{id}' doesn't exist.", self.id_field))
    }
}
