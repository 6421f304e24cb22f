//! The first machine, adoption, scaling and rolling updates.

use crate::scene::{Scene, check, now};

const JOIN: &str = "create a machine to join";

#[test]
fn the_first_machine_waits_for_what_it_needs() {
    check("new, no infrastructure;", "wait: the cluster's infrastructure is not provisioned yet");
    check("new, no endpoint;", "wait: the cluster has no control-plane endpoint yet");
    check("new, want 3, unreachable;", "create a machine to init");
    check("new, want 3, unreachable; a booting", "wait: the first machine has not finished kubeadm init");
    check("new, want 3; a no-node", "mark initialized");
    check("unmarked, want 3; a", "mark initialized");
}

#[test]
fn a_first_machine_that_finishes_init_while_being_deleted_does_not_count() {
    check("new; a draining", "release a");
    check("new; a released", "wait: Machine a is still being deleted");
    check("new, unreachable;", "create a machine to init");
    check("new, remediating a; a marked", "delete a as unhealthy");
}

#[test]
fn a_first_machine_that_never_came_up_is_replaced_when_the_spec_is_mended() {
    check("new, unreachable; a old booting", "delete a as outdated");
    check("new, unreachable; a old", "wait: the first machine has not finished kubeadm init");
}

#[test]
fn a_restore_makes_no_machine_and_removes_no_member() {
    let no_secrets = "wait: the cluster's certificates are not available: Secret ca is missing";
    check("want 3, no secrets, unreachable;", no_secrets);
    check("want 3, no secrets, unreachable; a unowned no-node", "adopt a");
    check("want 3, no secrets, unreachable; a no-node, b unowned no-node", "adopt b");
    check("want 3, no secrets, unreachable; a no-node, b no-node", no_secrets);
    check("want 3; a no-node, b no-node, c no-node", "wait: Machine a has not finished joining");
    check("want 3; a, b, c", "settled");
}

#[test]
fn a_restore_that_brings_the_machines_last_is_as_harmless() {
    let never_twice = "wait: the cluster has run but has no control-plane Machine left, and is never initialized twice";
    check("want 3; a no-machine, b no-machine, c no-machine", never_twice);
    check("want 3; a, b no-machine, c no-machine silent", "wait: etcd member b belongs to no Machine");
}

#[test]
fn a_restored_outdated_machine_is_not_taken_for_one_that_never_came_up() {
    let waits = "wait: Machine c has not finished joining";
    check("want 3; a old, b old, c old young no-node-ref", waits);
    check("want 3, external etcd; a old, b old, c old young no-node-ref", waits);
    check("want 3; a old, b old, c old no-node-ref", "delete c as outdated");
    check("want 3; a old, b old, c old young booting", "delete c as outdated");
    check("want 3; a old, b old, c old, surplus old young no-node-ref", "delete surplus as outdated");
}

#[test]
fn machines_are_adopted_only_if_all_can_be() {
    check("want 3; a unowned old, b unowned", "adopt a");
    check("want 3; a unowned, b owner=Other/x", "wait: control-plane Machine b is controlled by Other/x");
    check(
        "want 3; a unowned, b other-config",
        "wait: Machine b cannot be adopted: its bootstrap config is of another provider",
    );
    check(
        "want 3; a unowned version=v1.32.0",
        "wait: Machine a cannot be adopted: its version is not within one minor version of spec.version",
    );
}

#[test]
fn machines_join_one_at_a_time_and_only_a_healthy_cluster() {
    check("want 3; a", JOIN);
    check("want 3; a, b booting", "wait: Machine b has not finished joining");
    check("want 3; a, b learner", "wait: Machine b has not finished joining");
    check("want 3; a, b silent", "wait: Machine b is not healthy: its etcd member does not answer");
    check("want 3; a alarm", "wait: Machine a is not healthy: its etcd member has raised NOSPACE");
    check(
        "want 3; a, b crashing",
        "wait: Machine b is not healthy: its kube-scheduler pod is failing (CrashLoopBackOff)",
    );
    check("want 3, no etcd; a", "wait: no etcd member answers");
    check("want 3, topology v1.35.0; a", "wait: the cluster's topology is about to set version v1.35.0");
    check("want 2, external etcd; a no-member", JOIN);
}

#[test]
fn a_new_machine_goes_where_there_are_fewest() {
    check("want 3, domains z y x; a in=x", "create a machine to join in y");
    check("want 3, domains x y z; a old in=x, b old in=y, c in=x", "create a machine to join in z");
    check("want 3, domains x y; a in=x, b old in=y, c old in=y", "create a machine to join in y");
}

#[test]
fn scaling_down_takes_the_most_deserving_machine() {
    check("want 1; a, b, c", "delete a to scale down");
    check("want 1; a, b, c please-delete", "delete c to scale down");
    check("want 1; a, b crashing, c", "delete b to scale down");
    check("want 3; a, b, c, d down, e down", "delete d to scale down");
    check("want 1, domains x y; a in=x, b in=y, c in=y", "delete b to scale down");
    check("want 1, domains x; a in=x, b in=x, c in=retired", "delete c to scale down");
    check("want 1; a please-delete, b, c down", "wait: Machine c is not healthy: its etcd member does not answer");
}

#[test]
fn a_rolling_update_surges_by_one_or_none() {
    check("want 3; a old, b old, c old", JOIN);
    check("want 3; a old, b old, c old, d booting", "wait: Machine d has not finished joining");
    check("want 3; a old, b old, c old, d", "delete a as outdated");
    check("want 3; a old draining, b old, c old, d", "wait: Machine a is still being deleted");
    check("want 3, surge 0; a old, b old, c old", "delete a as outdated");
    check("want 3, surge 0; b old, c old", JOIN);
    check("want 1; a old, b", "delete a as outdated");
}

#[test]
fn a_rolling_update_stops_at_a_bad_new_machine_but_not_at_bad_old_ones() {
    check(
        "want 3; a old, b old crashing, c old, d crashing",
        "wait: Machine d is not healthy: its kube-scheduler pod is failing (CrashLoopBackOff)",
    );
    check("want 3; a old crashing, b old crashing, c old crashing", JOIN);
    check("want 3; a old crashing, b old crashing, c old crashing, d", "delete a as outdated");
    check("want 3; a old, b old, c old down", "delete c as outdated");
    check("want 3; a old, b old, c old silent", "wait: Machine c is not healthy: its etcd member does not answer");
}

#[test]
fn the_machine_from_a_broken_spec_goes_first() {
    check("want 3; a old, b old, c old, broken old booting", "delete broken as outdated");
    check("want 3; a old, b old, c old, broken old crashing", "delete broken as outdated");
    check("want 3; a old, broken old booting", "delete broken as outdated");
}

#[test]
fn time_can_start_a_rollout() {
    check("want 1, rollout after 5; a", "settled");
    check("want 1, rollout after -5; a", JOIN);
    check("want 1, rollout after -5; a young", "settled");
    check("want 1, renew days 30; a expires-in-days=31", "settled");
    check("want 1, renew days 30; a expires-in-days=30", JOIN);
}

#[test]
fn by_default_only_a_live_certificate_near_its_end_starts_a_rollout() {
    check("want 1; a expires-in-days=8 read-life-days=365", "settled");
    check("want 1; a expires-in-days=7 read-life-days=365", JOIN);
    check("want 1; a expires-in-days=3 read-life-days=6", "settled");
    check("want 1; a expires-in-days=2 read-life-days=6", JOIN);
    check("want 1; a expires-in-days=1", "settled");
}

#[test]
fn a_new_machines_peers_are_those_that_no_edit_has_left_behind() {
    let peers = |text| {
        let scene = Scene::parse(text);
        capstan_planner::peers(&scene.desired, &scene.seen, now()).join(" ")
    };
    assert_eq!(peers("want 5; a, b old, c expires-in-days=1 read-life-days=365, d booting"), "c a");
    assert_eq!(peers("want 3, rollout after -5; a, b, c young"), "c");
    assert_eq!(peers("want 3, rollout after 5; a, b"), "b a");
}

#[test]
fn a_maintenance_window_holds_back_only_the_start_of_a_rollout() {
    let closed = "wait: the maintenance window opens at 2027-01-03T02:00:00Z";
    check("want 3, window closed; a old, b old, c old", closed);
    check("want 3, window open; a old, b old, c old", "start the rollout");
    check("want 3, window closed, rolling; a old, b old, c old", JOIN);
    check("want 3, window closed, rolling; a, b, c", "finish the rollout");
    check("want 3, window closed; a old, b old, c old down marked", "record the remediation of c");
    check("want 3, window closed; a old, b old", JOIN);
    check("want 3, window closed; a old, b old, repaired", closed);
    check("want 1, window closed; a, b old, c", "delete b to scale down");
}

#[test]
fn certificates_are_not_left_to_expire_for_a_maintenance_window() {
    check(
        "want 1, window closed, renew days 7; a expires-in-days=6",
        "wait: the maintenance window opens at 2027-01-03T02:00:00Z",
    );
    check("want 1, window closed, renew days 7; a expires-in-days=2", "start the rollout");
}

#[test]
fn on_upstreams_kind_no_machine_is_replaced_unless_a_field_asks() {
    for (settings, machines, on_our_kind) in [
        ("want 1", "a expires-in-days=7 read-life-days=365", JOIN),
        ("want 3, domains x y z", "a in=x, c in=z, d in=y booting no-instance age=5", "avoid failure domain y"),
        ("want 1, new, unreachable", "a old booting", "delete a as outdated"),
    ] {
        check(&format!("{settings}; {machines}"), on_our_kind);
        assert!(!Scene::parse(&format!("upstreams kind, {settings}; {machines}")).plan().is_action(), "{machines}");
    }
    check("upstreams kind, want 1, renew days 30; a expires-in-days=30", JOIN);
}
