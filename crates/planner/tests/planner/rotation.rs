mod simulation;
mod world;

use capstan_planner::rotation::{self, *};

use crate::scene::{Scene, minutes, now};

const WELL: &str = "want 1; a";

/// In `stage`, asked for `goal`, with the keys written and nothing published amiss.
fn under_way(stage: Stage, goal: Stage) -> Surroundings {
    let previous = if stage == Stage::Sign { Stage::Trust } else { Stage::Old };
    Surroundings {
        request: Some(Request { name: "r".into(), goal }),
        record: Some(Record { stage, previous, ..Record::new("r") }),
        are_keys_written: true,
        pins: Some(Vec::new()),
        published: Some(Published::default()),
        fleet: Some(Fleet::default()),
        ..Surroundings::default()
    }
}

fn with_record(mut around: Surroundings, change: impl FnOnce(&mut Record)) -> Surroundings {
    change(around.record.as_mut().unwrap());
    around
}

fn complete(stage: Stage, goal: Stage) -> Surroundings {
    with_record(under_way(stage, goal), |record| record.is_complete = true)
}

fn next(scene: &str, around: &Surroundings) -> RotationStep {
    let scene = Scene::parse(scene);
    rotation::plan(Machines { desired: &scene.desired, seen: &scene.seen, step: &scene.plan(), now: now() }, around)
}

fn reason(step: RotationStep) -> &'static str {
    match step {
        RotationStep::Wait(wait) => wait.reason(),
        step => panic!("it would {step}"),
    }
}

fn entered(step: RotationStep) -> Stage {
    match step {
        RotationStep::Record(record) if record.earlier_control_plane.is_none() => record.stage,
        step => panic!("it would {step}"),
    }
}

/// The step for workers that are all older than the stage, but for those whose name begins with `new`.
fn for_workers(workers: Vec<Worker>, nodes: Vec<Node>) -> RotationStep {
    let earlier = EarlierWorkers {
        machines: workers.iter().map(|worker| worker.name.clone()).filter(|name| !name.starts_with("new")).collect(),
        nodes: nodes.iter().map(|node| node.uid.clone()).collect(),
    };
    let around = with_record(under_way(Stage::Trust, Stage::Trust), |record| {
        record.earlier_control_plane = Some(["gone".to_owned()].into());
        record.earlier_workers = Some(earlier);
    });
    next(WELL, &Surroundings { fleet: Some(Fleet { nodes, workers }), ..around })
}

fn worker(name: &str, group: &Group) -> Worker {
    Worker { name: name.into(), created: minutes(-5), group: group.clone(), is_available: true, ..Worker::default() }
}

#[test]
fn a_new_name_begins_one_once_the_control_plane_is_settled_and_the_window_is_open() {
    let asked = Surroundings { record: None, ..under_way(Stage::Trust, Stage::New) };
    assert_eq!(next(WELL, &asked), RotationStep::Begin(Record::new("r")));
    assert_eq!(reason(next("want 3; a", &asked)), "WaitingForControlPlane");
    assert_eq!(reason(next("want 1, window closed; a", &asked)), "WaitingForMaintenanceWindow");
    assert_eq!(next(WELL, &Surroundings { ended: Some("r".into()), ..asked }), RotationStep::Idle);
}

#[test]
fn it_goes_no_further_than_it_is_asked_and_stays_if_the_request_goes() {
    assert_eq!(next(WELL, &complete(Stage::Sign, Stage::Sign)), Wait::User(Stage::Sign).into());
    assert_eq!(entered(next(WELL, &complete(Stage::Sign, Stage::New))), Stage::New);
    let unasked = Surroundings { request: None, ..complete(Stage::Sign, Stage::New) };
    assert_eq!(next(WELL, &unasked), Wait::User(Stage::Sign).into());
    assert_eq!(
        reason(next("want 1, window closed; a", &complete(Stage::Trust, Stage::New))),
        "WaitingForMaintenanceWindow"
    );
}

#[test]
fn a_move_that_is_stuck_can_be_turned_round_but_not_the_drop() {
    assert_eq!(entered(next("want 1, window closed; a, b booting", &under_way(Stage::Sign, Stage::Old))), Stage::Trust);
    let dropping = with_record(under_way(Stage::New, Stage::Old), |record| record.previous = Stage::Sign);
    assert_eq!(next(WELL, &dropping), RotationStep::ListControlPlane);
}

#[test]
fn a_hash_of_the_old_ca_refuses_the_drop_and_its_certificate_the_signing() {
    let pinned = |stage, is_hash| {
        let pins = Some(vec![Pin { object: "KubeadmConfig pool".into(), knows_new: false, is_hash }]);
        next(WELL, &Surroundings { pins, ..complete(stage, Stage::New) })
    };
    assert_eq!(entered(pinned(Stage::Trust, true)), Stage::Sign);
    assert_eq!(reason(pinned(Stage::Trust, false)), "Refused");
    let refusal = pinned(Stage::Sign, true).to_string();
    assert!(
        refusal.starts_with("wait: Drop is refused while these pin only the old CA: KubeadmConfig pool"),
        "{refusal}"
    );
}

#[test]
fn a_deployment_is_rolled_once_and_again_after_a_move_has_made_its_machines_anew() {
    let group = |rolled_at| Group::Deployment { name: "md".into(), rolled_at, is_held: false };
    let roll = RotationStep::RollDeployment { name: "md".into(), after: now() };
    assert_eq!(for_workers(vec![worker("w", &group(None))], vec![]), roll);
    assert_eq!(reason(for_workers(vec![worker("w", &group(Some(minutes(-1))))], vec![])), "RollingWorkers");
    assert_eq!(for_workers(vec![worker("w", &group(Some(minutes(-9))))], vec![]), roll);
}

#[test]
fn another_providers_pool_loses_one_machine_at_a_time_and_only_when_it_is_whole() {
    let pool = Group::Pool { name: "mp".into(), replicas: 2 };
    let with = |other: Worker| for_workers(vec![worker("a", &pool), other], vec![]);
    assert_eq!(with(worker("b", &pool)), RotationStep::DeleteWorker("a".into()));
    assert_eq!(reason(with(Worker { is_deleting: true, ..worker("b", &pool) })), "RollingWorkers");
    assert_eq!(reason(with(Worker { is_available: false, ..worker("new", &pool) })), "RollingWorkers");
}

#[test]
fn what_cannot_be_rolled_is_named_and_awaited_until_its_owner_vouches_for_it() {
    let held = Group::Deployment { name: "md".into(), rolled_at: None, is_held: true };
    let node = |word: &str| Node { name: "n".into(), uid: "1".into(), machine: None, vouched_for: Some(word.into()) };
    let text = for_workers(vec![worker("bare", &Group::Nothing), worker("w", &held)], vec![node("r/Sign")]).to_string();
    for words in ["left to replace: 3", "Machine bare", "MachineDeployment md", "Node n", "rotated=r/Trust"] {
        assert!(text.contains(words), "{text}");
    }
    assert!(matches!(for_workers(vec![], vec![node("r/Trust")]), RotationStep::Record(record) if record.is_complete));
}

#[test]
fn only_a_node_that_an_old_control_plane_machine_has_left_is_deleted() {
    let node =
        |machine: &str| Node { name: "n".into(), uid: "1".into(), machine: Some(machine.into()), vouched_for: None };
    assert_eq!(for_workers(vec![], vec![node("gone")]), RotationStep::DeleteNode("n".into()));
    assert_eq!(reason(for_workers(vec![], vec![node("other")])), "WorkersNeedReplacing");
    let heir = Worker { node: Some("n".into()), ..worker("w", &Group::Nothing) };
    assert_eq!(reason(for_workers(vec![heir], vec![node("gone")])), "WorkersNeedReplacing");
}

#[test]
fn a_cas_expiry_is_warned_of_a_year_ahead() {
    let warns = |days: i64| expiry_condition("prod-ca", minutes(days * 1440), now()).is_true();
    assert_eq!([366, 365, -1].map(warns), [false, true, true]);
}
