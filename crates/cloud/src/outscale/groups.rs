//! Security groups and their inbound rules.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::Outscale;
use super::model::{SecurityGroup, Tags, Vm, WireRule};
use super::tags::VENDOR_MAIN_GROUP;
use crate::{ErrorKind, Reach, Result};

/// The ports of a protocol that has none, and any ICMP type and code.
pub const ANY: (i32, i32) = (-1, -1);
pub const EVERY_PROTOCOL: &str = "-1";
pub const IP_IN_IP: &str = "4";
pub const IPSEC: &str = "50";

/// Lets one source in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule {
    pub protocol: String,
    pub ports: (i32, i32),
    /// An IP range, or a group's ID.
    pub source: String,
}

impl Rule {
    pub fn new(protocol: &str, ports: (i32, i32), source: impl ToString) -> Self {
        Self { protocol: protocol.to_owned(), ports, source: source.to_string() }
    }

    pub fn tcp(port: u16, source: impl ToString) -> Self {
        Self::new("tcp", (port.into(), port.into()), source)
    }

    pub fn admits_tcp(&self, port: u16) -> bool {
        self.protocol == EVERY_PROTOCOL
            || (self.protocol == "tcp" && (self.ports.0..=self.ports.1).contains(&port.into()))
    }

    fn all_of(rule: &WireRule) -> impl Iterator<Item = Self> {
        let has_ports = matches!(rule.ip_protocol.as_str(), "tcp" | "udp" | "icmp");
        let ports = if has_ports { (rule.from_port_range, rule.to_port_range) } else { ANY };
        let groups = rule.security_groups_members.iter().map(|member| &member.security_group_id);
        // No source says whether these come back by number or by name.
        let protocol = match rule.ip_protocol.to_ascii_lowercase().as_str() {
            "esp" => IPSEC,
            "ipip" | "ipencap" | "ip-in-ip" => IP_IN_IP,
            _ => &rule.ip_protocol,
        };
        rule.ip_ranges.iter().chain(groups).map(move |source| Self::new(protocol, ports, source))
    }

    fn encode(&self) -> Value {
        let (key, source) = match self.source.starts_with("sg-") {
            true => ("SecurityGroupsMembers", json!({"SecurityGroupId": self.source})),
            false => ("IpRanges", json!(self.source)),
        };
        json!({"IpProtocol": self.protocol, "FromPortRange": self.ports.0, "ToPortRange": self.ports.1, key: [source]})
    }
}

impl SecurityGroup {
    pub fn rules(&self) -> BTreeSet<Rule> {
        self.inbound_rules.iter().flat_map(Rule::all_of).collect()
    }
}

impl Outscale {
    /// A group takes no tags when it is made, so its description says whose it is.
    fn group_description(&self) -> String {
        format!("Capstan cluster {}", self.id)
    }

    /// What one of the cluster's own groups is for.
    pub(super) fn purpose_of<'a>(&self, group: &'a SecurityGroup) -> Option<&'a str> {
        let purpose = group.security_group_name.strip_prefix(&self.id)?.strip_prefix('-');
        purpose.filter(|_| group.description == self.group_description())
    }

    /// The cluster's own groups, by purpose.
    pub(super) async fn own_groups(&self) -> Result<BTreeMap<String, SecurityGroup>> {
        let groups = self.client.list::<SecurityGroup>(json!({"Descriptions": [self.group_description()]})).await?;
        Ok(groups.into_iter().filter_map(|group| Some((self.purpose_of(&group)?.to_owned(), group))).collect())
    }

    pub(super) async fn ensure_group(
        &self,
        net: &str,
        purpose: &str,
        found: Option<SecurityGroup>,
        more: Tags,
    ) -> Result<SecurityGroup> {
        let name = format!("{}-{purpose}", self.id);
        let body = json!({"NetId": net, "SecurityGroupName": name, "Description": self.group_description()});
        let group = match found {
            Some(group) => group,
            None => self.client.create(body).await.map_err(|error| match error.has_code("9008") {
                true => ErrorKind::NameTaken.with(format!("{net} already has a security group {name}")),
                false => error,
            })?,
        };
        let mut tags = self.tags_for(purpose).with(self.vendor_tag(), "owned");
        tags.0.extend(more.0);
        self.ensure_tags(&group, tags).await?;
        Ok(group)
    }

    /// Adds the `wanted` rules, then removes every other rule that `is_ours`.
    pub(super) async fn sync_rules(
        &self,
        group: &SecurityGroup,
        wanted: &BTreeSet<Rule>,
        is_ours: impl Fn(&Rule) -> bool,
    ) -> Result<()> {
        let present = group.rules();
        let missing: Vec<_> = wanted.difference(&present).map(Rule::encode).collect();
        let extra: Vec<_> = present.difference(wanted).filter(|rule| is_ours(rule)).map(Rule::encode).collect();
        for (action, rules) in [("CreateSecurityGroupRule", missing), ("DeleteSecurityGroupRule", extra)] {
            if !rules.is_empty() {
                self.client
                    .call(action, json!({"SecurityGroupId": group.id, "Flow": "Inbound", "Rules": rules}))
                    .await?;
            }
        }
        Ok(())
    }

    /// Removes the rules of `others` that name a group, since those would stop its deletion.
    pub(super) async fn revoke_references(&self, others: &[SecurityGroup], doomed: &[&str]) -> Result<()> {
        for other in others.iter().filter(|other| self.may_change(other)) {
            let refers = |rule: &Rule| rule.source != other.id && doomed.contains(&rule.source.as_str());
            self.sync_rules(other, &BTreeSet::new(), refers).await?;
        }
        Ok(())
    }

    fn may_change(&self, group: &SecurityGroup) -> bool {
        self.purpose_of(group).is_some() || (self.reach == Reach::Account && !self.is_another_clusters(group))
    }

    /// For each VM, the group that takes the cloud controllers' rules. The vendor's controller chooses alike.
    pub(super) fn controller_groups<'a>(&self, groups: &'a [SecurityGroup], vms: &[&Vm]) -> Vec<&'a SecurityGroup> {
        let main = format!("{VENDOR_MAIN_GROUP}{}", self.id);
        let choose = |vm: &&Vm| {
            let attached =
                groups.iter().filter(|group| vm.security_groups.iter().any(|it| it.security_group_id == group.id));
            let open = attached.filter(|group| self.may_change(group));
            open.min_by_key(|group| (!group.tags.has(&main), !group.tags.has_role("worker"), &group.id))
        };
        vms.iter()
            .filter_map(choose)
            .map(|group| (&group.id, group))
            .collect::<BTreeMap<_, _>>()
            .into_values()
            .collect()
    }
}
