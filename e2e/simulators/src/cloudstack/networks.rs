//! Networks, VPCs and public addresses.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::jobs::{SLOW, success};
use super::lists::EVERYONE;
use super::request::{Failure, Outcome, Parameters, invalid, require};
use super::state::{Record, State, Table};

/// The lab has few addresses, so a zone's pool grows as it is drawn on.
const FREE_ADDRESSES: usize = 3;

pub fn offers(network: &Value, service: &str) -> bool {
    network.items("service").iter().any(|offered| offered["name"] == service)
}

pub fn range_of(network: &Value) -> Ipv4Net {
    network.ranges("cidr").pop().unwrap_or_default()
}

impl State {
    pub fn create_network(&mut self, p: &Parameters) -> Outcome {
        let (zone, offering) =
            (self.named(Table::Zones, p, "zoneid")?, self.named(Table::NetworkOfferings, p, "networkofferingid")?);
        let is_shared = offering["guestiptype"] == "Shared";
        require(!is_shared || self.as_user, 531, "Only an administrator can create a shared network")?;
        let vpc = p.get("vpcid").map(|id| self.existing(Table::Vpcs, id)).transpose()?;
        require(
            offering["forvpc"] == vpc.is_some(),
            431,
            "The network offering is for VPC tiers, or else not for them",
        )?;
        self.serial += 1;
        let (gateway, range) = match (p.parsed::<Ipv4Addr>("gateway")?, p.parsed("netmask")?) {
            (Some(gateway), Some(mask)) => {
                (gateway, Ipv4Net::with_netmask(gateway, mask).map_err(|_| invalid("Invalid netmask"))?)
            }
            (None, None) if vpc.is_none() => {
                let gateway = Ipv4Addr::new(10, 1, (self.serial % 256) as u8, 1);
                (gateway, Ipv4Net::new_assert(gateway, 24))
            }
            _ => return Err(invalid("Gateway and netmask must be specified together, and a VPC tier needs them")),
        };
        let range = range.trunc();
        require(gateway != range.network() && gateway != range.broadcast(), 431, "Invalid gateway")?;
        if let Some(vpc) = &vpc {
            require(
                vpc["state"] == "Enabled" && vpc["zoneid"] == zone["id"],
                431,
                "Unable to find an enabled VPC in the zone",
            )?;
            require(vpc["_project"] == json!(p.get("projectid")), 531, "The VPC has another owner")?;
            require(range_of(vpc).contains(&range), 431, format!("Network cidr {range} is not within vpc cidr"))?;
            for tier in self.having(Table::Networks, "vpcid", vpc.id()) {
                let is_apart = !range_of(tier).contains(&range) && !range.contains(&range_of(tier));
                require(is_apart, 431, format!("Network cidr {range} crosses other network cidr in the VPC"))?;
                require(
                    !offers(tier, "Lb") || !offers(&offering, "Lb"),
                    431,
                    "Public LB support is already provided by another network in the VPC",
                )?;
            }
            p.get("aclid").map_or(Ok(()), |list| self.check_acl_list(list, vpc.id()))?;
        }
        let network = json!({
            "name": p.required("name")?,
            "displaytext": p.get("displaytext").or(p.get("name")),
            "zoneid": zone["id"], "zonename": zone["name"],
            "type": offering["guestiptype"],
            "state": if is_shared { "Setup" } else { "Allocated" },
            "cidr": range.to_string(), "gateway": gateway, "netmask": range.netmask(),
            "networkofferingid": offering["id"], "networkofferingname": offering["name"],
            "networkofferingconservemode": offering["conservemode"],
            "egressdefaultpolicy": offering["egressdefaultpolicy"], "service": offering["service"],
            "vpcid": p.get("vpcid"), "aclid": p.get("aclid"), "projectid": p.get("projectid"),
            "tags": [],
        });
        let id =
            self.insert(Table::Networks, json!(if is_shared { Some(EVERYONE) } else { p.get("projectid") }), network);
        self.wrapped(Table::Networks, &id, "network")
    }

    pub fn check_acl_list(&self, list: &str, vpc: &str) -> Outcome<()> {
        let list = self.existing(Table::AclLists, list)?;
        require(list["vpcid"].is_null() || list["vpcid"] == vpc, 431, "ACL and network do not belong to the same VPC")
    }

    pub fn vms_in(&self, network: &str) -> Vec<&Value> {
        let is_inside = |vm: &&Value| vm.items("nic").iter().any(|nic| nic["networkid"] == network);
        self.all(Table::Vms).iter().filter(is_inside).collect()
    }

    pub fn delete_network(&mut self, p: &Parameters) -> Outcome {
        let id = p.required("id")?.to_owned();
        self.enqueue(p, SLOW, move |state| {
            require(
                state.existing(Table::Networks, &id)?["type"] != "Shared",
                531,
                "The network belongs to the domain",
            )?;
            // CloudStack's `DeleteNetworkCmd` says no more.
            require(state.vms_in(&id).is_empty(), 530, "Failed to delete network")?;
            state.drop_network(&id);
            success()
        })
    }

    pub fn drop_network(&mut self, id: &str) {
        for address in self.ids_where(Table::Addresses, "associatednetworkid", id) {
            match self.find(Table::Addresses, &address).is_some_and(|address| address["vpcid"].is_string()) {
                true => self.update(Table::Addresses, &address, json!({"associatednetworkid": null})),
                false => self.free_address(&address),
            }
        }
        for table in [Table::EgressRules, Table::BalancerRules, Table::Forwards] {
            self.remove_where(table, "networkid", id);
        }
        self.remove_where(Table::Networks, "id", id);
    }

    pub fn create_vpc(&mut self, p: &Parameters) -> Outcome {
        let (zone, offering) =
            (self.named(Table::Zones, p, "zoneid")?, self.named(Table::VpcOfferings, p, "vpcofferingid")?);
        let range: Ipv4Net = p.required("cidr")?.parse().map_err(|_| invalid("Invalid CIDR specified"))?;
        let vpc = json!({
            "name": p.required("name")?, "displaytext": p.required("displaytext")?, "cidr": range.to_string(),
            "zoneid": zone["id"], "zonename": zone["name"], "vpcofferingid": offering["id"],
            "vpcofferingname": offering["name"],
            "state": "Inactive", "projectid": p.get("projectid"), "tags": [],
        });
        let id = self.insert(Table::Vpcs, json!(p.get("projectid")), vpc);
        self.enqueue_creation(p, SLOW, (Table::Vpcs, "vpc", id), |state, id| {
            let address = state.take_address(&state.existing(Table::Vpcs, id)?, None)?;
            state.update(Table::Addresses, &address, json!({"state": "Allocated", "vpcid": id, "issourcenat": true}));
            state.update(Table::Vpcs, id, json!({"state": "Enabled"}));
            Ok(())
        })
    }

    pub fn delete_vpc(&mut self, p: &Parameters) -> Outcome {
        let id = p.required("id")?.to_owned();
        self.enqueue(p, SLOW, move |state| {
            state.existing(Table::Vpcs, &id)?;
            let tiers = state.having(Table::Networks, "vpcid", &id).count();
            require(tiers == 0, 431, format!("Can't delete VPC as its used by {tiers} networks"))?;
            state.ids_where(Table::Addresses, "vpcid", &id).iter().for_each(|address| state.free_address(address));
            state.ids_where(Table::AclLists, "vpcid", &id).iter().for_each(|list| state.drop_acl_list(list));
            state.remove_where(Table::Vpcs, "id", &id);
            success()
        })
    }

    pub fn replenish_addresses(&mut self) {
        for zone in self.all(Table::Zones).to_vec() {
            let free = self.having(Table::Addresses, "state", "Free").filter(|it| it["zoneid"] == zone["id"]).count();
            let more: Vec<_> = (free..FREE_ADDRESSES).filter_map(|_| self.host.public_address().ok()).collect();
            for ip in more {
                let address = json!({
                    "ipaddress": ip, "state": "Free", "zoneid": zone["id"], "forvirtualnetwork": true,
                    "issourcenat": false, "isstaticnat": false, "tags": [],
                });
                self.insert(Table::Addresses, json!(EVERYONE), address);
            }
        }
    }

    /// Allocates an address to the owner of a network or VPC.
    fn take_address(&mut self, parent: &Value, chosen: Option<&str>) -> Outcome<String> {
        let fits = |it: &&Value| it["zoneid"] == parent["zoneid"] && chosen.is_none_or(|ip| it["ipaddress"] == ip);
        let id = self.having(Table::Addresses, "state", "Free").find(fits).map(|it| it.id().to_owned());
        let id = id.ok_or_else(|| Failure::new(533, "Insufficient address capacity"))?;
        let project = &parent["_project"];
        self.update(
            Table::Addresses,
            &id,
            json!({"state": "Allocating", "_project": project, "projectid": project, "_users": self.as_user}),
        );
        self.replenish_addresses();
        Ok(id)
    }

    pub fn source_nat(&self, network: &Value) -> Option<&Value> {
        let (field, parent) =
            network["vpcid"].as_str().map_or(("associatednetworkid", network.id()), |vpc| ("vpcid", vpc));
        self.all(Table::Addresses).iter().find(|address| address[field] == parent && address["issourcenat"] == true)
    }

    /// The first VM starts the virtual router, which needs a public address.
    pub fn implement_network(&mut self, network: &Value) -> Outcome<()> {
        if offers(network, "SourceNat") && self.source_nat(network).is_none() {
            let address = self.take_address(network, None)?;
            let fields = json!({
                "state": "Allocated", "associatednetworkid": network["id"], "issourcenat": true,
                "_users": network["_users"],
            });
            self.update(Table::Addresses, &address, fields);
        }
        if network["state"] == "Allocated" {
            self.update(Table::Networks, network.id(), json!({"state": "Implemented"}));
        }
        Ok(())
    }

    pub fn associate_address(&mut self, p: &Parameters) -> Outcome {
        let is_for_vpc = p.get("vpcid").is_some();
        let parent = if is_for_vpc {
            self.named(Table::Vpcs, p, "vpcid")?
        } else {
            self.named(Table::Networks, p, "networkid")?
        };
        require(is_for_vpc || offers(&parent, "SourceNat"), 431, "The network does not support public addresses")?;
        require(
            is_for_vpc || parent["vpcid"].is_null(),
            431,
            "Can't assign ip to the network directly when network belongs to VPC",
        )?;
        require(parent["_project"] == json!(p.get("projectid")), 531, "The network has another owner")?;
        let id = self.take_address(&parent, p.get("ipaddress"))?;
        self.enqueue_creation(p, SLOW, (Table::Addresses, "ipaddress", id), move |state, id| {
            if let Err(failure) = state.existing(if is_for_vpc { Table::Vpcs } else { Table::Networks }, parent.id()) {
                state.free_address(id);
                return Err(failure);
            }
            let field = if is_for_vpc { "vpcid" } else { "associatednetworkid" };
            let is_first = !is_for_vpc && state.source_nat(&parent).is_none();
            state.update(
                Table::Addresses,
                id,
                json!({"state": "Allocated", field: parent["id"], "issourcenat": is_first}),
            );
            Ok(())
        })
    }

    pub fn disassociate_address(&mut self, p: &Parameters) -> Outcome {
        let id = p.required("id")?.to_owned();
        self.enqueue(p, SLOW, move |state| {
            let address = state.existing(Table::Addresses, &id)?;
            require(address["state"] == "Allocated", 431, "The address is not allocated")?;
            require(
                address["issourcenat"] == false,
                530,
                "ip address is used for source nat purposes and can not be disassociated",
            )?;
            state.free_address(&id);
            success()
        })
    }

    pub fn free_address(&mut self, id: &str) {
        self.remove_where(Table::IngressRules, "ipaddressid", id);
        self.remove_where(Table::Forwards, "ipaddressid", id);
        self.remove_where(Table::BalancerRules, "publicipid", id);
        let fields = json!({
            "state": "Free", "_project": EVERYONE, "projectid": null, "associatednetworkid": null, "vpcid": null,
            "issourcenat": false, "tags": [],
        });
        self.update(Table::Addresses, id, fields);
    }
}
