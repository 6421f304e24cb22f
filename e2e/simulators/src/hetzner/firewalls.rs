//! Firewalls, which filter what reaches a server's public addresses.

use std::fmt;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::labels::{Labels, Selector};
use super::project::Project;
use super::table::{Id, Row};
use super::wire::{Outcome, Refusal, parse, refuse, require, valid};

#[derive(Clone, Default)]
pub struct Firewall {
    pub rules: Vec<Rule>,
    pub applied_to: Vec<Servers>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub direction: String,
    pub protocol: String,
    pub port: Option<String>,
    #[serde(default)]
    pub source_ips: Vec<IpNet>,
    #[serde(default)]
    pub destination_ips: Vec<IpNet>,
    description: Option<String>,
}

/// How a firewall or a load balancer names servers.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Servers {
    Server { server: ById },
    LabelSelector { label_selector: BySelector },
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct ById {
    pub id: Id,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct BySelector {
    selector: String,
}

impl Servers {
    pub fn one(id: Id) -> Self {
        Self::Server { server: ById { id } }
    }
}

impl fmt::Display for Servers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Server { server } => write!(f, "{}", server.id),
            Self::LabelSelector { label_selector } => f.write_str(&label_selector.selector),
        }
    }
}

impl Rule {
    pub fn ports(&self) -> Option<RangeInclusive<u16>> {
        let text = self.port.as_deref().map(|port| if port == "any" { "1-65535" } else { port })?;
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?).filter(|ports| *ports.start() > 0 && !ports.is_empty())
    }

    fn validate(&self) -> Result<(), Refusal> {
        match self.protocol.as_str() {
            "tcp" | "udp" => valid(self.ports().is_some(), "a tcp or udp rule needs a port or a range")?,
            "icmp" | "esp" | "gre" => valid(self.port.is_none(), "only tcp and udp rules have ports")?,
            _ => valid(false, "unknown protocol")?,
        }
        let (ranges, unused) = match self.direction.as_str() {
            "in" => (&self.source_ips, &self.destination_ips),
            "out" => (&self.destination_ips, &self.source_ips),
            _ => return valid(false, "unknown direction"),
        };
        valid((1..=100).contains(&ranges.len()) && unused.is_empty(), "a rule needs 1 to 100 ranges")?;
        valid(ranges.iter().all(|range| *range == range.trunc()), "a range has host bits")?;
        valid(self.description.as_ref().is_none_or(|text| text.chars().count() <= 255), "description is too long")
    }
}

fn validate(rules: &[Rule]) -> Result<(), Refusal> {
    let effective: usize = rules.iter().map(|rule| rule.source_ips.len() + rule.destination_ips.len()).sum();
    require(rules.len() <= 50 && effective <= 500, "resource_limit_exceeded", "too many rules")?;
    rules.iter().try_for_each(Rule::validate)
}

impl Project {
    pub fn resolve(&self, servers: &Servers) -> Vec<Id> {
        match servers {
            Servers::Server { server } => self.servers.ids(|it| it.id == server.id),
            Servers::LabelSelector { label_selector } => self.servers.selected(&label_selector.selector),
        }
    }

    pub fn require_servers(&self, servers: &Servers, code: &'static str) -> Result<(), Refusal> {
        match servers {
            Servers::Server { server } => require(self.servers.get(server.id).is_ok(), code, "server not found"),
            Servers::LabelSelector { label_selector } => Selector::parse(&label_selector.selector).map(drop),
        }
    }

    pub fn firewalls_of(&self, server: Id) -> impl Iterator<Item = &Row<Firewall>> {
        self.firewalls.iter().filter(move |it| it.applied_to.iter().any(|to| self.resolve(to).contains(&server)))
    }

    pub fn firewall_json(&self, firewall: &Row<Firewall>) -> Value {
        let applied = |servers: &Servers| {
            let mut json = json!(servers);
            if matches!(servers, Servers::LabelSelector { .. }) {
                json["applied_to_resources"] =
                    self.resolve(servers).into_iter().map(|id| json!(Servers::one(id))).collect();
            }
            json
        };
        let applied_to: Vec<_> = firewall.applied_to.iter().map(applied).collect();
        firewall.json(json!({"rules": firewall.rules, "applied_to": applied_to}))
    }

    pub fn create_firewall(&mut self, body: &Value) -> Outcome {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Create {
            name: String,
            #[serde(default)]
            rules: Vec<Rule>,
            #[serde(default)]
            apply_to: Vec<Servers>,
            #[serde(default)]
            labels: Labels,
        }
        let Create { name, rules, apply_to, labels } = parse(body)?;
        validate(&rules)?;
        apply_to.iter().try_for_each(|servers| self.require_servers(servers, "firewall_resource_not_found"))?;
        let id = self.next_id();
        self.firewalls.insert(id, name, labels, Firewall { rules, applied_to: apply_to })?;
        let action = self.begin("set_firewall_rules", ("firewall", id), |_, _| Ok(()));
        Ok((201, json!({"firewall": self.firewall_json(self.firewalls.get(id)?), "actions": [action]})))
    }

    pub fn firewall_action(&mut self, id: Id, action: &str, body: &Value) -> Outcome {
        let mut changed = Firewall::clone(self.firewalls.get(id)?);
        self.require_idle(("firewall", id))?;
        let command = match action {
            "set_rules" => {
                changed.rules = parse(&body["rules"])?;
                validate(&changed.rules).map(|()| "set_firewall_rules")?
            }
            "apply_to_resources" => {
                for servers in parse::<Vec<Servers>>(&body["apply_to"])? {
                    self.require_servers(&servers, "firewall_resource_not_found")?;
                    require(!changed.applied_to.contains(&servers), "firewall_already_applied", "already applied")?;
                    changed.applied_to.push(servers);
                }
                "apply_firewall"
            }
            "remove_from_resources" => {
                for servers in parse::<Vec<Servers>>(&body["remove_from"])? {
                    require(changed.applied_to.contains(&servers), "firewall_resource_not_found", "not applied")?;
                    changed.applied_to.retain(|other| *other != servers);
                }
                "remove_firewall"
            }
            _ => return refuse("not_found", "no such action"),
        };
        let servers: Vec<_> = changed.applied_to.iter().flat_map(|servers| self.resolve(servers)).collect();
        let effect = move |project: &mut Self| project.firewalls.get_mut(id).map(|it| **it = changed);
        let (status, mut reply) = self.act(command, ("firewall", id), effect)?;
        let mut actions = vec![reply["action"].take()];
        // As in the description's example, new rules bring one more action for each server.
        for server in servers.into_iter().filter(|_| action == "set_rules") {
            actions.push(self.begin("apply_firewall", ("firewall_target", server), |_, _| Ok(())));
        }
        Ok((status, json!({"actions": actions})))
    }
}
