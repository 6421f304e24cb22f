//! Load balancers, with the calls of the ELB-compatible API that the main one has no match for.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddrV4;

use serde_json::{Value, json};

use super::error::{Outcome, WRONG_STATE, error, require};
use super::fields::Fields;
use super::reads::validate_tags;
use super::state::{BALANCER, BalancerDetails, SUBNET, State, VM};
use super::vms::provider_id;

const PORTS: std::ops::RangeInclusive<u16> = 1..=u16::MAX;
const PROTOCOLS: [&str; 4] = ["TCP", "SSL", "HTTP", "HTTPS"];

impl State {
    pub(super) fn create_balancer(&mut self, request: &Value) -> Outcome {
        let name = request.required("LoadBalancerName")?;
        let is_word = name.bytes().all(|letter| letter.is_ascii_alphanumeric() || letter == b'-');
        require((1..=32).contains(&name.len()) && is_word && name.trim_matches('-') == name, 4036, name)?;
        require(self.get(BALANCER, name).is_err(), 9013, name)?;
        validate_tags(request)?;
        let [subnet] = request.texts("Subnets")[..] else { return Err(error(4046, "Subnets")) };
        let subnet = self.get(SUBNET, subnet)?;
        let kind = request["LoadBalancerType"].as_str().unwrap_or("internet-facing");
        let is_public = kind == "internet-facing";
        require(is_public || (kind == "internal" && request["PublicIp"].is_null()), 4060, kind)?;
        require(!is_public || self.has_gateway(subnet), 9027, "the Net has no internet service")?;
        let private_address = self.free_addresses(subnet)?.next().ok_or_else(|| error(10_021, "the subnet is full"))?;
        let port = request["Listeners"][0].number("BackendPort", PORTS)?;
        let mut balancer = json!({
            "LoadBalancerName": name, "LoadBalancerType": kind, "State": "provisioning", "NetId": subnet["NetId"],
            "Subnets": request["Subnets"], "SubregionNames": [subnet["SubregionName"]], "BackendVmIds": [],
            "SecurityGroups": self.group_ids(request, subnet)?, "Tags": request.list("Tags"), "Listeners": [],
            "AccessLog": {"IsEnabled": false, "PublicationInterval": 60},
            "HealthCheck": {
                "Protocol": "TCP", "Port": port, "CheckInterval": 30, "Timeout": 5, "HealthyThreshold": 10,
                "UnhealthyThreshold": 2,
            },
        });
        add_listeners(&mut balancer, request)?;
        if request["PublicIp"].is_string() {
            balancer["PublicIp"] = self.claim_ip(request)?["PublicIp"].clone();
        } else if is_public {
            balancer["PublicIp"] = self.new_address()?.into();
        }
        // The lab has no DNS, so the name is an address.
        balancer["DnsName"] = if is_public { balancer["PublicIp"].clone() } else { json!(private_address) };
        let (proxy_policies, proxied_ports, attributes) = (BTreeSet::new(), BTreeSet::new(), BTreeMap::new());
        let details = BalancerDetails { private_address, proxy_policies, proxied_ports, attributes };
        self.balancer_details.insert(name.to_owned(), details);
        Ok(json!({"LoadBalancer": self.add(BALANCER, balancer)}))
    }

    fn group_ids(&self, request: &Value, inside: &Value) -> Outcome {
        let groups = self.groups_for(&request.texts("SecurityGroups"), inside)?;
        Ok(groups.into_iter().map(|group| group["SecurityGroupId"].clone()).collect())
    }

    fn changeable_balancer(&mut self, request: &Value) -> Outcome<&mut Value> {
        let balancer = self.named_mut(BALANCER, request)?;
        require(balancer["State"] != "deleting", WRONG_STATE, "the load balancer is being deleted")?;
        Ok(balancer)
    }

    pub(super) fn delete_balancer(&mut self, request: &Value) -> Outcome {
        self.changeable_balancer(request)?;
        self.set_state(BALANCER, request.text("LoadBalancerName"), "deleting");
        Ok(json!({"LoadBalancer": self.named(BALANCER, request)?}))
    }

    pub(super) fn finish_balancer(&mut self, name: &str) {
        if let Ok(address) = self.get(BALANCER, name).map(|balancer| balancer["PublicIp"].clone()) {
            self.free_ip(&address);
        }
        self.balancer_details.remove(name);
        self.forget(BALANCER, "LoadBalancerName", name);
    }

    pub(super) fn update_balancer(&mut self, request: &Value) -> Outcome {
        let given = ["HealthCheck", "SecurityGroups", "AccessLog"].into_iter().filter(|key| !request[key].is_null());
        let [key] = given.collect::<Vec<_>>()[..] else { return Err(error(4046, "one attribute at a time")) };
        let value = match key {
            "SecurityGroups" => self.group_ids(request, self.named(BALANCER, request)?)?,
            "HealthCheck" => validate_check(&request[key]).map(|()| request[key].clone())?,
            _ => request[key].clone(),
        };
        let balancer = self.changeable_balancer(request)?;
        balancer[key] = value;
        Ok(json!({"LoadBalancer": balancer}))
    }

    pub(super) fn change_listeners(&mut self, request: &Value, add: bool) -> Outcome {
        let stored = self.changeable_balancer(request)?;
        let mut balancer = stored.clone();
        if add {
            add_listeners(&mut balancer, request)?;
        }
        for port in request.list("LoadBalancerPorts") {
            require(
                balancer.discard("Listeners", |listener| listener["LoadBalancerPort"] == *port),
                5028,
                "Listeners",
            )?;
        }
        *stored = balancer;
        Ok(json!({"LoadBalancer": stored}))
    }

    pub(super) fn change_members(&mut self, request: &Value, add: bool) -> Outcome {
        let ids = request.texts("BackendVmIds");
        require(!ids.is_empty(), 7000, "BackendVmIds")?;
        for id in ids.iter().filter(|_| add) {
            require(self.get(VM, id)?["NetId"] == self.named(BALANCER, request)?["NetId"], 4086, id)?;
        }
        let balancer = self.changeable_balancer(request)?;
        for id in ids {
            balancer.discard("BackendVmIds", |member| member == id);
            if add {
                balancer.push("BackendVmIds", id.into());
            }
        }
        Ok(json!({}))
    }

    /// The description names other states, but its example shows these.
    pub(super) fn read_health(&self, request: &Value) -> Outcome {
        let balancer = self.named(BALANCER, request)?;
        let port = balancer["Listeners"][0].number("LoadBalancerPort", PORTS).unwrap_or_default();
        let listener = SocketAddrV4::new(balancer.parsed("DnsName")?, port);
        let health = |id: &str| {
            let running = self.get(VM, id).ok().filter(|vm| vm["State"] == "running");
            let is_up = running.is_some_and(|vm| self.host.is_healthy(listener, &provider_id(vm)).unwrap_or(true));
            json!({"VmId": id, "State": if is_up { "UP" } else { "DOWN" }})
        };
        let members = balancer.texts("BackendVmIds");
        Ok(json!({"BackendVmHealth": members.into_iter().map(health).collect::<Vec<_>>()}))
    }

    /// A call of the ELB-compatible API. An error is that API's code.
    pub(super) fn call_elb(&mut self, form: &BTreeMap<String, String>) -> Result<(), &'static str> {
        let field = |key: &str| form.get(key).map_or("", String::as_str);
        if field("Version") != "2012-06-01" {
            return Err("InvalidParameterValue");
        }
        let details = self.balancer_details.get_mut(field("LoadBalancerName")).ok_or("LoadBalancerNotFound")?;
        match field("Action") {
            "CreateLoadBalancerPolicy" => {
                let attribute =
                    ["Name", "Value"].map(|part| field(&format!("PolicyAttributes.member.1.Attribute{part}")));
                if field("PolicyTypeName") != "ProxyProtocolPolicyType" || attribute != ["ProxyProtocol", "true"] {
                    return Err("PolicyTypeNotFound");
                }
                details.proxy_policies.insert(field("PolicyName").to_owned()).then_some(()).ok_or("DuplicatePolicyName")
            }
            "SetLoadBalancerPoliciesForBackendServer" => {
                let port = field("InstancePort").parse().map_err(|_| "InvalidParameterValue")?;
                match form.get("PolicyNames.member.1") {
                    Some(policy) if details.proxy_policies.contains(policy) => details.proxied_ports.insert(port),
                    Some(_) => return Err("PolicyNotFound"),
                    None if form.contains_key("PolicyNames") => details.proxied_ports.remove(&port),
                    None => return Err("MissingParameter"),
                };
                Ok(())
            }
            "ModifyLoadBalancerAttributes" => {
                let given =
                    form.iter().filter_map(|(key, value)| Some((key.strip_prefix("LoadBalancerAttributes.")?, value)));
                details.attributes.extend(given.map(|(key, value)| (key.to_owned(), value.clone())));
                Ok(())
            }
            _ => Err("InvalidAction"),
        }
    }
}

fn add_listeners(balancer: &mut Value, request: &Value) -> Outcome<()> {
    for listener in request.list("Listeners") {
        let port = listener.number("LoadBalancerPort", PORTS)?;
        listener.number("BackendPort", PORTS)?;
        let front = listener.required("LoadBalancerProtocol")?;
        let back = listener["BackendProtocol"].as_str().unwrap_or(front);
        require(PROTOCOLS.contains(&front) && PROTOCOLS.contains(&back), 4053, "LoadBalancerProtocol")?;
        require(front.starts_with("HTTP") == back.starts_with("HTTP"), 4054, "BackendProtocol")?;
        require(matches!(front, "SSL" | "HTTPS") == listener["ServerCertificateId"].is_string(), 4102, front)?;
        require(balancer.list("Listeners").iter().all(|other| other["LoadBalancerPort"] != port), 9012, "Listeners")?;
        let mut listener = listener.clone();
        listener["BackendProtocol"] = back.into();
        balancer.push("Listeners", listener);
    }
    Ok(())
}

fn validate_check(check: &Value) -> Outcome<()> {
    let limits =
        [("CheckInterval", 5..=600), ("Timeout", 2..=60), ("HealthyThreshold", 2..=10), ("UnhealthyThreshold", 2..=10)];
    for (key, range) in limits.into_iter().chain([("Port", PORTS)]) {
        check.number(key, range)?;
    }
    let protocol = check.required("Protocol")?;
    require(PROTOCOLS.contains(&protocol), 4053, protocol)?;
    require(
        check["Path"].is_null() || (protocol.starts_with("HTTP") && check.text("Path").starts_with('/')),
        4047,
        "Path",
    )
}
