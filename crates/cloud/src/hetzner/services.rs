//! Load balancers for Services.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use capstan_api::infrastructure::Protocol;
use serde_json::Value;

use super::adoption::{PROXIED, VENDOR_UID};
use super::annotations::{PREFIX, Wishes};
use super::balancer::{LoadBalancer, Shape, Target, port_of};
use super::certificates::CertificateWish;
use super::server::server_id;
use super::{Hetzner, Id};
use crate::names::label;
use crate::{Balancer, BalancerRequest, ErrorKind, Ingress, Reach, Result};

/// Kubernetes' own choice, so that a load balancer which the vendor's controller made is found.
fn default_name(uid: &str) -> String {
    format!("a{:.31}", uid.replace('-', ""))
}

/// Why the Service can have no open port at all.
fn obstacle(request: &BalancerRequest<'_>) -> Option<&'static str> {
    if !request.source_ranges.is_empty()
        && !request.source_ranges.iter().any(|it| it.prefix_len() == 0 && it.addr().is_ipv4())
    {
        return Some("Hetzner's load balancers cannot enforce source ranges, so the Service's ports stay closed");
    }
    let has_tcp = request.ports.iter().any(|port| port.protocol == Protocol::Tcp);
    (!has_tcp).then_some("Hetzner balances only TCP, and the Service has no TCP port")
}

fn ingress(balancer: &LoadBalancer, wishes: &Wishes) -> Vec<Ingress> {
    if let Some(hostname) = &wishes.hostname {
        return vec![Ingress::Hostname(hostname.clone())];
    }
    let public = &balancer.public_net;
    let addresses = [
        public.ipv4.ip.filter(|_| public.enabled).map(IpAddr::from),
        public.ipv6.ip.filter(|_| public.enabled && wishes.shows_ipv6).map(IpAddr::from),
        balancer.private_ip().filter(|_| wishes.shows_private_ip || !public.enabled).map(IpAddr::from),
    ];
    // A short cut to the pods would skip the proxy protocol's header, or the end of TLS.
    let is_proxied = wishes.proxy_protocol || !matches!(wishes.certificates, CertificateWish::None);
    addresses.into_iter().flatten().map(if is_proxied { Ingress::ProxiedAddress } else { Ingress::Address }).collect()
}

/// What was asked for and is fixed once a load balancer exists.
fn fixed_differences(balancer: &LoadBalancer, wishes: &Wishes, address: Option<IpAddr>) -> Vec<String> {
    let differs = |wanted: &Option<String>, actual: &str| wanted.as_ref().is_some_and(|wanted| wanted != actual);
    let (location, mut warnings) = (&balancer.location, Vec::new());
    if differs(&wishes.location, &location.name) || differs(&wishes.network_zone, &location.network_zone) {
        warnings.push(format!("the load balancer stays in {}, since its location cannot be changed", location.name));
    }
    let is_outside = |ip| wishes.private_ip.map_or(wishes.subnet.is_some_and(|it| !it.contains(&ip)), |it| it != ip);
    if let Some(ip) = balancer.private_ip().filter(|ip| is_outside(*ip)) {
        warnings.push(format!("the load balancer keeps the private address {ip}"));
    }
    let own = [balancer.public_net.ipv4.ip, balancer.private_ip()].map(|ip| ip.map(IpAddr::from));
    if address.is_some() && !own.contains(&address) {
        warnings.push("loadBalancerIP has no effect: Hetzner chooses a load balancer's address".to_owned());
    }
    warnings
}

impl Hetzner {
    fn made_for<'a>(&self, balancer: &'a LoadBalancer) -> Option<&'a str> {
        balancer.labels.get(label::SERVICE_UID).filter(|_| self.owner.owns(&balancer.labels)).map(String::as_str)
    }

    pub(super) fn services_of(&self, balancer: &LoadBalancer) -> BTreeSet<String> {
        self.claims(balancer).ports.into_values().chain(self.made_for(balancer).map(str::to_owned)).collect()
    }

    pub(super) async fn serve(&self, request: &BalancerRequest<'_>) -> Result<Balancer> {
        let uid = request.service.uid.as_str();
        let mut all = self.balancers_for(uid).await?;
        if let Some(obstacle) = obstacle(request) {
            return self.close(&all, uid).await.and(Err(ErrorKind::Unsupported.with(obstacle)));
        }
        let inherited = all.iter().find(|balancer| balancer.is_vendors_for(uid));
        let mut wishes = Wishes::of(request, self.settings.service_defaults.as_ref(), inherited)?;
        let name = wishes.name.clone().unwrap_or_else(|| default_name(uid));
        let own = all.iter().find(|balancer| self.made_for(balancer) == Some(uid));
        let named = all.iter().find(|balancer| balancer.name == name && self.made_for(balancer) != Some(uid));
        named.map(|balancer| self.require_adoptable(balancer)).transpose()?;

        let mut warnings = std::mem::take(&mut wishes.warnings);
        let (shape, targets) = self.plan(request, &wishes, &mut warnings).await?;
        let certificates = self.certificates(uid, &wishes.certificates, &mut warnings).await?;
        let ports = request.ports.iter().filter(|port| port.protocol == Protocol::Tcp);
        let listeners: Vec<_> = ports.map(|port| wishes.listener(port, &certificates)).collect();
        let balancer = match (named, own) {
            (Some(named), _) => self.share(named.clone(), uid, &shape, listeners, &targets, &mut warnings).await?,
            (None, own) => {
                let balancer = match own {
                    Some(own) => own.clone(),
                    None => self.create_for(request, &name, &wishes, &shape).await?,
                };
                self.remember_proxying(&balancer, wishes.proxy_protocol).await?;
                if wishes.name.is_some() && balancer.name != name {
                    self.client.rename::<LoadBalancer>(balancer.id, &name).await?;
                }
                self.furnish(balancer, &shape, &listeners, &targets, &mut warnings).await?
            }
        };
        let mut its_own = all.iter().filter(|balancer| self.services_of(balancer).contains(uid));
        let had_certificates = its_own.any(LoadBalancer::has_certificates);
        // The Service may have named another load balancer before.
        all.retain(|other| other.id != balancer.id);
        self.withdraw(&all, uid).await?;
        if had_certificates || matches!(wishes.certificates, CertificateWish::Managed(_)) {
            self.prune_certificates(uid, &wishes.certificates).await?;
        }
        warnings.extend(fixed_differences(&balancer, &wishes, request.address));
        Ok(Balancer { ingress: ingress(&balancer, &wishes), warnings })
    }

    /// All of the project's few load balancers, which one call lists. On the way, `capstan-ccm` inherits the one that
    /// the vendor's controller made for this Service.
    pub(super) async fn balancers_for(&self, uid: &str) -> Result<Vec<LoadBalancer>> {
        let mut all = self.client.list::<LoadBalancer>(&[]).await?;
        let is_inherited = |balancer: &&mut LoadBalancer| {
            balancer.is_vendors_for(uid) && !balancer.labels.contains_key(label::CLUSTER_ID)
        };
        if let Some(balancer) = all.iter_mut().find(is_inherited).filter(|_| self.reach == Reach::Account) {
            balancer.labels.extend(self.owner.labels(&[(label::SERVICE_UID, uid)]));
            self.client.relabel::<LoadBalancer>(balancer.id, &balancer.labels).await?;
        }
        Ok(all)
    }

    /// The load balancer's shape, and for each target whether it is reached at its private address.
    async fn plan(
        &self,
        request: &BalancerRequest<'_>,
        wishes: &Wishes,
        warnings: &mut Vec<String>,
    ) -> Result<(Shape, BTreeMap<Id, bool>)> {
        let must_be_private = self.reach == Reach::Cluster || !wishes.is_public;
        if must_be_private && wishes.use_private_ip == Some(false) {
            warnings
                .push(format!("{PREFIX}use-private-ip cannot be false: only the private network reaches the nodes"));
        }
        let asks_for_network =
            wishes.use_private_ip == Some(true) || wishes.private_ip.is_some() || wishes.subnet.is_some();
        let network = match must_be_private || asks_for_network {
            true => Some(self.network().await?),
            false if request.targets.iter().all(|target| target.internal_ip.is_none()) => None,
            false => self.optional_network().await?,
        };
        let attach = network.map(|network| network.attach(wishes.subnet.or(self.settings.subnet()), wishes.private_ip));
        let prefers_private = attach.is_some() && wishes.use_private_ip != Some(false);
        let targets = request.targets.iter().filter_map(|target| {
            Some((server_id(&target.provider_id)?, must_be_private || prefers_private && target.internal_ip.is_some()))
        });
        let (kind, algorithm) = (wishes.kind.clone(), wishes.algorithm.clone());
        Ok((Shape { kind, algorithm, is_public: wishes.is_public, attach }, targets.collect()))
    }

    async fn create_for(
        &self,
        request: &BalancerRequest<'_>,
        name: &str,
        wishes: &Wishes,
        shape: &Shape,
    ) -> Result<LoadBalancer> {
        let nearby = self.chosen_location().or(request.targets.iter().find_map(|target| target.region.as_deref()));
        let place = match (wishes.location.as_deref(), wishes.network_zone.as_deref()) {
            (None, Some(zone)) => ("network_zone", zone),
            (location, _) => ("location", location.or(nearby).unwrap_or(self.location())),
        };
        let labels = self.owner.labels(&[(label::SERVICE_UID, &request.service.uid)]);
        self.create_balancer(name, &labels, place, shape).await
    }

    /// Gives a Service's own load balancer exactly these listeners and targets.
    async fn furnish(
        &self,
        mut balancer: LoadBalancer,
        shape: &Shape,
        listeners: &[Value],
        targets: &BTreeMap<Id, bool>,
        warnings: &mut Vec<String>,
    ) -> Result<LoadBalancer> {
        // Removals come first, to make room within the type's limits.
        for port in
            balancer.listeners.iter().map(port_of).filter(|port| listeners.iter().all(|it| port_of(it) != *port))
        {
            self.remove_listener(&balancer, port).await?;
        }
        for server in balancer.targets.iter().filter_map(Target::server).filter(|it| !targets.contains_key(it)) {
            self.remove_target(&balancer, server).await?;
        }
        balancer.targets.retain(|target| target.server().is_none_or(|server| targets.contains_key(&server)));
        let balancer = self.reshape(balancer, shape).await?;
        // Targets go first, so that a listener which Hetzner refuses does not leave the others with none.
        self.put_targets(&balancer, targets, warnings).await?;
        for listener in listeners {
            self.put_listener(&balancer, listener).await?;
        }
        Ok(balancer)
    }

    /// A server that Hetzner refuses as a target does not keep the others out.
    pub(super) async fn put_targets(
        &self,
        balancer: &LoadBalancer,
        targets: &BTreeMap<Id, bool>,
        warnings: &mut Vec<String>,
    ) -> Result<()> {
        const ABOUT_THE_SERVER: [&str; 4] =
            ["not_found", "missing_ipv4", "server_not_attached_to_network", "invalid_input"];
        for (&server, &is_private) in targets {
            if balancer.target(server).is_some_and(|target| target.use_private_ip == is_private) {
                continue;
            }
            self.remove_target(balancer, server).await?;
            match self.add_target(balancer, server, is_private).await {
                Err(error) if error.has_code("resource_limit_exceeded") => {
                    warnings.push(format!("some nodes get no traffic; {PREFIX}type can name a larger type: {error}"));
                    break;
                }
                Err(error) if ABOUT_THE_SERVER.iter().any(|code| error.has_code(code)) => {
                    warnings.push(format!("the server {server} gets no traffic: {error}"));
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Closes a Service's ports. Its own load balancer stays, since its address could never be had again.
    async fn close(&self, all: &[LoadBalancer], uid: &str) -> Result<()> {
        for balancer in all {
            if self.made_for(balancer) == Some(uid) {
                self.remember_proxying(balancer, balancer.sends_proxy_protocol()).await?;
                for port in balancer.listeners.iter().map(port_of) {
                    self.remove_listener(balancer, port).await?;
                }
            }
            self.release(balancer.clone(), uid).await?;
        }
        Ok(())
    }

    /// Removes all that a Service has among these load balancers. One that the user has protected is only emptied.
    pub(super) async fn withdraw(&self, all: &[LoadBalancer], uid: &str) -> Result<()> {
        for balancer in all {
            if self.made_for(balancer) != Some(uid) {
                self.release(balancer.clone(), uid).await?;
            } else if balancer.protection.delete {
                let shape = Shape { kind: None, algorithm: None, is_public: balancer.public_net.enabled, attach: None };
                let mut labels =
                    self.furnish(balancer.clone(), &shape, &[], &BTreeMap::new(), &mut vec![]).await?.labels;
                labels.retain(|key, _| {
                    ![label::CLUSTER_ID, label::SERVICE_UID, VENDOR_UID, PROXIED].contains(&key.as_str())
                });
                self.client.relabel::<LoadBalancer>(balancer.id, &labels).await?;
            } else {
                self.client.delete::<LoadBalancer>(balancer.id).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn delete_balancers(&self) -> Result<()> {
        for balancer in self.client.list::<LoadBalancer>(&[]).await? {
            if self.owner.owns(&balancer.labels) && self.made_for(&balancer).is_none() {
                self.client.delete::<LoadBalancer>(balancer.id).await?;
                continue;
            }
            for uid in self.services_of(&balancer) {
                self.withdraw(self.client.get(balancer.id).await?.as_slice(), &uid).await?;
            }
        }
        Ok(())
    }
}
