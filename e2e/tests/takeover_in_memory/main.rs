//! Hand-overs between upstream's real kubeadm providers and ours, over in-memory machines.
#![cfg(test)]

mod canary;
mod crashes;
mod older;
mod refusals;
mod replacement;
mod scale;
mod site;
mod tenant;
