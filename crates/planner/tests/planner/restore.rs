//! The steps of a restore. The old etcd was gone ten minutes ago.

use capstan_planner::restore::{self, Node, Phase, Record, Report, Stage, Surroundings, Worker};
use jiff::SignedDuration;

use crate::scene::{Scene, minutes, now};

fn record(phase: Phase) -> Record {
    let request = "request".into();
    Record {
        request,
        link_lifetime_seconds: 900,
        phase,
        since: minutes(-10),
        makes_before_breaking: true,
        ..Record::default()
    }
}

fn step(phase: Phase, scene: &str, around: &Surroundings) -> String {
    step_of(&record(phase), scene, around)
}

fn step_of(record: &Record, scene: &str, around: &Surroundings) -> String {
    let scene = Scene::parse(scene);
    restore::plan(&scene.desired, &scene.seen, record, around, now()).to_string()
}

fn reported(report: Report) -> Surroundings {
    Surroundings { report, ..Surroundings::default() }
}

fn node(name: &str, created: i64) -> Node {
    Node { name: name.into(), created: minutes(created), provider_id: Some(format!("id:{name}")), had_machine: true }
}

fn worker(name: &str, created: i64) -> Worker {
    let (node, provider_id) = (Some(name.into()), Some(format!("id:{name}")));
    Worker { name: name.into(), created: minutes(created), node, provider_id, has_controller: true, is_deleting: false }
}

#[test]
fn each_phase_waits_for_what_the_next_relies_on() {
    use Phase::*;
    for (phase, scene, expected) in [
        (DeletingMachines, "want 3; a released, b", "destroy b"),
        (DeletingMachines, "want 3; a released, b draining", "destroy b"),
        (DeletingMachines, "want 3; a released", "wait: Machine a is still being deleted"),
        (DeletingMachines, "want 3; a released hook=x", "wait: Machine a is held by other pre-terminate hooks: x"),
        (DeletingMachines, "want 3;", "enter StartingFirstMachine"),
        (StartingFirstMachine, "want 3;", "create the first machine"),
        (StartingFirstMachine, "unreachable; a young booting", "wait: the first machine has not finished kubeadm init"),
        (StartingFirstMachine, "want 3; a leader", "enter RemovingStaleNodes"),
        (StartingFirstMachine, "unreachable; a booting", "enter DeletingMachines"),
        (StartingFirstMachine, "want 3; a young booting marked", "enter DeletingMachines"),
        (StartingFirstMachine, "want 3; a leader, b", "enter DeletingMachines"),
        (RemovingStaleNodes, "want 3; a leader draining", "enter DeletingMachines"),
        (RemovingStaleNodes, "want 3;", "enter DeletingMachines"),
        (RemovingStaleNodes, "want 3; a leader", "wait: the cluster's API server cannot be reached"),
        (Growing, "want 3; a leader, b, c booting", "grow"),
        (Growing, "want 3; a leader, b, c", "finish"),
    ] {
        assert_eq!(step(phase, scene, &Surroundings::default()), expected, "in {phase}: {scene}");
    }
    let around = Surroundings { infrastructure: vec!["a".into()], ..Surroundings::default() };
    assert_eq!(step(DeletingMachines, "want 3;", &around), "wait: the infrastructure machine a still exists");
}

#[test]
fn stale_nodes_and_late_workers_go_and_nothing_else() {
    let (done, kept) = ("enter Growing", worker("w", -60));
    for (nodes, workers, expected) in [
        (vec![node("a", -5), node("w", -60)], vec![kept.clone()], done),
        (vec![node("old", -60)], vec![], "delete Node old"),
        (vec![Node { had_machine: false, ..node("by-hand", -60) }], vec![], done),
        (vec![Node { provider_id: None, ..node("w", -60) }], vec![kept.clone()], done),
        // Another instance has the name now.
        (vec![Node { provider_id: Some("id:0".into()), ..node("w", -60) }], vec![kept.clone()], "delete Node w"),
        (vec![], vec![kept.clone()], "replace w"),
        // Its kubelet has registered again, and still has the old pod range.
        (vec![node("w", -2)], vec![kept.clone()], "replace w"),
        (vec![], vec![Worker { is_deleting: true, ..kept.clone() }], "wait: Machine w is still being deleted"),
        (vec![], vec![Worker { has_controller: false, ..kept.clone() }], done),
        (vec![], vec![Worker { provider_id: None, node: None, ..kept.clone() }], done),
        (vec![node("new", -1)], vec![worker("new", -3)], done),
    ] {
        let around = Surroundings { nodes: Some(nodes), workers, ..Surroundings::default() };
        assert_eq!(step(Phase::RemovingStaleNodes, "want 3; a leader", &around), expected, "with {around:?}");
    }
}

#[test]
fn no_old_machine_is_touched_until_the_new_one_has_the_snapshot() {
    let silent = "Machine n has not reported through the store that it has the snapshot";
    for (first, report, expected) in [
        ("", Report::Silent, "create the first machine beside the old ones".into()),
        ("n first young booting", Report::Silent, format!("wait: {silent}")),
        ("n first young booting problem=quota", Report::Silent, format!("wait: {silent}: quota")),
        ("n first young booting", Report::Failed(Stage::Tool), format!("wait: Machine n {}", Stage::Tool)),
        ("n first booting age=26", Report::Silent, format!("refuse: {silent}")),
        (
            "n first booting age=26",
            Report::Unknown("503".into()),
            "wait: the first machine's report cannot be read: 503".into(),
        ),
        ("n first young booting drained", Report::Unpacked, "destroy n".into()),
        // Its link for the word would expire too soon.
        ("n first booting age=2521", Report::Unpacked, "destroy n".into()),
        ("n first booting age=26", Report::Unpacked, "enter TakingLastSnapshot".into()),
    ] {
        assert_eq!(step(Phase::PreparingFirstMachine, &format!("want 1; a, {first}"), &reported(report)), expected);
    }
}

#[test]
fn a_last_snapshot_is_taken_if_etcd_answers_and_the_report_must_still_hold() {
    let lacking = |report| Surroundings { lacks_last_snapshot: true, ..reported(report) };
    let step =
        |settings, around| step(Phase::TakingLastSnapshot, &format!("{settings}; a, n first young booting"), &around);
    assert_eq!(step("want 1", lacking(Report::Unpacked)), "wait: a last snapshot of the old etcd is taken");
    assert_eq!(step("unreachable", lacking(Report::Unpacked)), "give the old machines up");
    assert_eq!(step("want 1", reported(Report::Unpacked)), "give the old machines up");
    assert_eq!(step("want 1", reported(Report::Silent)), "enter PreparingFirstMachine");

    let delete_first = Record { makes_before_breaking: false, ..record(Phase::TakingLastSnapshot) };
    assert_eq!(step_of(&delete_first, "want 1; a", &Surroundings::default()), "give the old machines up");
}

#[test]
fn calling_it_off_destroys_only_the_new_machine() {
    let around = Surroundings { is_called_off: true, ..reported(Report::Unpacked) };
    for phase in [Phase::PreparingFirstMachine, Phase::TakingLastSnapshot] {
        assert_eq!(step(phase, "want 1; a, n first young booting", &around), "destroy n");
        assert_eq!(
            step(phase, "want 1; a, n first booting released", &around),
            "wait: Machine n is still being deleted"
        );
        assert_eq!(step(phase, "want 1; a", &around), "call the restore off");
    }
}

#[test]
fn the_held_machine_gets_the_word_once_the_old_infrastructure_is_gone() {
    let held = |phase, started| Record { held: Some("n".into()), started, ..record(phase) };
    let around = |names: &[&str]| Surroundings {
        infrastructure: names.iter().map(|it| it.to_string()).collect(),
        ..Default::default()
    };
    let (deleting, alone) = (held(Phase::DeletingMachines, None), "unreachable; n first booting");
    assert_eq!(step_of(&deleting, "unreachable; n first booting, a", &around(&[])), "destroy a");
    assert_eq!(step_of(&deleting, alone, &around(&["n", "a"])), "wait: the infrastructure machine a still exists");
    assert_eq!(step_of(&deleting, alone, &around(&["n"])), "enter StartingFirstMachine");
    let starting = |started| step_of(&held(Phase::StartingFirstMachine, started), alone, &around(&[]));
    assert_eq!(starting(None), "tell n to start");
    assert_eq!(starting(Some(minutes(-9))), "wait: the first machine has not finished kubeadm init");
    assert_eq!(starting(Some(minutes(-11))), "enter DeletingMachines");
}

#[test]
fn only_a_recent_report_of_this_snapshot_counts() {
    let read = |text, minutes| Report::parse(text, SignedDuration::from_mins(minutes), "ab");
    assert_eq!(read("unpacked ab", 2), Report::Unpacked);
    assert_eq!([read("unpacked ab", 3), read("unpacked cd", 0), read("", 0)], [const { Report::Silent }; 3]);
    assert_eq!(read("failed <anything>", 9), Report::Failed(Stage::Other));
}

#[test]
fn behind_a_new_endpoint_the_address_is_replaced_and_then_the_workers() {
    let around =
        Surroundings { nodes: Some(vec![node("w", -60)]), workers: vec![worker("w", -60)], ..Default::default() };
    let moved = Surroundings { old_endpoint: Some("old:6443".into()), ..around.clone() };
    assert_eq!(step(Phase::RemovingStaleNodes, "want 1; a leader", &moved), "replace the address old:6443");
    let cut_off = Record { workers_are_cut_off: true, ..record(Phase::RemovingStaleNodes) };
    assert_eq!(step_of(&cut_off, "want 1; a leader", &around), "replace w");
}

#[test]
fn the_revision_rises_with_each_restore_whichever_snapshot_it_is_of() {
    let restored = |revision: i64, minute| {
        revision + Record { revision: Some(revision), ..Record::default() }.revision_bump(minutes(minute)).unwrap()
    };
    let newer = restored(9_000, 0);
    let older = restored(1_000, 1);
    let taken_since = restored(newer + 500, 2);
    let older_again = restored(1_000, 3);
    let revisions = [newer, older, taken_since, older_again];
    assert!(revisions.windows(2).all(|pair| pair[1] > pair[0] + 50_000_000), "{revisions:?}");
}

#[test]
fn a_record_of_the_first_release_goes_on_in_its_own_order() {
    // Control planes hold annotations in this form. Never edit it.
    let stored = r#"{"request": "r", "controlPlane": "c", "snapshot": "s", "sha256": "0", "linkLifetimeSeconds": 900,
        "phase": "StartingFirstMachine", "since": "2027-01-01T11:50:00Z"}"#;
    let record = serde_json::from_str(stored).unwrap();
    assert_eq!(step_of(&record, "want 3;", &Surroundings::default()), "create the first machine");
    assert_eq!(step_of(&record, "want 3; a leader", &Surroundings::default()), "enter RemovingStaleNodes");
}

#[test]
fn a_cluster_that_is_being_recovered_is_never_founded_afresh() {
    assert_eq!(
        Scene::parse("new, recovering;").plan(),
        capstan_planner::Step::Wait(capstan_planner::Blocker::AwaitsRestore)
    );
    assert_eq!(Scene::parse("new, recovering; a").plan(), capstan_planner::Step::MarkInitialized);
}
