//! The quorum rule. It has a file to itself so that the simulation can build a planner around a weaker one.

/// Whether etcd can commit with this many healthy voters out of `voters`.
pub fn holds(healthy: usize, voters: usize) -> bool {
    healthy > voters / 2
}
