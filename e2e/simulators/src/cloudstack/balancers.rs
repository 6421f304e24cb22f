//! Load balancer rules and port forwarding: what listens on public addresses.

use serde_json::{Value, json};

use super::jobs::{QUICK, success};
use super::networks::offers;
use super::request::{Outcome, Parameters, require};
use super::state::{Record, State, Table, joined};

fn check_choice(p: &Parameters, name: &str, choices: &[&str]) -> Outcome<()> {
    require(p.get(name).is_none_or(|value| choices.contains(&value)), 431, format!("Invalid {name}"))
}

fn check_balancing(p: &Parameters) -> Outcome<()> {
    check_choice(p, "algorithm", &["roundrobin", "leastconn", "source"])?;
    check_choice(p, "protocol", &["tcp", "udp", "tcp-proxy"])
}

fn has_router(network: &Value) -> bool {
    network["service"][0]["provider"][0].text("name").ends_with("VirtualRouter")
}

impl State {
    /// Takes a public port for a new rule, and returns the network that it leads to. Only two forwarding rules may
    /// share a port, for different protocols.
    fn claim_port(&mut self, p: &Parameters, address: &Value, service: &str) -> Outcome {
        require(address["state"] == "Allocated", 431, "The address is not ready for rules")?;
        let tied_to = address["associatednetworkid"].as_str();
        let network = self.existing(Table::Networks, tied_to.map_or_else(|| p.required("networkid"), Ok)?)?;
        let is_right = p.get("networkid").is_none_or(|id| id == network.id()) && network["vpcid"] == address["vpcid"];
        require(is_right, 431, "The address is associated with another network")?;
        require(offers(&network, service), 431, format!("{service} service is not supported in the network"))?;
        let in_vpc = address["vpcid"].is_string();
        require(!(in_vpc && address["issourcenat"] == true), 431, "A VPC's source NAT address takes no rules")?;
        self.require_one_service(&network, address, service)?;

        let (port, protocol) = (p.port("publicport")?, p.get("protocol").unwrap_or("tcp").trim_end_matches("-proxy"));
        // The router's HAProxy speaks no UDP, and has its own statistics on that port.
        let is_beyond_router = service == "Lb" && has_router(&network) && (protocol == "udp" || port == 8081);
        require(!is_beyond_router, 431, "LB service provider cannot support this rule")?;
        let forwards = self.having(Table::Forwards, "ipaddressid", address.id());
        let forwards = forwards.filter(|rule| service == "Lb" || rule["protocol"] == protocol);
        let mut rivals = self.having(Table::BalancerRules, "publicipid", address.id()).chain(forwards);
        let is_free = rivals.all(|rule| rule.port("publicport") != Some(port));
        drop(rivals);
        require(is_free, 537, format!("The range specified, {port}-{port}, conflicts with another rule"))?;

        if p.flag("openfirewall").unwrap_or(!in_vpc) {
            let rule = json!({
                "protocol": protocol, "startport": port, "endport": port, "cidrlist": "0.0.0.0/0",
                "state": "Active", "tags": [],
            });
            self.add_ingress_rule(address, rule)?;
        }
        self.update(Table::Addresses, address.id(), json!({"associatednetworkid": network["id"]}));
        Ok(network)
    }

    /// `NetworkModelImpl.canIpUsedForNonConserveService`. Source NAT counts as a service, and the firewall does not.
    fn require_one_service(&self, network: &Value, address: &Value, service: &str) -> Outcome<()> {
        let mut others = match service {
            "Lb" => self.having(Table::Forwards, "ipaddressid", address.id()),
            _ => self.having(Table::BalancerRules, "publicipid", address.id()),
        };
        let is_alone = address["issourcenat"] == false && others.next().is_none();
        require(
            is_alone || network["networkofferingconservemode"] == true,
            530,
            format!("Failed to create {service} rule"),
        )
    }

    pub fn create_balancer_rule(&mut self, p: &Parameters) -> Outcome {
        check_balancing(p)?;
        let address = self.named(Table::Addresses, p, "publicipid")?;
        let ranges = if self.settings.filters_balancer_rules { p.ranges("cidrlist")? } else { Vec::new() };
        let mut rule = json!({
            "name": p.required("name")?, "description": p.get("description"), "algorithm": p.required("algorithm")?,
            "protocol": p.get("protocol").unwrap_or("tcp"), "cidrlist": joined(&ranges, " "),
            "publicport": p.port("publicport")?.to_string(), "privateport": p.port("privateport")?.to_string(),
            "publicipid": address["id"], "publicip": address["ipaddress"], "zoneid": address["zoneid"],
            "state": "Add", "tags": [], "_members": [],
        });
        rule["networkid"] = self.claim_port(p, &address, "Lb")?["id"].clone();
        let id = self.insert(Table::BalancerRules, address["_project"].clone(), rule);
        self.activate(p, Table::BalancerRules, "loadbalancer", id)
    }

    pub fn update_balancer_rule(&mut self, p: &Parameters) -> Outcome {
        check_balancing(p)?;
        let id = self.named(Table::BalancerRules, p, "id")?.id().to_owned();
        let fields = ["name", "description", "algorithm", "protocol"].into_iter();
        let fields = Value::Object(fields.filter_map(|name| Some((name.to_owned(), json!(p.get(name)?)))).collect());
        self.enqueue(p, QUICK, move |state| {
            state.update(Table::BalancerRules, &id, fields);
            state.wrapped(Table::BalancerRules, &id, "loadbalancer")
        })
    }

    pub fn change_members(&mut self, p: &Parameters, joins: bool) -> Outcome {
        let id = p.required("id")?.to_owned();
        p.required("virtualmachineids")?;
        let vms: Vec<_> = p.list("virtualmachineids").into_iter().map(str::to_owned).collect();
        self.enqueue(p, QUICK, move |state| {
            let rule = state.existing(Table::BalancerRules, &id)?;
            let mut members = rule.items("_members").to_vec();
            for vm in vms {
                let vm = state.existing(Table::Vms, &vm)?;
                let is_usable = vm["nic"][0]["networkid"] == rule["networkid"] && vm["state"] != "Destroyed";
                require(
                    !joins || is_usable,
                    431,
                    "The VM cannot be added because it doesn't belong in the same network",
                )?;
                require(
                    members.contains(&vm["id"]) != joins,
                    431,
                    "The VM is already mapped to the load balancer, or is not",
                )?;
                members.retain(|member| *member != vm["id"]);
                members.extend(joins.then(|| vm["id"].clone()));
            }
            state.update(Table::BalancerRules, &id, json!({"_members": members}));
            success()
        })
    }

    pub fn drop_member(&mut self, rule: &str, vm: &str) {
        let mut members =
            self.find(Table::BalancerRules, rule).map_or(Vec::new(), |rule| rule.items("_members").to_vec());
        members.retain(|member| member != vm);
        self.update(Table::BalancerRules, rule, json!({"_members": members}));
    }

    pub fn create_forward(&mut self, p: &Parameters) -> Outcome {
        check_choice(p, "protocol", &["tcp", "udp"])?;
        let (address, vm) =
            (self.named(Table::Addresses, p, "ipaddressid")?, self.named(Table::Vms, p, "virtualmachineid")?);
        let (public, private) = (p.port("publicport")?.to_string(), p.port("privateport")?.to_string());
        let rule = json!({
            "protocol": p.required("protocol")?, "ipaddressid": address["id"], "ipaddress": address["ipaddress"],
            "publicport": public, "publicendport": public, "privateport": private, "privateendport": private,
            "virtualmachineid": vm["id"], "virtualmachinename": vm["name"], "vmguestip": vm["nic"][0]["ipaddress"],
            "networkid": vm["nic"][0]["networkid"], "cidrlist": "", "state": "Add", "tags": [],
        });
        let network = self.claim_port(p, &address, "PortForwarding")?;
        require(rule["networkid"] == network["id"], 431, "The VM doesn't belong to the network of the address")?;
        let id = self.insert(Table::Forwards, address["_project"].clone(), rule);
        self.activate(p, Table::Forwards, "portforwardingrule", id)
    }
}
