//! Pod routes. Podman has no route table, so each machine gets its own copy, and again whenever it restarts.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use futures::{StreamExt, stream};
use ipnet::IpNet;
use tokio::time::Instant;

use super::containers::Container;
use super::{Podman, exec};
use crate::{Error, Result, Route};

/// Marks our routes in the kernel, so that no other is ever removed. No routing daemon uses this number.
const PROTOCOL: &str = "201";
const MACHINES_AT_ONCE: usize = 4;
/// Reading a machine's routes takes an exec, so they are trusted for this long.
const TRUSTED_FOR: Duration = Duration::from_secs(60);

/// By container ID: the run that was given routes and which, and when.
pub type Applied = BTreeMap<String, ((i64, BTreeSet<Route>), Instant)>;

impl Podman {
    pub(super) async fn sync_routes(
        &self,
        routes: &BTreeSet<Route>,
        ranges: &[IpNet],
    ) -> Result<BTreeMap<String, Error>> {
        let mut machines = self.machines().await?;
        // Another container on the network is known to be a Node only by its route.
        let is_gateway =
            |it: &Container| routes.iter().any(|route| it.address().map(IpAddr::V4) == Some(route.gateway));
        machines.retain(|machine| machine.running && (self.names.owns(&machine.labels) || is_gateway(machine)));
        self.applied_routes.lock().retain(|id, _| machines.iter().any(|machine| machine.id == *id));
        let outcomes = stream::iter(machines).map(|machine| async move {
            let error = self.route_machine(&machine, routes, ranges).await.err()?;
            Some((machine.machine()?.to_owned(), error))
        });
        Ok(outcomes.buffer_unordered(MACHINES_AT_ONCE).filter_map(std::future::ready).collect().await)
    }

    async fn route_machine(&self, machine: &Container, routes: &BTreeSet<Route>, ranges: &[IpNet]) -> Result<()> {
        let own_address = machine.address().map(IpAddr::V4);
        let routes = routes.iter().filter(|route| Some(route.gateway) != own_address).copied().collect();
        let wanted = (machine.pid, routes);
        let is_current = |(applied, at): &(_, Instant)| *applied == wanted && at.elapsed() < TRUSTED_FOR;
        if self.applied_routes.lock().get(&machine.id).is_some_and(is_current) {
            return Ok(());
        }
        self.applied_routes.lock().remove(&machine.id);
        // It has no pods yet, and the next repair comes back to it.
        if self.names.owns(&machine.labels) && !self.can_exec_in(&machine.name).await? {
            return Ok(());
        }
        let add = |route: &Route| format!("route replace {} via {} proto {PROTOCOL}", route.destination, route.gateway);
        let list = format!("route show proto {PROTOCOL}");
        let table = self.ip(machine, wanted.1.iter().map(add).chain([list]).collect()).await?;
        let removals = removals(&table, &wanted.1, ranges);
        if !removals.is_empty() {
            self.ip(machine, removals).await?;
        }
        self.applied_routes.lock().insert(machine.id.clone(), (wanted, Instant::now()));
        Ok(())
    }

    async fn ip(&self, machine: &Container, commands: Vec<String>) -> Result<String> {
        let mut command = vec!["sh", "-c", r#"printf '%s\n' "$@" | ip -force -batch -"#, "sh"];
        command.extend(commands.iter().map(String::as_str));
        exec::run(&self.client, &machine.name, &command).await
    }
}

/// The commands that remove what `table`, as `ip route show` prints it, has within `ranges` and beyond `wanted`.
fn removals(table: &str, wanted: &BTreeSet<Route>, ranges: &[IpNet]) -> Vec<String> {
    let destinations = table.lines().filter_map(|line| {
        let destination = line.split_whitespace().next()?;
        destination.parse().ok().or_else(|| destination.parse::<IpAddr>().ok().map(IpNet::from))
    });
    let destinations =
        destinations.filter(|destination: &IpNet| ranges.iter().any(|range| range.contains(destination)));
    let stale = destinations.filter(|destination| wanted.iter().all(|route| route.destination != *destination));
    stale.map(|destination| format!("route del {destination} proto {PROTOCOL}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_routes_that_are_no_longer_wanted_are_removed() {
        let table = "10.244.1.0/24 via 10.89.0.3 dev eth0 \n10.244.2.0/24 via 10.89.0.4 dev eth0 \n10.244.3.1 via 10.89.0.5\n10.9.0.0/24";
        let wanted = Route { destination: "10.244.1.0/24".parse().unwrap(), gateway: "10.89.0.3".parse().unwrap() };
        let expected = ["route del 10.244.2.0/24 proto 201", "route del 10.244.3.1/32 proto 201"];
        assert_eq!(removals(table, &[wanted].into(), &["10.244.0.0/16".parse().unwrap()]), expected);
    }
}
