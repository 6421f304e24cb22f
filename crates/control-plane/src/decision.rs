use capstan_planner::{Desired, Observed, Step};
use jiff::Timestamp;

/// A step, with all that it was planned from.
pub struct Decision {
    pub desired: Desired,
    pub observed: Observed,
    pub step: Step,
    pub now: Timestamp,
}
