//! Capstan's kinds, and narrow views of Cluster API's.

pub mod admission;
pub mod bootstrap;
pub mod capi;
pub mod conditions;
pub mod contract;
pub mod control_plane;
pub mod crds;
pub mod deprecated;
pub mod family;
pub mod infrastructure;
pub mod joins;
pub mod kubeadm;
pub mod lineage;
pub mod meta;
pub mod schema;
pub mod takeover;
pub mod v1beta1;
pub mod version;
