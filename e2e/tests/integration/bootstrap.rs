//! The bootstrap operator against a real API server, which is also its workload cluster.

mod certificates;
mod leaks;
mod lock;
mod references;
mod scene;
mod tokens;
