//! Narrow views of Cluster API's own kinds. They drop unknown fields, so patch these objects and never replace them.

mod cluster;
mod machine;
mod shared;

pub use cluster::*;
pub use machine::*;
pub use shared::*;
