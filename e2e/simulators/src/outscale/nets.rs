//! Nets, subnets, internet services, public IPs and NAT services.

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::error::{GATEWAY_IN_USE, IN_USE, NO_ROUTE_TO_INTERNET, Outcome, SUBNET_IN_USE, WRONG_STATE, error, require};
use super::fields::Fields;
use super::state::{BALANCER, GATEWAY, GROUP, IP, NAT, NET, REGION, SUBNET, SUBREGION, State, TABLE, VM};

const LINK_FIELDS: [&str; 3] = ["LinkPublicIpId", "VmId", "PrivateIp"];

impl State {
    pub(super) fn create_net(&mut self, request: &Value) -> Outcome {
        let range: Ipv4Net = request.parsed("IpRange")?;
        require(range == range.trunc() && (16..=28).contains(&range.prefix_len()), 4014, "IpRange")?;
        let net = self.add(NET, json!({"IpRange": range, "State": "available", "Tenancy": "default"}));
        let (table, link) = (self.create_table(&net)?["RouteTable"].take(), self.new_id("rtbassoc"));
        let main = json!({
            "Main": true, "LinkRouteTableId": link, "RouteTableId": table["RouteTableId"], "NetId": net["NetId"],
        });
        self.named_mut(TABLE, &table)?.push("LinkRouteTables", main);
        self.create_group(&json!({"SecurityGroupName": "default", "Description": "default", "NetId": net["NetId"]}))?;
        Ok(json!({"Net": net}))
    }

    pub(super) fn delete_net(&mut self, request: &Value) -> Outcome {
        let id = request.required("NetId")?;
        self.get(NET, id)?;
        for kind in [SUBNET, GATEWAY, TABLE, GROUP] {
            require(
                self.having(kind, "NetId", id).all(comes_with_net),
                IN_USE,
                &format!("the Net has {}", kind.plural),
            )?;
        }
        for kind in [TABLE, GROUP, NET] {
            self.forget(kind, "NetId", id);
        }
        Ok(json!({}))
    }

    pub(super) fn create_subnet(&mut self, request: &Value) -> Outcome {
        let (net, range): (_, Ipv4Net) = (self.named(NET, request)?, request.parsed("IpRange")?);
        require(range == range.trunc() && range.prefix_len() <= 29, 4014, "IpRange")?;
        require(net.parsed::<Ipv4Net>("IpRange")?.contains(&range), 9044, "IpRange")?;
        for other in self.having(SUBNET, "NetId", net.text("NetId")) {
            let other: Ipv4Net = other.parsed("IpRange")?;
            require(!other.contains(&range) && !range.contains(&other), 9058, "IpRange")?;
        }
        let subregion = request["SubregionName"].as_str().map_or(format!("{REGION}a"), str::to_owned);
        self.get(SUBREGION, &subregion)?;
        let subnet = json!({
            "NetId": net["NetId"], "IpRange": range, "SubregionName": subregion, "State": "available",
            "MapPublicIpOnLaunch": false, "AvailableIpsCount": range.hosts().count() - 3,
        });
        Ok(json!({"Subnet": self.add(SUBNET, subnet)}))
    }

    pub(super) fn delete_subnet(&mut self, request: &Value) -> Outcome {
        let id = request.required("SubnetId")?;
        self.get(SUBNET, id)?;
        let is_used = [VM, NAT].iter().any(|kind| self.having(kind, "SubnetId", id).next().is_some());
        require(!is_used && self.all(BALANCER).all(|balancer| balancer["Subnets"][0] != id), SUBNET_IN_USE, "")?;
        self.require_let_go(SUBNET_IN_USE)?;
        for table in self.all_mut(TABLE) {
            table.discard("LinkRouteTables", |link| link["SubnetId"] == id);
        }
        self.forget(SUBNET, "SubnetId", id);
        Ok(json!({}))
    }

    pub(super) fn link_gateway(&mut self, request: &Value) -> Outcome {
        require(self.named(GATEWAY, request)?["NetId"].is_null(), 9024, "InternetServiceId")?;
        require(!self.has_gateway(self.named(NET, request)?), 9065, "NetId")?;
        let gateway = self.named_mut(GATEWAY, request)?;
        (gateway["NetId"], gateway["State"]) = (request["NetId"].clone(), "available".into());
        Ok(json!({}))
    }

    pub(super) fn unlink_gateway(&mut self, request: &Value) -> Outcome {
        require(self.named(GATEWAY, request)?["NetId"] == request.required("NetId")?, 9026, "NetId")?;
        for kind in [VM, NAT, BALANCER] {
            let mut inside = self.having(kind, "NetId", request.text("NetId"));
            let is_private = |shown: &Value| shown["PublicIp"].is_null() && shown["PublicIps"].is_null();
            require(inside.all(is_private), GATEWAY_IN_USE, "")?;
        }
        self.require_let_go(GATEWAY_IN_USE)?;
        self.named_mut(GATEWAY, request)?.unset(&["NetId", "State"]);
        Ok(json!({}))
    }

    pub(super) fn delete_gateway(&mut self, request: &Value) -> Outcome {
        require(self.named(GATEWAY, request)?["NetId"].is_null(), 9024, "InternetServiceId")?;
        self.forget(GATEWAY, "InternetServiceId", request.text("InternetServiceId"));
        Ok(json!({}))
    }

    /// Whether the Net that `inside` belongs to has an internet service.
    pub(super) fn has_gateway(&self, inside: &Value) -> bool {
        self.having(GATEWAY, "NetId", inside.text("NetId")).next().is_some()
    }

    pub(super) fn new_address(&self) -> Outcome<String> {
        self.host.public_address().map(|address| address.to_string()).map_err(|_| error(10_011, "PublicIp"))
    }

    pub(super) fn create_ip(&mut self) -> Outcome {
        let ip = json!({"PublicIp": self.new_address()?});
        Ok(json!({"PublicIp": self.add(IP, ip)}))
    }

    /// The public IP that a request names, in any of the three ways.
    pub(super) fn ip(&self, request: &Value) -> Outcome<Value> {
        let key = ["PublicIpId", "PublicIp", "LinkPublicIpId"].into_iter().find(|key| request[key].is_string());
        let key = key.ok_or_else(|| error(7000, "PublicIpId"))?;
        self.having(IP, key, request.text(key)).next().cloned().ok_or_else(|| error(5025, request.text(key)))
    }

    /// Marks a free public IP as used by something.
    pub(super) fn claim_ip(&mut self, request: &Value) -> Outcome<&mut Value> {
        let (ip, link) = (self.ip(request)?, self.new_id("eipassoc"));
        require(ip["LinkPublicIpId"].is_null(), 9031, ip.text("PublicIp"))?;
        let ip = self.named_mut(IP, &ip)?;
        ip["LinkPublicIpId"] = link.into();
        Ok(ip)
    }

    pub(super) fn free_ip(&mut self, address: &Value) {
        self.all_mut(IP).filter(|ip| ip["PublicIp"] == *address).for_each(|ip| ip.unset(&LINK_FIELDS));
        self.all_mut(VM)
            .filter(|vm| vm["PublicIp"] == *address)
            .for_each(|vm| vm.unset(&["PublicIp", "PublicDnsName"]));
    }

    pub(super) fn link_ip(&mut self, request: &Value) -> Outcome {
        let vm = self.named(VM, request)?.clone();
        require(matches!(vm.text("State"), "running" | "stopped"), 6006, "VmId")?;
        require(self.has_gateway(&vm), 9027, "the Net has no internet service")?;
        let ip = self.claim_ip(request)?;
        (ip["VmId"], ip["PrivateIp"]) = (vm["VmId"].clone(), vm["PrivateIp"].clone());
        let ip = ip.clone();
        self.free_ip(&vm["PublicIp"]);
        let vm = self.named_mut(VM, request)?;
        vm["PublicIp"] = ip["PublicIp"].clone();
        vm["PublicDnsName"] = format!("ows-{}.{REGION}.compute.example", ip.text("PublicIp").replace('.', "-")).into();
        Ok(json!({"LinkPublicIpId": ip["LinkPublicIpId"]}))
    }

    pub(super) fn unlink_ip(&mut self, request: &Value) -> Outcome {
        let ip = self.ip(request)?;
        require(ip["VmId"].is_string(), 5026, ip.text("PublicIp"))?;
        self.free_ip(&ip["PublicIp"]);
        Ok(json!({}))
    }

    pub(super) fn delete_ip(&mut self, request: &Value) -> Outcome {
        let ip = self.ip(request).map_err(|missing| error(5080, missing.details))?;
        require(ip["LinkPublicIpId"].is_null(), 9031, ip.text("PublicIp"))?;
        self.forget(IP, "PublicIpId", ip.text("PublicIpId"));
        Ok(json!({}))
    }

    pub(super) fn create_nat(&mut self, request: &Value) -> Outcome {
        if let Some(made) = self.replay(NAT, request)? {
            return Ok(json!({"NatService": made.first()}));
        }
        let subnet = self.named(SUBNET, request)?.clone();
        let is_public = self.default_route(&subnet).is_some_and(|route| route["GatewayId"].is_string());
        require(is_public, NO_ROUTE_TO_INTERNET, "SubnetId")?;
        self.require_let_go(NO_ROUTE_TO_INTERNET)?;
        require(self.having(NAT, "SubnetId", subnet.text("SubnetId")).next().is_none(), 9037, "SubnetId")?;
        let ip = self.claim_ip(request)?;
        let nat = json!({
            "NetId": subnet["NetId"], "SubnetId": subnet["SubnetId"], "State": "pending",
            "PublicIps": [{"PublicIp": ip["PublicIp"], "PublicIpId": ip["PublicIpId"]}],
            "ClientToken": request.text("ClientToken"),
        });
        let made = [self.add(NAT, nat)];
        self.remember(NAT, request, &made);
        Ok(json!({"NatService": made[0]}))
    }

    pub(super) fn delete_nat(&mut self, request: &Value) -> Outcome {
        require(self.named(NAT, request)?["State"] == "available", WRONG_STATE, "NatServiceId")?;
        self.set_state(NAT, request.text("NatServiceId"), "deleting");
        Ok(json!({}))
    }

    /// Its public IP and the routes to it stay behind.
    pub(super) fn finish_nat(&mut self, id: &str) {
        if let Ok(address) = self.get(NAT, id).map(|nat| nat["PublicIps"][0]["PublicIp"].clone()) {
            self.free_ip(&address);
        }
        self.set_state(NAT, id, "deleted");
    }
}

/// The main route table and the default security group.
pub fn comes_with_net(shown: &Value) -> bool {
    shown["SecurityGroupName"] == "default" || shown.list("LinkRouteTables").iter().any(|link| link["Main"] == true)
}
