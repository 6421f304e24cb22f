//! The shipped templates, on real nodes in the simulated clouds.

mod cni_recipe;
mod containerd;
mod data_plane;
mod flavors;
mod packages;
mod stock_system;

use anyhow::{Result, ensure};
use capstan_lab::kubectl::text;
use capstan_lab::scenario::cli::require_refusal;
use capstan_lab::scenario::{Cluster, Shape};
use capstan_lab::wait;
use capstan_simulators::scenario::{self, overlay};
use capstan_simulators::{Account, Cloud, cloudstack, hetzner, outscale};
use serde_json::json;

const SECONDS: u64 = 600;

#[test]
#[ignore = "needs the lab"]
fn hetzner_with_routes() -> Result<()> {
    lives_and_dies(hetzner::CLOUD, "hetzner-routed")
}

#[test]
#[ignore = "needs the lab"]
fn hetzner_with_an_overlay() -> Result<()> {
    lives_and_dies(hetzner::CLOUD, "hetzner")
}

#[test]
#[ignore = "needs the lab"]
fn outscale_with_routes() -> Result<()> {
    lives_and_dies(outscale::CLOUD, "outscale-routed")
}

#[test]
#[ignore = "needs the lab"]
fn outscale_with_an_overlay() -> Result<()> {
    lives_and_dies(outscale::CLOUD, "outscale")
}

#[test]
#[ignore = "needs the lab"]
fn cloudstack_with_an_overlay() -> Result<()> {
    lives_and_dies(cloudstack::CLOUD, "cloudstack")
}

fn lives_and_dies(cloud: Cloud, flavor: &str) -> Result<()> {
    let is_routed = flavor.ends_with("-routed");
    scenario::run(&format!("nodes-{flavor}"), cloud, flavor, Shape::new(1, 0), |cluster, account| {
        if is_routed {
            containerd::configure_as_image_builder(cluster)?;
        } else {
            cni_recipe::follow(cluster)?;
        }
        cluster.apply()?;
        scale(cluster, account, 0, is_routed)?;
        scale(cluster, account, 1, is_routed)?;
        scenario::require_firewall(cluster, account)?;
        cluster.require_health_checks()?;
        require_boot_log(cluster, flavor)?;
        if is_routed {
            pods_depend_on_the_routes(cluster, account)?;
        } else {
            cni_recipe::require_applied(cluster)?;
            cluster.require_pod_network()?;
        }
        scale(cluster, account, 0, is_routed)
    })
}

/// Of the three clouds, only OUTSCALE shows one.
fn require_boot_log(cluster: &Cluster, flavor: &str) -> Result<()> {
    if !flavor.starts_with("outscale") {
        return require_refusal(cluster.require_boot_log(), "this backend cannot read an instance's log");
    }
    cluster.require_boot_log()
}

/// Waits until the cluster, and the cloud, have one control-plane machine and this many workers.
fn scale(cluster: &Cluster, account: &Account, workers: usize, is_routed: bool) -> Result<()> {
    let (shape, plane) = (Shape::new(1, workers), account.data_plane()?);
    cluster.edit("machinedeployment", &json!({"replicas": workers}))?;
    if !is_routed {
        overlay::install(cluster, shape.machines(), SECONDS, |node| plane.exec(text(&node["spec"]["providerID"])))?;
    }
    cluster.wait_for(shape, SECONDS)?;
    wait::until("the cloud to match the cluster", 120, || {
        let (world, nodes) = (account.world()?, cluster.workload()?.list("nodes")?);
        ensure!(world.vms.len() == nodes.len(), "there are {} VMs", world.vms.len());
        let mut wanted = Vec::new();
        for node in &nodes {
            let address = world.vm(text(&node["spec"]["providerID"])).map(|vm| vm.private_address());
            ensure!(address.is_some(), "no VM has the provider ID {}", node["spec"]["providerID"]);
            wanted.extend(is_routed.then(|| (text(&node["spec"]["podCIDR"]).to_owned(), address.flatten())));
        }
        let mut routes: Vec<_> =
            world.routes.iter().map(|route| (route.destination.to_string(), Some(route.gateway))).collect();
        routes.sort();
        // Each subnet's table may have a copy.
        routes.dedup();
        wanted.sort();
        ensure!(routes == wanted, "the routes are {routes:?}, and not {wanted:?}");
        Ok(())
    })
}

fn pods_depend_on_the_routes(cluster: &Cluster, account: &Account) -> Result<()> {
    cluster.with_pod_network(|pods_talk| {
        for withheld in [true, false] {
            account.data_plane()?.withhold_routes(withheld);
            wait::until("pods to follow the routes", 120, || {
                ensure!(pods_talk()? != withheld, "they talk: {withheld}; the routes are withheld: {withheld}");
                Ok(())
            })?;
        }
        Ok(())
    })
}
