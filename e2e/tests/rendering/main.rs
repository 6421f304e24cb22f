//! The renderer's output, read by the programs that read it on a node, and compared with upstream's.

#![allow(clippy::unwrap_used, reason = "these are tests")]

mod exact;
mod fixture;
mod ignition;
mod kubeadm;
mod node;
mod random;
mod upstream;
