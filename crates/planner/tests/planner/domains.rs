//! A failure domain that is down.

use crate::scene::check;

fn check_in_three(scene: &str, expected: &str) {
    check(&format!("want 3, domains x y z{scene}"), expected);
}

#[test]
fn a_machine_that_gets_no_instance_is_tried_elsewhere() {
    let machines = |age| format!("; a in=x, c in=z, d in=y booting no-instance age={age}");
    check_in_three(&machines(4), "wait: Machine d has not finished joining");
    check_in_three(&machines(5), "avoid failure domain y");
    check_in_three(&format!(", failed y 0{}", machines(5)), "delete d to try another failure domain");
    check_in_three(", failed y -1; a in=x, c in=z", "create a machine to join in x");
    check_in_three(", failed y -60; a in=x, c in=z", "create a machine to join in y");
}

#[test]
fn so_is_the_first_machine() {
    check_in_three(
        ", new, unreachable, failed x 0; a in=x booting no-instance",
        "delete a to try another failure domain",
    );
    check_in_three(", new, unreachable, failed x 0;", "create a machine to init in y");
}

#[test]
fn a_boot_that_fails_counts_against_its_domain_only_the_second_time() {
    check_in_three("; a in=x, c in=z, d in=y booting marked", "record the remediation of d");
    check_in_three("; a in=x, c in=z, d in=y booting marked retry=0", "avoid failure domain y");
    check_in_three("; a in=x, c in=z, d in=y booting", "wait: Machine d has not finished joining");
}

#[test]
fn a_failure_everywhere_is_waited_out() {
    let waits = "wait: Machine d has not finished joining";
    check_in_three(", failed y -9; a in=x, c in=z, d in=x booting no-instance age=6", waits);
    check("want 3, domains x; a in=x, c in=x, d in=x booting no-instance", waits);
    check_in_three(", failed x -3, failed y -2, failed z -1; a in=x, c in=z", "create a machine to join in y");
}

#[test]
fn an_instance_that_cannot_be_destroyed_holds_nothing_up() {
    check_in_three("; a in=x, b in=y released stuck=9 no-member, c in=z", "wait: Machine b is still being deleted");
    check_in_three("; a in=x, b in=y released stuck=10 no-member, c in=z", "create a machine to join in x");
    check_in_three("; a in=x, b in=y released stuck=10 no-member, c in=z, d in=x", "settled");
    check_in_three("; a in=x, b in=y released stuck=10 down, c in=z", "wait: Machine b is still being deleted");
}
