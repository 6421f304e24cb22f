//! The snapshot before an upgrade, and downgrades.

use crate::scene::check;

const WAITS: &str = "wait: a snapshot of etcd is taken before the upgrade";
const JOIN: &str = "create a machine to join";

#[test]
fn a_snapshot_is_tried_before_any_first_machine_of_a_new_version() {
    check("want 3, no snapshot; a leader old, b old, c old", WAITS);
    check("want 3, surge 0, no snapshot; a old, b old, c leader old", WAITS);
    check("want 3, no snapshot; a leader old", WAITS);
    check("want 3, no snapshot, window closed; a leader old", WAITS);
    check("want 3, no snapshot; a leader old, b old", WAITS);
    check("want 3, no snapshot, remediating c; a leader old, b old", WAITS);
    check("want 1, no snapshot; a leader old drained", WAITS);
}

#[test]
fn nothing_else_waits_for_one() {
    check("want 3, no snapshot; a leader old, b old, c", JOIN);
    check("want 3, no snapshot; a leader old, b old, c old down", "delete c as outdated");
    check("want 3, no snapshot; a leader old, b old, c old down marked", "record the remediation of c");
    check("want 3, no snapshot, rollout after -1; a leader, b, c", JOIN);
    check("want 3, no snapshot; a leader, b", JOIN);
    check("want 1, no snapshot; a leader drained", JOIN);
}

#[test]
fn after_a_failure_only_repair_goes_on() {
    check("want 3, snapshot failed; a leader old, b old, c old", WAITS);
    check("want 3, snapshot failed; a leader old", WAITS);
    check("want 3, snapshot failed; a leader old, b old", "repair without a snapshot");
    check("want 3, snapshot failed, snapshot owed; a leader old, b old", JOIN);
    check("want 3, snapshot failed, snapshot owed; a leader old, b old, c", WAITS);
    check("want 5, snapshot failed, snapshot owed; a leader old, b old, c", WAITS);
    check("want 3, snapshot owed; a leader old, b old, c", "clear the record of an owed snapshot");
}

#[test]
fn no_older_machine_joins_a_newer_one() {
    let refusal = "wait: Machine c has joined with v1.35.0, so only a restore can go back to spec.version";
    check("want 3; a, b, c old version=v1.35.0", refusal);
    check("want 3; a, b, c old version=v1.35.0 booting", "delete c as outdated");
    check("want 3; a, b, c old version=v1.34.9", JOIN);
}
