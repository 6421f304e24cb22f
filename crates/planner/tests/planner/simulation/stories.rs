//! Particular histories, told from start to end.

use capstan_planner::plan;

use super::operator::Operator;
use super::world::{Flaw, Phase, World};
use super::{History, faults};

fn running(replicas: usize) -> History {
    let mut history = History { world: World::new(0, replicas), operator: Operator::new(plan, true) };
    history.settle().unwrap();
    history.world.log.clear();
    history
}

impl History {
    fn wait(&mut self, ticks: u32) {
        (0..ticks).for_each(|_| self.tick().unwrap());
    }

    /// The comings and goings of machines, and any help from outside.
    fn changes(&self) -> String {
        let entries =
            self.world.log.iter().filter(|it| ["init", "join", "staged", "destroyed", "rescue"].contains(&it.kind));
        entries.map(|entry| format!("{} {}", entry.kind, entry.detail)).collect::<Vec<_>>().join(", ")
    }
}

#[test]
fn two_of_five_die_and_it_gets_back_to_five_unaided() {
    let mut history = running(5);
    faults::kill(&mut history.world, 0, false);
    faults::kill(&mut history.world, 3, false);
    history.settle().unwrap();
    assert_eq!(history.changes(), "destroyed m1, destroyed m4, join m6, join m7");
}

#[test]
fn two_of_three_die_and_nothing_is_deleted() {
    let mut history = running(3);
    faults::kill(&mut history.world, 0, false);
    faults::kill(&mut history.world, 1, false);
    history.wait(200);
    assert!(history.world.log.iter().all(|entry| entry.kind != "step"), "{}", history.world.story());
}

#[test]
fn after_a_broken_spec_its_machine_goes_first_and_three_stay_healthy() {
    for flaw in [
        Flaw::FailsAfter(Phase::Booting),
        Flaw::FailsAfter(Phase::MemberAdded),
        Flaw::FailsAfter(Phase::Voting),
        Flaw::CrashingPod,
    ] {
        let mut history = running(3);
        faults::edit_spec(&mut history.world, Some(flaw));
        history.wait(2);
        faults::edit_spec(&mut history.world, None);
        for _ in 0..100 {
            history.wait(1);
            let hosts = history.world.hosts.iter();
            assert!(
                hosts
                    .filter(|it| it.object.node.is_some() && it.flaw.is_none() && it.object.deletion.is_none())
                    .count()
                    >= 3
            );
        }
        assert!(history.world.is_converged());
        let expected = "join m4, destroyed m4, join m5, destroyed m1, join m6, destroyed m2, join m7, destroyed m3";
        assert_eq!(history.changes(), expected, "with {flaw:?}");
    }
}

#[test]
fn a_first_machine_that_finishes_init_while_being_deleted_is_followed_by_another_init() {
    let mut history = History { world: World::new(0, 1), operator: Operator::new(plan, true) };
    history.wait(1);
    history.world.delete(0);
    history.wait(1);
    assert!(history.world.api_is_up() && !history.world.object.initialized);
    history.settle().unwrap();
    assert_eq!(history.changes(), "init m1, destroyed m1, init m2");
}

#[test]
fn a_restore_changes_only_owners() {
    let mut history = running(3);
    faults::restore(&mut history.world);
    history.settle().unwrap();
    let steps: Vec<_> = history.world.log.iter().filter(|it| it.kind == "step").map(|it| &it.detail).collect();
    assert_eq!(steps, ["adopt m1", "adopt m2", "adopt m3"]);
}

#[test]
fn deleting_every_machine_keeps_the_cluster() {
    let mut history = running(3);
    (0..3).for_each(|index| history.world.delete(index));
    history.settle().unwrap();
    assert_eq!(history.changes(), "destroyed m1, destroyed m2, join m4, destroyed m3, join m5, join m6");
}

#[test]
fn repair_and_a_rollout_finish_beside_a_failure_domain_that_is_down() {
    let mut history = History { world: World::new(0, 3), operator: Operator::new(plan, true) };
    history.world.object.failure_domains = ["x", "y", "z"].map(String::from).into();
    history.settle().unwrap();
    let domains = |history: &History| -> String {
        history.world.hosts.iter().filter_map(|host| host.object.failure_domain.clone()).collect()
    };
    assert_eq!(domains(&history), "xyz");
    history.world.dead_domain = Some("y");
    faults::kill(&mut history.world, 1, false);
    history.settle().unwrap();
    assert_eq!(domains(&history), "xzx");

    history.wait(200);
    faults::edit_spec(&mut history.world, None);
    history.settle().unwrap();
    assert_eq!(domains(&history), "zxz");
}

#[test]
fn a_staged_machine_that_dies_unnoticed_is_replaced_after_its_turn() {
    let mut history = running(1);
    history.world.desired.stages = true;
    history.world.desired.replicas = 3;
    history.wait(2);
    faults::kill(&mut history.world, 2, false);
    history.settle().unwrap();
    assert_eq!(history.changes(), "join m2, staged m3, destroyed m3, join m4");
}

#[test]
fn a_surge_of_three_boots_three_at_once() {
    let mut history = running(3);
    history.world.desired.stages = true;
    history.world.desired.max_surge = 3;
    faults::edit_spec(&mut history.world, None);
    history.settle().unwrap();
    assert_eq!(history.changes(), "join m4, staged m5, staged m6, destroyed m1, destroyed m2, destroyed m3");
}
