//! The pre-terminate hook, etcd's members and the end of a control plane.

use crate::scene::check;

#[test]
fn the_member_goes_after_the_drain_and_every_other_hook() {
    check("want 3; a draining, b, c, d", "wait: Machine a is still being deleted");
    check("want 3; a drained hook=balancer, b, c, d", "wait: Machine a is held by other pre-terminate hooks: balancer");
    check("want 3; a drained, b, c, d", "remove etcd member a");
    check("want 3, external etcd; a drained, b, c, d", "release a");
}

#[test]
fn what_only_a_new_machine_needs_holds_no_deletion() {
    for lack in ["no infrastructure", "no endpoint", "no secrets", "no name"] {
        check(&format!("want 3, {lack}; a drained, b, c"), "remove etcd member a");
        check(&format!("want 3, {lack}; a drained no-member, b, c"), "release a");
        check(&format!("new, {lack}; a booting draining"), "release a");
    }
    check("want 3, no name; a marked, b, c", "wait: InvalidSpec: spec.machineNaming.template: it loops");
}

#[test]
fn only_a_former_clusters_last_machine_is_let_go() {
    check("no infrastructure, made again, unreachable; a unowned drained", "release a");
    let waiting = "wait: the cluster's infrastructure is not provisioned yet";
    check("no infrastructure; a drained", waiting);
    check("no infrastructure, made again, unreachable; a drained, b", waiting);
    check("want 1, made again; a drained", "create a machine to join");
}

#[test]
fn the_leader_hands_over_first_to_the_machine_that_will_stay_longest() {
    check("want 3; a old leader, b old, c, d old", "move the etcd leader from a to c");
    check("want 3; a drained leader, b, c, d crashing", "move the etcd leader from a to c");
    check("want 3; a drained leader silent, b, c", "remove etcd member a");
}

#[test]
fn after_a_crash_that_follows_a_removal_the_deletion_finishes_and_no_second_member_goes() {
    check("want 1; a drained no-member, b, c", "release a");
    check("want 1; a drained no-member, b", "release a");
    check("want 1; a drained, b drained no-member, c", "release b");
    check("want 1; a released no-member, b, c", "wait: Machine a is still being deleted");
}

#[test]
fn a_member_that_quorum_needs_stays() {
    check("want 3; a drained, b, c down", "wait: removing etcd member a would lose quorum");
    check("want 3; a drained, b, c alarm", "wait: removing etcd member a would lose quorum");
    // Kubernetes has not noticed yet that c is dead.
    check("want 3; a drained, b, c silent", "wait: removing etcd member a would lose quorum");
    check("want 3; a drained, b, c released", "wait: Machine c is still being deleted");
    check("want 3; a drained, b, c down drained", "remove etcd member c");
    check("want 3; a drained, b, c down marked", "record the remediation of c");
}

#[test]
fn the_last_machine_is_kept_until_its_replacement_is_healthy() {
    check("want 1; a drained", "create a machine to join");
    check("want 1; a drained, b booting", "wait: Machine b has not finished joining");
    check("want 1; a drained, b crashing", "wait: no healthy machine would remain without a");
    check("want 1; a drained, b", "remove etcd member a");
    check("want 1, external etcd; a drained", "create a machine to join");
}

#[test]
fn a_learner_that_a_failed_join_left_goes_before_the_next_join() {
    check("want 3; a, b, x no-machine learner nameless", "remove etcd member 3");
    check("want 3; a, b, x no-machine learner", "remove etcd member x");
    check("want 3; a, b, c no-node learner nameless drained", "remove etcd member 3");
    check("want 3; a, b, c no-node drained", "remove etcd member c");
}

#[test]
fn a_learner_that_is_still_joining_is_left() {
    let joining = "wait: Machine c has not finished joining";
    check("want 3; a, b, c no-node learner nameless", joining);
    check("want 3; a, b, c no-node learner", joining);
    // A kubelet that does not use its local API server registers before its member is added.
    check("want 3; a, b, c learner nameless", joining);
    check("want 3; a, b drained no-member, c no-node learner nameless", "release b");
}

#[test]
fn a_machine_that_may_yet_join_a_lone_member_is_not_destroyed() {
    check("want 1; a, b young booting drained", "wait: Machine b has not finished joining");
    check("want 1; a, b young booting drained infrastructure-unready", "wait: Machine b has not finished joining");
    check("want 1; a, b young booting drained marked", "release b");
    check("want 1; a, b young booting drained member-removed", "release b");
    check("want 1; a, b booting drained", "release b");
    check("want 3; a, b, c young booting drained", "release c");
}

#[test]
fn a_voter_without_a_machine_goes_once_it_is_dead() {
    check("want 3; a, b, x no-machine down", "remove etcd member x");
    check("want 3; a, b, x no-machine", "wait: etcd member x belongs to no Machine");
    check("want 3; a, b no-node silent, x no-machine down", "wait: Machine b has not finished joining");
}

#[test]
fn a_deleted_control_plane_waits_for_workers_and_not_for_etcd() {
    check("deleting, workers 2; a, b", "wait: 2 worker Machines or MachinePools are deleted first");
    check("deleting, unreachable, no secrets; a draining, b", "delete b with the control plane");
    check("deleting, unreachable; a draining, b draining", "release a");
    check("deleting; a released, b released", "wait: Machine a is still being deleted");
    check("deleting;", "remove the finalizer");
}

#[test]
fn a_deleted_control_plane_leaves_machines_that_it_does_not_control() {
    check("deleting; a unowned", "release a");
    check("deleting; a owner=Other/x", "remove the finalizer");
}
