//! Pod routes. Each goes into every route table that serves one of the cluster's machines.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use serde_json::json;

use super::Outscale;
use super::groups::{ANY, EVERY_PROTOCOL, Rule};
use super::model::{RouteTable, SecurityGroup, TableRoute, Vm};
use super::tags::VENDOR_CLUSTER;
use crate::{Error, ErrorKind, Reach, Result, Route};

impl Outscale {
    pub(super) async fn sync_routes(
        &self,
        routes: &BTreeSet<Route>,
        pod_ranges: &[IpNet],
    ) -> Result<BTreeMap<String, Error>> {
        let vms = self.node_vms().await?;
        let mut failures = BTreeMap::new();
        let mut hops = Vec::new();
        for route in routes {
            let holders: Vec<_> = vms.iter().filter(|vm| vm.address().map(Into::into) == Some(route.gateway)).collect();
            let problem = match (&holders[..], route.destination) {
                (_, IpNet::V6(_)) => "a Net routes only IPv4".to_owned(),
                ([vm], _) => {
                    hops.push((route.destination.to_string(), *vm));
                    continue;
                }
                _ => format!(
                    "several VMs have the address {}; tag the cluster's with {}",
                    route.gateway,
                    self.vendor_tag()
                ),
            };
            failures
                .extend(holders.iter().map(|vm| (self.as_instance(vm).machine, ErrorKind::Unsupported.with(&problem))));
        }
        hops.retain(|(_, vm)| !vm.is_leaving());

        let is_known = |vm: &&Vm| vm.tags.has(&self.vendor_tag()) || hops.iter().any(|(_, hop)| hop.id == vm.id);
        let members: Vec<_> = vms.iter().filter(is_known).collect();
        let mut nets: BTreeSet<_> = members.iter().map(|vm| vm.net_id.clone()).filter(|net| !net.is_empty()).collect();
        if nets.is_empty() {
            nets.extend(self.net_id().await?);
        }
        for net in nets {
            let members: Vec<_> = members.iter().copied().filter(|vm| vm.net_id == net).collect();
            self.admit_pods(&net, &members, pod_ranges).await?;
            let tables = self.in_net::<RouteTable>(&net).await?;
            let strangers = self.strangers(&tables, &vms).await?;
            let is_ours = |route: &TableRoute| !route.vm_id.is_empty() && !strangers.contains(&route.vm_id);
            for table in &tables {
                let is_stale = |route: &&TableRoute| {
                    let destination = &route.destination_ip_range;
                    let is_for_pods =
                        destination.parse::<IpNet>().is_ok_and(|it| pod_ranges.iter().any(|range| range.contains(&it)));
                    is_for_pods
                        && is_ours(route)
                        && !hops.iter().any(|(to, vm)| to == destination && vm.id == route.vm_id)
                };
                let mut table = table.clone();
                for route in table.routes.extract_if(.., |route| is_stale(&&*route)).collect::<Vec<_>>() {
                    self.remove_route(&table, &route).await?;
                }
                let serves = |vm: &&Vm| {
                    table.is_linked_to(&vm.subnet_id)
                        || (table.is_main() && !tables.iter().any(|it| it.is_linked_to(&vm.subnet_id)))
                };
                let is_needed = members.iter().any(serves);
                for (destination, vm) in hops.iter().filter(|(_, vm)| is_needed && vm.net_id == net) {
                    let outcome = match table.route_to(destination) {
                        Some(route) if route.vm_id != vm.id => Err(ErrorKind::NotAllowed.with(format!(
                            "{} already routes {destination} to something that is not this cluster's",
                            table.id
                        ))),
                        _ => self.ensure_route(&table, destination, ("VmId", &vm.id)).await,
                    };
                    self.record(outcome, vm, &mut failures)?;
                }
            }
        }
        for (_, vm) in hops.iter().filter(|(_, vm)| vm.is_source_dest_checked) {
            let outcome = self.client.call("UpdateVm", json!({"VmId": vm.id, "IsSourceDestChecked": false})).await;
            self.record(outcome.map(drop), vm, &mut failures)?;
        }
        Ok(failures)
    }

    /// Notes an error that concerns one machine, and passes on one that the others would meet too.
    fn record(&self, outcome: Result<()>, vm: &Vm, failures: &mut BTreeMap<String, Error>) -> Result<()> {
        match outcome {
            Err(error) if matches!(error.kind, ErrorKind::Refused | ErrorKind::Busy | ErrorKind::NotAllowed) => {
                failures.insert(self.as_instance(vm).machine, error);
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// The live VMs of others that the tables have routes to.
    async fn strangers(&self, tables: &[RouteTable], vms: &[Vm]) -> Result<BTreeSet<String>> {
        let is_claimed = |vm: &Vm| vm.tags.0.keys().any(|key| key.starts_with(VENDOR_CLUSTER));
        let is_ours = |vm: &Vm| self.reach == Reach::Cluster || vm.tags.has(&self.vendor_tag()) || !is_claimed(vm);
        let targets =
            tables.iter().flat_map(|table| &table.routes).map(|route| &route.vm_id).filter(|id| !id.is_empty());
        let unknown: BTreeSet<_> = targets.filter(|id| !vms.iter().any(|vm| vm.id == **id && is_ours(vm))).collect();
        if unknown.is_empty() {
            return Ok(BTreeSet::new());
        }
        Ok(self.client.list::<Vm>(json!({"VmIds": unknown})).await?.into_iter().map(|vm| vm.id).collect())
    }

    /// A security group cannot tell a packet for a pod from one for its machine, so pods and machines may send
    /// anything.
    async fn admit_pods(&self, net: &str, members: &[&Vm], pod_ranges: &[IpNet]) -> Result<()> {
        let groups = self.in_net::<SecurityGroup>(net).await?;
        let groups = self.controller_groups(&groups, members);
        let ranges = pod_ranges.iter().filter(|range| matches!(range, IpNet::V4(_))).map(IpNet::to_string);
        let sources = ranges.chain(groups.iter().map(|group| group.id.clone()));
        let rules = sources.map(|source| Rule::new(EVERY_PROTOCOL, ANY, source)).collect();
        for group in groups {
            self.sync_rules(group, &rules, |_| false).await?;
        }
        Ok(())
    }

    pub(super) async fn remove_routes_to(&self, net: &str, vms: &[Vm]) -> Result<()> {
        for table in self.in_net::<RouteTable>(net).await? {
            for route in table.routes.iter().filter(|route| vms.iter().any(|vm| vm.id == route.vm_id)) {
                self.remove_route(&table, route).await?;
            }
        }
        Ok(())
    }

    async fn remove_route(&self, table: &RouteTable, route: &TableRoute) -> Result<()> {
        self.client
            .remove("DeleteRoute", json!({"RouteTableId": table.id, "DestinationIpRange": route.destination_ip_range}))
            .await
    }
}
