//! Everything that the account holds, each with the way to remove it behind the provider's back.

use serde_json::{Value, json};

use super::error::{Outcome, error};
use super::fields::Fields;
use super::groups::Permission;
use super::nets::comes_with_net;
use super::state::{BALANCER, GATEWAY, GROUP, IP, KINDS, NAT, NET, SUBNET, State, TABLE, VM, VOLUME};
use super::vms::provider_id;
use crate::Item;
use crate::Loss::{Impossible, Repaired, Reported};

/// An item, with the calls that remove it.
type Entry = (Item, Vec<(&'static str, Value)>);

impl State {
    pub(super) fn inventory(&self) -> Vec<Item> {
        self.entries().into_iter().map(|(item, _)| item).collect()
    }

    pub(super) fn remove(&mut self, item: &Item) -> Outcome<()> {
        let entry = self.entries().into_iter().find(|(other, _)| (other.kind, &other.id) == (item.kind, &item.id));
        let (item, calls) = entry.filter(|(item, _)| item.loss != Impossible).ok_or_else(|| error(5044, &item.id))?;
        for (action, request) in calls {
            self.call(action, &request)?;
        }
        match item.kind {
            "nat-service" => self.finish_nat(&item.id),
            "load-balancer" => self.finish_balancer(&item.id),
            Item::INSTANCE | "bastion" => self.terminate(item.id.rsplit('/').next().unwrap_or_default()),
            _ => {}
        }
        Ok(())
    }

    /// What a resource is called, or else `id` itself.
    fn name<'a>(&'a self, id: &'a str) -> &'a str {
        let shown = KINDS.iter().find_map(|kind| self.get(kind, id).ok());
        let name =
            |shown: &'a Value| shown["SecurityGroupName"].as_str().or(shown["IpRange"].as_str()).or(shown.tag("Name"));
        shown.and_then(name).unwrap_or(id)
    }

    fn entries(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (kind, word) in
            [(NET, "net"), (SUBNET, "subnet"), (GATEWAY, "internet-service"), (IP, "public-ip"), (VOLUME, "volume")]
        {
            let ids = self.all(kind).map(|shown| shown.text(kind.id_field));
            entries.extend(
                ids.map(|id| {
                    (Item::new(word, id, if kind == VOLUME { "" } else { self.name(id) }, Impossible), vec![])
                }),
            );
        }
        for id in self.all(NAT).map(|nat| nat.text("NatServiceId")) {
            entries.push((Item::new("nat-service", id, self.name(id), Repaired), vec![]));
        }
        for vm in self.all(VM) {
            let name = self.name(vm.text("VmId"));
            let is_bastion = vm.tag("OscK8sRole/bastion").is_some();
            let (kind, loss) = if is_bastion { ("bastion", Repaired) } else { (Item::INSTANCE, Reported) };
            entries.push((Item::new(kind, provider_id(vm), name, loss), vec![]));
            // A starting VM is sure to get the address that its tag names.
            let promised = vm.tag("osc.fcu.eip.auto-attach").filter(|_| vm["State"] == "pending");
            if let Some(address) = vm["PublicIp"].as_str().or(promised) {
                let unlink = ("UnlinkPublicIp", json!({"PublicIp": address}));
                entries.push((Item::new("public-ip-link", address, name, Repaired), vec![unlink]));
            }
        }
        entries.extend(self.all(TABLE).flat_map(|table| self.table_entries(table)));
        entries.extend(self.all(GROUP).flat_map(|group| self.group_entries(group)));
        entries.extend(self.all(BALANCER).flat_map(|balancer| self.balancer_entries(balancer)));
        for (item, _) in entries.iter_mut().filter(|(item, _)| self.brought.contains(&item.id)) {
            item.loss = Impossible;
        }
        entries
    }

    fn table_entries(&self, table: &Value) -> Vec<Entry> {
        let id = table.text("RouteTableId");
        let links = table.list("LinkRouteTables").iter().filter(|link| link["Main"] == false);
        let mut entries: Vec<Entry> = links
            .map(|link| {
                let item = Item::new(
                    "route-table-link",
                    link.text("LinkRouteTableId"),
                    self.name(link.text("SubnetId")),
                    Repaired,
                );
                (item, vec![("UnlinkRouteTable", link.clone())])
            })
            .collect();
        if !comes_with_net(table) {
            let unlinks = entries.iter().flat_map(|(_, calls)| calls.clone());
            let calls = unlinks.chain([("DeleteRouteTable", json!({"RouteTableId": id}))]).collect();
            entries.push((Item::new("route-table", id, self.name(id), Repaired), calls));
        }
        for route in table.list("Routes").iter().filter(|route| route["CreationMethod"] == "CreateRoute") {
            // A route to a NAT service that is gone leads nowhere, and so counts as missing.
            if route["NatServiceId"].is_string() && self.named(NAT, route).is_err() {
                continue;
            }
            let to = route.text("DestinationIpRange");
            let item = Item::new("route", format!("{id} {to}"), format!("{} {to}", self.name(id)), Repaired);
            entries.push((item, vec![("DeleteRoute", json!({"RouteTableId": id, "DestinationIpRange": to}))]));
        }
        entries
    }

    fn group_entries(&self, group: &Value) -> Vec<Entry> {
        let (id, name) = (group.text("SecurityGroupId"), group.text("SecurityGroupName"));
        let rule_entry = |permission: Permission| {
            let Permission { protocol, ports: (from, to), peer } = &permission;
            let describe = |group: &str, peer: &str| format!("{group} {protocol} {from}-{to} from {peer}");
            let item = Item::new("firewall-rule", describe(id, peer), describe(name, self.name(peer)), Repaired);
            let request = json!({"SecurityGroupId": id, "Flow": "Inbound", "Rules": [permission.as_rule()]});
            (item, vec![("DeleteSecurityGroupRule", request)])
        };
        let mut entries: Vec<Entry> =
            Permission::all_in(group.list("InboundRules")).into_iter().map(rule_entry).collect();
        if !comes_with_net(group) {
            let item =
                Item::new("security-group", id, name, if self.group_is_used(id) { Impossible } else { Repaired });
            entries.push((item, vec![("DeleteSecurityGroup", json!({"SecurityGroupId": id}))]));
        }
        entries
    }

    fn balancer_entries(&self, balancer: &Value) -> Vec<Entry> {
        let name = balancer.text("LoadBalancerName");
        let mut entries = vec![(Item::new("load-balancer", name, name, Reported), vec![])];
        for port in balancer.list("Listeners").iter().map(|listener| &listener["LoadBalancerPort"]) {
            let (id, request) =
                (format!("{name}:{port}"), json!({"LoadBalancerName": name, "LoadBalancerPorts": [port]}));
            entries.push((Item::new("listener", &id, &id, Repaired), vec![("DeleteLoadBalancerListeners", request)]));
        }
        for vm in balancer.texts("BackendVmIds") {
            let item = Item::new("target", format!("{name} {vm}"), format!("{name} {}", self.name(vm)), Repaired);
            let request = json!({"LoadBalancerName": name, "BackendVmIds": [vm]});
            entries.push((item, vec![("UnlinkLoadBalancerBackendMachines", request)]));
        }
        entries
    }
}
