//! The planner, as tables of situations and under simulated faults.

// Clippy does not count the helpers of an integration test as test code.
#![allow(clippy::unwrap_used, clippy::panic)]

mod deletion;
mod domains;
mod drain;
mod drift;
mod preview;
mod remediation;
mod restore;
mod rotation;
mod scaling;
mod scene;
mod simulation;
mod snapshots;
mod space;
mod staging;
mod status;
mod summary;
mod versions;
