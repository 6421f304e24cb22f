//! The providers against a real API server and Cluster API's core, all as processes.
#![cfg(test)]

mod deploy;
