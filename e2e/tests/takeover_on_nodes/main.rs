//! Hand-overs between upstream's real kubeadm providers and ours, on real nodes.
#![cfg(test)]

mod canary;
mod replacement;
mod specs;
