//! Removing what the cluster, or one of its Services, has in the cloud.

use std::collections::BTreeSet;

use super::CloudStack;
use super::call::Call;
use super::firewall::Wall;
use super::instances::listing;
use super::marks::CLUSTER;
use super::model::{Address, Named, Network, PortRule, Vm};
use super::opening::Openings;
use crate::{ErrorKind, Result};

impl CloudStack {
    pub(super) async fn tear_down(&self) -> Result<()> {
        self.delete_strays().await?;
        let groups: Vec<Named> = self.client.list(Call::in_project("listAffinityGroups")).await?;
        for group in groups.iter().filter(|group| self.marks.describes(group)) {
            self.client.run(Call::new("deleteAffinityGroup").with("id", &group.id)).await?;
        }
        let networks = self.withdraw(None, None).await?;
        for network in networks.iter().filter(|network| self.marks.owns_network(network)) {
            self.delete_network(network).await?;
        }
        if self.settings.vpc.is_some() {
            for list in self.own_acl_lists(None).await? {
                self.client.run(Call::new("deleteNetworkACLList").with("id", list.named.id)).await?;
            }
            for vpc in self.own("listVPCs", None).await? {
                self.client.run(Call::new("deleteVPC").with("id", vpc.id())).await?;
            }
        }
        Ok(())
    }

    /// CloudStack gives no reason for a refusal.
    async fn delete_network(&self, network: &Network) -> Result<()> {
        let refusal = match self.client.run(Call::new("deleteNetwork").with("id", network.id())).await {
            Err(error) if error.kind == ErrorKind::Refused => error,
            outcome => return outcome,
        };
        let vms: Vec<Vm> = self.client.list(listing().with("networkid", network.id())).await?;
        let names: Vec<_> = vms.iter().filter(|vm| !vm.is_destroyed()).map(|vm| vm.name.as_str()).collect();
        if !names.is_empty() {
            return Err(ErrorKind::Refused.with(format!("{refusal}; it still has the VMs {}", names.join(", "))));
        }
        Err(ErrorKind::Pending.with(format!(
            "Waiting for CloudStack to let go of the network. Destroyed VMs hold it until they are expunged, which by \
             default takes one or two days. An administrator can expunge them now, or turn on \
             allow.user.expunge.recover.vm for later ones ({refusal})"
        )))
    }

    /// Removes the listeners, rules and addresses of a Service, or of the whole cluster. What is on the address `kept`
    /// stays. Returns the account's networks.
    pub(super) async fn withdraw(&self, service: Option<&str>, kept: Option<&Address>) -> Result<Vec<Network>> {
        let leaves = |owner: &str| service.is_none_or(|service| service == owner);
        let networks: Vec<Network> = self.client.list(Call::in_project("listNetworks")).await?;
        for network in &networks {
            for owner in self.marks.acquirers(network).into_iter().filter(|owner| leaves(owner)) {
                self.settle_acquisition(network, owner).await?;
            }
            let goes_whole = service.is_none() && self.marks.owns_network(network);
            for owner in self.marks.claimants(&network.tags) {
                if leaves(owner) && !goes_whole && kept.is_none() {
                    self.withdraw_claims(network.id(), owner).await?;
                }
            }
        }
        let is_kept = |id: &str| kept.is_some_and(|kept| kept.id == id);
        let mut used = BTreeSet::new();
        for rule in self.all_listeners().await?.iter().filter(|rule| !is_kept(&rule.publicipid)) {
            if self.marks.listener_owner(&rule.description).is_some_and(leaves) {
                self.delete_listener(rule).await?;
                used.insert(rule.publicipid.clone());
            }
        }
        for address in self.addresses(|call| call).await?.iter().filter(|address| !is_kept(&address.id)) {
            let made_for = self.marks.address_owner(address);
            if made_for.is_some() && service.is_none() && !address.issourcenat {
                self.release(address).await?;
                continue;
            }
            let mut address = address.clone();
            let claimants: Vec<_> = self.marks.claimants(&address.tags).into_iter().map(str::to_owned).collect();
            for owner in claimants.iter().filter(|owner| leaves(owner)) {
                self.sync_wall(Wall::Address(&address), owner, Openings::new()).await?;
                address = self
                    .client
                    .list_by_id(Call::in_project("listPublicIpAddresses"), &address.id)
                    .await?
                    .pop()
                    .unwrap_or(address);
            }
            // Services may share an address, and then the last to leave releases it.
            match made_for {
                Some(_) if service.is_none() => self.release(&address).await?,
                Some(owner) if leaves(owner) || owner != CLUSTER && used.contains(&address.id) => {
                    self.release_if_idle(&address).await?;
                }
                _ => {}
            }
        }
        Ok(networks)
    }

    /// Reads the network afresh, since a rule that two owners claimed goes only with the second's claim.
    async fn withdraw_claims(&self, network: &str, owner: &str) -> Result<()> {
        match self.network_by_id(network).await? {
            Some(network) => self.sync_wall(Wall::of(&network), owner, Openings::new()).await.map(drop),
            None => Ok(()),
        }
    }

    pub(super) async fn service_owners(&self) -> Result<BTreeSet<String>> {
        let (rules, addresses) = (self.all_listeners().await?, self.addresses(|call| call).await?);
        let networks: Vec<Network> = self.client.list(Call::in_project("listNetworks")).await?;
        let mut owners: BTreeSet<_> =
            rules.iter().filter_map(|rule| self.marks.listener_owner(&rule.description)).collect();
        for address in &addresses {
            // An address that has passed to another Service is no longer its first owner's.
            let is_on_it = |rule: &PortRule| rule.publicipid == address.id;
            owners.extend(self.marks.address_owner(address).filter(|_| !rules.iter().any(is_on_it)));
            owners.extend(self.marks.claimants(&address.tags));
        }
        for network in &networks {
            owners.extend(self.marks.acquirers(network).into_iter().chain(self.marks.claimants(&network.tags)));
        }
        Ok(owners.into_iter().filter(|owner| *owner != CLUSTER).map(str::to_owned).collect())
    }
}
