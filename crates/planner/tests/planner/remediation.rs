//! Machines that a MachineHealthCheck has marked.

use capstan_planner::Step;

use crate::scene::{Scene, check};

#[test]
fn a_machine_whose_etcd_is_stopped_is_judged_by_the_others_and_replaced() {
    check("want 3; a, b etcd-stopped marked, c", "record the remediation of b");
    check("want 3, remediating b; a, b etcd-stopped marked, c", "delete b as unhealthy");
    check("want 3, remediating b; a, b etcd-stopped marked drained, c", "remove etcd member b");
    check("want 3, remediating b; a, c", "create a machine to join in place of b");
    check("want 3, remediating x; a, c, d booting retry=0", "clear the remediation record");
}

#[test]
fn two_dead_of_five_both_go_before_a_replacement_comes() {
    check("want 5; a, b, c, d down marked, e down marked", "record the remediation of d");
    check("want 5, remediating d; a, b, c, e down marked", "record the remediation of e");
    check("want 5, remediating d; a, b, c, e down", "wait: Machine e is not healthy: its etcd member does not answer");
}

#[test]
fn with_two_dead_of_three_nothing_is_deleted() {
    let lost = "wait: etcd quorum is lost: 2 of 3 members are down (b, c)";
    check("want 3, unreachable; a, b down, c down", lost);
    check("want 3, unreachable; a, b down marked, c down marked", lost);
    check("want 3, no etcd; a, b etcd-stopped marked drained, c etcd-stopped", lost);
    check("want 3, unreachable; a, b, c down marked", "wait: the cluster's API server cannot be reached");
}

#[test]
fn machines_that_still_work_are_replaced_one_by_one() {
    check("want 3; a marked, b marked, c marked", "record the remediation of a");
    check("want 3, remediating a; a marked draining, b marked, c marked", "wait: Machine a is still being deleted");
    check("want 3, remediating a; b marked, c marked crashing", "create a machine to join in place of a");
    check("want 3; b marked, c marked, d booting", "wait: Machine d has not finished joining");
}

#[test]
fn remediation_never_takes_what_the_cluster_needs() {
    check("want 3; a marked, b, c down", "wait: removing etcd member a would lose quorum");
    check("want 1; a marked", "wait: no healthy machine would remain without a");
    check(
        "want 3, topology v1.35.0; a down marked, b, c",
        "wait: the cluster's topology is about to set version v1.35.0",
    );
}

#[test]
fn the_worst_machine_goes_first() {
    check("want 3; a marked, b marked crashing, c", "record the remediation of b");
    check("want 3; a marked crashing, b marked down, c", "record the remediation of b");
    check("want 3; a, b marked down, c, d marked booting", "record the remediation of d");
    check("want 5; a marked please-remediate, b marked down, c, d, e", "record the remediation of a");
}

#[test]
fn it_works_with_external_etcd() {
    check("want 2, external etcd, remediating b; a, b down marked", "delete b as unhealthy");
}

#[test]
fn a_machine_that_recovers_is_let_off() {
    check("want 3, remediating b; a, b recovered, c", "cancel the remediation of b");
    check("want 3, remediating b; a, b, c", "clear the remediation record");
}

#[test]
fn a_record_is_dropped_when_no_replacement_is_due() {
    check("want 3, remediating x; a, b, c", "clear the remediation record");
}

#[test]
fn retries_are_counted_spaced_and_limited() {
    let count = |scene| match Scene::parse(scene).plan() {
        Step::RecordRemediation(record) => record.retry_count,
        other => panic!("{other}"),
    };
    assert_eq!(count("want 3; a, b, c booting marked"), 0);
    assert_eq!(count("want 3, max retry 2; a, b, c booting marked retry=1"), 2);
    assert_eq!(count("want 3, max retry 2; a, b, c booting marked retry=2 long-ago"), 0);
    check(
        "want 3, max retry 2; a, b, c booting marked retry=2",
        "wait: Machine c is not replaced again: remediation.maxRetry (2) is reached",
    );
    check(
        "want 3, retry period 10; a, b, c booting marked retry=0",
        "wait: Machine c is not replaced again before 2027-01-01T12:05:00Z",
    );
}
