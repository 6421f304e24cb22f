//! Firewall rules of isolated networks, and VPCs' access lists.

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::jobs::{QUICK, success};
use super::networks::{offers, range_of};
use super::request::{Outcome, Parameters, require};
use super::state::{Record, State, Table, joined};

/// The fields that say what a rule matches. Access list items quote their ports.
fn traffic(p: &Parameters, quotes_ports: bool) -> Outcome {
    let protocol = p.required("protocol")?.to_lowercase();
    require(
        ["tcp", "udp", "icmp", "all"].contains(&protocol.as_str()),
        431,
        format!("Protocol {protocol} is not supported"),
    )?;
    let first = p.get("startport").map(|_| p.port("startport")).transpose()?;
    let last = p.get("endport").map(|_| p.port("endport")).transpose()?.or(first);
    require(first <= last, 431, "Start port can't be bigger than end port")?;
    let (kind, code): (Option<i16>, Option<i16>) = (p.parsed("icmptype")?, p.parsed("icmpcode")?);
    require(protocol != "icmp" || first.is_none(), 431, "Can't specify start/end port when protocol is ICMP")?;
    require(
        protocol == "icmp" || kind.or(code).is_none(),
        431,
        "Can specify icmpCode and icmpType for ICMP protocol only",
    )?;
    let port = |port: Option<u16>| if quotes_ports { json!(port.map(|port| port.to_string())) } else { json!(port) };
    Ok(json!({
        "protocol": protocol, "startport": port(first), "endport": port(last), "icmptype": kind,
        "icmpcode": code, "state": "Add", "tags": [],
    }))
}

fn ranges_or(p: &Parameters, default: Ipv4Net) -> Outcome {
    let ranges = p.ranges("cidrlist")?;
    Ok(json!(if ranges.is_empty() { default.to_string() } else { joined(&ranges, ",") }))
}

/// Two rules conflict if they share a range, spelled the same, and a port.
fn conflict(a: &Value, b: &Value) -> bool {
    let share = |field| a[field] == b[field] || a.ranges(field).iter().any(|range| b.ranges(field).contains(range));
    let ports = |rule: &Value| rule.port("startport").zip(rule.port("endport"));
    let overlap = match (ports(a), ports(b)) {
        (Some(a), Some(b)) => a.0 <= b.1 && b.0 <= a.1,
        (a, b) => a == b,
    };
    a["protocol"] == b["protocol"]
        && a["icmptype"] == b["icmptype"]
        && share("cidrlist")
        && share("destcidrlist")
        && overlap
}

impl State {
    pub fn activate(&mut self, p: &Parameters, table: Table, key: &'static str, id: String) -> Outcome {
        self.enqueue_creation(p, QUICK, (table, key, id), move |state, id| {
            state.update(table, id, json!({"state": "Active"}));
            Ok(())
        })
    }

    pub fn delete_record(&mut self, table: Table, p: &Parameters) -> Outcome {
        let id = self.named(table, p, "id")?.id().to_owned();
        self.enqueue(p, QUICK, move |state| {
            state.remove_where(table, "id", &id);
            success()
        })
    }

    pub fn create_ingress_rule(&mut self, p: &Parameters) -> Outcome {
        let mut rule = traffic(p, false)?;
        require(rule["protocol"] != "all", 431, "Protocol all is not supported")?;
        rule["cidrlist"] = ranges_or(p, Ipv4Net::default())?;
        let id = self.add_ingress_rule(&self.named(Table::Addresses, p, "ipaddressid")?, rule)?;
        self.activate(p, Table::IngressRules, "firewallrule", id)
    }

    pub fn add_ingress_rule(&mut self, address: &Value, mut rule: Value) -> Outcome<String> {
        let network = self.existing(Table::Networks, address.text("associatednetworkid"))?;
        require(offers(&network, "Firewall"), 431, "There is no new provider for IP of service Firewall")?;
        for (field, value) in
            [("ipaddressid", &address["id"]), ("ipaddress", &address["ipaddress"]), ("networkid", &network["id"])]
        {
            rule[field] = value.clone();
        }
        let is_free =
            !self.having(Table::IngressRules, "ipaddressid", address.id()).any(|other| conflict(other, &rule));
        require(is_free, 537, "The range specified conflicts with another rule")?;
        Ok(self.insert(Table::IngressRules, address["_project"].clone(), rule))
    }

    pub fn create_egress_rule(&mut self, p: &Parameters) -> Outcome {
        let (network, mut rule) = (self.named(Table::Networks, p, "networkid")?, traffic(p, false)?);
        require(offers(&network, "Firewall"), 431, "Egress firewall rules are not supported for this network")?;
        (rule["networkid"], rule["cidrlist"]) = (network["id"].clone(), ranges_or(p, range_of(&network))?);
        let is_inside = |range: &Ipv4Net| range.prefix_len() == 0 || range_of(&network).contains(range);
        require(rule.ranges("cidrlist").iter().all(is_inside), 431, "The source is not within the guest cidr")?;
        rule["destcidrlist"] = json!(joined(&p.ranges("destcidrlist")?, ","));
        let is_free = !self.having(Table::EgressRules, "networkid", network.id()).any(|other| conflict(other, &rule));
        require(is_free, 537, "The range specified conflicts with another rule")?;
        let id = self.insert(Table::EgressRules, network["_project"].clone(), rule);
        self.activate(p, Table::EgressRules, "firewallrule", id)
    }

    pub fn create_acl_list(&mut self, p: &Parameters) -> Outcome {
        let vpc = self.named(Table::Vpcs, p, "vpcid")?;
        let list = json!({"name": p.required("name")?, "description": p.get("description"), "vpcid": vpc["id"]});
        let id = self.insert(Table::AclLists, vpc["_project"].clone(), list);
        self.enqueue_creation(p, QUICK, (Table::AclLists, "networkacllist", id), |_, _| Ok(()))
    }

    pub fn delete_acl_list(&mut self, p: &Parameters) -> Outcome {
        let list = self.named(Table::AclLists, p, "id")?;
        self.enqueue(p, QUICK, move |state| {
            require(list["vpcid"].is_string(), 431, "Default ACL cannot be removed")?;
            let is_unused = state.having(Table::Networks, "aclid", list.id()).next().is_none();
            require(is_unused, 530, "ACL is still associated with a tier. Cannot delete network ACL")?;
            state.drop_acl_list(list.id());
            success()
        })
    }

    pub fn drop_acl_list(&mut self, id: &str) {
        self.remove_where(Table::AclItems, "aclid", id);
        self.remove_where(Table::AclLists, "id", id);
    }

    pub fn replace_acl_list(&mut self, p: &Parameters) -> Outcome {
        let (tier, list) = (self.named(Table::Networks, p, "networkid")?, p.required("aclid")?.to_owned());
        self.enqueue(p, QUICK, move |state| {
            require(tier["vpcid"].is_string(), 431, "Network is not part of a VPC")?;
            state.check_acl_list(&list, tier.text("vpcid"))?;
            state.update(Table::Networks, tier.id(), json!({"aclid": list}));
            success()
        })
    }

    /// Unlike firewall rules, items may repeat each other.
    pub fn create_acl_item(&mut self, p: &Parameters) -> Outcome {
        let (list, mut item) = (self.named(Table::AclLists, p, "aclid")?, traffic(p, true)?);
        require(list["vpcid"].is_string(), 431, "Default ACL cannot be modified")?;
        let is = |name: &str, word: &str| p.get(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
        let last = self.having(Table::AclItems, "aclid", list.id()).filter_map(|item| item["number"].as_u64()).max();
        for (field, value) in [
            ("aclid", list["id"].clone()),
            ("cidrlist", ranges_or(p, Ipv4Net::default())?),
            ("number", json!(last.unwrap_or(0) + 1)),
            ("reason", json!(p.get("reason"))),
            ("action", json!(if is("action", "deny") { "Deny" } else { "Allow" })),
            ("traffictype", json!(if is("traffictype", "egress") { "Egress" } else { "Ingress" })),
        ] {
            item[field] = value;
        }
        let id = self.insert(Table::AclItems, list["_project"].clone(), item);
        self.activate(p, Table::AclItems, "networkacl", id)
    }
}
