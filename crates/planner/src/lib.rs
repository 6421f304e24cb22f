//! Every decision about a control plane, as pure functions of a snapshot and the time.
//!
//! [`observe`] makes the snapshot from objects of any kind. [`plan`] gives the machines' next step, and
//! [`restore::plan`] takes its place during a restore. [`snapshots`] and [`space`] plan etcd's upkeep beside them,
//! [`rotation`] the replacement of the cluster's keys, and [`drain`] the emptying of a Node that goes.
//!
//! The planner is safe only if whoever executes its steps keeps these promises:
//!
//! 1. A step is planned from the control plane and its Machines as the API server has them, not as a cache does.
//!    A cached snapshot is good enough to decide to wait. Nodes and pods may always be stale.
//! 2. [`Etcd`] is read afresh for each step, in the way that its documentation gives.
//! 3. One step is executed per plan, by one process at a time.
//! 4. Each Machine that we control has the `kcp-cleanup` hook from its creation or adoption until
//!    [`Step::ReleaseHook`].
//! 5. A Machine from [`Step::StageMachine`] does not join before [`Step::Admit`].

mod apply;
mod cluster_health;
mod config;
pub mod copies;
mod decide;
mod desired;
mod domains;
pub mod drain;
mod drift;
pub mod expiry;
mod machine_health;
pub mod observe;
mod observed;
mod placement;
mod pods;
mod preview;
mod progress;
mod quorum;
mod reasons;
mod recall;
mod remediation;
mod removal;
pub mod restore;
mod rollout;
pub mod rotation;
pub mod snapshots;
pub mod space;
mod staging;
mod status;
mod step;
pub mod summary;
mod upgrade;
mod view;

pub use apply::apply;
pub use config::config_for;
pub use decide::plan;
pub use desired::Desired;
pub use drift::{Drift, Template, drift, expects_taint};
pub use machine_health::readiness_gates;
pub use observed::{
    Controller, Deletion, Etcd, Inside, Machine, Member, Node, Observed, Pod, Remediation, Size, UpgradeSnapshot,
    Workload,
};
pub use pods::CONTROL_PLANE_ROLE;
pub use preview::{Change, Preview, outdated, preview};
pub use reasons::{Ailment, Outdated, Unadoptable};
pub use recall::recall_health;
pub use rollout::peers;
pub use staging::forerunner;
pub use status::{Status, next_deadline, status};
pub use step::{Blocker, Cause, Role, Step};
