//! Public addresses, which have no name to be known by.
//!
//! So we pick a free one, note it in a tag on the network, ask for exactly that one, tag it, and drop the note. After
//! a crash, the note says which untagged address is ours.

use std::net::Ipv4Addr;

use super::CloudStack;
use super::call::Call;
use super::marks::{CLUSTER, Marks};
use super::model::{Address, Network, Rule};
use crate::names::{self, label};
use crate::{ErrorKind, Result};

const SUBJECT: &str = "acquiring";

impl Marks {
    /// Who an address was acquired for, if by this cluster.
    pub fn address_owner<'a>(&self, address: &'a Address) -> Option<&'a str> {
        self.is_tagged(&address.tags).then(|| address.tags.get(label::SERVICE_UID).unwrap_or(CLUSTER))
    }

    /// Those for whom an acquisition on this network is unfinished.
    pub fn acquirers<'a>(&self, network: &'a Network) -> Vec<&'a str> {
        let prefix = self.notes(SUBJECT);
        network.tags.iter().filter_map(|(key, _)| key.strip_prefix(&prefix)).collect()
    }
}

impl CloudStack {
    pub(super) async fn addresses(&self, filter: impl FnOnce(Call) -> Call) -> Result<Vec<Address>> {
        self.client.list(filter(Call::in_project("listPublicIpAddresses"))).await
    }

    pub(super) async fn own_address(&self, owner: &str) -> Result<Option<Address>> {
        let tagged = self.addresses(|call| call.with_tags([self.marks.tag()])).await?;
        Ok(tagged.into_iter().find(|address| self.marks.address_owner(address) == Some(owner)))
    }

    /// `None` unless the account holds it.
    pub(super) async fn held_address(&self, ip: Ipv4Addr) -> Result<Option<Address>> {
        let found = self.addresses(|call| call.with("ipaddress", ip)).await?;
        Ok(found.into_iter().find(|address| address.ipaddress == Some(ip)))
    }

    /// The address that the network's machines are seen to come from.
    pub(super) async fn source_nat(&self, network: &Network) -> Result<Option<Ipv4Addr>> {
        let found =
            self.addresses(|call| within(call, network, "associatednetworkid").with("issourcenat", true)).await?;
        Ok(found.into_iter().find_map(|address| address.ipaddress))
    }

    /// Acquires `chosen`, or any free address. Call [`Self::settle_acquisition`] first.
    pub(super) async fn acquire(&self, network: &Network, owner: &str, chosen: Option<Ipv4Addr>) -> Result<Address> {
        if network.vpcid.is_none() && !network.shares_addresses() {
            self.ensure_source_nat(network, chosen).await?;
        }
        let ip = match chosen {
            Some(ip) => Some(ip),
            None => self.free_address(network, owner, None).await?,
        };
        let (key, text) = (self.marks.notes(SUBJECT) + owner, ip.map(|ip| ip.to_string()));
        let note: Vec<_> = text.iter().map(|text| (key.as_str(), text.as_str())).collect();
        self.retag("createTags", network.holder(), note.clone()).await?;
        let call = within(Call::in_project("associateIpAddress"), network, "networkid").maybe("ipaddress", ip);
        let acquired = match self.client.make::<Address>(call).await {
            Ok(address) => Ok(self.tag_address(address, owner).await?),
            // Somebody else may have been quicker, and then the note must not point at their address.
            Err(error) if error.code.as_deref().is_some_and(|code| ["431", "532", "533", "535"].contains(&code)) => {
                Err(error)
            }
            Err(error) => return Err(error),
        };
        self.retag("deleteTags", network.holder(), note).await?;
        acquired
    }

    /// A network's first address serves source NAT, and is the network's as if its first VM had brought it.
    async fn ensure_source_nat(&self, network: &Network, spared: Option<Ipv4Addr>) -> Result<()> {
        if self.source_nat(network).await?.is_some() {
            return Ok(());
        }
        let ip = self.free_address(network, CLUSTER, spared).await?;
        let call = Call::in_project("associateIpAddress").with("networkid", network.id());
        self.client.run(call.maybe("ipaddress", ip)).await
    }

    /// Finishes an acquisition that was cut short, so that its address is tagged or known never to have been ours.
    pub(super) async fn settle_acquisition(&self, network: &Network, owner: &str) -> Result<()> {
        let key = self.marks.notes(SUBJECT) + owner;
        let Some(note) = network.tags.get(&key) else { return Ok(()) };
        if let Ok(ip) = note.parse()
            && let Some(address) = self.held_address(ip).await?
        {
            if address.state == "Allocating" {
                return Err(ErrorKind::Pending.with(format!("Waiting for CloudStack to allocate {ip}")));
            }
            if address.serves(network) && self.is_untouched(&address).await? {
                self.tag_address(address, owner).await?;
            }
        }
        self.untag(network.holder(), &[&key]).await
    }

    /// `None` if this cloud does not show its free addresses.
    async fn free_address(&self, network: &Network, owner: &str, spared: Option<Ipv4Addr>) -> Result<Option<Ipv4Addr>> {
        let call = |call: Call| {
            let call = call.with("allocatedonly", false).with("forvirtualnetwork", true).with("state", "Free");
            call.with("zoneid", &network.zoneid)
        };
        let mut free = self.addresses(call).await?;
        free.retain(|address| address.state == "Free" && address.ipaddress != spared);
        // Each attempt ranks them differently, so that clusters seldom collide and one bad address blocks nobody.
        let seed = format!("{}/{owner}/{}", self.marks.cluster_id, jiff::Timestamp::now());
        Ok(free
            .into_iter()
            .filter_map(|address| address.ipaddress)
            .min_by_key(|ip| names::digest(&format!("{seed}/{ip}"))))
    }

    pub(super) async fn tag_address(&self, address: Address, owner: &str) -> Result<Address> {
        let mut tags = vec![self.marks.tag()];
        tags.extend((owner != CLUSTER).then_some((label::SERVICE_UID, owner)));
        self.tag(address.holder(), &tags).await?;
        Ok(Address { tags: address.tags.with(&tags), ..address })
    }

    async fn is_idle(&self, address: &Address) -> Result<bool> {
        Ok(!address.isstaticnat
            && self.listeners_on(address).await?.is_empty()
            && self.forwards_on(address).await?.is_empty())
    }

    /// Anything on it shows that somebody else came by the address that we meant to take.
    async fn is_untouched(&self, address: &Address) -> Result<bool> {
        let rules = Call::in_project("listFirewallRules").with("ipaddressid", &address.id);
        Ok(address.tags.iter().next().is_none()
            && self.is_idle(address).await?
            && self.client.list::<Rule>(rules).await?.is_empty())
    }

    /// Gives up an address of ours, unless something still uses it.
    pub(super) async fn release_if_idle(&self, address: &Address) -> Result<()> {
        match self.is_idle(address).await? {
            true => self.release(address).await,
            false => Ok(()),
        }
    }

    /// A network's first address becomes its source NAT address, and can only go with it.
    pub(super) async fn release(&self, address: &Address) -> Result<()> {
        match address.issourcenat {
            true => self.untag(address.holder(), &[label::CLUSTER_ID, label::SERVICE_UID]).await,
            false => self.client.run(Call::new("disassociateIpAddress").with("id", &address.id)).await,
        }
    }
}

/// A tier's addresses belong to its VPC.
fn within(call: Call, network: &Network, network_parameter: &str) -> Call {
    match &network.vpcid {
        Some(vpc) => call.with("vpcid", vpc),
        None => call.with(network_parameter, network.id()),
    }
}
