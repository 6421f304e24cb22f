//! Security groups. As in the real API, rules with one protocol and port range are shown as one.

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::error::{GROUP_IN_USE, Outcome, error, require};
use super::fields::Fields;
use super::state::{ACCOUNT, BALANCER, GROUP, NET, State, VM};

/// No source says what becomes of a rule for IP protocol 50, so a test can choose.
#[derive(Clone, Copy, PartialEq)]
pub enum Ipsec {
    ByNumber,
    /// It is shown as `esp`.
    ByName,
    Refused,
}

/// A rule with a single peer: an IP range, or a group's ID.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    pub protocol: String,
    pub ports: (i64, i64),
    pub peer: String,
}

impl Permission {
    pub fn all_in(rules: &[Value]) -> Vec<Self> {
        let of_rule = |rule: &Value| -> Vec<Self> {
            let protocol = rule["IpProtocol"].as_str().unwrap_or("-1");
            let port = |key| rule[key].as_i64().filter(|_| matches!(protocol, "tcp" | "udp" | "icmp")).unwrap_or(-1);
            let ports = (port("FromPortRange"), port("ToPortRange"));
            let groups = rule.list("SecurityGroupsMembers").iter().map(|member| member.text("SecurityGroupId"));
            let peers = groups.chain(rule.texts("IpRanges")).chain(rule["IpRange"].as_str());
            peers.map(|peer| Self { protocol: protocol.to_owned(), ports, peer: peer.to_owned() }).collect()
        };
        rules.iter().flat_map(of_rule).collect()
    }

    pub fn as_rule(&self) -> Value {
        self.rule_with(std::slice::from_ref(self))
    }

    fn rule_with(&self, peers: &[Self]) -> Value {
        let mut rule = json!({"IpProtocol": self.protocol, "FromPortRange": self.ports.0, "ToPortRange": self.ports.1});
        for Self { peer, .. } in peers {
            if peer.starts_with("sg-") {
                rule.push("SecurityGroupsMembers", json!({"SecurityGroupId": peer, "AccountId": ACCOUNT}));
            } else {
                rule.push("IpRanges", json!(peer));
            }
        }
        rule
    }
}

impl State {
    pub(super) fn create_group(&mut self, request: &Value) -> Outcome {
        let (name, description) = (request.required("SecurityGroupName")?, request.required("Description")?);
        let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || " _.-:/()#,@[]+=&;{}!$*".contains(letter);
        let is_text = |text: &str| (1..=255).contains(&text.len()) && text.chars().all(is_allowed);
        require(is_text(name) && !name.starts_with("sg-"), 4043, "SecurityGroupName")?;
        require(is_text(description), 4047, "Description")?;
        let net = self.named(NET, request)?.text("NetId");
        require(self.having(GROUP, "NetId", net).all(|group| group["SecurityGroupName"] != name), 9008, name)?;
        let anywhere = Permission { protocol: "-1".into(), ports: (-1, -1), peer: "0.0.0.0/0".into() };
        let group = json!({
            "SecurityGroupName": name, "Description": description, "NetId": net, "AccountId": ACCOUNT,
            "InboundRules": [], "OutboundRules": [anywhere.as_rule()],
        });
        Ok(json!({"SecurityGroup": self.add(GROUP, group)}))
    }

    pub(super) fn delete_group(&mut self, request: &Value) -> Outcome {
        require(self.named(GROUP, request)?["SecurityGroupName"] != "default", 9051, "SecurityGroupId")?;
        require(!self.group_is_used(request.text("SecurityGroupId")), GROUP_IN_USE, "")?;
        self.require_let_go(GROUP_IN_USE)?;
        self.forget(GROUP, "SecurityGroupId", request.text("SecurityGroupId"));
        Ok(json!({}))
    }

    pub(super) fn group_is_used(&self, id: &str) -> bool {
        let refers = |group: &Value| {
            let rules =
                ["InboundRules", "OutboundRules"].into_iter().flat_map(|key| Permission::all_in(group.list(key)));
            group["SecurityGroupId"] != id && rules.into_iter().any(|permission| permission.peer == id)
        };
        self.all(VM).chain(self.all(BALANCER)).any(|user| groups_of(user).contains(&id)) || self.all(GROUP).any(refers)
    }

    /// The groups that a request names, which must be in the Net of `inside`. With none, the Net's default group.
    pub(super) fn groups_for(&self, ids: &[&str], inside: &Value) -> Outcome<Vec<&Value>> {
        let is_here = |group: &&Value| group["NetId"] == inside["NetId"];
        if ids.is_empty() {
            return Ok(self.having(GROUP, "SecurityGroupName", "default").filter(is_here).collect());
        }
        ids.iter().map(|id| Some(self.get(GROUP, id)?).filter(is_here).ok_or_else(|| error(5022, *id))).collect()
    }

    pub(super) fn change_rules(&mut self, request: &Value, add: bool) -> Outcome {
        let group = self.named(GROUP, request)?;
        require(matches!(request.required("Flow")?, "Inbound" | "Outbound"), 4047, "Flow")?;
        let key = format!("{}Rules", request.text("Flow"));
        let mut permissions = Permission::all_in(group.list(&key));
        let changes =
            Permission::all_in(request["Rules"].as_array().map_or(std::slice::from_ref(request), |rules| rules));
        require(!changes.is_empty(), 7000, "Rules")?;
        for mut change in changes {
            require(change.protocol != "50" || self.ipsec != Ipsec::Refused, 4053, "50")?;
            let (protocol, (from, to)) = (change.protocol.as_str(), change.ports);
            let has_ports = matches!(protocol, "tcp" | "udp");
            require(has_ports || matches!(protocol, "icmp" | "-1") || protocol.parse::<u8>().is_ok(), 4053, protocol)?;
            require(!has_ports || (0 <= from && from <= to && to <= 65_535), 4051, "FromPortRange")?;
            if change.peer.parse::<Ipv4Net>().is_err() {
                self.groups_for(&[&change.peer], group)?;
            }
            if change.protocol == "50" && self.ipsec == Ipsec::ByName {
                "esp".clone_into(&mut change.protocol);
            }
            require(permissions.contains(&change) != add, if add { 9005 } else { 5008 }, &change.peer)?;
            if add { permissions.push(change) } else { permissions.retain(|other| *other != change) }
        }
        require(permissions.len() <= 200, 10_017, "Rules")?;
        permissions.sort();
        let alike = permissions.chunk_by(|a, b| (&a.protocol, a.ports) == (&b.protocol, b.ports));
        let group = self.named_mut(GROUP, request)?;
        group[&key] = alike.filter_map(|peers| Some(peers.first()?.rule_with(peers))).collect();
        Ok(json!({"SecurityGroup": group}))
    }
}

/// The IDs of a VM's groups, or of a load balancer's.
pub fn groups_of(user: &Value) -> Vec<&str> {
    user.list("SecurityGroups").iter().map(|group| group.as_str().unwrap_or(group.text("SecurityGroupId"))).collect()
}
