//! The providers against a real API server and Cluster API's core, all as processes.
#![cfg(test)]

mod admission;
mod bootstrap;
mod control_plane;
mod crashes;
mod deploy;
mod fixture;
mod podman;
mod process;
mod proxy;
mod scope;
