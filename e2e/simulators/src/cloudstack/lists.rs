//! The list commands: their filters, projects and pages.

use serde_json::{Value, json};

use super::request::{Outcome, Parameters, invalid, require};
use super::state::{Record, State, Table, shown};

/// Each command's table, and the key of its array.
pub const LISTS: [(&str, Table, &str); 20] = [
    ("listZones", Table::Zones, "zone"),
    ("listProjects", Table::Projects, "project"),
    ("listServiceOfferings", Table::ComputeOfferings, "serviceoffering"),
    ("listDiskOfferings", Table::DiskOfferings, "diskoffering"),
    ("listNetworkOfferings", Table::NetworkOfferings, "networkoffering"),
    ("listVPCOfferings", Table::VpcOfferings, "vpcoffering"),
    ("listTemplates", Table::Templates, "template"),
    ("listSSHKeyPairs", Table::KeyPairs, "sshkeypair"),
    ("listAffinityGroups", Table::AffinityGroups, "affinitygroup"),
    ("listVPCs", Table::Vpcs, "vpc"),
    ("listNetworkACLLists", Table::AclLists, "networkacllist"),
    ("listNetworkACLs", Table::AclItems, "networkacl"),
    ("listNetworks", Table::Networks, "network"),
    ("listPublicIpAddresses", Table::Addresses, "publicipaddress"),
    ("listFirewallRules", Table::IngressRules, "firewallrule"),
    ("listEgressFirewallRules", Table::EgressRules, "firewallrule"),
    ("listLoadBalancerRules", Table::BalancerRules, "loadbalancerrule"),
    ("listPortForwardingRules", Table::Forwards, "portforwardingrule"),
    ("listVirtualMachines", Table::Vms, "virtualmachine"),
    ("listVolumes", Table::Volumes, "volume"),
];

/// Filters that compare the field of the same name.
const EXACT: [&str; 13] = [
    "id",
    "zoneid",
    "vpcid",
    "aclid",
    "networkid",
    "associatednetworkid",
    "ipaddress",
    "ipaddressid",
    "publicipid",
    "virtualmachineid",
    "state",
    "issourcenat",
    "forvirtualnetwork",
];

/// A record's `_project` for what every project sees.
pub const EVERYONE: &str = "*";

fn matches(record: &Value, name: &str, wanted: &str) -> bool {
    let contains = |field: &str| record.text(field).to_lowercase().contains(&wanted.to_lowercase());
    match name {
        "name" => contains("name"),
        "keyword" => contains("name") || contains("displayname"),
        // What the catalogue offers in every zone has none.
        "zoneid" if record["zoneid"].is_null() => true,
        "networkid" if record["nic"].is_array() => record.items("nic").iter().any(|nic| nic["networkid"] == wanted),
        _ if EXACT.contains(&name) => record[name].to_string().trim_matches('"') == wanted,
        _ => true,
    }
}

impl State {
    pub fn list(&self, table: Table, key: &str, parameters: &Parameters) -> Outcome {
        if table == Table::Templates {
            parameters.required("templatefilter")?;
        }
        // `executable` leaves out what another account has shared with this one.
        let wants_shared = parameters.get("templatefilter") == Some("sharedexecutable");
        let in_scope = |record: &Value| match parameters.get("projectid") {
            _ if record["_project"] == EVERYONE => true,
            Some("-1") => record["_project"].is_string(),
            project => record["_project"].as_str() == project,
        };
        let shows_free = parameters.flag("allocatedonly") == Some(false) && self.settings.shows_free_addresses;
        let tags = parameters.tags();
        // Several tags match what has any one of them.
        let is_tagged = |record: &Value| {
            let has = |tag: &Value| tags.iter().any(|(key, value)| tag["key"] == *key && tag["value"] == json!(value));
            tags.is_empty() || record.items("tags").iter().any(has)
        };
        let found = self.all(table).iter().filter(|record| {
            let is_hidden = record["state"] == "Free" && !shows_free || record["state"] == "Destroyed";
            in_scope(record)
                && !is_hidden
                && (record["_shared"] == true) == wants_shared
                && is_tagged(record)
                && parameters.iter().all(|(name, value)| matches(record, name, value))
        });
        self.page(found.collect(), key, parameters)
    }

    pub fn list_members(&self, parameters: &Parameters) -> Outcome {
        let rule = self.named(Table::BalancerRules, parameters, "id")?;
        let members = self.all(Table::Vms).iter().filter(|vm| rule.items("_members").contains(&vm["id"]));
        self.page(members.collect(), "loadbalancerruleinstance", parameters)
    }

    fn page(&self, found: Vec<&Value>, key: &str, parameters: &Parameters) -> Outcome {
        let cap = self.settings.page_cap;
        let (page, size): (usize, usize) = match (parameters.parsed("page")?, parameters.parsed("pagesize")?) {
            (None, None) => (1, cap),
            (Some(page), Some(size)) => (page, size),
            _ => return Err(invalid(r#""page" and "pagesize" parameters should be both specified"#)),
        };
        require(size <= cap, 431, format!("Page size can't exceed max allowed page size value: {cap}"))?;
        require(page >= 1, 431, "Page numbers start at 1")?;
        let show = |record: &&Value| {
            let mut record = (*record).clone();
            record["jobid"] = json!(self.pending_job(record.id()));
            if key == "project" {
                record = self.with_allowances(record);
            }
            shown(&record)
        };
        let items: Vec<_> = found.iter().skip((page - 1).saturating_mul(size)).take(size).map(show).collect();
        Ok(if items.is_empty() { json!({}) } else { json!({"count": found.len(), key: items}) })
    }
}
