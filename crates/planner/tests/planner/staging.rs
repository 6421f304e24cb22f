//! Machines that boot ahead of their turn.

use capstan_api::family::{ControlPlane, Family};
use capstan_planner::{Desired, next_deadline, status};
use serde_json::{Value, json};

use crate::scene::{Scene, check, minutes, now};

const NEW: &str = "new, unreachable, want 3";

#[test]
fn at_creation_and_scale_up_all_boot_at_once() {
    check(&format!("{NEW}, domains x y z; a arriving in=x"), "stage a machine in y");
    check(&format!("{NEW}, domains x y z; a arriving in=x, b staged in=y"), "stage a machine in z");
    check(&format!("{NEW}; a arriving, b staged, c staged"), "wait: the first machine has not finished kubeadm init");
    check("want 5; a, b, c", "create a machine to join");
    check("want 5; a, b, c, d arriving", "stage a machine");
    check("want 5; a, b, c, d arriving, e staged", "wait: Machine d has not finished joining");
}

#[test]
fn nothing_is_staged_beside_a_machine_that_gives_no_ground_for_it() {
    for words in ["no-host-yet", "old-bootstrap", "infrastructure-unready", "age=11 admitted=11"] {
        check(&format!("want 5; a, b, c, d arriving {words}"), "wait: Machine d has not finished joining");
    }
    check("want 5, unstaged; a, b, c, d arriving", "wait: Machine d has not finished joining");
}

#[test]
fn one_is_admitted_wherever_one_would_be_created() {
    check("want 3; a, b staged, c staged", "admit b");
    check("want 3; a, b staged admitted=1, c staged", "wait: Machine b has not finished joining");
    check("want 3; a, b learner, c staged", "wait: Machine b has not finished joining");
    check("want 3; a, b silent, c staged", "wait: Machine b is not healthy: its etcd member does not answer");
    check("want 3, remediating x; a, b, c staged", "admit c in place of x");
    check("want 3, no snapshot; a old, b staged", "wait: a snapshot of etcd is taken before the upgrade");
}

#[test]
fn a_rollout_stages_up_to_its_surge_and_etcd_grows_by_one() {
    check("want 3; a old, b old, c old, d arriving", "wait: Machine d has not finished joining");
    check("want 3, surge 2; a old, b old, c old, d arriving", "stage a machine");
    check("want 3, surge 2; a old, b old, c old, d arriving, e staged", "wait: Machine d has not finished joining");
    check("want 3, surge 9; a old, b, c, d arriving", "wait: Machine d has not finished joining");
    check("want 3, surge 3; a old, b old, c old, d, e staged, f staged", "delete a as outdated");
    check("want 3, surge 3; a old draining, b old, c old, d, e staged", "wait: Machine a is still being deleted");
    check("want 3, surge 3; a old released no-member, b old, c old, d, e staged", "admit e");
    check("want 3, surge 3; a old released no-member, b old, c old, d", "wait: Machine a is still being deleted");
}

#[test]
fn the_next_machine_is_made_as_soon_as_the_host_is_free() {
    let gone = "a old released destroyed no-member";
    check(&format!("want 3; {gone}, b old, c old, d"), "create a machine to join");
    check(&format!("want 3, unstaged; {gone}, b old, c old, d"), "wait: Machine a is still being deleted");
    check(&format!("want 3; {gone}, b, c, d"), "wait: Machine a is still being deleted");
}

#[test]
fn a_founder_whose_etcd_pod_is_not_reported_yet_has_lost_no_quorum() {
    check("want 3, no etcd; a young etcd-stopped, b staged", "wait: no etcd member answers");
    check("want 3, no etcd; a etcd-stopped, b staged", "wait: etcd quorum is lost: 1 of 1 members are down (a)");
}

#[test]
fn a_staged_machine_goes_for_free() {
    check("want 3, unreachable; a, b staged old", "delete b as outdated");
    check("want 1; a, b staged", "delete b to scale down");
    check("want 3; a old, b old, c old, d arriving, e staged", "delete e to scale down");
    check("want 3; a, b arriving, c staged please-remediate", "delete c as unfit to join");
    check("want 1, unreachable; a, b staged draining", "release b");
    check("want 1; a, b staged released", "wait: Machine b is still being deleted");
}

#[test]
fn one_that_has_died_or_stalled_is_passed_over_and_goes_when_no_other_is_left() {
    check("want 3; a, b staged infrastructure-unready, c staged", "admit c");
    check("want 3; a, b arriving, c staged infrastructure-unready", "wait: Machine b has not finished joining");
    check("want 3; a, b, c staged infrastructure-unready", "delete c as unfit to join");
    check("want 3; a, b, c staged no-host-yet", "wait: Machine c has not finished joining");
    check("want 3; a, b, c staged no-host-yet age=10", "delete c as unfit to join");
    check("want 3; a, b, c staged age=600", "admit c");
}

#[test]
fn a_new_founder_starts_alone() {
    check(&format!("{NEW}; a arriving marked, b staged"), "record the remediation of a");
    check(&format!("{NEW}; a arriving draining, b staged"), "delete b to scale down");
    check(&format!("{NEW}; b staged released"), "wait: Machine b is still being deleted");
}

#[test]
fn health_checks_are_kept_off_until_it_is_well_or_its_own_time_is_up() {
    check("want 3; a, b, c staged age=600 admitted=9", "wait: Machine c has not finished joining");
    check("want 3; a, b, c staged age=600 admitted=10", "let health checks judge c");
    check("want 3; a, b, c was-staged admitted=1", "let health checks judge c");
    check("want 3; a, b, c was-staged admitted=1 crashing", "settled");
    check("want 3; a, b, c was-staged admitted=1 unseen-by-core", "settled");
    let scene = Scene::parse("want 3; a, b, c staged age=600 admitted=9");
    assert_eq!(next_deadline(&scene.desired, &scene.seen, now()), Some(minutes(1)));
}

#[test]
fn one_that_joined_without_being_admitted_has_joined() {
    check("want 3; a, b, c was-staged", "let health checks judge c");
    check("want 3; a, b, c was-staged drained", "remove etcd member c");
}

#[test]
fn a_moved_machine_has_its_grace_however_long_ago_it_was_admitted() {
    let scene = "want 3; a old young admitted=9000 no-node-ref, b old, c old";
    check(scene, "wait: Machine a has not finished joining");
}

#[test]
fn status_says_who_is_waiting() {
    let scene = Scene::parse("want 3; a, b arriving, c staged");
    let status = status(&scene.desired, &scene.seen, &scene.plan(), now());
    assert_eq!(status.awaited.unwrap(), "Machine b has not finished joining; Machine c is waiting its turn");
    assert_eq!(status.machine_conditions["c"][0].reason, "WaitingForTurn");
}

/// Whether it stages, is keyless and drains, and its surge.
fn settings(family: Family, template: &str, fields: Value) -> ([bool; 3], usize) {
    let reference = json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": template, "name": "a"});
    let mut spec = json!({
        "version": "v1.34.3",
        "machineTemplate": {"spec": {"infrastructureRef": reference}},
        "rollout": {"strategy": {"rollingUpdate": {"maxSurge": 3}}},
    });
    spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let control_plane = ControlPlane::of(family, Default::default(), serde_json::from_value(spec).unwrap());
    let desired = Desired::new(&control_plane).unwrap();
    ([desired.stages, desired.keyless, desired.drains], desired.max_surge)
}

#[test]
fn the_defaults_depend_on_the_kind_and_the_infrastructure() {
    let all = |on| json!({"capstan": {"stagedJoins": on, "keylessJoins": on, "drainNodes": on}});
    assert_eq!(settings(Family::Capstan, "MetalTemplate", json!({})), ([true; 3], 3));
    assert_eq!(settings(Family::Capstan, "MetalTemplate", all(false)), ([false; 3], 1));
    assert_eq!(settings(Family::Kubeadm, "MetalTemplate", json!({})), ([false; 3], 1));
    assert_eq!(settings(Family::Kubeadm, "MetalTemplate", all(true)), ([true; 3], 3));
    assert_eq!(settings(Family::Capstan, "DockerMachineTemplate", json!({})), ([false, true, true], 1));
    assert_eq!(settings(Family::Capstan, "DockerMachineTemplate", all(true)), ([true; 3], 3));

    let by_file = json!({"joinConfiguration": {"discovery": {"file": {"kubeConfigPath": "/a"}}}});
    for fields in [json!({"kubeadmConfigSpec": by_file}), json!({"version": "v1.30.9"})] {
        assert_eq!(settings(Family::Capstan, "MetalTemplate", fields), ([false, true, true], 1));
    }
}
