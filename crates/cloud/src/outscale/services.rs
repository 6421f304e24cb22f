//! Services' load balancers. Each Service has a security group of its own, so no two ever share a rule.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde_json::json;

use super::Outscale;
use super::annotations::Wish;
use super::balancers::balancer_type;
use super::egress::ANYWHERE;
use super::groups::Rule;
use super::model::{LoadBalancer, SecurityGroup, Tags, Vm};
use crate::names::label;
use crate::{Balancer, BalancerRequest, ErrorKind, Ingress, Result, ServiceRef};

const GROUP_PREFIX: &str = "service-";
/// The vendor's controller writes the Service's name here, without its namespace.
const VENDOR_SERVICE: &str = "OscK8sService";

/// How a Service stands to the load balancer that it uses.
#[derive(Clone, Copy, PartialEq)]
enum Standing {
    /// It was made for the Service, by us or by the vendor's controller, and goes with it.
    Owner,
    Guest,
}

impl Outscale {
    fn is_made_for(&self, balancer: &LoadBalancer, uid: &str) -> bool {
        self.owns(balancer) && balancer.tags.get(label::SERVICE_UID) == Some(uid)
    }

    async fn find_balancer(&self, service: &ServiceRef, name: &str) -> Result<Option<(LoadBalancer, Standing)>> {
        let (uid, balancers) = (&service.uid, self.client.list::<LoadBalancer>(json!({})).await?);
        let named = balancers.iter().find(|balancer| balancer.id == name);
        if let Some(named) = named.filter(|named| !self.is_made_for(named, uid)) {
            self.adoptable.require(name)?;
            if self.is_another_clusters(named) || named.tags.has(label::SERVICE_UID) {
                return Err(ErrorKind::NotAllowed
                    .with(format!("the load balancer {name:?} was made for another cluster or Service")));
            }
        }
        let in_use = balancers.iter().find(|it| self.is_made_for(it, uid) || self.guests(it).contains(uid));
        let Some(balancer) = in_use.or(named) else { return Ok(None) };
        if balancer.is_leaving() {
            return Err(ErrorKind::Pending.with(format!("Waiting for the load balancer {} to go", balancer.id)));
        }
        let has_vendors_tags =
            balancer.tags.get(VENDOR_SERVICE) == Some(&service.name) && balancer.tags.has(&self.vendor_tag());
        let is_vendors = balancer.id == default_name(service) || has_vendors_tags;
        let standing = if self.is_made_for(balancer, uid) || is_vendors { Standing::Owner } else { Standing::Guest };
        Ok(Some((balancer.clone(), standing)))
    }

    pub(super) async fn ensure_service_balancer(&self, request: &BalancerRequest<'_>) -> Result<Balancer> {
        let (mut wish, uid) = (Wish::of(request)?, &request.service.uid);
        let name = wish.name.clone().unwrap_or_else(|| default_name(request.service));
        let found = self.find_balancer(request.service, &name).await?;
        if found.is_none() && wish.listeners.is_empty() {
            return Err(ErrorKind::Unsupported.with("an OUTSCALE load balancer needs a TCP port"));
        }
        let vms = self.node_vms().await?;
        let is_target =
            |vm: &&Vm| !vm.is_leaving() && request.targets.iter().any(|it| it.provider_id == vm.provider_id());
        let targets: Vec<_> = vms.iter().filter(is_target).collect();
        let net = self.service_net(found.as_ref().map(|(balancer, _)| balancer), &targets).await?;
        let groups = self.in_net::<SecurityGroup>(&net).await?;
        self.check_borrowings(&wish, &groups)?;

        let purpose = format!("{GROUP_PREFIX}{uid}");
        let own_group = groups.iter().find(|group| self.purpose_of(group) == Some(&purpose));
        let mut others = wish.groups.clone();
        if let Some((balancer, Standing::Guest)) = &found {
            others = balancer
                .security_groups
                .iter()
                .filter(|id| own_group.is_none_or(|own| own.id != **id))
                .cloned()
                .collect();
            self.keep_to_free_ports(balancer, uid, &mut wish);
        }
        if let Some(problem) =
            leak(request.source_ranges, &wish, groups.iter().filter(|group| others.contains(&group.id)))
        {
            match found {
                Some((mut balancer, Standing::Guest)) if self.guests(&balancer).contains(uid) => {
                    self.sync_guest(&mut balancer, uid, &[]).await?
                }
                Some((balancer, Standing::Owner)) => self.sync_listeners(&balancer, &[], |_| true).await?,
                _ => {}
            }
            return Err(ErrorKind::Unsupported.with(problem));
        }
        let mut body = if found.is_none() { self.place(&net, &wish, request.address).await? } else { json!({}) };

        let group = self.ensure_group(&net, &purpose, own_group.cloned(), Tags::default()).await?;
        self.sync_rules(&group, &admitted(request.source_ranges, &wish), |_| true).await?;
        let attached = BTreeSet::from_iter(wish.groups.iter().chain([&group.id]).map(String::as_str));
        let attached = Vec::from_iter(attached);
        let mut tags = self.tags_for(&purpose).with(label::SERVICE_UID, uid).with(self.vendor_tag(), "owned");
        tags = tags.with(VENDOR_SERVICE, &request.service.name);
        tags.0.extend(wish.tags.0.clone());
        let (mut balancer, standing) = match found {
            Some(found) => found,
            None => {
                (body["LoadBalancerName"], body["Listeners"]) = (json!(name), json!(wish.listeners));
                (body["SecurityGroups"], body["Tags"]) = (json!(attached), json!(tags));
                (self.client.create(body).await?, Standing::Owner)
            }
        };

        let node_ports: BTreeSet<_> = wish.listeners.iter().map(|listener| listener.backend_port).collect();
        let members: Vec<_> = targets.iter().map(|vm| vm.id.as_str()).collect();
        let mut reached = node_ports.clone();
        if standing == Standing::Owner {
            tags.0.retain(|key, value| balancer.tags.get(key) != Some(value));
            if !tags.is_empty() {
                self.tag_balancer(&balancer.id, tags).await?;
            }
            self.sync_groups(&balancer, &attached, |_| true).await?;
            self.sync_listeners(&balancer, &wish.listeners, |_| true).await?;
            if !wish.listeners.is_empty() {
                self.sync_health_check(&balancer, &wish.health_check).await?;
                reached.insert(wish.health_check.port);
            }
        } else {
            self.sync_guest(&mut balancer, uid, &wish.listeners).await?;
            self.sync_groups(&balancer, &[&group.id], |_| false).await?;
            reached.insert(balancer.health_check.port);
        }
        let attributes = (standing == Standing::Owner).then_some(&wish.attributes[..]);
        self.sync_connections(&balancer, uid, &node_ports, &wish.proxied_ports, attributes).await?;

        let is_member = |vm: &&Vm| members.contains(&vm.id.as_str()) || balancer.backend_vm_ids.contains(&vm.id);
        let rules = reached.into_iter().map(|port| Rule::tcp(port, &group.id)).collect();
        for node_group in self.controller_groups(&groups, &Vec::from_iter(vms.iter().filter(is_member))) {
            self.sync_rules(node_group, &rules, |rule| rule.source == group.id).await?;
        }
        self.sync_members(&balancer, &members, |id| {
            standing == Standing::Owner || self.is_guests_member(&balancer, &vms, id)
        })
        .await?;
        outcome(&balancer, wish, request, &name)
    }

    /// The Net of the targets, which a load balancer that exists must be in too.
    async fn service_net(&self, balancer: Option<&LoadBalancer>, targets: &[&Vm]) -> Result<String> {
        let net = match targets.iter().find(|vm| !vm.net_id.is_empty()) {
            Some(vm) => Some(vm.net_id.clone()),
            None => self.net_id().await?,
        };
        match (net, balancer) {
            (Some(net), Some(balancer)) if net != balancer.net_id => {
                Err(ErrorKind::NotAllowed.with(format!("the load balancer {} is not in the Net {net}", balancer.id)))
            }
            (Some(net), _) => Ok(net),
            (None, Some(balancer)) => Ok(balancer.net_id.clone()),
            (None, None) => Err(ErrorKind::Pending.with("Waiting for a Node, which shows the Net to use")),
        }
    }

    /// A guest leaves alone the listeners that are not its own, and what the load balancer has only one of.
    fn keep_to_free_ports(&self, balancer: &LoadBalancer, uid: &str, wish: &mut Wish) {
        let (own, name) = (self.guest_ports(balancer, uid), &balancer.id);
        let is_taken = |port| !own.contains(&port) && balancer.listeners.iter().any(|it| it.load_balancer_port == port);
        for listener in wish.listeners.extract_if(.., |listener| is_taken(listener.load_balancer_port)) {
            wish.warnings.push(format!("the load balancer {name} already serves port {}", listener.load_balancer_port));
        }
        wish.warnings.push(format!(
            "the load balancer {name} keeps its own health check, on port {}, time-outs, groups and tags; all of its \
             listeners share one list of targets",
            balancer.health_check.port
        ));
    }

    pub(super) async fn delete_service_balancer(&self, uid: &str) -> Result<()> {
        let group = self.own_groups().await?.remove(&format!("{GROUP_PREFIX}{uid}"));
        for balancer in self.client.list::<LoadBalancer>(json!({})).await? {
            if self.is_made_for(&balancer, uid) {
                self.delete_balancers(&[&balancer]).await?;
            } else if self.guests(&balancer).iter().any(|guest| guest == uid) {
                self.remove_guest(&balancer, uid, group.as_ref().map(|group| group.id.as_str())).await?;
            }
        }
        if let Some(group) = group {
            self.revoke_references(&self.in_net(&group.net_id).await?, &[&group.id]).await?;
            self.client.delete(&group).await?;
        }
        Ok(())
    }

    /// A Service's group is made first and deleted last.
    pub(super) async fn services_with_groups(&self) -> Result<BTreeSet<String>> {
        let purposes = self.own_groups().await?.into_keys();
        Ok(purposes.filter_map(|purpose| Some(purpose.strip_prefix(GROUP_PREFIX)?.to_owned())).collect())
    }
}

/// As the vendor's controller names it.
fn default_name(service: &ServiceRef) -> String {
    format!("{:.32}", service.uid.replace('-', ""))
}

/// The rules of the Service's own group. With only IPv6 ranges, nobody is let in.
fn admitted(ranges: &[IpNet], wish: &Wish) -> BTreeSet<Rule> {
    let mut sources: Vec<_> =
        ranges.iter().filter(|range| matches!(range, IpNet::V4(_))).map(|it| it.trunc().to_string()).collect();
    sources.extend(ranges.is_empty().then(|| ANYWHERE.to_owned()));
    let ports = wish.listeners.iter().map(|listener| listener.load_balancer_port);
    ports.flat_map(|port| sources.iter().map(move |source| Rule::tcp(port, source))).collect()
}

/// How another of the load balancer's groups would let in more than the source ranges.
fn leak<'a>(ranges: &[IpNet], wish: &Wish, mut others: impl Iterator<Item = &'a SecurityGroup>) -> Option<String> {
    let is_within =
        |source: &str| source.parse::<IpNet>().is_ok_and(|source| ranges.iter().any(|it| it.contains(&source)));
    let opens = |rule: &Rule| wish.listeners.iter().any(|listener| rule.admits_tcp(listener.load_balancer_port));
    others.find_map(|group| {
        let rule =
            group.rules().into_iter().find(|rule| !ranges.is_empty() && opens(rule) && !is_within(&rule.source))?;
        Some(format!(
            "the source ranges cannot be enforced, since the security group {} lets in {}",
            group.id, rule.source
        ))
    })
}

fn outcome(balancer: &LoadBalancer, wish: Wish, request: &BalancerRequest<'_>, name: &str) -> Result<Balancer> {
    let (mut warnings, address) = (wish.warnings, balancer.public_ip.parse().ok());
    for (what, differs) in [
        ("name", balancer.id != name),
        ("type", balancer.load_balancer_type != balancer_type(wish.internal)),
        ("address", request.address.is_some() && request.address != address),
    ] {
        if differs {
            warnings
                .push(format!("the {what} of the load balancer {} cannot change; make the Service again", balancer.id));
        }
    }
    if wish.shows_address && address.is_none() {
        warnings.push("the API does not show this load balancer's address, so its host name is given".into());
    }
    let address = address.filter(|_| wish.shows_address);
    let mut ingress = Vec::from_iter(address.map(if wish.is_vip { Ingress::Address } else { Ingress::ProxiedAddress }));
    if wish.shows_name || ingress.is_empty() {
        ingress.push(Ingress::Hostname(balancer.host_name()?));
    }
    Ok(Balancer { ingress, warnings })
}
