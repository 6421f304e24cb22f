//! The planner's own source, built a second time around a quorum rule that is off by one.

#![allow(dead_code)]

use capstan_planner::*;
pub use decide::plan;

#[path = "../../../src/decide.rs"]
mod decide;
#[path = "../../../src/domains.rs"]
mod domains;
#[path = "../../../src/expiry.rs"]
mod expiry;
#[path = "../../../src/placement.rs"]
mod placement;
#[path = "../../../src/remediation.rs"]
mod remediation;
#[path = "../../../src/removal.rs"]
mod removal;
#[path = "../../../src/rollout.rs"]
mod rollout;
#[path = "../../../src/staging.rs"]
mod staging;
#[path = "../../../src/upgrade.rs"]
mod upgrade;
#[path = "../../../src/view.rs"]
mod view;

mod quorum {
    /// Takes half for a majority.
    pub fn holds(healthy: usize, voters: usize) -> bool {
        healthy * 2 >= voters
    }
}
