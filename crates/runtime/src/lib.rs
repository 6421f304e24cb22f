//! What every Capstan operator needs: the process around it, caches, a work queue, and connections to workload
//! clusters.

mod aside;
mod cache;
pub mod certificates;
mod client;
mod controller;
mod diagnostics;
mod errors;
mod events;
mod flags;
mod key;
mod leader;
mod limits;
mod merge_patch;
mod metrics;
mod names;
mod operator;
pub mod owners;
mod presence;
mod replies;
mod shallow;
mod unreadable;
mod webhooks;
mod workload;

pub use aside::aside;
pub use cache::{
    Cache, CacheOptions, MANAGEMENT_WATCH_SECONDS, Object, Retries, Trouble, TroubleKind, is_status_change,
};
pub use controller::{Next, Queue, Reconcile};
pub use errors::{explain, is_conflict, is_not_found, status_of};
pub use events::Events;
pub use flags::{Flags, LogFormat};
pub use key::Key;
pub use limits::is_too_large;
pub use merge_patch::between as merge_patch_between;
pub use metrics::Metrics;
pub use names::random_suffix;
pub use operator::{Operator, main};
pub use unreadable::Unreadable;
pub use webhooks::Webhooks;
pub use workload::{Connection, Workloads};
