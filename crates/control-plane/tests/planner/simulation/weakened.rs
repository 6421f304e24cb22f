//! The planner's own source, built a second time around a quorum rule that is off by one.

#![allow(dead_code)]

use capstan_control_plane::plan::*;
pub use decide::plan;

#[path = "../../../src/plan/decide.rs"]
mod decide;
#[path = "../../../src/plan/domains.rs"]
mod domains;
#[path = "../../../src/plan/expiry.rs"]
mod expiry;
#[path = "../../../src/plan/placement.rs"]
mod placement;
#[path = "../../../src/plan/remediation.rs"]
mod remediation;
#[path = "../../../src/plan/removal.rs"]
mod removal;
#[path = "../../../src/plan/rollout.rs"]
mod rollout;
#[path = "../../../src/plan/upgrade.rs"]
mod upgrade;
#[path = "../../../src/plan/view.rs"]
mod view;

mod quorum {
    /// Takes half for a majority.
    pub fn holds(healthy: usize, voters: usize) -> bool {
        healthy * 2 >= voters
    }
}
