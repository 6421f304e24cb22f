//! The cluster's security groups, and what each lets in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;

use capstan_api::infrastructure::{CloudResource, parse_ranges};
use ipnet::Ipv4Net;

use super::Outscale;
use super::egress::ANYWHERE;
use super::endpoint::PORT;
use super::groups::{ANY, IP_IN_IP, IPSEC, Rule};
use super::model::{NatService, PublicIp, SecurityGroup, Tags};
use super::tags::VENDOR_MAIN_GROUP;
use crate::{ErrorKind, Result, resource};

pub const NODES: &str = "nodes";
pub const CONTROL_PLANE: &str = "control-plane";
/// On every machine, for the rules of Services and pod routes. Only the cloud controllers change its rules.
pub const CONTROLLERS: &str = "controllers";
pub const LOAD_BALANCER: &str = "load-balancer";
pub const BASTION: &str = "bastion";

const SSH: u16 = 22;
const ETCD: (i32, i32) = (2379, 2380);
/// What any machine may send to any other.
const BETWEEN_NODES: [(&str, (i32, i32)); 14] = [
    ("icmp", ANY),
    ("tcp", (10_250, 10_250)), // kubelet
    ("tcp", (30_000, 32_767)), // node ports
    ("udp", (30_000, 32_767)),
    ("tcp", (179, 179)),       // BGP
    ("tcp", (5473, 5473)),     // Calico's Typha
    ("tcp", (4240, 4240)),     // Cilium's health checks
    ("tcp", (4244, 4244)),     // Hubble
    ("udp", (4789, 4789)),     // VXLAN
    ("udp", (8472, 8472)),     // VXLAN, at Linux's own port
    ("udp", (6081, 6081)),     // Geneve
    ("udp", (51_820, 51_821)), // WireGuard, for Calico and Flannel
    ("udp", (51_871, 51_871)), // WireGuard, for Cilium
    (IP_IN_IP, ANY),
];

pub type Groups = BTreeMap<String, SecurityGroup>;

impl Outscale {
    pub(super) async fn ensure_firewall(
        &self,
        net: &str,
        inside: &[Ipv4Net],
        nats: &[NatService],
        api_server_port: u16,
        record: &mut Vec<CloudResource>,
    ) -> Result<Groups> {
        let mut groups = self.own_groups().await?;
        let none = Tags::default;
        for (purpose, is_needed, tags) in [
            (NODES, true, none()),
            (CONTROL_PLANE, true, none().with_role("controlplane")),
            (CONTROLLERS, true, none().with_role("worker").with(format!("{VENDOR_MAIN_GROUP}{}", self.id), "true")),
            (LOAD_BALANCER, self.settings.has_load_balancer(), none()),
            (BASTION, self.settings.bastion.is_some(), none()),
        ] {
            if is_needed {
                let group = self.ensure_group(net, purpose, groups.remove(purpose), tags).await?;
                record.push(resource("security-group", &group.id));
                groups.insert(purpose.to_owned(), group);
            }
        }
        // Read after the groups: a machine tags its address before it adds the rule for it, so that is never pruned.
        let mut ips = self.owned::<PublicIp>().await?;
        ips.retain(|ip| !self.serves(ip, BASTION));
        record.extend(ips.iter().map(|ip| resource("public-ip", &ip.id)));
        let outside = ips.iter().chain(nats.iter().flat_map(|nat| &nat.public_ips)).map(|ip| host(&ip.public_ip));
        let clients = match &self.settings.allowed_api_ranges {
            Some(ranges) => outside.chain(inside.iter().map(Ipv4Net::to_string)).chain(tidy(ranges)).collect(),
            None => vec![ANYWHERE.to_owned()],
        };
        for (purpose, rules) in self.rules(&groups, &clients, api_server_port) {
            if let Some(group) = groups.get(purpose) {
                let ipsec = (purpose == NODES).then(|| Rule::new(IPSEC, ANY, &group.id));
                self.sync_rules(group, &rules, |rule| Some(rule) != ipsec.as_ref()).await?;
                if let Some(rule) = ipsec {
                    self.try_ipsec(group, rule).await?;
                }
            }
        }
        Ok(groups)
    }

    /// Few CNI plugins need it, and no source says that the cloud takes it, so a refusal stops nothing.
    async fn try_ipsec(&self, group: &SecurityGroup, rule: Rule) -> Result<()> {
        if self.refuses_ipsec.load(Ordering::Relaxed) {
            return Ok(());
        }
        match self.sync_rules(group, &[rule].into(), |_| false).await {
            Err(error) if error.kind == ErrorKind::Refused => {
                tracing::warn!(cluster = self.id, %error, "IPsec between the machines is not let through");
                self.refuses_ipsec.store(true, Ordering::Relaxed);
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// `clients` are the ranges that may reach the API.
    fn rules(
        &self,
        groups: &Groups,
        clients: &[String],
        api_server_port: u16,
    ) -> BTreeMap<&'static str, BTreeSet<Rule>> {
        let mut rules = BTreeMap::<_, BTreeSet<Rule>>::new();
        let mut allow = |purpose, rule| rules.entry(purpose).or_default().extend([rule]);
        let id = |purpose| groups.get(purpose).map_or("", |group: &SecurityGroup| &group.id);
        for (protocol, ports) in BETWEEN_NODES {
            allow(NODES, Rule::new(protocol, ports, id(NODES)));
        }
        for extra in self.settings.firewall_rules.iter().flatten() {
            let ports = extra.ports().map_or(ANY, |(first, last)| (first.into(), last.into()));
            for source in extra.sources() {
                allow(NODES, Rule::new(extra.protocol.unwrap_or_default().name(), ports, source));
            }
        }
        allow(CONTROL_PLANE, Rule::new("tcp", ETCD, id(CONTROL_PLANE)));
        allow(CONTROL_PLANE, Rule::tcp(api_server_port, id(NODES)));
        if self.settings.has_load_balancer() {
            allow(CONTROL_PLANE, Rule::tcp(api_server_port, id(LOAD_BALANCER)));
        }
        let (door, port) = self.api_door(api_server_port);
        clients.iter().for_each(|client| allow(door, Rule::tcp(port, client)));
        if let Some(bastion) = &self.settings.bastion {
            allow(NODES, Rule::tcp(SSH, id(BASTION)));
            tidy(&bastion.source_ranges).for_each(|range| allow(BASTION, Rule::tcp(SSH, range)));
        }
        rules
    }

    /// The group and port by which clients come to the API.
    fn api_door(&self, api_server_port: u16) -> (&'static str, u16) {
        if self.settings.has_load_balancer() { (LOAD_BALANCER, PORT) } else { (CONTROL_PLANE, api_server_port) }
    }

    /// A machine with a public IP comes to the API from there, and cannot wait for the cluster's next repair.
    pub(super) async fn admit_to_api(&self, groups: &Groups, ip: &PublicIp, api_server_port: u16) -> Result<()> {
        let (door, port) = self.api_door(api_server_port);
        match groups.get(door).filter(|_| self.settings.allowed_api_ranges.is_some()) {
            Some(group) => self.sync_rules(group, &[Rule::tcp(port, host(&ip.public_ip))].into(), |_| false).await,
            None => Ok(()),
        }
    }

    /// A released address goes to another account.
    pub(super) async fn bar_from_api(&self, ip: &PublicIp) -> Result<()> {
        if self.settings.allowed_api_ranges.is_some()
            && let Some(group) = self.own_groups().await?.get(self.api_door(PORT).0)
        {
            self.sync_rules(group, &BTreeSet::new(), |rule| rule.source == host(&ip.public_ip)).await?;
        }
        Ok(())
    }
}

fn host(address: &str) -> String {
    format!("{address}/32")
}

/// Ranges as the cloud spells them back.
fn tidy(ranges: &[String]) -> impl Iterator<Item = String> + use<> {
    parse_ranges(ranges).into_iter().map(|range| range.to_string())
}
