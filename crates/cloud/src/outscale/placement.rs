//! What of the account a Service's annotations may name, and where its new load balancer goes.

use std::net::IpAddr;

use capstan_api::infrastructure::OutscaleSubnetRole::{ControlPlane, Public, Worker};
use serde_json::{Value, json};

use super::Outscale;
use super::annotations::Wish;
use super::balancers::balancer_type;
use super::model::{PublicIp, Resource, SecurityGroup, Subnet};
use super::tags::VENDOR_ROLE;
use crate::names::label;
use crate::{ErrorKind, Reach, Result};

const IP_POOL: &str = "OscK8sIPPool";

impl Outscale {
    /// The account's owner lends a resource to a hosted cluster's Services by tagging it.
    fn is_lent(&self, resource: &impl Resource) -> bool {
        let is_made_for_a_purpose = resource.tags().has(label::CLUSTER_ID);
        !is_made_for_a_purpose && (self.reach == Reach::Account || resource.tags().has(&self.vendor_tag()))
    }

    fn not_lent(&self, what: &str) -> crate::Error {
        let condition =
            if self.reach == Reach::Cluster { format!(" with the tag {}", self.vendor_tag()) } else { String::new() };
        ErrorKind::NotAllowed.with(format!("there is no {what}{condition}"))
    }

    pub(super) fn check_borrowings(&self, wish: &Wish, groups: &[SecurityGroup]) -> Result<()> {
        if let Some(id) = wish.groups.iter().find(|id| !groups.iter().any(|it| it.id == **id && self.is_lent(it))) {
            return Err(self.not_lent(&format!("security group {id:?} in the Net")));
        }
        let mut certificates = wish.listeners.iter().map(|listener| &listener.server_certificate_id);
        match certificates.find(|orn| !orn.is_empty() && self.adoptable.require(orn).is_err()) {
            Some(orn) => Err(ErrorKind::NotAllowed.with(format!(
                "the CapstanCluster's spec.cloudControllers.allowedLoadBalancers does not list the certificate {orn:?}"
            ))),
            None => Ok(()),
        }
    }

    /// The part of the request for a new load balancer that can never change.
    pub(super) async fn place(&self, net: &str, wish: &Wish, address: Option<IpAddr>) -> Result<Value> {
        let subnet = self.service_subnet(net, wish).await?;
        let mut body = json!({"LoadBalancerType": balancer_type(wish.internal), "Subnets": [subnet]});
        let (filter, what) = match (&wish.ip_id, address, &wish.ip_pool) {
            (Some(id), ..) => (json!({"PublicIpIds": [id]}), format!("{id:?}")),
            (_, Some(address), _) => (json!({"PublicIps": [address]}), address.to_string()),
            (.., Some(pool)) => (json!({"Tags": [format!("{IP_POOL}={pool}")]}), format!("in the pool {pool:?}")),
            _ => return Ok(body),
        };
        if wish.internal {
            return Err(ErrorKind::Unsupported.with("the address of an internal load balancer cannot be chosen"));
        }
        let ips = self.client.list::<PublicIp>(filter).await?;
        let ip = ips.into_iter().find(|ip| ip.link_public_ip_id.is_empty() && self.is_lent(ip));
        body["PublicIp"] = ip.ok_or_else(|| self.not_lent(&format!("free public IP {what}")))?.public_ip.into();
        Ok(body)
    }

    async fn service_subnet(&self, net: &str, wish: &Wish) -> Result<String> {
        let mut subnets = self.in_net::<Subnet>(net).await?;
        let is_the_clusters =
            |subnet: &Subnet| [Public, ControlPlane, Worker].iter().any(|role| self.has_role(subnet, *role));
        subnets.retain(|subnet| is_the_clusters(subnet) || self.is_lent(subnet));
        if let Some(id) = &wish.subnet {
            let is_usable = subnets.iter().any(|subnet| subnet.id == *id);
            return if is_usable { Ok(id.clone()) } else { Err(self.not_lent(&format!("subnet {id:?} in the Net"))) };
        }
        subnets.retain(|subnet| wish.subregion.as_ref().is_none_or(|name| *name == subnet.subregion_name));
        subnets.sort_by_key(|subnet| subnet.ip_range);
        let by_spec = self.with_role(&subnets, if wish.internal { Worker } else { Public }).into_iter().next();
        let mut roles = ["service.internal", "service", "loadbalancer"].into_iter().skip(usize::from(!wish.internal));
        let by_tag = roles.find_map(|role| subnets.iter().find(|subnet| subnet.tags.has_role(role)));
        by_spec.or(by_tag).map(|subnet| subnet.id.clone()).ok_or_else(|| {
            let place = wish.subregion.as_deref().unwrap_or(net);
            ErrorKind::InvalidSpec
                .with(format!("no subnet in {place:?} is for load balancers; tag one {VENDOR_ROLE}service"))
        })
    }
}
