//! Narrow views of Cluster API's own kinds. They drop unknown fields, so patch these objects and never replace them.

mod cluster;
mod deployment;
mod drain_rule;
mod machine;
mod shared;

pub use cluster::*;
pub use deployment::*;
pub use drain_rule::*;
pub use machine::*;
pub use shared::*;
