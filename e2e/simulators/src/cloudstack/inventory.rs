//! The account's resources, links and rules, as the shared tests see them.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::state::{Record, State, Table};
use crate::{Item, Loss};

const MEMBER: &str = "load-balancer-member";
const ACL_LINK: &str = "acl-link";
const KINDS: [(Table, &str); 12] = [
    (Table::AffinityGroups, "affinity-group"),
    (Table::Vpcs, "vpc"),
    (Table::AclLists, "acl-list"),
    (Table::AclItems, "acl-item"),
    (Table::Networks, "network"),
    (Table::Addresses, "public-ip"),
    (Table::IngressRules, "firewall-rule"),
    (Table::EgressRules, "egress-rule"),
    (Table::BalancerRules, "load-balancer-rule"),
    (Table::Forwards, "port-forwarding-rule"),
    (Table::Vms, Item::INSTANCE),
    (Table::Volumes, "volume"),
];

fn words(record: &Value, fields: &[&str]) -> String {
    let words = fields.iter().map(|field| &record[field]).filter(|value| !value.is_null());
    words.map(|value| value.to_string().replace('"', "")).collect::<Vec<_>>().join(" ")
}

impl State {
    pub fn inventory(&self) -> Vec<Item> {
        let mut items = Vec::new();
        for (table, kind) in KINDS {
            for record in self.all(table) {
                let Some((name, loss)) = self.describe(table, record) else { continue };
                let loss = if record["_users"] == true { Loss::Impossible } else { loss };
                items.push(Item::new(kind, record.id(), &name, loss));
                for vm in record.items("_members").iter().filter_map(|id| self.find(Table::Vms, id.as_str()?)) {
                    items.push(Item::new(
                        MEMBER,
                        format!("{}/{}", record.id(), vm.id()),
                        format!("{name} {}", vm.text("name")),
                        loss,
                    ));
                }
                let list = self.find(Table::AclLists, record.text("aclid")).filter(|_| table == Table::Networks);
                if list.is_some_and(|list| list["_users"] == false && list["vpcid"].is_string()) {
                    items.push(Item::new(ACL_LINK, record.id(), name, Loss::Repaired));
                }
            }
        }
        items
    }

    /// Nothing for what is no resource of the account's.
    fn describe(&self, table: Table, record: &Value) -> Option<(String, Loss)> {
        let name = record.text("name").to_owned();
        Some(match table {
            Table::Addresses if record["state"] == "Free" => return None,
            Table::AclLists if record["vpcid"].is_null() => return None,
            Table::Volumes if record["type"] == "ROOT" => return None,
            Table::Addresses if record["issourcenat"] == true => ("source NAT".to_owned(), Loss::Impossible),
            Table::Addresses => {
                let service = record.items("tags").iter().find(|tag| tag.text("key").ends_with("/service-uid"));
                service.map_or((String::new(), Loss::Reported), |tag| (tag.text("value").to_owned(), Loss::Repaired))
            }
            Table::Networks if self.vms_in(record.id()).is_empty() => (name, Loss::Reported),
            Table::Vms => (name, Loss::Reported),
            Table::BalancerRules => (name, Loss::Repaired),
            Table::Forwards => (words(record, &["virtualmachinename", "protocol", "privateport"]), Loss::Repaired),
            Table::AclItems | Table::IngressRules | Table::EgressRules => (
                words(record, &["traffictype", "protocol", "startport", "endport", "cidrlist", "destcidrlist"]),
                Loss::Repaired,
            ),
            _ => (name, Loss::Impossible),
        })
    }

    pub fn remove_item(&mut self, item: &Item) -> Result<()> {
        match (item.kind, KINDS.into_iter().find(|(_, kind)| *kind == item.kind).map(|(table, _)| table)) {
            (MEMBER, _) => item.id.split_once('/').into_iter().for_each(|(rule, vm)| self.drop_member(rule, vm)),
            (ACL_LINK, _) => {
                let list = self.ids_where(Table::AclLists, "name", "default_deny").pop();
                self.update(Table::Networks, &item.id, json!({"aclid": list}));
            }
            (_, Some(Table::Vms)) => self.expunge(&item.id),
            (_, Some(Table::Addresses)) => self.free_address(&item.id),
            (_, Some(Table::Networks)) => self.drop_network(&item.id),
            (_, Some(table)) => self.remove_where(table, "id", &item.id),
            (kind, None) => bail!("CloudStack has no {kind}"),
        }
        Ok(())
    }
}
