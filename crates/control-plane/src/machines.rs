//! A control plane's replicas: each a Machine, a config and an infrastructure machine.

mod applied;
mod blueprint;
mod content;
mod content_check;
mod create;
mod expiries;
mod in_place;
mod leftovers;
mod propagation;
mod staging;

pub use content::{Content, read_content, tidy_copies};
pub use content_check::ContentCheck;
pub use create::{Order, create, follow_spec, new_name, prepare_join, rehearse};
pub use expiries::{Expiries, record_expiries};
pub use leftovers::{claimed_infrastructure, discard_leftovers};
pub use propagation::Propagation;
pub use staging::{admit, end_staging, honours_staging, join_annotations};
