//! The Net and its subnets: which there should be, and what each is for.

use capstan_api::infrastructure::OutscaleSubnetRole::{self as Role, ControlPlane, Public, Worker};
use ipnet::Ipv4Net;
use serde_json::json;

use super::Outscale;
use super::model::{Net, Subnet, Tags};
use crate::{ErrorKind, Result};

/// A subnet of the default layout is this many bits longer than its Net.
const SUBNET_BITS: u8 = 4;

/// A subnet that the cluster should have made for it.
pub struct Wanted {
    pub subregion: String,
    pub roles: Vec<Role>,
    range: Option<Ipv4Net>,
}

/// The vendor's words for a role. The first records it; the others let Services' load balancers find a subnet.
fn words(role: Role) -> &'static [&'static str] {
    match role {
        Public => &["loadbalancer", "service"],
        ControlPlane => &["controlplane"],
        Worker => &["worker", "service.internal"],
    }
}

impl Outscale {
    /// The ID of the cluster's Net, be it made or brought.
    pub(super) async fn net_id(&self) -> Result<Option<String>> {
        match self.settings.net_id() {
            Some(id) => Ok(Some(id.to_owned())),
            None => Ok(self.owned::<Net>().await?.into_iter().next().map(|net| net.id)),
        }
    }

    pub(super) fn has_role(&self, subnet: &Subnet, role: Role) -> bool {
        match self.settings.net_id() {
            Some(_) => {
                self.settings.subnets().iter().any(|it| it.id.as_ref() == Some(&subnet.id) && it.roles.contains(&role))
            }
            None => self.owns(subnet) && words(role).iter().all(|word| subnet.tags.has_role(word)),
        }
    }

    /// The subnets of a role, in the order of the failure domains.
    pub(super) fn with_role<'a>(&self, subnets: &'a [Subnet], role: Role) -> Vec<&'a Subnet> {
        let mut found: Vec<_> = subnets.iter().filter(|subnet| self.has_role(subnet, role)).collect();
        let rank = |subnet: &Subnet| self.domains.iter().position(|name| *name == subnet.subregion_name);
        found.sort_by_key(|subnet| (rank(subnet).unwrap_or(usize::MAX), subnet.ip_range));
        found
    }

    /// The subnets that the cluster's machines can use.
    pub(super) async fn subnets(&self) -> Result<Vec<Subnet>> {
        match self.settings.net_id() {
            Some(net) => self.in_net(net).await,
            None => self.owned().await,
        }
    }

    pub(super) fn wanted_subnets(&self) -> Vec<Wanted> {
        let listed = self.settings.subnets();
        if listed.is_empty() {
            let first = [format!("{}a", self.client.region())];
            let subregions = if self.domains.is_empty() { &first[..] } else { &self.domains };
            let trio = |subregion: &String| {
                [Public, ControlPlane, Worker].map(|role| Wanted {
                    subregion: subregion.clone(),
                    roles: vec![role],
                    range: None,
                })
            };
            return subregions.iter().flat_map(trio).collect();
        }
        let wanted = listed.iter().filter_map(|subnet| {
            let range = Some(subnet.cidr.as_ref()?.parse().ok()?);
            Some(Wanted { subregion: subnet.subregion.clone()?, roles: subnet.roles.clone(), range })
        });
        wanted.collect()
    }

    /// The subnets that the user brought. `missing` is the kind of error if one is not there.
    pub(super) async fn brought_subnets(&self, net: &str, missing: ErrorKind) -> Result<Vec<Subnet>> {
        let found = self.in_net::<Subnet>(net).await?;
        let listed = self.settings.subnets().iter().filter_map(|subnet| subnet.id.as_ref());
        let find = |id: &String| {
            let subnet = found.iter().find(|subnet| subnet.id == *id).cloned();
            subnet.ok_or_else(|| missing.with(format!("there is no subnet {id} in a Net {net}")))
        };
        listed.map(find).collect()
    }

    /// Returns all of the cluster's subnets, with those of a failure domain that is no longer listed.
    pub(super) async fn ensure_subnets(&self, net: &Net) -> Result<Vec<Subnet>> {
        let mut subnets = self.in_net::<Subnet>(&net.id).await?;
        for wanted in self.wanted_subnets() {
            let is_it = |subnet: &Subnet| {
                subnet.subregion_name == wanted.subregion
                    && wanted.range.is_none_or(|range| range == subnet.ip_range)
                    && wanted.roles.iter().all(|role| self.has_role(subnet, *role))
            };
            if subnets.iter().any(is_it) {
                continue;
            }
            let range = wanted.range.or_else(|| free_range(net.ip_range, &subnets, &wanted.subregion));
            let range =
                range.ok_or_else(|| ErrorKind::NoFreeAddress.with(format!("{} has no room for a subnet", net.id)))?;
            let body = json!({"NetId": net.id, "IpRange": range, "SubregionName": wanted.subregion});
            let mut subnet = match subnets.iter().position(|subnet| is_left_over(subnet, range, &wanted.subregion)) {
                Some(index) => subnets.remove(index),
                None => self.client.create(body).await?,
            };
            let words: Vec<_> = wanted.roles.iter().flat_map(|role| words(*role)).copied().collect();
            let tags = self.tags_for(&format!("{}-{}", words.first().unwrap_or(&""), wanted.subregion));
            let tags = words.into_iter().fold(tags.with(self.vendor_tag(), "owned"), Tags::with_role);
            self.ensure_tags(&subnet, tags.clone()).await?;
            subnet.tags = tags;
            subnets.push(subnet);
        }
        subnets.retain(|subnet| self.owns(subnet));
        Ok(subnets)
    }
}

/// An interrupted attempt leaves a subnet in our own Net, exactly where the next would put it.
fn is_left_over(subnet: &Subnet, range: Ipv4Net, subregion: &str) -> bool {
    subnet.ip_range == range && subnet.subregion_name == subregion && subnet.tags.is_empty() && subnet.is_unused()
}

fn free_range(net: Ipv4Net, subnets: &[Subnet], subregion: &str) -> Option<Ipv4Net> {
    let blocks = |subnet: &Subnet, range: Ipv4Net| {
        (range.contains(&subnet.ip_range) || subnet.ip_range.contains(&range))
            && !is_left_over(subnet, range, subregion)
    };
    net.subnets(net.prefix_len() + SUBNET_BITS).ok()?.find(|range| !subnets.iter().any(|subnet| blocks(subnet, *range)))
}
