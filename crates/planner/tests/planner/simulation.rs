//! The real planner in a simulated cluster, under seeded faults.
//!
//! `world` is what is true and how it moves by itself, `operator` what we see and do, and `faults` what goes wrong.
//! Not modelled: a write that takes effect after its sender has given up and read again.

mod faults;
mod operator;
mod stories;
mod weakened;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;

use capstan_planner::{Step, plan};
use operator::{Operator, Planner};
use world::World;

const HISTORIES: u64 = 10_000;
const STORMY_TICKS: u32 = 60;
const CALM_TICKS: u32 = 600;

/// How often each kind of event happened.
type Tally = BTreeMap<&'static str, u64>;

/// A cluster and its operator. An `Err` is the first rule that was broken.
struct History {
    world: World,
    operator: Operator,
}

impl History {
    fn tick(&mut self) -> Result<(), String> {
        self.world.tick()?;
        self.operator.tick(&mut self.world)
    }

    fn settle(&mut self) -> Result<(), String> {
        for _ in 0..CALM_TICKS {
            self.tick()?;
            if self.operator.last_plan == Some(Step::Settled) && self.world.is_converged() {
                return Ok(());
            }
            faults::rescue(&mut self.world, &self.operator);
        }
        Err(format!("no convergence: {:?}", self.operator.last_plan))
    }

    fn run(&mut self) -> Result<(), String> {
        if self.world.chance(0.7) {
            self.settle()?;
        }
        self.world.stormy = true;
        for _ in 0..STORMY_TICKS {
            faults::strike(&mut self.world, &mut self.operator);
            self.tick()?;
        }
        faults::stop(&mut self.world);
        self.settle()
    }
}

fn simulate(seeds: Range<u64>, planner: Planner, confirms: bool) -> Result<Tally, String> {
    let mut tally = Tally::new();
    for seed in seeds {
        let mut history = History { world: faults::any_world(seed), operator: Operator::new(planner, confirms) };
        if let Err(violation) = history.run() {
            return Err(format!("{violation}\nseed {seed}\n{}", history.world.story()));
        }
        history.world.log.iter().for_each(|entry| *tally.entry(entry.kind).or_default() += 1);
    }
    Ok(tally)
}

#[test]
fn ten_thousand_histories_keep_quorum_init_once_and_converge() {
    let tally = simulate(0..HISTORIES, plan, true).unwrap_or_else(|violation| panic!("{violation}"));
    println!("{tally:#?}");
    // A simulation that stopped reaching these would pass without showing anything.
    let reached = [
        "crash",
        "stale read",
        "lost reply",
        "lost request",
        "failed join",
        "death",
        "restore",
        "quorum lost",
        "user deletes",
        "removed voter",
        "removed learner",
        "moved leader",
        "init",
        "staged",
        "admission",
        "crash after admission",
        "dead at the gate",
        "unused",
    ];
    for kind in reached {
        assert!(tally.get(kind).is_some_and(|count| *count >= 100), "too few of {kind:?} in {tally:#?}");
    }
}

#[test]
fn a_weakened_quorum_rule_is_caught() {
    let violation = simulate(0..HISTORIES, weakened::plan, true).unwrap_err();
    assert!(violation.contains("cost quorum"), "{violation}");
}

#[test]
fn an_executor_that_acts_on_its_cache_is_caught() {
    let caught = |seed| simulate(seed..seed + 1, plan, false).is_err_and(|it| it.contains("second init"));
    assert!((0..HISTORIES).any(caught));
}
