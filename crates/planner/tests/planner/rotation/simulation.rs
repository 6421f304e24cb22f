//! Both planners rotate a simulated cluster while machines are lost, the operator crashes, the objects are moved and
//! the user changes their mind. After every event, each party must trust the signer of each of its peers.

use std::collections::BTreeMap;

use capstan_api::lineage::Outcome;
use capstan_planner::rotation::{self, Machines, RotationStep, Stage, Surroundings};

use super::world::World;

const HISTORIES: u64 = 2_000;
const STORMY_TICKS: u32 = 150;
const CALM_TICKS: u32 = 2_000;

pub type Planner = fn(Machines, &Surroundings) -> RotationStep;

fn run(world: &mut World, planner: Planner) -> Result<Outcome, String> {
    for _ in 0..STORMY_TICKS {
        world.strike();
        world.check_trust()?;
        world.tick(planner)?;
    }
    world.calm();
    for _ in 0..CALM_TICKS {
        if let Some(outcome) = world.outcome {
            return world.check_only_one_set_is_left(outcome).map(|()| outcome);
        }
        world.tick(planner)?;
    }
    Err("it never ends".into())
}

fn simulate(planner: Planner) -> Result<BTreeMap<String, u64>, String> {
    let mut tally = BTreeMap::new();
    for seed in 0..HISTORIES {
        let mut world = World::new(seed);
        let outcome = run(&mut world, planner).map_err(|fault| format!("{fault}\nseed {seed}: {:#?}", world.log))?;
        for event in world.log.into_iter().chain([format!("{outcome:?}")]) {
            *tally.entry(event).or_default() += 1;
        }
    }
    Ok(tally)
}

#[test]
fn at_every_step_each_party_trusts_the_signer_of_each_peer() {
    let tally = simulate(rotation::plan).unwrap_or_else(|fault| panic!("{fault}"));
    // A simulation that stopped reaching these would pass without showing anything.
    for event in ["Completed", "TurnedBack", "turned round", "crash among the Secrets", "move", "repair", "scale up"] {
        assert!(tally.get(event).is_some_and(|count| *count >= 100), "too few of {event:?} in {tally:#?}");
    }
}

/// Each leaves out one of the planner's waits.
#[test]
fn a_planner_that_hurries_is_caught() {
    let weakened: [Planner; 4] = [
        |machines, around| {
            let fleet = around.fleet.as_ref().map(|_| Default::default());
            rotation::plan(machines, &Surroundings { fleet, ..around.clone() })
        },
        |machines, around| {
            let published = around.published.map(|it| rotation::Published { cluster_info_lags: false, ..it });
            rotation::plan(machines, &Surroundings { published, ..around.clone() })
        },
        |machines, around| {
            let published = around.published.map(|it| rotation::Published { pods_lag: false, ..it });
            rotation::plan(machines, &Surroundings { published, ..around.clone() })
        },
        |machines, around| {
            let mut around = around.clone();
            let is_turning_back = around.request.as_ref().is_some_and(|request| request.goal == Stage::Old);
            around
                .record
                .iter_mut()
                .for_each(|record| record.is_complete |= is_turning_back && record.stage != Stage::Old);
            rotation::plan(machines, &around)
        },
    ];
    for (index, planner) in weakened.into_iter().enumerate() {
        let fault = simulate(planner).err().unwrap_or_default();
        assert!(fault.contains("does not trust"), "weakening {index} gave: {fault}");
    }
}
