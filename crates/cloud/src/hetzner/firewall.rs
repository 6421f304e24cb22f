//! The firewall before the servers' public addresses. It selects them by label, so it costs a machine no call.

use capstan_api::infrastructure::parse_ranges;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::skip_serializing_none;

use super::client::Resource;
use super::labels::{self, Labels};
use super::network::ipv4;
use super::{Hetzner, Id};
use crate::{ClusterRequest, Result};

/// Deletion must know which routes of a user's network were for our pods, and by then nobody says.
const POD_RANGES: &str = "capstan.cluster.x-k8s.io/pod-ranges";

#[derive(Deserialize)]
struct Firewall {
    id: Id,
    labels: Labels,
    rules: Vec<Rule>,
    applied_to: Vec<Value>,
}

#[skip_serializing_none]
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
struct Rule {
    direction: String,
    protocol: String,
    port: Option<String>,
    source_ips: Vec<IpNet>,
    description: Option<String>,
}

impl Resource for Firewall {
    const NAME: &str = "firewall";
}

/// In a form that can be compared.
fn sorted(mut rules: Vec<Rule>) -> Vec<Rule> {
    for rule in &mut rules {
        rule.source_ips.sort_unstable();
        rule.source_ips.dedup();
        rule.description.take_if(|text| text.is_empty());
    }
    rules.sort_unstable();
    rules.dedup();
    rules
}

impl Hetzner {
    /// Nodes and load balancers talk over the private network, which no firewall filters.
    fn rules(&self, api_server_port: u16) -> Vec<Rule> {
        let rule = |protocol: &str, ports: Option<(u16, u16)>, source_ips, description| Rule {
            direction: "in".to_owned(),
            protocol: protocol.to_owned(),
            port: ports.map(|(first, last)| if first == last { first.to_string() } else { format!("{first}-{last}") }),
            source_ips,
            description,
        };
        let everyone = || vec![Ipv4Net::default().into(), Ipv6Net::default().into()];
        let api = (!self.settings.has_load_balancer()).then(|| {
            let sources = self.settings.allowed_api_ranges.as_deref().map_or_else(everyone, parse_ranges);
            rule("tcp", Some((api_server_port, api_server_port)), sources, Some("Kubernetes API".to_owned()))
        });
        let extra = self.settings.firewall_rules.iter().flatten().map(|extra| {
            rule(extra.protocol.unwrap_or_default().name(), extra.ports(), extra.sources(), extra.description.clone())
        });
        sorted(api.into_iter().chain(extra).collect())
    }

    async fn firewalls(&self) -> Result<Vec<Firewall>> {
        self.client.labelled(&self.owner.selector(&[])).await
    }

    pub(super) async fn ensure_firewall(&self, request: &ClusterRequest<'_>) -> Result<Id> {
        let rules = self.rules(request.api_server_port);
        let servers = json!({"type": "label_selector", "label_selector": {"selector": self.owner.selector(&[])}});
        let with_pod_ranges = |mut labels| {
            let ranges = request.pod_ranges.iter().filter_map(ipv4).map(|range| range.to_string().replace('/', "-"));
            labels::write(&mut labels, POD_RANGES, &ranges.collect::<Vec<_>>().join("_"));
            labels
        };
        let Some(Firewall { id, labels, rules: present, applied_to }) = self.firewalls().await?.pop() else {
            let labels = with_pod_ranges(self.owner.labels(&[]));
            let body = json!({"name": self.owner.name(), "labels": labels, "rules": rules, "apply_to": [servers]});
            return Ok(self.client.create::<Firewall>(&body).await?.id);
        };
        if sorted(present) != rules {
            self.client.act::<Firewall>(id, "set_rules", &json!({"rules": rules})).await?;
        }
        if applied_to.iter().all(|applied| applied["label_selector"] != servers["label_selector"]) {
            self.client.act::<Firewall>(id, "apply_to_resources", &json!({"apply_to": [servers]})).await?;
        }
        let wanted = with_pod_ranges(labels.clone());
        if wanted != labels {
            self.client.relabel::<Firewall>(id, &wanted).await?;
        }
        Ok(id)
    }

    pub(super) async fn recorded_pod_ranges(&self) -> Result<Vec<Ipv4Net>> {
        let text = self.firewalls().await?.pop().map(|firewall| labels::read(&firewall.labels, POD_RANGES));
        Ok(text.unwrap_or_default().split('_').filter_map(|range| range.replace('-', "/").parse().ok()).collect())
    }

    pub(super) async fn delete_firewall(&self) -> Result<()> {
        for Firewall { id, applied_to, .. } in self.firewalls().await? {
            let as_request = |applied: &Value| {
                let kind = applied["type"].as_str().unwrap_or_default();
                json!({"type": kind, kind: applied[kind]})
            };
            if !applied_to.is_empty() {
                let body = json!({"remove_from": applied_to.iter().map(as_request).collect::<Vec<_>>()});
                self.client.act::<Firewall>(id, "remove_from_resources", &body).await?;
            }
            self.client.delete::<Firewall>(id).await?;
        }
        Ok(())
    }
}
