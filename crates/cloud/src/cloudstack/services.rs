//! Services' load balancers: a public address, with a rule for each port.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use capstan_api::infrastructure::Protocol;
use ipnet::{IpNet, Ipv4Net};

use super::call::Call;
use super::listeners::{Front, Listener, Listening};
use super::marks::CLUSTER;
use super::model::{Address, Network, PortRule, Vm};
use super::opening::{ANYWHERE, ipv4};
use super::{CloudStack, instances};
use crate::{Balancer, BalancerRequest, ErrorKind, Ingress, Reach, Result, ServicePort, ServiceRef};

const PREFIX: &str = "service.beta.kubernetes.io/cloudstack-load-balancer-";
const PROXY_PROTOCOL: &str = "proxy-protocol";
const HOSTNAME: &str = "hostname";
const SOURCE_CIDRS: &str = "source-cidrs";
/// The vendor's controller writes this where it acquired the address that `loadBalancerIP` names.
const ACQUIRED_BY_VENDOR: &str = "ip-associated-by-controller";

/// What the names of a Service's rules begin with, as with the vendor's controller.
fn rule_prefix(service: &ServiceRef) -> String {
    format!("a{:.31}-", service.uid.replace('-', ""))
}

/// Who may connect: those whom both the Service's own ranges and the vendor's annotation admit.
fn sources(request: &BalancerRequest<'_>) -> Result<Vec<Ipv4Net>> {
    let own = if request.source_ranges.is_empty() { vec![ANYWHERE] } else { ipv4(request.source_ranges) };
    let mut sources = own.clone();
    if let Some(text) =
        request.service.annotation::<String>(PREFIX, SOURCE_CIDRS)?.filter(|text| !text.trim().is_empty())
    {
        let malformed =
            |_| ErrorKind::InvalidSpec.with(format!("the annotation {PREFIX}{SOURCE_CIDRS} cannot be {text:?}"));
        let ranges: Vec<IpNet> =
            text.split(',').map(|range| range.trim().parse().map_err(malformed)).collect::<Result<_>>()?;
        let narrower = |a: Ipv4Net, b: Ipv4Net| if a.contains(&b) { Some(b) } else { b.contains(&a).then_some(a) };
        sources = ipv4(&ranges).into_iter().flat_map(|a| own.iter().filter_map(move |b| narrower(a, *b))).collect();
    }
    match sources.is_empty() {
        true => {
            Err(ErrorKind::Unsupported
                .with("the source ranges admit no IPv4 client, and the load balancer is IPv4 only"))
        }
        false => Ok(BTreeSet::from_iter(sources).into_iter().collect()),
    }
}

/// The ports that can be served, given the rules of `others` on the same address.
fn listeners(
    request: &BalancerRequest<'_>,
    mut ports: Vec<ServicePort>,
    proxy: bool,
    others: &[PortRule],
    warnings: &mut Vec<String>,
) -> Vec<Listener> {
    ports.sort();
    let mut listeners: Vec<Listener> = Vec::new();
    for port in ports {
        let (protocol, number) = (port.protocol, port.port);
        if others.iter().any(|rule| rule.holds(number)) {
            warnings.push(format!("port {number} is not served: another rule on the address has it"));
        } else if listeners.iter().any(|listener| listener.port == number) {
            warnings.push(format!(
                "UDP port {number} is not served: CloudStack cannot balance one port for both TCP and UDP"
            ));
        } else {
            let proxy_protocol = proxy && protocol == Protocol::Tcp;
            if proxy && !proxy_protocol {
                warnings.push(format!("UDP port {number} is served without the proxy protocol"));
            }
            let name = format!(
                "{}{}-{number}",
                rule_prefix(request.service),
                if proxy_protocol { "tcp-proxy" } else { protocol.name() }
            );
            let algorithm = if request.client_affinity { "source" } else { "roundrobin" };
            listeners.push(Listener {
                name,
                protocol,
                proxy_protocol,
                algorithm,
                port: number,
                target_port: port.node_port,
            });
        }
    }
    listeners
}

impl CloudStack {
    fn is_rule_of(&self, service: &ServiceRef, rule: &PortRule) -> bool {
        match self.marks.listener_owner(&rule.description) {
            Some(owner) => owner == service.uid,
            None => !rule.description.starts_with("capstan-") && rule.name.starts_with(&rule_prefix(service)),
        }
    }

    pub(super) async fn balance(&self, request: &BalancerRequest<'_>) -> Result<Balancer> {
        let service = request.service;
        let sources = match sources(request) {
            Ok(sources) => sources,
            Err(error) => return self.close_ports(service).await.and(Err(error)),
        };
        let proxy = service.flag(PREFIX, PROXY_PROTOCOL)?.unwrap_or(false);
        let hostname = service.annotation::<String>(PREFIX, HOSTNAME)?.filter(|name| !name.is_empty());
        let mut warnings = service.unhonoured(PREFIX, &[PROXY_PROTOCOL, HOSTNAME, SOURCE_CIDRS, ACQUIRED_BY_VENDOR]);

        let network = self.service_network(request).await?;
        let rules = self.all_listeners().await?;
        let ports = self.servable_ports(request, &network, &rules, &mut warnings);
        if ports.is_empty() && !request.ports.is_empty() {
            self.close_ports(service).await?;
            return Err(
                ErrorKind::Unsupported.with("the virtual router balances only TCP, and the Service has no TCP port")
            );
        }
        let address = self.service_address(request, &network, &rules).await?;
        let is_elsewhere = |rule: &PortRule| rule.publicipid != address.id && self.is_rule_of(service, rule);
        if rules.iter().any(is_elsewhere) {
            self.withdraw(Some(&service.uid), Some(&address)).await?;
        }
        let here = rules.into_iter().filter(|rule| rule.publicipid == address.id);
        let (existing, mut others): (Vec<_>, Vec<_>) = here.partition(|rule| self.is_rule_of(service, rule));
        if self.marks.address_owner(&address) != Some(&service.uid) {
            others.extend(self.forwards_on(&address).await?);
        }
        let listeners = listeners(request, ports, proxy, &others, &mut warnings);
        let note = format!("Service {}/{}", service.namespace, service.name);
        let front = Front {
            network: &network,
            address: &address,
            owner: &service.uid,
            listeners: &listeners,
            sources: &sources,
            note: &note,
        };
        let opened_by_others = self.sync_inward(&front, front.openings()).await?;
        let Listening { rules, refused } = self.sync_listeners(&front, &existing, &opened_by_others).await?;
        warnings.extend(refused.iter().map(|(port, error)| format!("port {port} is not served: {error}")));
        let targets = self.targets_in(&network, request, &mut warnings).await?;
        for rule in rules {
            self.change_members(&rule, &self.members(&rule).await?, &targets).await?;
        }
        let ingress =
            address.ipaddress.map(IpAddr::V4).map(if proxy { Ingress::ProxiedAddress } else { Ingress::Address });
        Ok(Balancer { ingress: hostname.map(Ingress::Hostname).or(ingress).into_iter().collect(), warnings })
    }

    fn servable_ports(
        &self,
        request: &BalancerRequest<'_>,
        network: &Network,
        rules: &[PortRule],
        warnings: &mut Vec<String>,
    ) -> Vec<ServicePort> {
        // A rule that is there proves it, whatever the network says of itself.
        let has_udp = rules.iter().any(|rule| rule.protocol == "udp" && self.is_rule_of(request.service, rule));
        let is_servable = |port: &ServicePort| port.protocol == Protocol::Tcp || has_udp || network.balances_udp();
        let (ports, others): (Vec<_>, Vec<_>) = request.ports.iter().copied().partition(is_servable);
        let warning =
            |it: &ServicePort| format!("UDP port {} is not served: the virtual router balances only TCP", it.port);
        warnings.extend(others.iter().map(warning));
        ports
    }

    /// The address stays, so that mending the Service does not change it.
    async fn close_ports(&self, service: &ServiceRef) -> Result<()> {
        for rule in self.all_listeners().await? {
            let may_touch = self.marks.listener_owner(&rule.description).is_some() || self.reach == Reach::Account;
            if may_touch && self.is_rule_of(service, &rule) {
                self.delete_listener(&rule).await?;
            }
        }
        Ok(())
    }

    async fn service_network(&self, request: &BalancerRequest<'_>) -> Result<Network> {
        let network = match self.reach {
            Reach::Cluster => self.require_network(self.home_zone().await?).await?,
            Reach::Account => self.network_of_nodes(request).await?,
        };
        match network.offers("Lb") {
            true => Ok(network),
            false => {
                Err(ErrorKind::Unsupported.with(format!("the network {:?} has no load balancer", network.named.name)))
            }
        }
    }

    /// The network that the Service is on already, or else that of its first Node.
    async fn network_of_nodes(&self, request: &BalancerRequest<'_>) -> Result<Network> {
        let mut id = self.own_address(&request.service.uid).await?.and_then(|address| address.associatednetworkid);
        let first = request.targets.iter().filter_map(|target| instances::vm_id(&target.provider_id)).min();
        if let Some(vm) = first.filter(|_| id.is_none()) {
            id = self.vm_by_id(&vm).await?.and_then(|vm| Some(vm.default_nic()?.networkid.clone()));
        }
        let network = match id {
            Some(id) => self.network_by_id(&id).await?,
            None => None,
        };
        network.ok_or_else(|| ErrorKind::Pending.with("Waiting for a Node, whose network the load balancer will be on"))
    }

    async fn service_address(
        &self,
        request: &BalancerRequest<'_>,
        network: &Network,
        rules: &[PortRule],
    ) -> Result<Address> {
        let service = request.service;
        let chosen: Option<Ipv4Addr> = match request.address {
            Some(IpAddr::V6(_)) => return Err(ErrorKind::Unsupported.with("loadBalancerIP must be an IPv4 address")),
            Some(IpAddr::V4(ip)) => Some(ip),
            None => None,
        };
        self.settle_acquisition(network, &service.uid).await?;
        let current = rules.iter().find(|rule| self.is_rule_of(service, rule));
        let held = match (chosen, current) {
            (Some(ip), _) => self.held_address(ip).await?,
            (None, Some(rule)) => {
                self.client.list_by_id(Call::in_project("listPublicIpAddresses"), &rule.publicipid).await?.pop()
            }
            (None, None) => self.own_address(&service.uid).await?,
        };
        let Some(address) = held else { return self.acquire(network, &service.uid, chosen).await };
        if self.is_anothers(&address) {
            return Err(
                ErrorKind::NotAllowed.with(format!("the address {} belongs to another cluster", address.text()))
            );
        }
        let owner = self.marks.address_owner(&address);
        if owner.is_none_or(|owner| owner == CLUSTER) {
            self.adoptable.require(&address.text())?;
        }
        if !address.serves(network) {
            return Err(
                ErrorKind::InvalidSpec.with(format!("the address {} is not on the Nodes' network", address.text()))
            );
        }
        let is_vendors = current.is_some_and(|rule| {
            rule.publicipid == address.id && self.marks.listener_owner(&rule.description).is_none()
        });
        let was_acquired = chosen.is_none() || service.flag(PREFIX, ACQUIRED_BY_VENDOR)? == Some(true);
        match owner.is_none() && is_vendors && was_acquired {
            true => self.tag_address(address, &service.uid).await,
            false => Ok(address),
        }
    }

    async fn targets_in(
        &self,
        network: &Network,
        request: &BalancerRequest<'_>,
        warnings: &mut Vec<String>,
    ) -> Result<BTreeSet<String>> {
        let vms: Vec<Vm> = self.client.list(instances::listing().with("networkid", network.id())).await?;
        let (mut targets, mut outside) = (BTreeSet::new(), Vec::new());
        for target in request.targets {
            match instances::vm_id(&target.provider_id)
                .filter(|id| vms.iter().any(|vm| vm.id == *id && !vm.is_destroyed()))
            {
                Some(id) => drop(targets.insert(id)),
                None => outside.push(target.hostname.as_str()),
            }
        }
        if !outside.is_empty() {
            warnings.push(format!(
                "these Nodes are not on the load balancer's network, and get no traffic: {}",
                outside.join(", ")
            ));
        }
        Ok(targets)
    }
}
