//! Each backend on real nodes. `backend_contract` holds what they share, and `cloud_specifics` what they do not.
#![cfg(test)]

mod nodes;
mod pods;
