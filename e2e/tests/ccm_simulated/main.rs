//! The cloud controllers on every backend, between a real API server and a simulated account. No machine here boots:
//! see `ccm_on_nodes` for that.
#![cfg(test)]

mod account;
mod nodes;
mod objects;
mod programs;
mod routes;
mod scene;
mod services;
mod sharing;

/// Long, because tests share their cores. A passing test waits for events, never for this.
const PATIENCE: u64 = 180;

macro_rules! table {
    ($($module:ident::$row:ident: $($backend:ident),+;)*) => {$(
        mod $row {$(
            #[test]
            #[ignore = "needs the lab"]
            fn $backend() -> anyhow::Result<()> {
                crate::$module::$row(capstan_simulators::$backend::CLOUD)
            }
        )+}
    )*};
}

table! {
    nodes::a_node_is_initialized_tainted_and_deleted: hetzner, outscale, cloudstack, pods, podman;
    nodes::doubt_never_deletes_a_node: hetzner, outscale, cloudstack, pods, podman;
    // The backends whose calls are rationed.
    nodes::an_idle_hour_is_cheap: hetzner, outscale, cloudstack;
    // The backends that have routes.
    routes::only_live_routes_remain: hetzner, outscale, podman;
    routes::a_failed_or_lost_route_is_made_good: hetzner, outscale, podman;
    services::a_load_balancer_follows_its_service: hetzner, outscale, cloudstack, pods, podman;
    services::a_node_without_an_instance_is_skipped: hetzner, outscale, cloudstack, pods, podman;
    services::source_ranges_are_never_left_open: hetzner, outscale, cloudstack, pods, podman;
    services::local_traffic_goes_only_to_pods_nodes: hetzner, outscale, cloudstack, pods, podman;
    services::a_selector_limits_the_targets: hetzner;
    services::drift_is_repaired: hetzner, outscale, cloudstack, pods, podman;
    sharing::another_clusters_things_are_refused: hetzner, outscale, cloudstack, pods, podman;
    // The backends on which a Service can name a load balancer, and that have firewalls.
    sharing::an_adopted_listener_survives: hetzner, outscale, cloudstack;
    sharing::a_rule_stays_while_a_service_needs_it: hetzner, outscale, cloudstack;
}
