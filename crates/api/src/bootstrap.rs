//! CapstanConfig and CapstanConfigTemplate: KubeadmConfig's fields, and our own under `capstan`.
//!
//! An empty list or block means the same as an absent one, and is not written. A field is an `Option` where its
//! presence says something, as with `taints: []` and `controlPlane: {}`.
//!
//! No default is stored. The renderer and kubeadm apply them, so a spec stays as its author wrote it and equal to
//! the template that it came from.

mod arguments;
mod cluster_configuration;
mod components;
mod discovery;
mod disks;
mod host;
mod node_configuration;
mod restore;
mod spec;
mod status;
mod template;
mod validation;

pub use arguments::*;
pub use cluster_configuration::*;
pub use components::{Component, KUBE_PROXY, KUBELET};
pub use discovery::*;
pub use disks::*;
pub use host::*;
pub use node_configuration::*;
pub use restore::*;
pub use spec::*;
pub use status::*;
pub use template::*;

fn is_unset<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
