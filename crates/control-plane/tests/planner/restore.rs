//! The steps of a restore. The old etcd was gone ten minutes ago.

use capstan_control_plane::plan::restore::{self, Node, Phase, Record, Surroundings, Worker};

use crate::scene::{Scene, minutes, now};

fn step(phase: Phase, scene: &str, around: &Surroundings) -> String {
    let record = Record {
        request: "r".into(),
        control_plane: "c".into(),
        snapshot: "s".into(),
        sha256: "0".into(),
        link_lifetime_seconds: 900,
        phase,
        since: minutes(-10),
    };
    let scene = Scene::parse(scene);
    restore::plan(&scene.desired, &scene.seen, &record, around, now()).to_string()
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
