//! Route tables.

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::error::{IN_USE, Outcome, WRONG_STATE, error, require};
use super::fields::Fields;
use super::nets::comes_with_net;
use super::state::{GATEWAY, NAT, NET, SUBNET, State, TABLE, VM};

impl State {
    pub(super) fn create_table(&mut self, request: &Value) -> Outcome {
        let net = self.named(NET, request)?;
        let local =
            json!({"DestinationIpRange": net["IpRange"], "CreationMethod": "CreateRouteTable", "State": "active"});
        let table = json!({"NetId": net["NetId"], "Routes": [local], "LinkRouteTables": []});
        Ok(json!({"RouteTable": self.add(TABLE, table)}))
    }

    pub(super) fn delete_table(&mut self, request: &Value) -> Outcome {
        require(self.named(TABLE, request)?.list("LinkRouteTables").is_empty(), IN_USE, "the table is linked")?;
        self.forget(TABLE, "RouteTableId", request.text("RouteTableId"));
        Ok(json!({}))
    }

    pub(super) fn link_table(&mut self, request: &Value) -> Outcome {
        let (table, subnet) = (self.named(TABLE, request)?, self.named(SUBNET, request)?);
        require(table["NetId"] == subnet["NetId"], 4086, "SubnetId")?;
        require(self.linked_table(subnet).is_none(), 9059, "SubnetId")?;
        let id = self.new_id("rtbassoc");
        let link = json!({
            "LinkRouteTableId": id, "Main": false, "RouteTableId": request["RouteTableId"],
            "SubnetId": request["SubnetId"],
        });
        self.named_mut(TABLE, request)?.push("LinkRouteTables", link);
        Ok(json!({"LinkRouteTableId": id}))
    }

    pub(super) fn unlink_table(&mut self, request: &Value) -> Outcome {
        let id = request.required("LinkRouteTableId")?;
        let is_it = |link: &Value| link["LinkRouteTableId"] == id && link["Main"] == false;
        require(self.all_mut(TABLE).any(|table| table.discard("LinkRouteTables", is_it)), 5047, id)?;
        Ok(json!({}))
    }

    /// `CreateRoute`, or `UpdateRoute` if `replace` is set.
    pub(super) fn put_route(&mut self, request: &Value, replace: bool) -> Outcome {
        let (table, destination): (_, Ipv4Net) = (self.named(TABLE, request)?, request.parsed("DestinationIpRange")?);
        let net: Ipv4Net = self.named(NET, table)?.parsed("IpRange")?;
        require(destination == destination.trunc() && !net.contains(&destination), 4047, "DestinationIpRange")?;
        let targets = [("GatewayId", GATEWAY), ("NatServiceId", NAT), ("VmId", VM)];
        let targets: Vec<_> = targets.into_iter().filter(|(key, _)| request[key].is_string()).collect();
        let [(key, kind)] = targets[..] else { return Err(error(4046, "a route has exactly one target")) };
        let target = self.get(kind, request.text(key))?;
        require(target["NetId"] == table["NetId"], 4086, key)?;
        require(matches!(target.text("State"), "available" | "running" | "stopped"), WRONG_STATE, key)?;

        let is_same = |route: &Value| route["DestinationIpRange"] == request["DestinationIpRange"];
        let code = if replace { 9053 } else { 9052 };
        require(table.list("Routes").iter().any(is_same) == replace, code, "DestinationIpRange")?;
        let table = self.named_mut(TABLE, request)?;
        table.discard("Routes", is_same);
        let route = json!({
            "DestinationIpRange": destination, key: request[key], "CreationMethod": "CreateRoute",
            "State": "active",
        });
        table.push("Routes", route);
        Ok(json!({"RouteTable": table}))
    }

    pub(super) fn delete_route(&mut self, request: &Value) -> Outcome {
        let (table, destination) = (self.named_mut(TABLE, request)?, request.required("DestinationIpRange")?);
        let is_it =
            |route: &Value| route["DestinationIpRange"] == destination && route["CreationMethod"] == "CreateRoute";
        require(table.discard("Routes", is_it), 5045, destination)?;
        Ok(json!({"RouteTable": table}))
    }

    fn linked_table(&self, subnet: &Value) -> Option<&Value> {
        self.all(TABLE)
            .find(|table| table.list("LinkRouteTables").iter().any(|link| link["SubnetId"] == subnet["SubnetId"]))
    }

    /// The routes of the subnet that `inside` is or is in. One with no table of its own uses the Net's main table.
    pub(super) fn routes_of(&self, inside: &Value) -> &[Value] {
        let main = || self.all(TABLE).find(|table| table["NetId"] == inside["NetId"] && comes_with_net(table));
        self.linked_table(inside).or_else(main).map_or(&[], |table| table.list("Routes"))
    }

    pub(super) fn default_route(&self, inside: &Value) -> Option<&Value> {
        self.routes_of(inside).iter().find(|route| route["DestinationIpRange"] == "0.0.0.0/0")
    }
}
