//! etcd's upkeep, which runs beside the passes and never in their way.

mod archives;
mod fleet;
mod seal;
mod snapshots;
mod space;

pub use archives::Archives;
pub use fleet::SnapshotFleet;
pub use snapshots::{Circumstances, SnapshotReport, Snapshotter};
pub use space::Space;
