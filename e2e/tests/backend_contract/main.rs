//! One suite for every backend. No machine here boots: see `backends_on_nodes` for that.
//!
//! The rows that go through each call or resource in turn drive the backend directly, since that takes hundreds of
//! clusters. The others run the operator beside Cluster API's core.
#![cfg(test)]

mod check;
mod credentials;
mod direct;
mod drift;
mod failures;
mod identity;
mod interruptions;
mod lifecycle;
mod proxy;
mod scene;

/// Long, because tests share their cores. A passing test waits for events, never for this.
const PATIENCE: u64 = 180;

macro_rules! suite {
    ($($backend:ident),* $(,)?) => {$(
        mod $backend {
            suite!($backend:
                check::the_shipped_templates_pass_without_a_write,
                check::each_planted_fault_is_found,
                interruptions::a_crash_after_each_write_is_adopted,
                interruptions::each_lost_reply_is_adopted,
                interruptions::a_deletion_after_each_write_leaves_nothing,
                interruptions::a_killed_operator_adopts_its_instance,
                interruptions::a_deletion_during_a_slow_start_leaves_nothing,
                drift::whatever_is_removed_is_repaired_or_reported,
                drift::a_dead_instance_or_endpoint_is_reported_and_never_made_again,
                failures::a_failed_read_is_never_taken_for_absence,
                failures::a_machine_stays_ready_while_it_cannot_be_read,
                failures::a_bad_machine_is_named_and_creates_nothing,
                failures::fifty_failing_machines_keep_to_the_budget,
                credentials::that_never_worked_create_nothing_and_hold_nothing_up,
                credentials::that_are_revoked_block_deletion_until_told_otherwise,
                credentials::that_are_shared_outlast_their_namespaces_clusters,
                identity::copied_objects_create_nothing_and_delete_everything,
                identity::namesakes_share_a_brought_network_and_never_mix,
                lifecycle::status_lists_what_was_made_and_what_a_template_gives,
                lifecycle::a_supplied_endpoint_replaces_the_load_balancer,
                lifecycle::a_cluster_lives_and_goes_on_a_users_budget,
                proxy::every_call_goes_through_https_proxy_unless_no_proxy_says_otherwise,
                lifecycle::a_pool_grows_and_goes,
                lifecycle::a_new_api_server_joins_the_endpoint_before_the_next_repair
            );
        }
    )*};
    ($backend:ident: $($module:ident::$row:ident),*) => {$(
        #[test]
        #[ignore = "needs the lab"]
        fn $row() -> anyhow::Result<()> {
            crate::$module::$row(capstan_simulators::$backend::CLOUD)
        }
    )*};
}

suite!(hetzner, outscale, cloudstack, pods, podman,);
