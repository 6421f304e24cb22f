//! Each backend on real nodes. `backends_suite` holds what they share, and `backends_clouds` what they do not.
#![cfg(test)]

mod nodes;
mod pods;
