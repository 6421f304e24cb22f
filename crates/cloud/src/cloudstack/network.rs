//! The cluster's network in each zone: one that the user brought, an isolated one, or a tier of a VPC.

use capstan_api::infrastructure::{CloudStackNetwork, CloudStackRef};
use ipnet::Ipv4Net;

use super::CloudStack;
use super::call::Call;
use super::catalogue::{Shelf, by_name, zone_names};
use super::marks::{CLUSTER, Holder};
use super::model::{AclList, Entry, Network, Zone, the_one};
use crate::{Error, ErrorKind, Result};

const ISOLATED_OFFERING: &str = "DefaultIsolatedNetworkOfferingWithSourceNatService";
const TIER_OFFERING: &str = "DefaultIsolatedNetworkOfferingForVpcNetworks";
const VPC_OFFERING: &str = "Default VPC offering";
const VPC_RANGE: &str = "10.0.0.0/16";
/// The attribute by which a failure domain names a network of its own.
const NETWORK_ATTRIBUTE: &str = "network";

/// From release 4.23 a tier can have a firewall at its addresses too, which we would leave shut.
pub fn walled_tier(name: &str) -> Error {
    ErrorKind::Unsupported
        .with(format!("{name:?} gives a VPC tier the Firewall service; only access lists are managed"))
}

impl CloudStack {
    /// The zone of the load balancers. Once there is an endpoint, no change to the failure domains moves it.
    pub(super) async fn home_zone(&self) -> Result<&Zone> {
        self.home.get_or_try_init(|| self.find_home_zone()).await
    }

    async fn find_home_zone(&self) -> Result<Zone> {
        let mut id = self.own_address(CLUSTER).await?.map(|address| address.zoneid);
        if id.is_none() {
            if let Some(name) = self.settings.home_zone(&self.domains) {
                return self.zone(name).await;
            }
            let brought_vpc = self.settings.vpc.as_ref().and_then(CloudStackNetwork::brought);
            let anchor = match (self.settings.brought_network(), brought_vpc) {
                (Some(network), _) => Some(self.brought("listNetworks", "network", &network, None).await?),
                (_, Some(vpc)) => Some(self.brought("listVPCs", "VPC", &vpc, None).await?),
                _ => self.own("listNetworks", None).await?.into_iter().next(),
            };
            id = anchor.map(|network| network.zoneid);
        }
        let mut zones = self.zones().await?;
        zones.retain(|zone| id.as_ref().is_none_or(|id| *id == zone.id));
        match zones.as_slice() {
            [only] => Ok(only.clone()),
            [] => Err(ErrorKind::InvalidSpec.with("the account sees no zone for the cluster")),
            _ => {
                let problem = format!("spec.cloudstack.zone must choose among the zones {}", zone_names(&zones));
                Err(ErrorKind::InvalidSpec.with(problem))
            }
        }
    }

    /// The zones other than the home zone.
    pub(super) async fn other_zones(&self) -> Result<Vec<Zone>> {
        let home = self.home_zone().await?;
        let mut zones = Vec::new();
        for domain in self.domains.iter().filter(|domain| !home.is(&domain.name)) {
            zones.push(self.zone(&domain.name).await?);
        }
        Ok(zones)
    }

    pub(super) fn brought_in(&self, zone: &Zone) -> Option<CloudStackRef> {
        let domain = self.domains.iter().find(|domain| zone.is(&domain.name));
        let named = domain.and_then(|domain| domain.attributes.as_ref()?.get(NETWORK_ATTRIBUTE));
        named.map(|name| by_name(name)).or_else(|| self.settings.brought_network())
    }

    pub(super) async fn brought(
        &self,
        command: &'static str,
        what: &str,
        wanted: &CloudStackRef,
        zone: Option<&Zone>,
    ) -> Result<Network> {
        let call = Call::in_project(command).maybe("zoneid", zone.map(|zone| &zone.id));
        let found = match &wanted.id {
            Some(id) => self.client.list_by_id(call, id).await?,
            None => self.client.list(call.maybe("keyword", wanted.name.as_ref())).await?,
        };
        let found = the_one(found, |network: &Network| &network.named, wanted, what, ErrorKind::InvalidSpec);
        found
            .map_err(|error| zone.iter().fold(error, |error, zone| error.during(&format!("in the zone {}", zone.name))))
    }

    /// The networks or VPCs that were made for the cluster.
    pub(super) async fn own(&self, command: &'static str, zone: Option<&Zone>) -> Result<Vec<Network>> {
        let call = Call::in_project(command).maybe("zoneid", zone.map(|zone| &zone.id));
        let mut found: Vec<Network> = self.client.list(call).await?;
        found.retain(|network| self.marks.owns_network(network));
        found.sort_by_key(|network| (!self.marks.is_tagged(&network.tags), network.id().to_owned()));
        Ok(found)
    }

    /// `None` if it is ours to make, and is not there.
    pub(super) async fn network_in(&self, zone: &Zone) -> Result<Option<Network>> {
        match self.brought_in(zone) {
            Some(wanted) => self.brought("listNetworks", "network", &wanted, Some(zone)).await.map(Some),
            None => Ok(self.own("listNetworks", Some(zone)).await?.into_iter().next()),
        }
    }

    pub(super) async fn require_network(&self, zone: &Zone) -> Result<Network> {
        let gone =
            || ErrorKind::Gone.with(format!("the network {} in the zone {} is gone", self.marks.name(), zone.name));
        self.network_in(zone).await?.ok_or_else(gone)
    }

    pub(super) async fn network_by_id(&self, id: &str) -> Result<Option<Network>> {
        Ok(self.client.list_by_id(Call::in_project("listNetworks"), id).await?.pop())
    }

    /// Finds what would stop [`Self::create_network`].
    pub(super) async fn check_new_network(&self, zone: &Zone) -> Result<()> {
        let offering = self.network_offering(zone).await?;
        if self.settings.vpc.is_some() && offering.service.has("Firewall") {
            return Err(walled_tier(&offering.named.name));
        }
        match self.settings.vpc.as_ref().map(|vpc| (vpc, vpc.brought())) {
            Some((_, Some(wanted))) => {
                self.tier_range(&self.brought("listVPCs", "VPC", &wanted, Some(zone)).await?).await.map(drop)
            }
            Some((vpc, None)) => self.vpc_offering(vpc, zone).await.map(drop),
            None => Ok(()),
        }
    }

    /// Of the zone's network, or of the one that will be made there.
    pub(super) async fn shares_addresses_in(&self, zone: &Zone) -> Result<bool> {
        match self.network_in(zone).await? {
            Some(network) => Ok(network.shares_addresses()),
            None => Ok(self.network_offering(zone).await?.conservemode != Some(false)),
        }
    }

    async fn network_offering(&self, zone: &Zone) -> Result<Entry> {
        let default = by_name(if self.settings.vpc.is_some() { TIER_OFFERING } else { ISOLATED_OFFERING });
        let chosen = self.settings.network.as_ref().and_then(|network| network.offering.as_ref());
        self.look_up(Shelf::NetworkOffering, chosen.unwrap_or(&default), Some(zone)).await
    }

    async fn vpc_offering(&self, vpc: &CloudStackNetwork, zone: &Zone) -> Result<String> {
        let wanted = vpc.offering.clone().unwrap_or_else(|| by_name(VPC_OFFERING));
        Ok(self.look_up(Shelf::VpcOffering, &wanted, Some(zone)).await?.named.id)
    }

    fn marked(&self, command: &'static str, zone: &Zone) -> Call {
        let call = Call::in_project(command).with("zoneid", &zone.id).with("name", self.marks.name());
        call.with("displaytext", self.marks.description())
    }

    fn chosen_range(&self) -> Option<Ipv4Net> {
        self.settings.network.as_ref()?.range()
    }

    pub(super) async fn create_network(&self, zone: &Zone) -> Result<Network> {
        let offering = self.network_offering(zone).await?;
        let mut call = self.marked("createNetwork", zone).with("networkofferingid", offering.named.id);
        let mut range = self.chosen_range();
        if let Some(settings) = &self.settings.vpc {
            let vpc = self.ensure_vpc(settings, zone).await?;
            call = call.with("vpcid", vpc.id()).with("aclid", self.ensure_acl_list(vpc.id()).await?);
            range = Some(self.tier_range(&vpc).await?);
        }
        let call = call.maybe("gateway", range.and_then(|range| range.hosts().next()));
        self.client.get(call.maybe("netmask", range.map(|range| range.netmask()))).await
    }

    /// Tags a network that we made, and puts a tier under its own access list.
    pub(super) async fn finish_network(&self, mut network: Network) -> Result<Network> {
        if !self.marks.owns_network(&network) {
            return Ok(network);
        }
        self.tag(network.holder(), &[self.marks.tag()]).await?;
        if let Some(vpc) = &network.vpcid {
            let list = self.ensure_acl_list(vpc).await?;
            if network.aclid.as_ref() != Some(&list) {
                let call = Call::new("replaceNetworkACLList").with("networkid", network.id()).with("aclid", &list);
                self.client.run(call).await?;
                network.aclid = Some(list);
            }
        }
        Ok(network)
    }

    async fn ensure_vpc(&self, settings: &CloudStackNetwork, zone: &Zone) -> Result<Network> {
        if let Some(wanted) = settings.brought() {
            return self.brought("listVPCs", "VPC", &wanted, Some(zone)).await;
        }
        let vpc = match self.own("listVPCs", Some(zone)).await?.into_iter().next() {
            Some(vpc) if vpc.state != "Enabled" => {
                return Err(ErrorKind::Pending.with(format!(
                    "Waiting for the VPC {}, which is {}",
                    vpc.id(),
                    vpc.state
                )));
            }
            Some(vpc) => vpc,
            None => {
                let around_tier =
                    self.chosen_range().and_then(|tier| Ipv4Net::new(tier.addr(), tier.prefix_len().min(16)).ok());
                let range =
                    settings.range().or(around_tier).map_or(VPC_RANGE.to_owned(), |range| range.trunc().to_string());
                let call =
                    self.marked("createVPC", zone).with("vpcofferingid", self.vpc_offering(settings, zone).await?);
                self.client.make(call.with("cidr", range)).await?
            }
        };
        self.tag(Holder { kind: "Vpc", id: vpc.id(), tags: &vpc.tags }, &[self.marks.tag()]).await?;
        Ok(vpc)
    }

    async fn tier_range(&self, vpc: &Network) -> Result<Ipv4Net> {
        let tiers: Vec<Network> = self.client.list(Call::in_project("listNetworks").with("vpcid", vpc.id())).await?;
        let is_free = |range: &Ipv4Net| {
            let mut taken = tiers.iter().filter_map(|tier| tier.cidr);
            vpc.cidr.is_some_and(|whole| whole.contains(range))
                && !taken.any(|it| it.contains(range) || range.contains(&it))
        };
        let first_free = || vpc.cidr.and_then(|whole| whole.subnets(whole.prefix_len().max(24)).ok()?.find(is_free));
        self.chosen_range().or_else(first_free).filter(is_free).ok_or_else(|| {
            let range = self.chosen_range().map_or("a /24".to_owned(), |range| range.to_string());
            ErrorKind::InvalidSpec
                .with(format!("the VPC {:?} has no room for {range}; set network.cidr", vpc.named.name))
        })
    }

    pub(super) async fn own_acl_lists(&self, vpc: Option<&str>) -> Result<Vec<AclList>> {
        let mut lists: Vec<AclList> =
            self.client.list(Call::in_project("listNetworkACLLists").maybe("vpcid", vpc)).await?;
        lists.retain(|list| self.marks.describes(&list.named));
        Ok(lists)
    }

    async fn ensure_acl_list(&self, vpc: &str) -> Result<String> {
        if let Some(list) = self.own_acl_lists(Some(vpc)).await?.into_iter().map(|list| list.named.id).min() {
            return Ok(list);
        }
        let call = Call::new("createNetworkACLList").with("vpcid", vpc).with("name", self.marks.name());
        Ok(self.client.make::<AclList>(call.with("description", self.marks.description())).await?.named.id)
    }
}
